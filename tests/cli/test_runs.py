"""The files of one run are added up, and those of two are not."""

import zlib

import pytest
from support.programs import PROGRAM, kernels, warned
from support.trace_events import call, document, naming, span, work

WORK = f"{PROGRAM} init launch=3 sync"
HOUR = 3600 * 10**6


def write(path, pid=1, at=0, first=1, ranks=None, **members):
    """A process that launches a kernel at the start and at the end of a millisecond."""
    events = []
    for id, ts in ((first, at + 10), (first + 1, at + 1000)):
        events += [call("cudaLaunchKernel", ts, id, pid=pid), work("k", ts + 5, 9, id)]
    if ranks:
        members["distributedInfo"] = {"rank": ranks[0], "world_size": ranks[1]}
    path.write_text(document(events, **members))


def test_two_recordings_into_one_folder_are_refused(fake_profiler):
    fake_profiler.run(f"profile -o runs/ sh -c '{WORK}; {WORK}'")
    assert kernels(fake_profiler.report("runs")) == 6
    fake_profiler.run(f"profile -o runs/ {WORK}")
    for command in ("report", "explain"):
        assert "runs holds more than one run" in fake_profiler.run(f"{command} runs", 2).stderr
    named = fake_profiler.report(" ".join(map(str, fake_profiler.folder.glob("runs/*"))))
    assert kernels(named) == 9 and warned(named, "more than one run")


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({}, {"pid": 2, "at": 5000}),
        ({}, {"at": 5000}),
        ({}, {"at": 500}),
        ({"ranks": (0, 2)}, {"pid": 2, "at": 5000, "ranks": (0, 2)}),
        ({"ranks": (0, 2)}, {"pid": 2, "ranks": (3, 4)}),
        (
            {"ranks": (0, 2), "host_name": "a"},
            {"pid": 2, "at": HOUR, "ranks": (1, 2), "host_name": "a"},
        ),
        (
            {"ranks": (0, 2), "host_name": "a"},
            {"at": 48 * HOUR, "ranks": (1, 2), "host_name": "b"},
        ),
    ],
)
def test_two_runs_of_pytorch(cpu, tmp_path, one, other):
    write(tmp_path / "a.json", **one)
    write(tmp_path / "b.json", **other)
    message = cpu.refusal(f"report {tmp_path}")
    assert "more than one run" in message and "a.json" in message and "b.json" in message


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({}, {"pid": 2, "at": 500}),
        ({}, {"at": 5000, "first": 40}),
        ({"ranks": (0, 2)}, {"at": 5000, "ranks": (1, 2)}),
        ({"ranks": (0, 2), "host_name": "a"}, {"at": HOUR, "ranks": (1, 2), "host_name": "b"}),
    ],
)
def test_processes_captures_and_ranks_of_one_run(cpu, tmp_path, one, other):
    write(tmp_path / "a.json", **one)
    write(tmp_path / "b.json", **other)
    summary = cpu.json(f"report {tmp_path}")
    assert (kernels(summary), summary["warnings"]) == (4, [])


def test_a_job_too_large_to_hold_is_checked_too(cpu, tmp_path):
    for rank in range(200):
        write(tmp_path / f"{rank}.json", pid=rank, ranks=(rank, 200))
    write(tmp_path / "old.json", pid=999, at=HOUR, ranks=(7, 200))
    assert "of the same rank" in cpu.refusal(f"explain {tmp_path}")


def test_two_captures_of_jax(cpu, tmp_path):
    def capture(name, us):
        rows = [naming("process", "/device:GPU:0", 1), naming("thread", "Stream #7", 1, 2)]
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(document([*rows, span(None, "k", 1, us, pid=1, tid=2)]))

    capture("monday/a.trace.json", 5)
    capture("monday/b.trace.json", 7)
    assert kernels(cpu.json(f"report {tmp_path}")) == 2
    capture("tuesday/a.trace.json", 6)
    assert "two captures of one host" in cpu.refusal(f"report {tmp_path}")


def test_the_captures_of_scheduled_ranks_are_one_run(cpu, tmp_path):
    def capture(rank, hour):
        where = {"pid": rank + 1, "ranks": (rank, 2), "host_name": "a"}
        write(tmp_path / f"{rank}.{hour}.json", at=hour * HOUR, first=1 + 9 * hour, **where)

    for rank, hour in (0, 0), (0, 1), (1, 5), (1, 6):
        capture(rank, hour)
    assert "more than one run" in cpu.refusal(f"report {tmp_path}")
    for hour in 5, 6:
        (tmp_path / f"1.{hour}.json").unlink()
        capture(1, hour - 5)
    summary = cpu.json(f"report {tmp_path}")
    assert (kernels(summary), summary["warnings"]) == (8, [])


def forget_run(path):
    """Makes the string that names the run an ordinary one, and mends its chunk's checksum."""
    data = bytearray(path.read_bytes())
    assert b"truekern-run:" in data
    data = data.replace(b"truekern-run:", b"another-name:")
    end = 20 + int.from_bytes(data[12:16], "little")
    data[16:20] = zlib.crc32(data[20:end]).to_bytes(4, "little")
    path.write_bytes(data)


def test_children_in_turn_whose_files_name_no_run_are_read(fake_profiler):
    fake_profiler.run(f"profile -o runs/ sh -c '{WORK}; sleep 0.1; {WORK}'")
    for path in fake_profiler.folder.glob("runs/*"):
        forget_run(path)
    summary = fake_profiler.report("runs")
    assert kernels(summary) == 6 and warned(summary, "may add up more than one run")
    fake_profiler.run(f"profile -o runs/ {WORK}")
    assert "runs holds more than one run" in fake_profiler.run("report runs", 2).stderr
