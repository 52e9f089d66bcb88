"""The files of one run are added up, and those of two are not."""

import pytest
from programs import PROGRAM, kernels, warned
from trace_events import call, document, naming, span, work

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
