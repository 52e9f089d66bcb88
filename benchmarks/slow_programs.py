"""Builds, times and records the programs of examples/slow, for explain.py.

A folder gets NAME.json, with the example's fault and its measured times, and the recordings
NAME.slow.tkn and NAME.fixed.tkn."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import IO

SOURCES = Path(__file__).resolve().parent.parent / "examples/slow"
MARK = re.compile(r"(?:#|//) slow: ([a-z-]+)$")
ROUND = re.compile(r"([0-9.]+) us a step, result (\S+)$")
PATIENCE_S = 120


@dataclass
class Example:
    source: str
    rule: str | None
    lines: list[int]
    # By side, "slow" or "fixed". Results have one entry a round, the profiled round last.
    bare_us: dict[str, list[float]] = field(default_factory=dict)
    profiled_us: dict[str, float] = field(default_factory=dict)
    results: dict[str, list[float]] = field(default_factory=dict)
    error: str | None = None

    @property
    def name(self) -> str:
        return Path(self.source).stem

    @property
    def sides(self) -> list[str]:
        return ["slow", "fixed"] if self.rule else ["fixed"]

    def recording(self, folder: Path, side: str) -> Path:
        return folder / f"{self.name}.{side}.tkn"

    def save(self, folder: Path) -> None:
        (folder / f"{self.name}.json").write_text(json.dumps(asdict(self), indent=1) + "\n")


Stage = Callable[[Example], None]


class Failure(Exception):
    pass


def find_examples() -> list[Example]:
    found = []
    for path in sorted([*SOURCES.glob("*.py"), *SOURCES.glob("*.cu")]):
        lines = enumerate(path.read_text().splitlines(), 1)
        marks = {number: mark[1] for number, line in lines if (mark := MARK.search(line))}
        if len(set(marks.values())) > 1:
            raise Failure(f"{path} marks more than one rule")
        if path.stem != "harness":
            found.append(Example(path.name, next(iter(marks.values()), None), list(marks)))
    return found


def load_examples(folder: Path) -> list[Example]:
    """The lines are those of the sources as they were recorded."""
    saved = [folder / f"{example.name}.json" for example in find_examples()]
    return [Example(**json.loads(path.read_text())) for path in saved if path.exists()]


def link_options(library: str) -> list[str]:
    """Links PyTorch's copy of a library, if any, so that both languages get the same kernels."""
    pattern = f"nvidia/*/lib/lib{library.removeprefix('-l')}.so.*"
    for copy in (copy for place in sys.path for copy in Path(place).glob(pattern)):
        headers = f"-Xcompiler=-idirafter,{copy.parent.parent / 'include'}"
        return [headers, f"-Xlinker={copy},--disable-new-dtags,-rpath,{copy.parent}"]
    return [library]


def build(example: Example, programs: Path, architecture: str = "native") -> None:
    source = SOURCES / example.source
    libraries = " ".join(re.findall(r"^// link: (.*)", source.read_text(), re.MULTILINE)).split()
    if not shutil.which("nvcc"):
        example.error = "nvcc is not installed"
        return
    line = ["nvcc", "-g", "-lineinfo", f"-arch={architecture}", str(source)]
    line += [option for library in libraries for option in link_options(library)]
    done = subprocess.run([*line, "-o", programs / example.name], capture_output=True, text=True)
    if done.returncode:
        example.error = f"nvcc failed: {done.stderr.strip()}"


class Program:
    """A running example, which waits for a line on its standard input before each turn."""

    def __init__(self, line: list[str], log: IO[str]) -> None:
        self.log = log
        self.process = subprocess.Popen(
            line,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            start_new_session=True,
        )

    def kill(self) -> None:
        """This includes its children: a loader's workers, or the program under the profiler."""
        if self.process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        self.process.wait()

    def failure(self) -> Failure:
        self.close()
        self.log.seek(0)
        return Failure(f"status {self.process.returncode}: {self.log.read()[-1500:].strip()}")

    def read(self, pattern: str | re.Pattern[str]) -> re.Match[str]:
        assert self.process.stdout
        watchdog = threading.Timer(PATIENCE_S, self.kill)
        watchdog.daemon = True
        watchdog.start()
        try:
            for line in self.process.stdout:
                if match := re.match(pattern, line):
                    return match
            self.process.wait()
        finally:
            watchdog.cancel()
        raise self.failure()

    def release(self) -> None:
        assert self.process.stdin
        with suppress(BrokenPipeError):
            os.write(self.process.stdin.fileno(), b"\n")

    def take_turn(self, waits: bool = True) -> tuple[float, float]:
        """The microseconds a step, and the result."""
        if waits:
            self.release()
        match = self.read(ROUND)
        return float(match[1]), float(match[2])

    def finish(self) -> None:
        with suppress(subprocess.TimeoutExpired):
            self.process.communicate(timeout=PATIENCE_S)
        if self.process.returncode != 0:
            raise self.failure()


