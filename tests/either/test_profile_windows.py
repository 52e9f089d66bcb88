"""Each way to limit a capture."""

import re
import signal

import pytest
from support.programs import PROGRAM, calls, kernels, row, warned

pytestmark = pytest.mark.shares_gpu

BY_API = "init launch=1 sync start launch=2 sync stop launch=4 sync start launch=8 sync stop"
BY_RANGE = "init launch=1 sync push=a launch=2 sync pop launch=4 sync begin=a launch=8 sync finish"


@pytest.mark.parametrize(
    "options, steps, count",
    [
        ("", BY_API, 15),
        ("--capture api", BY_API, 10),
        ("--capture api --once", BY_API, 2),
        ("--range a", BY_RANGE, 10),
        ("--range a --once", BY_RANGE, 2),
        ("--range a", "push=a init launch=3 sync push=a pop launch=1 sync pop launch=9 sync", 4),
        ("--range b@library", "init launch=4 sync push=b launch=8 sync pop domain=b", 1),
        ("--capture api", "init start launch=500 stop sync launch=1 sync", 500),
    ],
)
def test_the_program_sets_the_window(profiler, options, steps, count):
    summary = profiler.steps(steps, options)
    assert kernels(summary) == calls(summary, "api")["cuLaunchKernel"] == count
    assert summary["lost_events"] == 0


def test_memory_is_counted_outside_the_window(profiler):
    steps = "init alloc=2097152 start alloc=4194304 launch=1 sync stop"
    summary = profiler.steps(steps, "--capture api")
    assert row(summary, "memory", "device_bytes")["peak_bytes"] == 6 << 20


def test_a_server_is_captured_for_a_time_and_ended(profiler):
    summary = profiler.steps("init start serve", "--capture api --duration 1 --kill", 128 + 15)
    assert kernels(summary) > 0 and not summary["processes"][0]["cut"]


def test_a_delay_leaves_the_start_out(profiler):
    summary = profiler.steps(
        "push=early pop sleep=2000 init push=late launch=1 sync pop", "--delay 1"
    )
    assert (kernels(summary), calls(summary, "ranges")) == (1, {"late": 1})


def test_a_server_is_captured_from_another_shell(profiler):
    steps = "init launch=1 sync print=0 wait=a launch=2 sync print=1 wait=b launch=4 sync print=2"
    with profiler.start("--capture manual", f"{steps} wait=never") as server:
        try:
            assert server.stdout.readline() == "0\n"
            assert "is recording to" in profiler.run(f"capture start {server.pid}").stdout
            (profiler.folder / "a").touch()
            assert server.stdout.readline() == "1\n"
            assert "run.tkn" in profiler.run(f"capture stop {server.pid}").stdout
            meanwhile = profiler.report()
            (profiler.folder / "b").touch()
            assert server.stdout.readline() == "2\n"
        finally:
            server.send_signal(signal.SIGINT)
        server.communicate(timeout=60)
    assert server.returncode == 128 + signal.SIGINT
    assert (kernels(meanwhile), meanwhile["warnings"]) == (2, [])
    assert kernels(profiler.summary()) == 2


def test_a_second_capture_is_pointed_out(profiler):
    assert warned(profiler.steps(BY_API, "--capture api"), "capture was off for part")


def test_time_with_capture_off_is_not_idle(profiler):
    steps = "init start launch=2 sync stop sleep=600 start launch=2 sync stop"
    summary = profiler.steps(steps, "--capture api")
    (device,) = summary["devices"]
    assert device["uncaptured_ns"] >= 500e6
    assert summary["idle_ns"] == device["span_ns"] - device["busy_ns"] - device["uncaptured_ns"]
    for table, rows in ("device", "devices"), ("stream", "streams"):
        (row,) = summary[rows]
        assert row["captured_ns"] == row["span_ns"] - device["uncaptured_ns"]
        text = profiler.run(f"report run.tkn --by {table}").stdout
        shown = re.findall(r"s +([0-9.]+)%  ", text)[-1]
        assert float(shown) == pytest.approx(100 * row["busy_ns"] / row["captured_ns"], abs=0.51)
    found = profiler.machine.json(f"explain {profiler.folder}/run.tkn --whole")
    assert found["breakdown"]["profiler"] >= 500e6


def test_a_real_nsys_line(profiler):
    done = profiler.run(
        "nsys profile -w true -t cuda,nvtx,osrt,cudnn,cublas -s none -o out --cudabacktrace=true "
        "--capture-range=cudaProfilerApi --stop-on-range-end=true -f true -x true "
        f"{PROGRAM} {BY_API} sleep=200 print=finished"
    )
    assert "osrt, cudnn, cublas" in done.stderr
    assert "finished" in done.stdout and "GPU activities" in done.stdout
    summary = profiler.report("out.tkn")
    assert kernels(summary) == 2 and summary["call_sites"]


def test_nvprof_runs_a_program(profiler):
    log = profiler.run(f"nvprof --csv --profile-from-start off {PROGRAM} {BY_API} exit=4", 4).stderr
    (line,) = [line for line in log.splitlines() if line.startswith('"GPU activities"')]
    assert line.split(",")[3] == "10"
