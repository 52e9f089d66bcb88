"""Scores `truekern explain` on the programs of examples/slow: does it name each fault and its line,
and predict what the fix gains? The status is 1 if a program fails or a fix changes a result."""

import argparse
import json
import math
import re
import statistics
import subprocess
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import median
from typing import Any

from slow_programs import Example, Failure, find_examples, load_examples, run_examples

# This fault makes a timing wrong, but does not slow the program.
COSTS_NOTHING = "unsynced-timing"
DIFF_PAIR = [("bmm", "slow"), ("bmm_torch", "fixed")]


@dataclass
class Score:
    source: str
    rule: str | None
    error: str | None
    slow_us: float | None = None
    fixed_us: float | None = None
    gain: float | None = None
    top_rule: str | None = None
    where: str | None = None
    found: bool | None = None
    line_named: bool | None = None
    gone_when_fixed: bool | None = None
    left_when_fixed: list[dict[str, Any]] | None = None
    predicted: float | None = None
    prediction_error: float | None = None
    replay_error: float | None = None


def ask(truekern: Path, *words: str | Path) -> str:
    done = subprocess.run([truekern, *words], capture_output=True, text=True)
    if done.returncode:
        raise Failure(done.stderr.strip() or f"truekern ended with status {done.returncode}")
    return done.stdout


def agree(these: list[float], those: list[float]) -> bool:
    """The tolerance is loose, since the fixed version may sum in another order, or in fp16."""
    pairs = zip(these, those, strict=True)
    return all(math.isfinite(a) and a != 0 and math.isclose(a, b, rel_tol=2e-3) for a, b in pairs)


def judge(score: Score, example: Example, slow: dict[str, Any], fixed: dict[str, Any]) -> None:
    rules = [finding["rule"] for finding in slow["findings"]]
    score.top_rule = rules[0] if rules else None
    score.found = example.rule in (rules if example.rule == COSTS_NOTHING else rules[:1])
    score.left_when_fixed = [left for left in fixed["findings"] if left["rule"] == example.rule]
    score.gone_when_fixed = not score.left_when_fixed
    score.replay_error = slow["replay_error"]
    if example.rule not in rules:
        return
    finding = slow["findings"][rules.index(example.rule)]
    score.where, score.predicted = finding["where"], finding["predicted_speedup"]
    # Only the first line named counts, so that naming many lines earns nothing.
    place = re.search(r"(\w+\.(?:py|cuh?)):(\d+)", finding["where"] or "")
    score.line_named = bool(place and place[1] == example.source and int(place[2]) in example.lines)
    if score.predicted and score.gain:
        score.prediction_error = score.predicted / score.gain - 1


def score_of(example: Example, truekern: Path, folder: Path) -> Score:
    score = Score(example.source, example.rule, example.error)
    if not example.error and len(example.profiled_us) < len(example.sides):
        score.error = "its run was cut short"
    if score.error or not example.rule:
        return score
    if example.bare_us:
        score.slow_us = statistics.median(example.bare_us["slow"])
        score.fixed_us = statistics.median(example.bare_us["fixed"])
        score.gain = score.slow_us / score.fixed_us
    if not agree(example.results["slow"], example.results["fixed"]):
        score.error = f"the fix changes the result: {example.results}"
    try:
        slow, fixed = (
            json.loads(ask(truekern, "explain", example.recording(folder, side), "--json", "-"))
            for side in example.sides
        )
        judge(score, example, slow, fixed)
    except Failure as failure:
        score.error = str(failure)
    return score


