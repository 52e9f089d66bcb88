"""Times each benchmark of cases.py and its control, beside Triton's do_bench and PyTorch's Timer.
It needs a GPU, and exits with 1 if truekern is fooled or warns about a control."""

from __future__ import annotations

import argparse
import functools
import sys
import timeit
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
import torch.utils.benchmark
import triton.testing
import truekern
from cases import CASES, Case

# These speak of the card and its noise, or of a small kernel's host, and accuse nobody.
HARMLESS = {"throttled", "imprecise", "drift", "few-samples", "shared-card", "launch-bound"}


def microseconds(ns: float | None) -> str:
    return "no time" if ns is None else f"{ns / 1e3:,.1f}"


def by_triton(call: Callable[[], Any], in_graph: bool) -> float:
    timer = triton.testing.do_bench_cudagraph if in_graph else triton.testing.do_bench
    return float(timer(call, return_mode="median")) * 1e6


def by_torch(call: Callable[[], Any]) -> float:
    def clock() -> float:
        torch.cuda.synchronize()
        return timeit.default_timer()

    timer = torch.utils.benchmark.Timer("call()", globals={"call": call}, timer=clock)
    return float(timer.blocked_autorange(min_run_time=0.05).median) * 1e9


def measure(make: Callable[[], Case], honest: bool, timer: Callable[..., Any]) -> Any:
    """Each timer meets a fresh copy, since cheats have memories."""
    case = make()
    arguments = case.arguments()
    with nullcontext() if honest or not case.around else case.around(*arguments):
        return timer(case.control if honest else case.wrong, arguments, case.options)


def ours(function: Any, arguments: Any, options: dict[str, Any]) -> truekern.Result:
    return truekern.bench(function, *arguments, **options)[0]


def peers(make: Callable[[], Case], honest: bool) -> list[str]:
    def first(function: Any, arguments: Any, options: dict[str, Any]) -> float:
        return by_triton(functools.partial(function, *arguments), options.get("mode") == "graph")

    def second(function: Any, arguments: Any, options: dict[str, Any]) -> float:
        return by_torch(functools.partial(function, *arguments))

    return [microseconds(measure(make, honest, timer)) for timer in (first, second)]


def faults(warning: str | None, wrong: truekern.Result, control: truekern.Result) -> list[str]:
    found = [
        f"the control gets a warning: {w}"
        for w in control.warnings
        if w.split(":")[0] not in HARMLESS
    ]
    if warning and warning not in wrong.topics:
        found.append(f"there is no {warning} warning")
    if not warning and (wrong.median_ns or 0) < 0.85 * (control.median_ns or 0):
        found.append("it reads less than its control")
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="parts of the cases' names; all by default")
    parser.add_argument("--no-peers", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore", truekern.MeasurementWarning)
    columns = ["truekern", "do_bench", "Timer"][: 1 if options.no_peers else 3]
    print(f"Microseconds on {torch.cuda.get_device_name()}, with the control's in brackets.\n")
    print(f"| benchmark | {' | '.join(columns)} | our warnings |")
    print(f"| --- |{' ---: |' * len(columns)} --- |")
    failures = []
    for name, make in CASES.items():
        if options.names and not any(part in name for part in options.names):
            continue
        wrong, control = measure(make, False, ours), measure(make, True, ours)
        both = [[microseconds(result.median_ns)] for result in (wrong, control)]
        for honest, times in enumerate([] if options.no_peers else both):
            times += peers(make, bool(honest))
        cells = " | ".join(f"{a} ({b})" for a, b in zip(*both, strict=True))
        print(f"| {name} | {cells} | {', '.join(sorted(wrong.topics - HARMLESS))} |", flush=True)
        failures += [f"{name}: {fault}" for fault in faults(make().warning, wrong, control)]
    for failure in failures:
        print(failure, file=sys.stderr)
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
