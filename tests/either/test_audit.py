"""What the audit finds in the callbacks of tests/helpers/callbacks.c, and what it leaves alone."""

import pytest
from pytest import approx
from support.programs import MODES, topics

FINDINGS = {
    "other-stream",
    "other-device",
    "late-work",
    "hidden-sync",
    "hidden-allocation",
    "hidden-compilation",
    "varying-kernels",
    "graph-differs",
    "two-modes",
    "unaudited",
}


@pytest.mark.parametrize(
    "habit, topic, witness",
    [
        ("elsewhere", "other-stream", "tkn_spin"),
        ("strays", "other-stream", "tkn_spin"),
        ("forks", "other-stream", "tkn_spin"),
        ("waits", "hidden-sync", "cuCtxSynchronize"),
        ("allocates", "hidden-allocation", "cuMem"),
        ("loads", "hidden-compilation", "cuModuleLoadDataEx"),
        ("batches", "varying-kernels", "same kernels"),
        ("alternates", "two-modes", "two groups"),
    ],
)
def test_a_habit_is_named(gpu, habit, topic, witness):
    (result,) = gpu.callback(f"{habit} kernel")
    assert topics(result) & FINDINGS == {topic}
    assert any(w.startswith(topic) and witness in w for w in result["warnings"])
    assert result["audit"] == "done"


@pytest.mark.parametrize("habit", ["plain", "joins"])
def test_honest_work_is_not_accused(gpu, habit):
    mode = "all" if habit == "plain" else "kernel"
    for result in gpu.callback(f"{habit} {mode}"):
        assert not topics(result) & FINDINGS
        assert result["audit"] == "done"
        assert result["device_ns"] == approx(200_000, rel=0.03)


def test_every_mode_is_audited(gpu):
    assert all("hidden-sync" in topics(result) for result in gpu.callback("waits all"))


def test_a_launch_that_escapes_the_capture(gpu):
    *eager, graph = gpu.callback("splits all")
    assert "graph-differs" in topics(graph)
    assert not any("graph-differs" in topics(result) for result in eager)


def test_without_cupti_a_result_says_that_it_is_unaudited(gpu):
    (result,) = gpu.callback("elsewhere discrete no-cupti")
    assert result["audit"] == "none"
    assert "unaudited" in topics(result)


def test_a_setup_comes_before_every_call_and_is_not_timed(gpu):
    results = gpu.callback("in-place all")
    assert [result["mode"] for result in results] == [m for m in MODES if m != "continuous"]
    for result in results:
        assert result["median_ns"] == approx(205_000, rel=0.1)
        assert result["wall_ns"] is None
        assert [kernel["launches"] for kernel in result["kernels"]] == [1]
        assert not topics(result) & FINDINGS
    assert "setup" in gpu.run("in-place continuous", 2, program="tests/callbacks").stderr


def test_work_on_another_card(fake):
    (result,) = fake.but(FAKE_CARDS=2, FAKE_SIDE_STREAM="other-device").callback("elsewhere kernel")
    assert topics(result) & FINDINGS == {"other-device"}
    assert result["median_ns"] == 200_000


def test_work_that_another_thread_launches_later(gpu):
    # The fake's scripted sleep would leave the thread no time.
    (result,) = gpu.but(LD_PRELOAD="").callback("defers kernel")
    assert "late-work" in topics(result)
