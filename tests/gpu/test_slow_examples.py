"""`truekern explain` on programs with a known fault, most of them in examples/slow. Gains and
predictions are left to `make bench-explain`."""

import json
import shutil
import subprocess
import sys
from importlib.util import find_spec

import pytest
from slow_programs import find_examples
from support.programs import BUILD, DATA, ROOT, line_of

FAULTS = [example for example in find_examples() if example.rule]

pytestmark = pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not installed")


@pytest.fixture(scope="module")
def outcome(gpu, tmp_path_factory):
    if not find_spec("torch"):
        pytest.skip("PyTorch is not installed")
    folder = tmp_path_factory.mktemp("slow")
    table = folder / "table.json"
    options = ["--build", BUILD, "--folder", folder, "--turns", "0", "--json", table]
    done = subprocess.run(
        [sys.executable, ROOT / "benchmarks/explain.py", *options], capture_output=True, text=True
    )
    assert table.exists(), done.stderr
    return json.loads(table.read_text())


@pytest.mark.parametrize("example", FAULTS, ids=lambda example: example.source)
def test_the_fault_is_found_at_its_line_and_gone_when_fixed(outcome, example):
    (score,) = [score for score in outcome["examples"] if score["source"] == example.source]
    assert score["error"] is None
    assert score["found"], f"the top finding is {score['top_rule']}"
    assert score["line_named"], score["where"]
    assert score["gone_when_fixed"], json.dumps(score["left_when_fixed"], indent=1)


def test_c_with_a_sync_against_pytorch_without(outcome):
    diff = outcome["diff"]
    assert diff["summary"].startswith("same kernels"), diff["activities"]
    (syncs,) = [part for part in diff["parts"] if part["name"] == "syncs"]
    assert syncs["before_calls"] - syncs["after_calls"] == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_a_launch_is_placed_at_its_line_and_not_at_its_kernel(profiler, level):
    source = DATA / "programs/launches.cu"
    subprocess.run(["nvcc", "-g", level, "-arch=native", source], cwd=profiler.folder, check=True)
    for sort in range(3):
        profiler.command(f"./a.out {sort}")
        found = json.loads(profiler.run("explain run.tkn --json -").stdout)["findings"][0]
        assert f"launches.cu:{line_of(source, f'// launches {sort}')} " in found["where"]
