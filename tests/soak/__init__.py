"""The endurance tests of `make soak`. Each part takes a Trial and returns a Finding."""

import os
import shlex
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from support.programs import BUILD, Machine


@dataclass
class Finding:
    figures: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def expect(self, fine, problem):
        if not fine:
            self.problems.append(problem)


@dataclass
class Trial:
    machine: Machine
    folder: Path
    deadline: float  # on the monotonic clock; what still runs then is ended, and is a problem

    def seconds_left(self):
        return max(0.0, self.deadline - time.monotonic())

    @contextmanager
    def started(self, name, line, program="truekern", **options):
        """It prints to NAME.log. Its group of processes is ended afterwards."""
        with (self.folder / f"{name}.log").open("w") as log:
            process = subprocess.Popen(
                [BUILD / program, *shlex.split(line)],
                env=os.environ | self.machine.variables,
                cwd=self.folder,
                start_new_session=True,
                **{"stdout": log, "stderr": log, "text": True} | options,
            )
        with process:
            try:
                yield process
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)

    def wait(self, process):
        """Its status, or None at the deadline."""
        with suppress(subprocess.TimeoutExpired):
            process.wait(self.seconds_left())
        return process.poll()

    def run(self, name, line, program="truekern"):
        with self.started(name, line, program) as process:
            status = self.wait(process)
        return status, self.log(name)

    def log(self, name):
        return (self.folder / f"{name}.log").read_text(errors="replace")


def ending(status, log):
    """For a problem's text."""
    how = "ran out of time" if status is None else f"ended with {status}"
    return f"{how}: {log[-400:]}"
