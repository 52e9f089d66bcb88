"""Known answers, callbacks and their mistakes, and opened placements."""

import json

import pytest
from support.programs import row


@pytest.fixture(scope="module")
def card(gpu):
    return gpu.json("env")["environment"]["gpus"][0]


def of_callbacks(gpu, habits):
    with gpu.start(f"json {habits}", program="tests/sharing", stdin=-1) as process:
        out, err = process.communicate("first\nsecond")
    assert process.returncode == 0, err
    return json.loads(out)


def test_kernels_that_leave_room_run_together(gpu, card):
    case = f"'spin us=200 blocks={card['sms']} threads=512'"
    found = gpu.json(f"overlap {case} {case} --placement streams --placement graph")
    for placement in found["placements"]:
        assert placement["speedup"] == pytest.approx(2, rel=0.05)
        assert placement["overlap_fraction"] > 0.9 and placement["limit"] == "none"


def test_kernels_that_fill_the_card_take_turns(gpu, card):
    case = f"'spin us=200 blocks={2 * card['sms']} threads=1024'"
    (placement,) = gpu.json(f"overlap {case} {case} --placement streams")["placements"]
    assert placement["speedup"] == pytest.approx(1, rel=0.05)
    assert placement["overlap_fraction"] < 0.1
    # The fake's kernels all have 64 registers, which run out first.
    assert placement["limit"] == ("registers" if "Fake" in card["name"] else "threads")


def test_a_kernel_of_the_users(gpu):
    kernel = "examples/saxpy.cu --grid 1 --block 32 --arg f32=0 --arg f32[32] --arg f32[32]:inout"
    found = gpu.json(f"overlap '{kernel}' 'spin us=20' --budget 1s")
    assert found["workloads"][0]["bound"] == "latency"
    assert any(placement["name"].startswith("sms=") for placement in found["placements"])
    assert found["unavailable"] == []


def test_callbacks_that_use_their_streams(gpu):
    found = of_callbacks(gpu, "plain plain")
    assert row(found, "placements", "streams")["speedup"] == pytest.approx(2, rel=0.05)
    assert (found["warnings"], found["unavailable"]) == ([], [])


def test_callbacks_on_one_stream_of_their_own(gpu):
    found = of_callbacks(gpu, "stream=0 stream=0")
    (placement,) = found["placements"]
    assert (placement["limit"], placement["overlap_fraction"]) == ("same stream", 0)
    assert placement["why"].startswith("first and second both put their work on stream")
    assert placement["speedup"] == pytest.approx(1, rel=0.1)


def test_callbacks_on_two_streams_of_their_own(gpu):
    found = of_callbacks(gpu, "stream=0 stream=1")
    (placement,) = found["placements"]
    assert placement["speedup"] == pytest.approx(2, rel=0.1)
    assert [warning.split(":")[0] for warning in found["warnings"]] == ["own-stream"] * 2
    assert found["serial_lanes"] is None


def test_a_callback_that_syncs(gpu):
    plain = row(of_callbacks(gpu, "sync sync"), "placements", "streams")
    assert (plain["limit"], plain["queued_ahead"]) == ("sync", False)
    assert plain["why"].startswith("first waits for the GPU in every call (cuCtxSynchronize)")


def test_the_example_opens_a_placement(gpu, card):
    sms = 2 if card["sms"] < 16 else 16
    printed = gpu.run(f"sms=all+{sms}", program="examples/share").stdout
    assert f"stream 1 of sms=all+{sms}: 0 SMs" in printed
    assert f"stream 2 of sms=all+{sms}: {sms} SMs" in printed
