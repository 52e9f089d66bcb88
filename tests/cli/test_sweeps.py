import json
import signal

import pytest
from support.programs import DATA

ASSORTED = DATA / "kernels/assorted.cu"


def test_the_last_key_changes_fastest_and_progress_goes_to_stderr(fake):
    done = fake.run("bench spin threads=1..3+2 us=1..4*2 --json -")
    cases = [
        (r["params"]["threads"], r["params"]["us"]) for r in json.loads(done.stdout)["results"]
    ]
    assert cases == [(1, 1), (1, 2), (1, 4), (3, 1), (3, 2), (3, 4)]
    assert done.stderr.splitlines()[-1] == "[6/6] spin us=4 blocks=1 threads=3"


def test_a_case_too_large_fails_alone(fake):
    results = fake.bench("add n=1G,8,4e18,9", status=1)
    assert [result["check"] for result in results] == ["none", "pass", "none", "pass"]
    assert "the buffers need" in results[0]["error"]
    assert "overflows" in results[2]["error"]


def test_a_worker_that_dies_is_started_again(fake):
    results = fake.but(FAKE_CRASH="yes").bench(
        f"{ASSORTED} at=0..2 --kernel reads_at --grid 1 --block 1 "
        "--arg f32[4] --arg f32[1]:out --arg i64=at",
        status=1,
    )
    assert [result["median_ns"] for result in results] == [5000, None, 5000]
    assert "signal 9" in results[1]["error"]


def test_a_long_sweep_does_not_lose_the_gpus_memory_to_cupti(fake):
    """The fake has 924 MiB free, and loses one at each detach."""
    results = fake.but(FAKE_DETACH="leaks").bench("add n=1..1001 --samples 3 --no-ceilings")
    assert [result["params"]["n"] for result in results] == list(range(1, 1002))
    assert {result["check"] for result in results} == {"pass"}


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interrupt_keeps_what_finished(fake, tmp_path, stop):
    line = f"{ASSORTED} go=1,2,0,3 --kernel never_ends --grid 1 --block 1 --arg i32[1]=go"
    with fake.start(f"bench {line} --json {tmp_path}/out.json") as process:
        while not process.stderr.readline().startswith("[3/4]"):
            assert process.poll() is None
        process.send_signal(stop)
        out, err = process.communicate(timeout=60)
    assert process.returncode == 128 + stop
    assert "stopped after 2 of 4" in err
    assert out.count("5.000 µs") == 2
    kept = json.loads((tmp_path / "out.json").read_text())["results"]
    assert [result["params"]["go"] for result in kept] == [1, 2]


def test_each_device_runs_every_case(fake):
    results = fake.but(FAKE_CARDS=2).bench("spin us=1,2 --device cuda:1,cuda:0")
    assert [result["device"] for result in results] == ["cuda:1"] * 2 + ["cuda:0"] * 2
