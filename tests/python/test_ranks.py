"""truekern.bench under real torchrun and real mpirun."""

import json
import shlex

import pytest
import truekern
from support.launchers import TRUEKERN, launch, mpirun, on, run_scenes, torchrun
from support.programs import DATA, PYTHON


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    (folder / "traces").mkdir()
    return folder


@pytest.fixture(scope="module")
def torch_job(folder):
    scenes = "start sleep raises no_inputs wrong alone tunes compares collective profiled hangs"
    return run_scenes(torchrun(3), 3, scenes, folder)


def check_lined_up(ranks):
    results = [rank["results"][0] for rank in ranks]
    count = len(results[0]["samples_ns"])
    assert len({len(rank["calls"]) for rank in ranks}) == 1
    for result in results:
        assert result["samples_ns"] == results[0]["samples_ns"]
        assert (result["ranks"], result["slowest_rank"]) == (len(ranks), 1)
    # No rank begins a sample before every rank has ended the last.
    samples = list(zip(*(rank["calls"][-count:] for rank in ranks), strict=True))
    for last, sample in zip(samples, samples[1:], strict=False):
        assert min(start for start, _ in sample) >= max(end for _, end in last)


def test_ranks_are_lined_up_before_each_sample(torch_job):
    check_lined_up(torch_job["sleep"])


def test_ranks_that_compare_share_one_order_and_one_clock(torch_job):
    assert len({tuple(rank["results"]) for rank in torch_job["compares"]}) == 1


def test_a_call_with_a_collective_is_made_as_often_on_every_rank(torch_job):
    for rank in torch_job["collective"]:
        assert [result["mode"] for result in rank["results"]] == ["discrete", "continuous"]


@pytest.mark.parametrize("scene", ["raises", "no_inputs"])
def test_an_exception_is_its_own_ranks_and_the_others_name_that(torch_job, scene):
    zero, one, two = (rank["error"] for rank in torch_job[scene])
    assert one.startswith("ZeroDivisionError") and zero == two == f"Error: rank 1: {one}"


def test_wrong_output_on_one_rank_fails_the_check_on_all(torch_job):
    assert [rank["results"][0]["check"] for rank in torch_job["wrong"]] == ["fail"] * 3


def test_one_rank_can_measure_alone(torch_job):
    assert torch_job["alone"][0]["results"][0]["ranks"] is None
    assert torch_job["tunes"][0]["results"] > 0


def test_a_rank_that_hangs_is_named(torch_job):
    for rank in 0, 2:
        error = torch_job["hangs"][rank]["error"]
        assert "rank 1 of 3 did not come to line up" in error and "rank_timeout=" in error


def test_the_late_rank_in_pytorchs_own_traces_of_gloo(torch_job, folder):
    found = truekern.explain(folder / "traces")
    assert (found.ranks["count"], found.ranks["collectives"]) == (3, 12)
    assert found.ranks["host_straggler"]["rank"] == 1
    assert "wait for rank 1" in " ".join(found.text().split())


def test_torchrun_with_no_process_group_and_a_rank_that_dies(tmp_path):
    job = run_scenes(torchrun(2), 2, "sleep dies", tmp_path)
    check_lined_up(job["sleep"])
    assert "rank 1 of 2 did not come to line up" in job["dies"][0]["error"]


@pytest.mark.parametrize("within", ["nothing", "mode"])
def test_a_program_may_end_right_after_measuring(tmp_path, within):
    """A thread of gloo's that asks for the GIL while Python ends would abort the process."""
    program = shlex.quote(str(DATA / "programs/ranks_end.py"))
    assert "terminate called" not in launch(f"{torchrun(2)} {program} {within}", tmp_path).stderr


def test_mpirun_with_no_pytorch(tmp_path):
    job = run_scenes(f"{mpirun(2)} {PYTHON}", 2, "raises sleep", tmp_path)
    check_lined_up(job["sleep"])
    assert job["raises"][0]["error"].startswith("Error: rank 1: ZeroDivisionError")


def test_ranks_that_differ_on_a_gpu_make_as_many_calls(fake, tmp_path):
    """Or a collective in the call would hang."""
    job = run_scenes(f"{mpirun(2)} {on(fake, PYTHON)}", 2, "uneven_gpu", tmp_path)
    zero, one = job["uneven_gpu"]
    assert [zero.get("error"), one.get("error")] == [None, None]
    assert zero["results"] == one["results"] and min(zero["results"].values()) > 10


@pytest.mark.parametrize("pmi", [{}, {"PMI_RANK": "1", "PMI_SIZE": "2"}], ids=["none", "pmi2"])
def test_srun_with_no_way_to_meet(monkeypatch, pmi):
    """Under pmi2, starting Open MPI would end this process."""
    for name, value in ({"SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "2"} | pmi).items():
        monkeypatch.setenv(name, value)
    how = {"device": "cpu", "samples": 6, "ceilings": False}
    assert truekern.bench(dict, ranks=False, **how).ranks is None
    with pytest.raises(truekern.UnavailableError, match="--mpi=pmix"):
        truekern.bench(dict, **how)


def test_a_param_config_under_mpirun(cpu, tmp_path):
    def tensor(size):
        return {"type": "tensor", "dtype": "float", "shape": [size]}

    inputs = [{"args": [tensor(size), tensor(size)]} for size in (64, 128)]
    add = {"input_data_generator": "PyTorch:DefaultDataGenerator", "config": [{"input": inputs}]}
    (tmp_path / "add.json").write_text(json.dumps({"torch.add": add}))
    options = "--provider torch,native --device cpu --no-ceilings --samples 6 --json out.json"
    launch(f"{mpirun(2)} {on(cpu, f'{TRUEKERN} bench --config add.json {options}')}", tmp_path)
    results = json.loads((tmp_path / "out.json").read_text())["results"]
    assert [(r["params"]["provider"], r["ranks"]) for r in results] == [
        ("torch", 2),
        ("native", 2),
    ] * 2
