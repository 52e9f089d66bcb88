"""`truekern report` on large Kineto traces, beside json.load and HolisticTraceAnalysis (HTA).
It prints a table for docs/performance.md."""

import argparse
import importlib.util
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kineto import Truth, write_trace

MB = 10**6
# Each ends without freeing its objects, which would only add to its time.
JSON_LOAD = "import json, os, sys; kept = json.load(open(sys.argv[1])); os._exit(0)"
NO_GC = "import gc; gc.disable(); "  # most of json.load's time can be the collector's
HTA = """
import os, sys
from hta.trace_analysis import TraceAnalysis
trace = TraceAnalysis(trace_files={0: sys.argv[1]}, trace_dir=os.path.dirname(sys.argv[1]))
trace.get_temporal_breakdown(visualize=False)
trace.get_gpu_kernel_breakdown(visualize=False)
os._exit(0)
"""


@dataclass
class Cost:
    wall_s: float
    cpu_s: float
    peak_bytes: int


def measure_once(command: Sequence[str | Path]) -> Cost:
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=log, stderr=log) as process:
            _, status, usage = os.wait4(process.pid, 0)
        wall_s = time.perf_counter() - start
        if status != 0:
            log.seek(0)
            sys.exit(f"{command[0]} failed:\n{log.read()[-2000:]}")
    return Cost(wall_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)


def measure(command: Sequence[str | Path], runs: int) -> Cost:
    costs = [measure_once(command) for _ in range(runs)]
    return Cost(
        statistics.median(cost.wall_s for cost in costs),
        statistics.median(cost.cpu_s for cost in costs),
        max(cost.peak_bytes for cost in costs),
    )


def measure_report(truekern: Path, trace: Path, truth: Truth, runs: int) -> Cost:
    """A first run checks the figures, and brings the file into the page cache for everyone."""
    line: list[str | Path] = [truekern, "report", trace]
    summary = json.loads(subprocess.check_output([*line, "--json", "-"], stderr=subprocess.DEVNULL))
    (device,) = summary["devices"]
    if (device["kernels"], device["kernel_ns"]) != (truth.kernels, truth.kernel_ns):
        sys.exit(f"truekern read {device}, and the file holds {truth}")
    return measure(line, runs)


def print_cells(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_row(reader: str, trace: Path, truth: Truth, cost: Cost, ours: Cost) -> None:
    size = trace.stat().st_size
    print_cells(
        reader,
        f"{size / MB:.0f} MB",
        f"{truth.events:,}",
        f"{cost.wall_s:.2f} s",
        f"{cost.cpu_s:.2f} s",
        f"{cost.wall_s / ours.wall_s:.1f}×",
        f"{cost.cpu_s / ours.cpu_s:.1f}×",
        f"{cost.peak_bytes / MB:.0f} MB",
        f"{cost.peak_bytes / size:.2f}",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--mb", type=int, nargs="+", default=[200, 600, 2000], help="file sizes")
    parser.add_argument("--hta-mb", type=int, default=200, help="the largest that HTA is given")
    parser.add_argument("--runs", type=int, default=3, help="the median of so many is shown")
    options = parser.parse_args()
    has_hta = importlib.util.find_spec("hta") is not None
    if not has_hta:
        print("HTA is left out: pip install HolisticTraceAnalysis", file=sys.stderr)

    head = ["file", "events", "wall", "CPU", "wall / ours", "CPU / ours", "memory", "memory / file"]
    print_cells("reader", *head)
    print_cells("---", *["---:"] * len(head))
    for size_mb in options.mb:
        with tempfile.TemporaryDirectory() as folder:
            trace = Path(folder) / "trace.json"
            truth = write_trace(trace, size_mb * MB)
            ours = measure_report(options.build / "truekern", trace, truth, options.runs)
            print_row("truekern report", trace, truth, ours, ours)
            peers = {"json.load": JSON_LOAD, "json.load, gc off": NO_GC + JSON_LOAD}
            if has_hta and size_mb <= options.hta_mb:
                peers["HTA"] = HTA
            for name, script in peers.items():
                cost = measure([sys.executable, "-c", script, trace], options.runs)
                print_row(name, trace, truth, cost, ours)


if __name__ == "__main__":
    main()
