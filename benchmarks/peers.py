"""truekern beside Triton's do_bench, torch's Timer and nvbench, on the same callables.
It prints the tables of docs/performance.md."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
import truekern
from torch.utils.benchmark import Timer
from triton.testing import do_bench
from workloads import KERNELS, Launch, spin

SPINS_US = [1, 2, 5, 10, 100, 1000]
PEERS = ["truekern", "do_bench", "Timer", "nvbench"]


def print_table(title: str, head: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"\n{title}\n")
    for row in [head, ["---"] + ["---:"] * (len(head) - 1), *rows]:
        print(f"| {' | '.join(row)} |", flush=True)


def in_child(*arguments: str) -> Any:
    with tempfile.NamedTemporaryFile() as out:
        command = [sys.executable, __file__, "--out", out.name, *arguments]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return json.load(out)


def run_nvbench(launches: Sequence[Launch]) -> list[tuple[float, float]]:
    """Microseconds, and seconds spent on the cold measurement. It can run once in a process."""
    import cuda.bench

    def measure(state: Any) -> None:
        launch = launches[state.get_int64("case")]
        launch()  # a first call behind nvbench's blocking kernel could deadlock
        torch.cuda.synchronize()

        def on_stream(context: Any) -> None:
            with torch.cuda.stream(torch.cuda.ExternalStream(context.get_stream().addressof())):
                launch()

        state.exec(on_stream, batched=False)

    cuda.bench.register(measure).add_int64_axis("case", list(range(len(launches))))
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder) / "nvbench.json"
        # Left alone it spends up to 15 s on a short kernel.
        cuda.bench.run_all_benchmarks(["nvbench", "--timeout", "3", "--json", str(out)])
        states = json.loads(out.read_text())["benchmarks"][0]["states"]
    found = [{s["tag"]: s["data"][0]["value"] for s in state["summaries"]} for state in states]
    return [
        (float(tags["nv/cold/time/gpu/mean"]) * 1e6, float(tags["nv/cold/walltime"]))
        for tags in found
    ]


def traced(launch: Launch) -> dict[str, Any]:
    (result,) = truekern.bench(launch)
    if result.timer != "cupti":
        raise RuntimeError(result.warnings)
    return result.to_dict()


def timed(measure: Callable[[Launch], float], launch: Launch) -> tuple[float, float]:
    torch.cuda.synchronize()
    time.sleep(0.6)  # lets the GPU recover from any power capping by the previous harness
    start = time.perf_counter()
    return measure(launch), time.perf_counter() - start


def alternate(launches: Sequence[Launch], rounds: int) -> list[dict[str, Any]]:
    """For each callable and harness, the median microseconds and seconds over the rounds."""
    arms: list[float] = []

    def ours(launch: Launch) -> float:
        result = traced(launch)
        median: float = result["median_ns"]
        arms.append(max(result["ci_high_ns"] / median - 1, 1 - result["ci_low_ns"] / median))
        return median / 1e3

    harnesses: dict[str, Callable[[Launch], float]] = {
        "truekern": ours,
        "do_bench": lambda launch: do_bench(launch) * 1e3,
        "Timer": lambda launch: (
            Timer("f()", globals={"f": launch}).blocked_autorange().median * 1e6
        ),
    }
    cases = []
    for launch in launches:
        # The first round is set-up: libraries, buffers and lazily loaded kernels.
        runs = [{k: timed(h, launch) for k, h in harnesses.items()} for _ in range(rounds + 1)][1:]
        case: dict[str, Any] = {
            name: [statistics.median(run[name][part] for run in runs) for part in (0, 1)]
            for name in harnesses
        }
        cases.append(case | {"widest": max(arms[-rounds:])})
    return cases


def print_spread(processes: int) -> None:
    runs = [in_child("--job", "once") for _ in range(processes)]

    def spread(name: str, peer: str) -> str:
        values = [run[name][peer] for run in runs]
        return f"{max(values) / min(values) - 1:.2%}"

    print_table(
        f"Slowest over fastest of {processes} processes",
        ["kernel", *PEERS[:2]],
        ([name, *(spread(name, peer) for peer in PEERS[:2])] for name in KERNELS),
    )


def all_launches() -> list[Launch]:
    return [spin(us) for us in SPINS_US] + [make() for make in KERNELS.values()]


def compare(rounds: int, processes: int) -> None:
    cases = in_child("--job", "alternate", "--rounds", str(rounds))
    for case, figures in zip(cases, in_child("--job", "nvbench"), strict=True):
        case["nvbench"] = figures
    print_table(
        "Microseconds added to a spin of a known length",
        ["spin, µs", *PEERS],
        (
            [str(us), *(f"{case[peer][0] - us:+.2f}" for peer in PEERS)]
            for us, case in zip(SPINS_US, cases, strict=False)
        ),
    )
    print_table(
        "Microseconds read / milliseconds spent",
        ["kernel", *PEERS, "our time over do_bench's", "our widest interval"],
        (
            [
                name,
                *(f"{case[peer][0]:.2f} / {case[peer][1] * 1e3:.0f}" for peer in PEERS),
                f"{case['truekern'][1] / case['do_bench'][1]:.2f}",
                f"±{case['widest']:.2%}",
            ]
            for name, case in zip(KERNELS, cases[len(SPINS_US) :], strict=True)
        ),
    )
    print_spread(processes)
    print(f"\n{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")


def once() -> dict[str, dict[str, float]]:
    launches = {name: make() for name, make in KERNELS.items()}
    return {
        name: {"truekern": traced(launch)["median_ns"], "do_bench": do_bench(launch)}
        for name, launch in launches.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--processes", type=int, default=10)
    parser.add_argument("--job", help=argparse.SUPPRESS)
    parser.add_argument("--out", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    jobs: dict[str, Callable[[], object]] = {
        "alternate": lambda: alternate(all_launches(), options.rounds),
        "nvbench": lambda: run_nvbench(all_launches()),
        "once": once,
    }
    if options.job:
        options.out.write_text(json.dumps(jobs[options.job]()))
    else:
        compare(options.rounds, options.processes)


if __name__ == "__main__":
    main()
