"""Folders of ranks: their clocks, their stragglers, their gaps, and a thousand of them."""

import json
import shutil
import subprocess
import sys

import pytest
from jobs import ALL_REDUCE, Job
from support.programs import BUILD, DATA, needs_plain_build, warned
from support.trace_events import document, work

SCREEN_LINES = 40
RECORDINGS = [DATA / "recordings/pytorch-1.tkn", DATA / "recordings/runtime-1.tkn"]
# From a small Python, since a program's peak starts from that of whoever started it.
PEAK = """
import os, sys
print(os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)[2].ru_maxrss)
"""


def first(found):
    return [(finding["rule"], finding["rank"]) for finding in found["findings"][:1]]


def shifts_us(found, ranks):
    moved = {row["rank"]: row["shift_ns"] / 1000 for row in found["ranks"]["clock_shifts"]}
    return [moved.get(rank, 0) for rank in range(ranks)]


@pytest.fixture(scope="module")
def thousand(tmp_path_factory):
    job = Job(1024, steps=12, late={777: 1500}, skew=5e6)
    return job.write(tmp_path_factory.mktemp("thousand"))


def test_the_straggler_among_1024(explain, thousand):
    found = explain(thousand)
    assert first(found) == [("straggler", 777)]
    assert found["findings"][0]["where"] == "rank 777, in load batch"
    assert found["findings"][0]["lost_ns"] / found["steps"] == pytest.approx(1.5e6, rel=0.05)
    assert [gpu["rank"] for gpu in found["devices"]] == list(range(1024))
    assert (found["ranks"]["count"], found["ranks"]["aligned"], found["warnings"]) == (
        1024,
        1024,
        [],
    )


def test_1024_fit_a_screen_though_each_has_a_warning(cpu, thousand, tmp_path):
    for path in thousand.iterdir():
        (tmp_path / path.name).write_text(path.read_text()[:-2])
    text = cpu.run(f"explain {tmp_path}").stdout
    assert "rank 777, in load batch" in text and "ranks 0-1023 may have died" in text
    assert len(text.splitlines()) <= SCREEN_LINES
    assert len(cpu.run(f"report {tmp_path}").stdout.splitlines()) <= SCREEN_LINES + 5
    text = cpu.run(f"report {thousand}").stdout
    assert "1024 processes" in text and len(text.splitlines()) <= SCREEN_LINES
    assert text.split("the most busy\n")[1].splitlines()[1].split()[0] == "777"


@needs_plain_build
def test_memory_does_not_hold_every_rank(thousand):
    def peak(command):
        line = [sys.executable, "-S", "-c", PEAK, BUILD / "truekern", command, thousand]
        return int(subprocess.check_output(line).splitlines()[-1])

    assert peak("explain") < peak("report") / 2


@pytest.mark.parametrize("options", ["", "--rank 3", "--from 9ms --to 40ms", "--from 20ms --whole"])
def test_a_file_at_a_time_gives_what_all_at_once_does(explain, tmp_path, options):
    """For a page, so few files are all kept."""
    job = Job(12, steps=14, late={7: 1500}, skew=3e4, windows={4: range(2, 14), 9: range(5)})
    folder = job.write(tmp_path / "job")
    (folder / "notes.txt").write_text("no trace")
    together = explain(folder, options=f"{options} --html {tmp_path / 'page.html'}")
    assert explain(folder, options=options) == together
    assert first(together) == [("straggler", 7)]


def test_a_page_of_a_large_job(cpu, thousand, tmp_path):
    cpu.run(f"explain {thousand} --html {tmp_path / 'page.html'}")
    assert (tmp_path / "page.html").stat().st_size < 1e6


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("skew, drift", [(0, 0), (2e3, 0), (3e4, 0), (1e8, 0), (1e6, 1e-4)])
def test_clocks_are_aligned_though_recordings_begin_and_end_apart(
    explain, tmp_path, seed, skew, drift
):
    windows = {1: range(3, 60), 2: range(52), 3: range(7, 58)}
    job = Job(6, 60, late={3: 900}, jitter=0.2, skew=skew, drift=drift, windows=windows, seed=seed)
    found = explain(job.write(tmp_path / "job"))
    assert shifts_us(found, 6) == pytest.approx([-us for us in job.offsets], abs=55)
    assert first(found) == [("straggler", 3)]


def test_steps_that_are_all_alike_are_not_taken_for_each_other(explain, tmp_path):
    job = Job(5, steps=30, late={2: 900}, jitter=0, skew=1e6)
    found = explain(job.write(tmp_path / "job"))
    assert shifts_us(found, 5) == pytest.approx([-us for us in job.offsets], abs=5)


def test_the_timeline_has_the_aligned_clocks(explain, tmp_path):
    found = explain(Job(4, skew=1e7).write(tmp_path / "job"))
    starts = [gpu["start_ns"] for gpu in found["devices"]]
    assert max(starts) - min(starts) < 20_000
    assert "aligned their clocks, shifting 3 of them by up to" in explain.text(tmp_path / "job")


