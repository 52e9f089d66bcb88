"""What `truekern profile` costs a launch-bound training step, beside Proton and torch.profiler.
It prints the tables of docs/performance.md."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

STEPS = {"eager": 50, "graph": 200}
OURS, FLOOR = "truekern profile", "GPU work alone"


def make_steps(with_graph: bool = True) -> dict[str, Callable[[], object]]:
    """18 layers and about 100 kernels a step, launched one by one or replayed as a graph."""
    import torch

    def make(capturable: bool) -> Callable[[], None]:
        widths = [100] * 17 + [10, 1]
        model = torch.nn.Sequential(*map(torch.nn.Linear, widths, widths[1:])).cuda()
        optimizer = torch.optim.Adam(model.parameters(), capturable=capturable)
        x, y = torch.rand(1000, 100, device="cuda"), torch.rand(1000, 1, device="cuda")

        def step() -> None:
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(model(x), y).backward()
            optimizer.step()

        return step

    if not with_graph:
        return {"eager": make(False)}
    captured, graph = make(True), torch.cuda.CUDAGraph()
    with torch.cuda.stream(side := torch.cuda.Stream()):
        for _ in range(3):
            captured()
    with torch.cuda.graph(graph, stream=side):
        captured()
    return {"eager": make(False), "graph": graph.replay, "the graph's tensors": captured}


def serve(profiler: str) -> None:
    """For each line "MODE STEPS", prints the seconds a step and the resident bytes."""
    import torch

    torch.zeros(1, device="cuda")
    if profiler == "Proton":
        import triton.profiler

        triton.profiler.start("proton")
    steps: dict[str, Callable[[], object]] = {}
    if profiler == "torch.profiler":
        kept = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA])
        kept.start()
    for line in sys.stdin:
        mode, count = line.split()
        if mode not in steps:
            steps = make_steps(with_graph=mode == "graph")
        start = time.perf_counter()
        for _ in range(int(count)):
            steps[mode]()
        torch.cuda.synchronize()
        seconds = (time.perf_counter() - start) / int(count)
        status = dict(
            line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines()
        )
        print(seconds, int(status.get("RssAnon", status["VmRSS"]).split()[0]) << 10, flush=True)
    if profiler in ("Proton", "torch.profiler"):
        os._exit(0)  # skips the profilers' reports, which are not timed


class Worker:
    def __init__(self, name: str, build: Path, folder: str) -> None:
        line = [sys.executable, str(Path(__file__).resolve()), "--serve", name]
        if name.startswith(OURS):
            outputs = ["-o", f"{name}.tkn", "--json", f"{name}.json"]
            line = [str(build.resolve() / "truekern"), *name.split()[1:], *outputs, *line]
        elif name == FLOOR:
            no_calls = ["nvprof", "--quiet", "--profile-api-trace", "none"]
            line = [str(build.resolve() / "truekern"), *no_calls, *line]
        self.process = subprocess.Popen(
            line, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.resident_bytes = 0

    def run(self, mode: str, steps: int) -> float:
        assert self.process.stdin and self.process.stdout
        print(mode, steps, file=self.process.stdin, flush=True)
        seconds, resident = self.process.stdout.readline().split()
        self.resident_bytes = int(resident)
        return float(seconds)

    def finish(self) -> None:
        self.process.communicate()


def measure_set(names: list[str], build: Path, rounds: int) -> dict[str, dict[str, float]]:
    """Fresh processes take turns; each gives the median of its turns."""
    with tempfile.TemporaryDirectory() as folder:
        workers = {name: Worker(name, build, folder) for name in names}
        medians = {}
        for mode, steps in STEPS.items():
            for worker in workers.values():
                worker.run(mode, 10)
            turns = [
                {name: workers[name].run(mode, steps) for name in names} for _ in range(rounds)
            ]
            medians[mode] = {
                name: statistics.median(turn[name] for turn in turns) for name in names
            }
        for worker in workers.values():
            worker.finish()
        summary = json.loads(Path(folder, f"{OURS}.json").read_text())
    if summary["lost_events"] or summary["devices"][0]["kernels"] < 50 * rounds * sum(
        STEPS.values()
    ):
        sys.exit(f"truekern did not record it all: {summary['warnings']}")
    return medians


def print_overheads(names: list[str], build: Path, sets: int, rounds: int) -> None:
    results = [
        measure_set(names[i % len(names) :] + names[: i % len(names)], build, rounds)
        for i in range(sets)
    ]
    print(
        "| profiler | mode | step | over no profiler | range |\n| --- | --- | ---: | ---: | ---: |"
    )
    for mode in STEPS:
        for name in names:
            step_ms = statistics.median(result[mode][name] for result in results) * 1e3
            ratios = sorted(result[mode][name] / result[mode]["bare"] for result in results)
            spread = f"{ratios[0]:.3f} to {ratios[-1]:.3f}"
            middle = statistics.median(ratios)
            print(f"| {name} | {mode} | {step_ms:.3f} ms | {middle:.3f}× | {spread} |", flush=True)


def print_long_run(build: Path, mode: str, parts: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        bare, ours = Worker("bare", build, folder), Worker(OURS, build, folder)
        bare.run(mode, STEPS[mode])
        bare.finish()
        extra = []
        for _ in range(parts):
            ours.run(mode, 25 * STEPS[mode])
            extra.append(f"{(ours.resident_bytes - bare.resident_bytes) / 2**20:.1f}")
        ours.finish()
        summary = json.loads(Path(folder, f"{OURS}.json").read_text())
        each = Path(folder, f"{OURS}.tkn").stat().st_size / summary["events"]
    card = summary["devices"][0]["name"]
    print(f"\n{card}, {mode}: {summary['events']:,} events, {each:.1f} bytes each,")
    print(f"{summary['lost_events']} lost; extra MiB of memory, over time: {', '.join(extra)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--sets", type=int, default=10, help="sets of fresh processes")
    parser.add_argument("--rounds", type=int, default=2, help="rounds of turns within a set")
    parser.add_argument("--parts", type=int, default=9, help="parts of the long run")
    parser.add_argument("--also", action="append", default=[], help="options: --also=--torch")
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        serve(options.serve)
        return
    ours = [OURS, *(f"{OURS} {more}" for more in options.also)]
    names = ["bare", FLOOR, *ours, "Proton", "torch.profiler"]
    if options.sets:
        print_overheads(names, options.build, options.sets, options.rounds)
    for mode in STEPS if options.parts else []:
        print_long_run(options.build, mode, options.parts)


if __name__ == "__main__":
    main()
