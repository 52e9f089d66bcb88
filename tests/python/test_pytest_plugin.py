import json
import os
import subprocess
import sys

import pytest

TESTS = """
import numpy, pytest

QUICK = dict(device="cpu", samples=5, warmup=1, ceilings=False)
x = numpy.arange(4.0)

@pytest.mark.parametrize("power", [2, 3])
def test_power(truekern_bench, power):
    assert truekern_bench(numpy.power, x, power, **QUICK).median_ns > 0

def test_several(truekern_bench):
    truekern_bench(numpy.sum, x, **QUICK)
    truekern_bench(numpy.prod, x, **QUICK)
    truekern_bench(numpy.sort, x, name="sort", params={"n": 4}, **QUICK)

def test_wrong(truekern_bench):
    truekern_bench(numpy.sin, x, reference=numpy.cos, **QUICK)

def test_plain():
    pass
"""
NAMES = ["power[2]", "power[3]", "several", "several #2", "several sort", "wrong"]


@pytest.fixture
def run(tmp_path):
    (tmp_path / "test_it.py").write_text(TESTS)

    def run(*options, status):
        line = [sys.executable, "-m", "pytest", "-p", "truekern.pytest_plugin", *options]
        variables = os.environ | {"TRUEKERN_DRIVER": "none", "COLUMNS": "120"}
        done = subprocess.run(line, cwd=tmp_path, env=variables, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


@pytest.mark.parametrize("options", [[], ["-n", "2"]])
def test_results_are_named_checked_shown_and_saved(run, tmp_path, options):
    printed = run(*options, status=1)
    assert "1 failed, 4 passed" in printed and "test_wrong - Failed: the output is wrong" in printed
    assert ("side by side" in printed) == bool(options)
    table = printed.split("= truekern =")[1]
    results = json.loads((tmp_path / "truekern-results.json").read_text())["results"]
    assert [result["name"] for result in results] == [f"test_it.py::test_{n}" for n in NAMES]
    assert all(result["name"] in table for result in results)
    assert [result["check"] for result in results] == ["none"] * 5 + ["fail"]
    assert results[4]["params"] == {"n": 4}


def test_the_option_chooses_the_file(run, tmp_path):
    run("-k", "power", "--truekern-output", "times.csv", status=0)
    assert len((tmp_path / "times.csv").read_text().splitlines()) == 3
    assert "cannot write" in run("--truekern-output", "nowhere/times.json", status=4)


def test_a_file_that_cannot_be_written_at_the_end_fails_the_run(run):
    printed = run("-k", "power", "--truekern-output", "/dev/full", status=4)
    assert "Not saved" in printed and "test_power[3]" in printed


def test_without_benchmarks_it_leaves_no_trace(run, tmp_path):
    assert "= truekern =" not in run("-k", "plain", status=0)
    assert not list(tmp_path.glob("*.json"))


def test_an_interrupted_test_keeps_what_it_measured(run, tmp_path):
    test = "def test_cut(truekern_bench):\n    truekern_bench(int, **QUICK)"
    (tmp_path / "test_it.py").write_text(f"{TESTS}\n{test}\n    raise KeyboardInterrupt\n")
    run("-k", "cut", status=2)
    (result,) = json.loads((tmp_path / "truekern-results.json").read_text())["results"]
    assert result["name"] == "test_it.py::test_cut"