def test_no_rank_is_blamed_for_everyones_jitter(explain, tmp_path):
    assert first(explain(Job(32, steps=40, jitter=0.3).write(tmp_path / "job"))) == [
        ("straggler", None)
    ]
    assert "straggler" not in explain.rules(Job(32, steps=40).write(tmp_path / "calm"))


def test_one_rank_that_is_always_a_little_late_is_named(explain, tmp_path):
    job = Job(16, steps=30, late={11: 90}, jitter=0.002)
    assert ("straggler", 11) in [
        (f["rule"], f["rank"]) for f in explain(job.write(tmp_path))["findings"]
    ]


def test_files_that_give_no_rank_are_known_by_their_names(explain, tmp_path):
    for path in Job(12, late={10: 1500}).write(tmp_path).iterdir():
        path.with_stem(f"run7_{path.stem.replace('k', 'k-')}").write_text(
            path.read_text().replace("distributedInfo", "other")
        )
        path.unlink()
    assert first(explain(tmp_path)) == [("straggler", 10)]


def test_two_stragglers_are_both_named(explain, tmp_path):
    job = Job(8, steps=40, late={2: 1500, 5: 1500})
    evidence = explain(job.write(tmp_path / "job"))["findings"][0]["evidence"]
    assert "rank 2" in evidence and "rank 5" in evidence


@pytest.mark.parametrize("skew", [0, 5e5])
def test_groups_that_share_only_some_collectives(explain, tmp_path, skew):
    """Pairs of ranks reduce five times a step, and then all do. Rank 3 slows its pair."""
    for rank in range(6):
        events, zero = [], 1e6 + skew * rank
        for step in range(12):
            now = zero + step * 9000
            for _ in range(5):
                end = now + 1100 + 500 * (rank // 2 == 1)
                busy = 1500 if rank == 3 else 1000
                events += [work("gemm", now, busy), work(ALL_REDUCE, now + busy, end - now - busy)]
                now = end + 1
            events.append(work(ALL_REDUCE, now, zero + step * 9000 + 8990 - now))
        (tmp_path / f"{rank}.json").write_text(document(events, distributedInfo={"rank": rank}))
    found = explain(tmp_path, options="--rank 2")
    assert first(found) == [("straggler", 3)]
    assert skew or found["ranks"]["clock_shifts"] == []
    assert first(explain(tmp_path, options="--rank 0"))[0] in [("straggler", 2), ("straggler", 3)]


@pytest.mark.parametrize("ranks", [6, 20])
def test_missing_and_dead_ranks_are_named(cpu, explain, tmp_path, ranks):
    folder = Job(ranks, late={2: 1500}, skew=1e6, windows={3: range(4)}).write(tmp_path / "job")
    (folder / f"rank{ranks - 1}.json").unlink()
    (folder / "rank0.json").write_text("")
    (folder / "rank4.json").write_text((folder / "rank4.json").read_text()[:9000])
    found = explain(folder)
    about = found["ranks"]
    assert (about["missing"], about["cut"], about["stopped"]) == ([0, ranks - 1], [4], [3])
    for summary in found, cpu.json(f"report {folder}"):
        assert warned(summary, f"ranks 0 and {ranks - 1} of {ranks} are missing")
        assert warned(summary, "rank 4 may have died") and warned(summary, "rank0.json is empty")
    assert warned(found, "rank 3 may have died or hung") and first(found) == [("straggler", 2)]


def test_a_named_file_that_is_not_there(cpu, thousand):
    paths = " ".join(str(thousand / f"rank{rank}.json") for rank in [*range(20), 2000, 3000])
    for command in "explain", "report":
        assert "rank2000.json" in cpu.refusal(f"{command} {paths}")


def test_files_of_two_runs_are_not_made_to_fit(explain, tmp_path):
    folder = Job(4).write(tmp_path / "job")
    other = Job(8, late={1: 1500})
    other.offsets = [1e7] * 8
    other.write_rank(1, folder / "old.json")
    assert "more than one run" in explain.machine.refusal(f"explain {folder}")
    found = explain(*sorted(folder.iterdir()), options="--rank 0")
    assert warned(found, "some ranks have several traces") and warned(
        found, "different numbers of ranks"
    )
    assert "straggler" not in [finding["rule"] for finding in found["findings"]]


def test_files_read_side_by_side_add_up(cpu, tmp_path):
    """Between them these have names, shapes, stacks, threads, cards and counters."""
    paths = [shutil.copy(path, tmp_path) for path in RECORDINGS]
    whole = cpu.json(f"report {' '.join(paths)}")
    parts = [cpu.json(f"report {path}") for path in paths]

    def rows(summary, table):
        keys = "name", "place", "calls", "total_ns", "bytes", "peak_bytes", "kernels", "busy_ns"
        return [json.dumps([row.get(key) for key in keys]) for row in summary[table]]

    assert whole["events"] == sum(part["events"] for part in parts)
    assert [p["threads"] for p in whole["processes"]] == [
        p["processes"][0]["threads"] for p in parts
    ]
    for table in "devices", "ranges", "memory", "call_sites":
        assert sorted(rows(whole, table)) == sorted(rows(parts[0], table) + rows(parts[1], table))
        assert rows(whole, table)
