"""What the tests of the tuner share."""

import json

PRODUCT = "gemm m=40 n=36 k=34"
FLAWS = {
    "wrong": "1 of 1440 elements are wrong: element 720 is 48.56",
    "short": "element 1439 is NaN or was never written",
    "overrun": "it wrote into the guard zone after the output",
    "underrun": "it wrote into the guard zone before the output",
    "overflower": "it wrote into the guard zone after the workspace",
    "scribbler": "it changed B",
    "tiring": "is NaN or was never written",
}


def call(machine, device, words, problem=PRODUCT):
    """Through tests/helpers/tuning.c. Its one result is merged into what it prints."""
    outcome = json.loads(
        machine.run(f"{device} '{problem}' {words}", program="tests/tuning").stdout
    )
    return outcome | next(iter(outcome["results"]), {})


def candidates(result):
    return {candidate["name"].removeprefix("own/"): candidate for candidate in result["candidates"]}


def outcomes(result):
    return {name: candidate["outcome"] for name, candidate in candidates(result).items()}


def assert_flaws_are_named(result):
    for name, words in FLAWS.items():
        candidate = candidates(result)[name]
        assert (candidate["outcome"], candidate["check"]) == ("rejected", "fail")
        assert words in candidate["detail"]
        assert candidate["median_ns"] is None
        assert any(f"own/{name} is rejected" in line for line in result["told"])
