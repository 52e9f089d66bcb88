"""Measures the false alarms of `truekern compare`, and the slowdowns that it catches.

    gate.py simulate    the gate's own code on seeded, simulated suites, beside two common rules
    gate.py confirm     20 comparisons of equal sides and a planted 5% slowdown, on a real GPU

Both need the build of `make with-tests`. docs/compare.md has the tables."""

import argparse
import json
import shlex
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

SLOWDOWN, COMPARISONS = 0.05, 20
TENFOLD = 9
# The kinds of noise that are simulated.
WORLDS = ["plain", "drift", "two-modes", "rare-mode", "close-modes", "wild-drift", "stalls"]
WORLDS += ["heavy-tails", "gross-modes", "gross-drift", "alternating"]
RULES = ["truekern", "threshold", "Mann-Whitney"]


def read_json(*words: object, statuses: tuple[int, ...] = (0,)) -> Any:
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True)
    if done.returncode not in statuses:
        sys.exit(done.stderr or f"{words[0]} ended with status {done.returncode}")
    return json.loads(done.stdout)


def show(*cells: object) -> None:
    print("| " + " | ".join(f"{c:.1%}" if isinstance(c, float) else str(c) for c in cells) + " |")


def simulate(options: argparse.Namespace) -> None:
    def run(world: str) -> list[Any]:
        program = options.build / "tests/gate_simulation"
        suites = options.suites
        runs = [(20, 0, suites), (500, 0, suites // 10), (20, SLOWDOWN, suites)]
        runs += [(1, 0, 10 * suites), (1, TENFOLD, suites)]
        return [read_json(program, world, *each, options.seed + i) for i, each in enumerate(runs)]

    most_either_way = 0.0
    alarms = "false alarms, of 1", "of 20", "of 500"
    show("world", "rule", *alarms, "5% caught", "unchanged end as `same`", "pairs to catch 10×")
    show("---", "---", *["---:"] * 6)
    with ThreadPoolExecutor(options.jobs) as pool:
        for world, found in zip(WORLDS, pool.map(run, WORLDS), strict=True):
            small, large, slowed, single, gross = found
            for i, rule in enumerate(RULES):
                figures = [each["alarms"][i] for each in (single, small, large)]
                ours = ("", "") if i else (float(small["same"]), f"{gross['pairs_to_catch']:.1f}")
                show("" if i else world, rule, *map(float, [*figures, slowed["caught"][i]]), *ours)
            sys.stdout.flush()
            either_way = [each["either_way"] for each in (single, small, large)]
            most_either_way = max(most_either_way, *either_way)
    print(f"\nWith false gains counted too, truekern's highest rate is {most_either_way:.1%}.")


def show_confirmation(equal: list[Any], planted: Any) -> None:
    show("case", "time", "noise", "same", "undecided", "slower", "faster", "planted: new/base", "")
    show("---", *["---:"] * 6, "---", "---")
    for i, row in enumerate(planted["results"]):
        rows = [document["results"][i] for document in equal if document["aa"]["comparisons"]]
        counts = [
            sum(each["verdicts"][verdict] for each in rows)
            for verdict in ("same", "undecided", "slower", "faster")
        ]
        noise = f"{max((each['noise'] for each in rows), default=0):.2%}"
        ratio = f"{row['ratio']:.3f} ({row['ci_low'] or 0:.3f} to {row['ci_high'] or 0:.3f})"
        verdict = f"{row['verdict']} after {row['pairs']} pairs"
        show(row["name"], f"{row['base_ns'] / 1e3:.1f} µs", noise, *counts, ratio, verdict)


def confirm(options: argparse.Namespace) -> None:
    """Starting CUDA is most of a run, so comparisons run in parallel and take turns on the GPU."""
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(options.jobs + 1) as pool:

        def suite(slowdown: float) -> str:
            words = options.build / "tests/gate_suite", options.device, slowdown, f"{folder}/lock"
            return shlex.join(map(str, words)) + " {out}"

        def compare(*words: object) -> Any:
            command = [options.build / "truekern", "compare", "--json", "-", "--no-explain"]
            found = read_json(*command, "--budget", options.budget, *words, statuses=(0, 1))
            if found["error"]:
                sys.exit("\n".join([found["error"], *found["log"]]))
            return found

        slowed = pool.submit(compare, "--base", suite(0), "--new", suite(SLOWDOWN))
        each = ["--aa", "--repeat", -(-COMPARISONS // options.jobs), "--run", suite(0)]
        equal = list(pool.map(lambda _: compare(*each), range(options.jobs)))
        planted = slowed.result()

    done, alarms, gains = (
        sum(document["aa"][key] for document in equal)
        for key in ("comparisons", "false_alarms", "false_gains")
    )
    show_confirmation(equal, planted)
    print(
        f"\n{planted['hardware']}: {alarms} false alarms and {gains} false gains in {done} "
        f"comparisons of equal sides, {sum(document['pairs'] for document in equal)} pairs in all, "
        f"in {time.monotonic() - start:.0f} s"
    )
    slower = [row["name"] for row in planted["results"] if row["verdict"] == "slower"]
    print(f"spin and copy were slowed down. Called slower: {', '.join(slower) or 'none'}.")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--build", type=Path, default=Path("build"))
    kinds = parser.add_subparsers(required=True)
    simulated, real = kinds.add_parser("simulate"), kinds.add_parser("confirm")
    simulated.set_defaults(run=simulate)
    simulated.add_argument("--suites", type=int, default=2000, help="of 20 benchmarks")
    simulated.add_argument("--seed", type=int, default=1)
    simulated.add_argument("--jobs", type=int, default=2)
    real.set_defaults(run=confirm)
    real.add_argument("--device", default="cuda:0")
    real.add_argument("--budget", default="160s")
    real.add_argument("--jobs", type=int, default=5, help="comparisons of equal sides at once")
    options = parser.parse_args()
    options.run(options)


if __name__ == "__main__":
    main()
