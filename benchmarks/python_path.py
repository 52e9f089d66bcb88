"""One kernel timed from the command and from Python, and what importing the package costs.
It prints the figures of docs/performance.md."""

import json
import statistics
import subprocess
import sys
from pathlib import Path

import cupy
import numpy
import truekern

SOURCE = Path(__file__).parent.parent / "examples/saxpy.cu"
COUNTS = [1 << 16, 1 << 20, 1 << 24]
ROUNDS = 3


def from_the_command() -> list[float]:
    launch = "--grid n/256 --block 256 --arg f32=2 --arg f32[n]=1 --arg f32[n]=1:inout --json - -q"
    counts = f"n={','.join(map(str, COUNTS))}"
    line = [sys.executable, "-m", "truekern", "bench", str(SOURCE), counts, *launch.split()]
    return [result["median_ns"] for result in json.loads(subprocess.check_output(line))["results"]]


def from_python() -> list[float]:
    kernel = cupy.RawKernel(f'extern "C" {SOURCE.read_text()}', "saxpy")

    def launch(n: int) -> tuple[object, ...]:
        return (n // 256,), (256,), (numpy.float32(2), cupy.ones(n, "f4"), cupy.ones(n, "f4"))

    return [r.median_ns or 0 for r in truekern.bench(kernel, inputs=launch, sweep={"n": COUNTS})]


def import_seconds(module: str) -> float:
    code = f"import time; t = time.perf_counter(); import {module}; print(time.perf_counter() - t)"
    return float(subprocess.check_output([sys.executable, "-c", code]))


def main() -> None:
    rounds = [(from_the_command(), from_python()) for _ in range(ROUNDS)]
    print("| saxpy of | the command, µs | Python, µs | difference |\n| --- | ---: | ---: | ---: |")
    for i, count in enumerate(COUNTS):
        c, python = (statistics.median(both[side][i] for both in rounds) / 1e3 for side in (0, 1))
        print(f"| {count:,} | {c:.2f} | {python:.2f} | {python / c - 1:+.1%} |")
    imports = [(import_seconds("truekern"), import_seconds("torch")) for _ in range(ROUNDS)]
    ours, theirs = map(statistics.median, zip(*imports, strict=True))
    print(
        f"\nimport truekern {ours * 1e3:.0f} ms, torch {theirs * 1e3:.0f} ms: {ours / theirs:.3f}"
    )


if __name__ == "__main__":
    main()
