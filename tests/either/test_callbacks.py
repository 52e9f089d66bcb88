"""Callbacks that fool other timers; tests/helpers/callbacks.c defines them."""

import pytest
from pytest import approx
from support.programs import topics


def test_work_on_another_stream_is_counted(gpu):
    (result,) = gpu.callback("elsewhere kernel")
    assert result["median_ns"] == approx(200_000, rel=0.03)
    assert result["kernels"][0]["name"] == "tkn_spin"


@pytest.mark.parametrize("how", ["continuous-events", "kernel no-cupti"])
def test_events_admit_to_missing_another_stream(gpu, how):
    (result,) = gpu.callback(f"elsewhere {how}")
    assert "unseen-work" in topics(result)


def test_overlapping_kernels_count_once(gpu):
    (result,) = gpu.callback("overlaps kernel")
    assert result["median_ns"] == approx(1_000_000, rel=0.03)
    assert result["kernels"][0]["launches"] == 2


def test_a_pause_is_in_the_span_and_not_the_device_time(gpu):
    (result,) = gpu.callback("pauses kernel")
    assert result["median_ns"] == approx(200_000, rel=0.03)
    assert result["span_ns"] > 1_000_000
    assert "launch-bound" in topics(result)


def test_the_gate_lets_a_call_that_waits_through(gpu):
    (result,) = gpu.callback("waits kernel no-cupti")
    assert result["timer"] == "events"
    assert result["median_ns"] > 200_000
    assert "no-gate" in topics(result)


@pytest.mark.parametrize("how", ["kernel", "kernel no-cupti"])
def test_thousands_of_launches_in_a_call(gpu, how):
    (result,) = gpu.callback(f"floods {how}")
    assert result["median_ns"] == approx(3000 * 11_000, rel=0.2)


@pytest.mark.parametrize("habit", ["waits", "elsewhere"])
def test_a_call_that_cannot_be_captured_has_no_graph_time(gpu, habit):
    *others, graph = gpu.callback(f"{habit} all")
    assert graph["median_ns"] is None
    assert "no-graph" in topics(graph)
    assert all(result["median_ns"] for result in others)
    assert "cannot be captured" in gpu.run(f"{habit} graph", 1, program="tests/callbacks").stderr


def test_no_gpu_work_has_no_device_time(gpu):
    (result,) = gpu.callback("idles kernel")
    assert result["median_ns"] is result["span_ns"] is None
    assert result["samples_ns"] == result["kernels"] == []
    assert "no-gpu-work" in topics(result)


def test_memory_allocated_within_a_call_is_in_the_peak(gpu):
    (result,) = gpu.callback("allocates kernel")
    assert result["peak_bytes"] == 9 << 20


def test_the_timed_calls_are_checked_too(gpu):
    (result,) = gpu.callback("goes-wrong kernel")
    assert result["check"] == "fail"


def test_a_failing_callback_gives_its_code(gpu):
    assert gpu.run("gives-up all", 6, program="tests/callbacks").stderr == "the callback returned 7"


def test_a_gate_that_stops_holding_is_not_called_a_gate(gpu):
    (result,) = gpu.callback("waits-later kernel no-cupti")
    assert result["timer"] == "events"
    assert "no-gate" in topics(result)


@pytest.mark.parametrize("line", ["idles kernel", "elsewhere kernel", "elsewhere discrete"])
def test_events_that_see_nothing_give_no_device_time(gpu, line):
    (result,) = gpu.callback(f"{line} no-cupti")
    assert result["device_ns"] is None
    assert topics(result) & {"unseen-work", "launch-bound"} == {"unseen-work"}


@pytest.mark.parametrize("habit, cause", [("remembers", "reuse"), ("stumbles", "Use the mean")])
def test_a_median_that_hides_slow_calls_says_so(gpu, habit, cause):
    (result,) = gpu.callback(f"{habit} kernel")
    assert any(w.startswith("uneven") and cause in w for w in result["warnings"])
