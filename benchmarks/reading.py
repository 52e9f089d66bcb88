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
from dataclasses import dataclass
from pathlib import Path

from kineto import Truth, write_trace

Command = list[str | Path]

MB = 10**6
OURS, OWN = "truekern report", "truekern report, .tkn"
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


def measure_once(command: Command) -> Cost:
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=log, stderr=log) as process:
            _, status, usage = os.wait4(process.pid, 0)
        wall_s = time.perf_counter() - start
        if status != 0:
            log.seek(0)
            sys.exit(f"{command[0]} failed:\n{log.read()[-2000:]}")
    return Cost(wall_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)


def measure(commands: dict[str, Command], runs: int) -> dict[str, Cost]:
    """The readers take turns, so that a busy spell of the machine falls on all of them."""
    rounds = [{name: measure_once(line) for name, line in commands.items()} for _ in range(runs)]
    return {
        name: Cost(
            statistics.median(costs[name].wall_s for costs in rounds),
            statistics.median(costs[name].cpu_s for costs in rounds),
            max(costs[name].peak_bytes for costs in rounds),
        )
        for name in commands
    }


def checked_report(truekern: Path, trace: Path, truth: Truth) -> Command:
    """A first run checks the figures, and brings the file into the page cache for everyone."""
    line: Command = [truekern, "report", trace]
    summary = json.loads(subprocess.check_output([*line, "--json", "-"], stderr=subprocess.DEVNULL))
    (device,) = summary["devices"]
    if (device["kernels"], device["kernel_ns"]) != (truth.kernels, truth.kernel_ns):
        sys.exit(f"truekern read {device}, and the file holds {truth}")
    return line


def record_fake(build: Path, trace: Path, events: int) -> Truth:
    """A recording of launches on the tests' fake GPU, whose kernels take 5 µs."""
    fake = str(build.resolve() / "tests/libfake_gpu.so")
    batches = events // 2000
    line: Command = [
        build / "truekern",
        "profile",
        "-o",
        trace,
        "--json",
        "-",
        build / "tests/program",
    ]
    steps = ["init", *["push=step", "launch=1000", "sync", "pop"] * batches]
    variables = os.environ | {"TRUEKERN_DRIVER": fake, "TRUEKERN_CUPTI": fake}
    summary = json.loads(subprocess.check_output([*line, *steps], env=variables))
    return Truth(events=summary["events"], kernels=1000 * batches, kernel_ns=5_000_000 * batches)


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
        f"{cost.wall_s / ours.wall_s:.3g}×",
        f"{cost.cpu_s / ours.cpu_s:.3g}×",
        f"{cost.peak_bytes / MB:.0f} MB",
        f"{cost.peak_bytes / size:.2f}",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--mb", type=int, nargs="+", default=[200, 600, 2000], help="file sizes")
    parser.add_argument("--hta-mb", type=int, default=200, help="the largest file given to HTA")
    parser.add_argument("--runs", type=int, default=3, help="runs to take the median of")
    parser.add_argument("--events", type=int, default=5_000_000, help="events in the .tkn file")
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
            commands: dict[str, Command] = {
                OURS: checked_report(options.build / "truekern", trace, truth),
                "truekern explain": [options.build / "truekern", "explain", trace],
                "json.load": [sys.executable, "-c", JSON_LOAD, trace],
                "json.load, gc off": [sys.executable, "-c", NO_GC + JSON_LOAD, trace],
            }
            if has_hta and size_mb <= options.hta_mb:
                commands["HTA"] = [sys.executable, "-c", HTA, trace]
            files = dict.fromkeys(commands, (trace, truth))
            if size_mb == max(options.mb):
                own = Path(folder) / "run.tkn"
                files[OWN] = own, record_fake(options.build, own, options.events)
                commands[OWN] = checked_report(options.build / "truekern", *files[OWN])
            costs = measure(commands, options.runs)
            for name, cost in costs.items():
                print_row(name, *files[name], cost, costs[OURS])


if __name__ == "__main__":
    main()
