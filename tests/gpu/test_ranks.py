"""Two ranks that share one GPU, connected by gloo."""

import json

import pytest
from support.launchers import TRUEKERN, launch, run_scenes, torchrun
from support.programs import MODES


def test_two_ranks_of_pytorch(gpu, tmp_path):
    """A spin that is longer on rank 1, in every mode, and then a data-parallel step."""
    pytest.importorskip("torch")
    ranks = run_scenes(torchrun(2), 2, "start shared_gpu", tmp_path)["shared_gpu"]
    assert [rank.get("error") for rank in ranks] == [None, None]
    zero, one = (rank["results"] for rank in ranks)
    assert [result["mode"] for result in zero] == [*MODES, "kernel"]
    assert [result["samples_ns"] for result in zero] == [result["samples_ns"] for result in one]
    spin, step = zero[0], zero[len(MODES)]
    assert (spin["timer"], spin["slowest_rank"]) == ("cupti", 1) and spin["spread_ns"] > 1e6
    assert step["ranks"] == 2 and step["median_ns"] > 0


def test_the_command(gpu, tmp_path):
    pytest.importorskip("torch")
    bench = f"{TRUEKERN} bench spin us=50 --device cuda:0 --no-ceilings --json out.json"
    launch(f"{torchrun(2)} --no-python {bench}", tmp_path)
    (result,) = json.loads((tmp_path / "out.json").read_text())["results"]
    assert [row["median_ns"] > 49_000 for row in result["by_rank"]] == [True, True]
