"""Holds `truekern compare` to its promises; docs/compare.md has the tables.

    gate.py simulate    the gate's own code on seeded, simulated suites, beside two common rules
    gate.py confirm     20 comparisons of equal sides and a planted 5% slowdown, on a real GPU

Both need the build of `make with-tests`. The status is 1 if a target is missed."""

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

SLOWDOWN, MOST_ALARMS, LEAST_SAME, COMPARISONS = 0.05, 0.01, 0.9, 20
TENFOLD = 9
# The share of slowdowns that must be caught. The worlds without one are there to find the limits.
WORLDS = {
    "plain": 0.95,
    "drift": 0.8,
    "two-modes": 0.95,
    "rare-mode": 0.95,
    "close-modes": 0,
    "wild-drift": 0,
    "stalls": 0,
    "heavy-tails": 0,
    "gross-modes": 0,
    "gross-drift": 0,
    "alternating": 0,
}
RULES = ["truekern", "threshold", "Mann-Whitney"]


def read_json(*words: object, statuses: tuple[int, ...] = (0,)) -> Any:
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True)
    if done.returncode not in statuses:
        sys.exit(done.stderr or f"{words[0]} ended with status {done.returncode}")
    return json.loads(done.stdout)


def show(*cells: object) -> None:
    print("| " + " | ".join(f"{c:.1%}" if isinstance(c, float) else str(c) for c in cells) + " |")


def simulate(options: argparse.Namespace) -> list[str]:
    def run(world: str) -> list[Any]:
        program = options.build / "tests/gate_simulation"
        suites = options.suites
        runs = [(20, 0, suites), (500, 0, suites // 10), (20, SLOWDOWN, suites)]
        runs += [(1, 0, 10 * suites), (1, TENFOLD, suites)]
        return [read_json(program, world, *each, options.seed + i) for i, each in enumerate(runs)]

    missed = []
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
            # A false gain counts against the target too.
            if max(each["either_way"] for each in (single, small, large)) > MOST_ALARMS:
                missed.append(f"{world}: false alarms")
            if slowed["caught"][0] < WORLDS[world]:
                missed.append(f"{world}: slowdowns caught")
            if world == "plain" and small["same"] < LEAST_SAME:
                missed.append(f"{world}: cases that end as same")
    return missed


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


def confirm(options: argparse.Namespace) -> list[str]:
    """Starting CUDA is most of a run, so comparisons go side by side, and measure by turns."""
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
    targets = {
        f"{COMPARISONS} comparisons within the budget": done >= COMPARISONS,
        "no false alarm": alarms == 0,
        "the planted slowdowns, and no other": slower == ["spin", "copy"],
    }
    return [target for target, met in targets.items() if not met]


def main() -> int:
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
    missed = options.run(options)
    for target in missed:
        print(f"missed: {target}")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
