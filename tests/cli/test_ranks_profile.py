"""`truekern profile` round each launcher and inside it. srun is only its variables."""

import json

import pytest
from support.launchers import TRUEKERN, launch, mpirun, on, shell, srun, torchrun
from support.programs import DATA, PROGRAM, needs_plain_build, warned

RANK = "${RANK:-${OMPI_COMM_WORLD_RANK:-$SLURM_PROCID}}"
WORK = shell(f"exec {PROGRAM} init launch=$(({RANK} + 1)) sync")
LAUNCHERS = {
    "mpirun": lambda line: f"{mpirun(3)} {line}",
    "torchrun": lambda line: f"{torchrun(3)} --no-python {line}",
    "srun": lambda line: srun(3, line),
}


def kernels_by_rank(summary):
    return [(device["rank"], device["kernels"]) for device in summary["devices"]]


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_inside_a_launcher(fake_profiler, tmp_path, launcher):
    line = on(fake_profiler.machine, f"{TRUEKERN} profile -o ranks/ --json s.json {WORK}")
    done = launch(LAUNCHERS[launcher](line), tmp_path)
    names = sorted(path.name for path in (tmp_path / "ranks").iterdir())
    assert names == ["rank0.tkn", "rank1.tkn", "rank2.tkn"]
    whole = fake_profiler.report("ranks")
    assert (kernels_by_rank(whole), whole["warnings"]) == ([(0, 1), (1, 2), (2, 3)], [])
    assert kernels_by_rank(json.loads((tmp_path / "s.rank2.json").read_text())) == [(2, 3)]
    assert done.stdout.count("GPU activities") == done.stderr.count("that is rank 0 of 3") == 1

    (tmp_path / "ranks/rank2.tkn").unlink()
    assert warned(fake_profiler.report("ranks"), "rank 2 of 3 is missing")


@needs_plain_build
@pytest.mark.parametrize("launcher", ["mpirun", "torchrun"])
def test_round_a_launcher(fake_profiler, tmp_path, launcher):
    line = f"{TRUEKERN} profile --json s.json {LAUNCHERS[launcher](WORK)}"
    launch(on(fake_profiler.machine, line), tmp_path)
    summary = json.loads((tmp_path / "s.json").read_text())
    assert kernels_by_rank(summary) == [(0, 1), (1, 2), (2, 3)]
    assert len(list(tmp_path.glob("truekern-*.rank[012].tkn"))) == 3


def test_a_rank_that_dies_or_never_starts_is_named(fake_profiler, tmp_path):
    fates = 'case $SLURM_PROCID in 1) fate="sleep=1500 raise=9";; 3) exit;; esac'
    line = srun(4, shell(f"{fates}; exec {PROGRAM} init launch=2 sync $fate"))
    summary, _ = fake_profiler.command(line, status=137)
    assert summary["warnings"][0].startswith("rank 3 of 4 is missing")
    assert summary["warnings"][1].startswith("rank 1 may have died")


def test_a_stored_recording_knows_the_size_of_its_job(cpu, tmp_path):
    (tmp_path / "a.tkn").write_bytes((DATA / "recordings/rank-2.tkn").read_bytes())
    assert warned(cpu.json(f"report {tmp_path}"), "ranks 0 and 2 of 3 are missing")
    assert cpu.json(f"report {tmp_path / 'a.tkn'}")["warnings"] == []