class Session:
    """Programs start up side by side, since that takes longest, but only one is timed at once."""

    def __init__(self, truekern: Path, folder: Path, turns: int, stack: ExitStack) -> None:
        self.truekern, self.folder, self.turns, self.stack = truekern, folder, turns, stack
        self.programs = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.bare: dict[tuple[str, str], Program] = {}
        self.profiled: dict[tuple[str, str], Program] = {}

    def start(self, example: Example, side: str, profiled: bool, *options: str) -> Program:
        line = [sys.executable, str(SOURCES / example.source)]
        if example.source.endswith(".cu"):
            line = [str(self.programs / example.name)]
        if profiled:
            recording = example.recording(self.folder, side)
            line = [str(self.truekern), "profile", "-o", str(recording), *line]
        line += ["--fixed", *options] if side == "fixed" else options
        log = self.stack.enter_context(tempfile.TemporaryFile("w+", errors="replace"))  # noqa: SIM115
        program = Program(line, log)
        self.stack.callback(program.close)
        (self.profiled if profiled else self.bare)[example.name, side] = program
        return program

    def prepare(self, example: Example) -> None:
        """Returns when the program is built, or its processes have imported PyTorch."""
        if example.source.endswith(".cu"):
            build(example, self.programs)
            return
        started = [self.start(example, side, True, "--wait") for side in example.sides]
        for side in example.sides if self.turns else []:
            started.append(self.start(example, side, False, "--wait", "--turns", str(self.turns)))
        for program in started:
            program.read("ready$")

    def warm_up(self, example: Example) -> None:
        for side in example.sides if self.turns else []:
            if waiting := self.bare.get((example.name, side)):
                waiting.release()
            else:
                self.start(example, side, False, "--turns", str(self.turns))
        for side in example.sides if self.turns else []:
            self.bare[example.name, side].read("ready$")

    def time(self, example: Example) -> None:
        for turn in range(self.turns):
            for side in example.sides[:: -1 if turn % 2 else 1]:
                step_us, result = self.bare[example.name, side].take_turn()
                example.bare_us.setdefault(side, []).append(step_us)
                example.results.setdefault(side, []).append(result)

    def dismiss(self, example: Example) -> None:
        for side in example.sides if self.turns else []:
            self.bare[example.name, side].finish()

    def record(self, example: Example) -> None:
        for side in example.sides:
            waiting = self.profiled.get((example.name, side))
            program = waiting or self.start(example, side, True)
            example.profiled_us[side], result = program.take_turn(waits=waiting is not None)
            example.results.setdefault(side, []).append(result)
            program.finish()

    def attempt(self, stage: Stage, example: Example) -> None:
        """One example's failure does not stop the others."""
        try:
            if not example.error:
                stage(example)
        except Failure as failure:
            example.error = str(failure)
            for (name, _), program in [*self.bare.items(), *self.profiled.items()]:
                if name == example.name:
                    program.close()
        example.save(self.folder)

    def measure(self, examples: list[Example]) -> None:
        with ThreadPoolExecutor(max(len(examples), 1)) as pool:
            list(pool.map(lambda example: self.attempt(self.prepare, example), examples))
        # Only one pair has CUDA open at a time, since other contexts slow the driver's calls.
        for example in examples:
            for stage in (self.warm_up, self.time, self.dismiss, self.record):
                self.attempt(stage, example)
            print(f"{example.name}: {example.error or 'recorded'}", file=sys.stderr, flush=True)


def run_examples(examples: list[Example], truekern: Path, folder: Path, turns: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for example in examples:
        for side in example.sides:
            example.recording(folder, side).unlink(missing_ok=True)
    with ExitStack() as stack:
        Session(truekern, folder, turns, stack).measure(examples)
