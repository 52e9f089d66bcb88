"""Many benchmarks in one process. What it holds is compared between the ends of two passes through
every way of measuring, after passes that fill the libraries' caches."""

import re
import subprocess
import threading
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from soak import Finding

OWN_CASES = ["spin us=2", "add n=64Ki", "copy bytes=256Ki", "copy bytes=256Ki dir=h2d"]
VENDOR_CASES = [
    "gemm m=128 n=128 k=32 dtype=fp16",
    "bmm batch=200 m=10 n=10 k=10 api=pointers",
    "conv2d n=2 c=8 h=32 k=16 r=3",
    "batchnorm n=2 c=8 h=32",
]
WAYS = ["kernel", "discrete", "continuous", "graph", "gated"]
WARM_PASSES = 2
LAST_SECONDS = 20  # kept for a round of each way that is left

# What may be gained, at first and for each benchmark. The GPU's memory goes in steps of 2 MiB.
# On the fake, the heap is ours alone, and less than one smallest block for each benchmark is none.
ALLOWED = {
    "heap": (1 << 20, 4 << 10),
    "resident": (32 << 20, 4 << 10),
    "device": (2 << 20, 0),
    "descriptors": (0, 0),
    "threads": (0, 0),
}
ALLOWED_ON_THE_FAKE = ALLOWED | {"heap": (2 << 10, 8), "device": (0, 0)}


class Benchmarker:
    """tests/soak/benchmarks.c"""

    def __init__(self, process, cases):
        self.process, self.cases = process, cases
        self.heap = self.free = self.count = 0

    def ask(self, line):
        print(line, file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        if not re.fullmatch(r"\d+ \d+\n", answer):
            raise RuntimeError(f"'{line}' after {self.count} benchmarks: {answer or 'it ended'}")
        self.heap, self.free = map(int, answer.split())

    def run_round(self, way):
        for case in self.cases:
            self.ask(f"{way} {case}")
            self.count += 1

    def run_ways(self, count, has_time=lambda: True):
        """What the heap gained for each benchmark of a way, once the way's first round was over."""
        gains = {}
        for way in WAYS:
            self.ask("reopen")
            heaps = []
            while not heaps or (len(heaps) * len(self.cases) * len(WAYS) < count and has_time()):
                self.run_round(way)
                heaps.append(self.heap)
            gains[way] = (heaps[-1] - heaps[0]) // max(1, (len(heaps) - 1) * len(self.cases))
        return gains

    def weigh(self):
        self.ask("weigh")
        own = Path(f"/proc/{self.process.pid}")
        resident = re.search(r"^VmRSS:\s+(\d+)", (own / "status").read_text(), re.M)
        return {
            "heap": self.heap,
            "resident": int(resident[1]) << 10,
            "device": -self.free,
            "descriptors": len(list((own / "fd").iterdir())),
            "threads": len(list((own / "task").iterdir())),
        }

    def weigh_at_rest(self):
        """Another process's memory, or a thread, can take a moment to go."""
        time.sleep(0.2)
        return self.weigh()


@contextmanager
def warmed_up(trial, cases):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    # Blocks in a thread's cache would count as in use.
    trial = replace(trial, machine=trial.machine.but(GLIBC_TUNABLES="glibc.malloc.tcache_count=0"))
    with trial.started("leaks", "", "tests/soak/soak_benchmarks", **pipes) as process:
        guard = threading.Timer(trial.seconds_left() + 5, process.kill)
        guard.start()
        try:
            benchmarker = Benchmarker(process, cases)
            for _ in range(WARM_PASSES):
                benchmarker.run_ways(0)
            benchmarker.count = 0
            yield benchmarker
        finally:
            guard.cancel()


def gained(before, after):
    return {what: after[what] - before[what] for what in before}


def in_words(gains):
    return (
        f"gained {gains['heap']:,} bytes of heap, {gains['resident']:,} resident and "
        f"{gains['device']:,} on the device, {gains['descriptors']} descriptors and "
        f"{gains['threads']} threads"
    )


def judge(gains, count, allowed):
    finding = Finding([f"{count:,} benchmarks {in_words(gains)}"])
    for what, (at_first, for_each) in allowed.items():
        most = at_first + for_each * count
        finding.expect(gains[what] <= most, f"{what} grew by {gains[what]:,}, past {most:,}")
    return finding


def leaks(trial, count, cases, allowed, beside):
    """The GPU's free memory is everyone's, so the other parts run within `beside`."""
    with warmed_up(trial, cases) as benchmarker:
        before = benchmarker.weigh_at_rest()
        with beside():
            start = time.monotonic()
            gains = benchmarker.run_ways(count, lambda: trial.seconds_left() > LAST_SECONDS)
            seconds = time.monotonic() - start
        after = benchmarker.weigh_at_rest()
    finding = judge(gained(before, after), benchmarker.count, allowed)
    ways = ", ".join(f"{way} {gain:,}" for way, gain in gains.items())
    finding.figures.append(f"the benchmarks took {seconds:.0f} s; bytes of heap for each: {ways}")
    finding.expect(benchmarker.count >= count, f"the time ran out before {count:,} benchmarks")
    return finding
