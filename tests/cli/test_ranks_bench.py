"""`truekern bench` and the C API under real Open MPI, and the command under real torchrun."""

import csv
import json
import subprocess

import pytest
from support.launchers import TRUEKERN, free_port, launch, mpirun, on, shell, srun, torchrun
from support.programs import BUILD, DATA, MODES, topics

RANK = "$OMPI_COMM_WORLD_RANK"
GEMM = "gemm m=32,64 n=32 k=32 --device cpu --no-ceilings --budget 100ms"


@pytest.fixture
def job(fake, tmp_path):
    """On the fake GPU. `odd` is shell for rank 1 alone, and may set $more, for more options."""

    def run(line, odd=":", count=3, status=0):
        bench = on(fake, f"{TRUEKERN} bench {line} --no-ceilings --json out.json $more")
        script = f"if [ {RANK} = 1 ]; then {odd}; fi; exec {bench}"
        done = launch(f"{mpirun(count)} {shell(script)}", tmp_path, status)
        out = tmp_path / "out.json"
        done.results = json.loads(out.read_text())["results"] if out.exists() else None
        return done

    return run


def test_the_slowest_rank_and_the_spread_in_every_mode(job):
    done = job(f"spin us=$((10 + 20 * ({RANK} == 1) + {RANK})) --mode all")
    assert [result["mode"] for result in done.results] == MODES
    for result in done.results:
        assert (result["ranks"], result["slowest_rank"], result["fastest_rank"]) == (3, 1, 0)
        assert result["spread_ns"] == pytest.approx(21_000, abs=50)
        assert result["sample_spread_ns"] == pytest.approx(21_000, abs=50)
        assert result["median_ns"] == result["by_rank"][1]["median_ns"]
        assert [row["slowest_samples"] for row in result["by_rank"]] == [
            0,
            len(result["samples_ns"]),
            0,
        ]
    assert [row["median_ns"] for row in done.results[0]["by_rank"]] == [10_000, 31_000, 12_000]
    assert done.stdout.count("3 ranks") == 1
    assert "Rank 1 (cuda:0 on " in done.stdout and "rank 1 ran spin us=31" in done.stdout


def test_ranks_that_are_alike_are_tied_and_each_takes_its_own_gpu(job, monkeypatch):
    monkeypatch.setenv("FAKE_CARDS", "2")
    done = job("spin us=10,20 --sustain-for 50ms --csv out.csv")
    assert [[row["device"] for row in r["by_rank"]] for r in done.results] == [
        ["cuda:0", "cuda:1", "cuda:0"]
    ] * 2
    assert done.stdout.count("tied") == 2 and done.stderr.count("[1/2]") == 1


def test_a_noisy_rank_makes_all_take_more_samples(job):
    (calm,), (noisy,) = (
        job("spin us=500").results,
        job("spin us=500", "export FAKE_NOISE=0.1").results,
    )
    assert len(noisy["samples_ns"]) > len(calm["samples_ns"])
    assert sum(row["slowest_samples"] for row in noisy["by_rank"]) >= len(noisy["samples_ns"])


@pytest.mark.parametrize("trouble", ["refuses", "drops", "stolen"])
def test_all_fall_back_when_one_rank_loses_cupti(job, trouble):
    (result,) = job("spin us=10", f"export FAKE_CUPTI={trouble}").results
    assert (result["timer"], result["ranks"]) == ("gated-events", 3)
    assert any(w.startswith("no-cupti: rank 1: ") for w in result["warnings"])


def test_another_ranks_warning_is_shown(job):
    (result,) = job("spin us=10", "export FAKE_THROTTLE=thermal").results
    assert topics(result) == {"throttled"} and "on rank 1, " in result["warnings"][0]


def test_a_crash_on_one_rank_fails_that_case_and_the_sweep_goes_on(job):
    kernel = f"{DATA / 'kernels/assorted.cu'} at=0..2 --kernel reads_at --grid 1 --block 1"
    arguments = "--arg 'f32[4]' --arg 'f32[1]:out' --arg i64=at"
    done = job(f"{kernel} {arguments}", "export FAKE_CRASH=yes", status=1)
    errors = [result["error"] for result in done.results]
    assert errors[0] is None and errors[2] is None
    assert errors[1].startswith("rank 1: the measuring process was ended by signal")
    assert done.stderr.count("1 of 3 cases failed") == 1


def test_ranks_stay_lined_up_when_a_long_sweep_changes_workers(job):
    results = job("add n=1..502 --samples 3 --no-ceilings").results
    assert [(r["params"]["n"], r["ranks"]) for r in results] == [(n, 3) for n in range(1, 503)]


def test_ranks_with_different_options_are_refused(job):
    done = job("spin us=10", "more='--samples 7'", status=2)
    assert done.stderr.count("ranks 0 and 1 differ in their count of samples") == 1


def test_a_rank_with_fewer_cases_is_named_and_what_finished_is_kept(job):
    done = job("spin us=10${us-,20}", "us=", status=1)
    assert "rank 1 of 3 ended while the others still measure" in done.stderr
    assert [result["params"]["us"] for result in done.results] == [10]