def print_table(scores: list[Score]) -> None:
    def cell(value: float | None, form: str) -> str:
        return "-" if value is None else form.format(value)

    marks = {True: "yes", False: "NO", None: "-"}
    print(
        "| example | slow, µs | fixed, µs | gain | top rule | line named | gone when fixed", end=""
    )
    print(" | predicted | error | replay error |")
    print("| --- | ---: | ---: | ---: | --- | --- | --- | ---: | ---: | ---: |")
    for s in scores:
        top = (s.top_rule or "-") + (f", NOT {s.rule}" if s.found is False else "")
        times = [cell(s.slow_us, "{:.1f}"), cell(s.fixed_us, "{:.1f}"), cell(s.gain, "{:.2f}×")]
        guess = [cell(s.predicted, "{:.2f}×"), cell(s.prediction_error, "{:+.0%}")]
        row = [s.source, *times, top, marks[s.line_named], marks[s.gone_when_fixed], *guess]
        print(f"| {' | '.join(row)} | {cell(s.replay_error, '{:.2%}')} |")


def print_counts(scores: list[Score]) -> None:
    costly = [s for s in scores if s.rule != COSTS_NOTHING]
    named = [s for s in costly if s.found and s.line_named and s.gone_when_fixed and not s.error]
    print(
        f"\nOf {len(costly)} faults, {len(named)} rank first, with their line, and go when fixed."
    )
    for name, errors in {
        "prediction": [s.prediction_error for s in named],
        "replay": [s.replay_error for s in costly],
    }.items():
        if sizes := [abs(error) for error in errors if error is not None]:
            print(f"The {name} error: median {median(sizes):.1%}, largest {max(sizes):.1%}.")


def diff_pair(examples: list[Example], truekern: Path, folder: Path) -> Any:
    """Prints the diff of the C and PyTorch GEMMs and returns its JSON; None if they did not run."""
    whole = {e.name: e for e in examples if len(e.profiled_us) == len(e.sides) and not e.error}
    if not all(name in whole for name, _ in DIFF_PAIR):
        return None
    results = [whole[name].results[side][-1:] for name, side in DIFF_PAIR]
    if not agree(*results):
        raise Failure(f"C and PyTorch disagree on the batched GEMM: {results}")
    recordings = [whole[name].recording(folder, side) for name, side in DIFF_PAIR]
    print(f"\n{ask(truekern, 'diff', *recordings)}", end="")
    return json.loads(ask(truekern, "diff", *recordings, "--json", "-"))


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only the examples with one of these in the name")
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--folder", type=Path, help="for recordings and times; BUILD/explain")
    parser.add_argument("--turns", type=int, default=3, help="timed rounds; 0 only records")
    parser.add_argument("--reuse", action="store_true", help="only analyse the folder; no GPU")
    parser.add_argument("--json", type=Path, help="also write the table to this file")
    options = parser.parse_args()
    if not 0 <= options.turns <= 20:
        parser.error("--turns must be from 0 to 20")
    if not (options.build / "truekern").is_file():
        parser.error(f"there is no {options.build / 'truekern'}; run make")
    return options


def main() -> int:
    options = parse()
    truekern = options.build.resolve() / "truekern"
    folder = (options.folder or options.build / "explain").resolve()
    examples = load_examples(folder) if options.reuse else find_examples()
    examples = [e for e in examples if any(name in e.source for name in options.names or [""])]
    if not examples:
        raise Failure(f"no such example is in {folder if options.reuse else 'examples/slow'}")
    if not options.reuse:
        problem = json.loads(ask(truekern, "env", "--json", "-"))["environment"]["cuda_error"]
        if problem:
            raise Failure(f"the examples need a GPU: {problem}")
        run_examples(examples, truekern, folder, options.turns)

    scores = [score_of(example, truekern, folder) for example in examples]
    faults = [score for score in scores if score.rule]
    print_table(faults)
    print_counts(faults)
    errors = [f"{score.source}: {score.error}" for score in scores if score.error]
    difference = None
    try:
        difference = diff_pair(examples, truekern, folder)
    except Failure as failure:
        errors.append(str(failure))
    if options.json:
        document = {"examples": [asdict(score) for score in scores], "diff": difference}
        options.json.write_text(json.dumps(document, indent=1) + "\n")
    for error in errors:
        print(f"FAILED {error}", file=sys.stderr)
    return 1 if errors else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Failure as failure:
        print(f"explain.py: {failure}", file=sys.stderr)
        sys.exit(2)