@pytest.mark.parametrize("odd", [0, 1])
def test_a_rank_that_hangs_is_named(cpu, tmp_path, odd):
    slow = f"$((1 + ({RANK} == {odd}) * 50000000))"
    line = f"{TRUEKERN} bench spin us={slow} --device cpu --rank-timeout 5s"
    done = launch(f"{mpirun(3)} {shell(on(cpu, line))}", tmp_path, None)
    assert done.stderr.count(f"truekern: rank {odd} of 3 did not come to line up") == 1


@pytest.mark.parametrize("launcher", ["mpirun", "torchrun", "srun", "srun with pmi2"])
def test_the_cpu_under_each_launcher(cpu, tmp_path, launcher):
    line = on(cpu, f"{TRUEKERN} bench {GEMM} --json out.json --csv out.csv")
    master = f"MASTER_ADDR=127.0.0.1 MASTER_PORT={free_port()}"
    pmi2 = shell(f"PMI_RANK=$SLURM_PROCID PMI_SIZE=2 exec {line}")
    lines = {
        "mpirun": f"{mpirun(2)} {line}",
        "torchrun": f"{torchrun(2)} --no-python {line}",
        "srun": srun(2, f"{master} {line}"),
        "srun with pmi2": srun(2, f"{master} {pmi2}"),
    }
    assert launch(lines[launcher], tmp_path).stdout.count("2 ranks") == 1
    results = json.loads((tmp_path / "out.json").read_text())["results"]
    assert [(r["ranks"], r["check"]) for r in results] == [(2, "pass")] * 2
    assert all(r["median_ns"] >= max(row["median_ns"] for row in r["by_rank"]) for r in results)
    with (tmp_path / "out.csv").open() as table:
        assert json.loads(next(csv.DictReader(table))["by_rank"]) == results[0]["by_rank"]


def test_ranks_with_no_way_to_meet(cpu):
    slurm = cpu.but(SLURM_PROCID=1, SLURM_STEP_NUM_TASKS=2)
    assert "--mpi=pmix" in slurm.refusal(f"bench {GEMM}", 3)
    assert "built without MPI" in slurm.but(PMIX_RANK=1, TRUEKERN_MPI="none").refusal(
        f"bench {GEMM}", 3
    )
    pmi2 = slurm.but(PMI_RANK=1, PMI_SIZE=2)
    assert "Open MPI, which this launcher does not start" in pmi2.refusal(f"bench {GEMM}", 3)
    assert slurm.bench(f"{GEMM} --alone")[0]["ranks"] is None
    assert slurm.but(TRUEKERN_ALONE=1).bench(GEMM)[0]["ranks"] is None
    batch_script = cpu.but(SLURM_PROCID=0, SLURM_NTASKS=8)
    assert batch_script.bench(GEMM)[0]["ranks"] is None


def test_only_the_module_is_linked_with_mpi():
    def needs_mpi(name):
        return b"libmpi" in subprocess.check_output(["ldd", BUILD / name])

    assert needs_mpi("libtruekern_mpi.so")
    assert not any(map(needs_mpi, ["truekern", "libtruekern.so", "libtruekern_record.so"]))


@pytest.fixture
def program(tmp_path):
    """For each of three ranks, its measurements: the status, the calls so far, and the rest."""

    def run(trouble, status=0, **variables):
        line = f"{mpirun(3)} {BUILD / 'tests/mpi_program'} {trouble}"
        launch(line, tmp_path, status, ASAN_OPTIONS="detect_leaks=0", **variables)
        files = [(tmp_path / f"rank{rank}.txt").read_text() for rank in range(3)]
        return [[line.split(" ", 2) for line in text.splitlines()] for text in files]

    return run


def test_a_collective_through_the_c_api(program):
    """The program's call fails unless every rank has made as many."""
    firsts = [lines[0] for lines in program("wrong")]
    assert len({(status, calls) for status, calls, _ in firsts}) == 1 and firsts[0][0] == "0"
    results = [json.loads(text)["results"][0] for *_, text in firsts]
    assert results[0]["samples_ns"] == results[1]["samples_ns"] == results[2]["samples_ns"]
    assert [(r["slowest_rank"], r["check"]) for r in results] == [(1, "fail")] * 3
    assert results[2]["check_detail"].startswith("rank 1: ")


@pytest.mark.parametrize(
    "trouble, words",
    [
        ("fail", "rank 1: the callback returned 7"),
        ("setup", "rank 1: no data"),
        ("options", "ranks 0 and 1 differ in their count of samples"),
    ],
)
def test_a_failure_on_one_rank_reaches_all_and_the_next_measurement_works(program, trouble, words):
    ranks = program(trouble)
    assert all(words in lines[0][2] and lines[0][0] != "0" for lines in (ranks[0], ranks[2]))
    assert [lines[-1][0] for lines in ranks] == ["0"] * 3


def test_the_c_api_names_a_rank_that_hangs_or_leaves(program):
    hung = program("hang", None, TRUEKERN_RANK_TIMEOUT=2)
    assert all(line[2].startswith("rank 1 of 3 did not come") for line in hung[0] + hung[2])
    assert program("leave")[2][1][2].startswith("rank 1 of 3 ended")


def test_ranks_that_compare_share_one_order_and_one_clock(program):
    firsts = [lines[0] for lines in program("compare")]
    assert [status for status, *_ in firsts] == ["0"] * 3, firsts
    found = [json.loads(text) for *_, text in firsts]
    assert len({(one["seed"], one["pairs"], one["elapsed_ns"]) for one in found}) == 1
