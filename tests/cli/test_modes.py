"""Exact figures from the fake GPU, whose costs tests/fake/fake.h lists."""

import statistics

import pytest
from pytest import approx
from support.programs import MODES, topics

LAUNCH, LATENCY, GAP, NODE_GAP, WAKE = 4000, 3000, 1000, 500, 2000


@pytest.mark.parametrize("ns", [1000, 10_000, 1_000_000])
def test_kernel_mode_reads_the_kernel_alone(fake, ns):
    result = fake.one(f"spin us={ns / 1000}")
    assert (result["mode"], result["timer"], result["l2"]) == ("kernel", "cupti", "cold")
    assert set(result["samples_ns"]) == {ns}
    assert result["median_ns"] == result["span_ns"] == result["device_ns"] == ns
    # The fake doubles the cost of a launch while it traces.
    assert result["submit_ns"] == LAUNCH
    assert result["wall_ns"] == max(LAUNCH, ns + GAP)
    assert result["first_ns"] == LAUNCH + LATENCY + ns + WAKE
    assert topics(result) == ({"launch-bound"} if ns < LAUNCH else set())


def test_each_mode_adds_its_own_costs(fake):
    results = fake.bench("spin us=50 --mode all --loop 10")
    assert [result["mode"] for result in results] == MODES
    assert [result["median_ns"] for result in results] == [
        50_000,
        LAUNCH + LATENCY + 50_000 + WAKE,
        (LAUNCH + LATENCY + 10 * 50_000 + 9 * GAP + WAKE) / 10,
        GAP + 50_000 + GAP,
        50_000 + NODE_GAP + GAP / 10,
    ]
    assert {result["device_ns"] for result in results} == {50_000}
    said = dict(line.split(": ", 1) for line in results[0]["explanation"])
    assert "here the GPU" in said["launch cost"]
    assert "9.000 µs more than the device time" in said["sync cost"]
    assert "2.000 µs more" in said["event cost"]
    assert "600 ns more" in said["gaps"]
    assert "does not slow it" in said["cache"]


def test_launch_cost_is_not_passed_off_as_sync_cost(fake):
    said = " ".join(fake.bench("spin us=1 --mode all")[0]["explanation"])
    assert "here the host" in said
    assert "discrete reads 6.000 µs more than the submit time" in said


@pytest.mark.parametrize(
    "mode, cost",
    [
        ("kernel", 0),
        ("kernel --no-cupti", 2 * GAP),
        ("discrete", LAUNCH + LATENCY + WAKE),
        ("graph", NODE_GAP + GAP),
        ("continuous-events", 2 * GAP),
    ],
)
def test_cold_is_cold_and_the_flush_is_not_charged(fake, mode, cost):
    result = fake.one(f"add n=20000 --l2 cold --mode {mode}")
    assert result["median_ns"] == 1 + 240_000 / 100 + cost


def test_warm_is_warm(fake):
    assert fake.one("add n=20000 --l2 warm")["median_ns"] == 1 + 240_000 / 200
    assert "cannot be compared" in fake.bench("add n=20000 --mode all")[0]["explanation"][-1]


@pytest.mark.parametrize(
    "variables, cause",
    [
        ({"TRUEKERN_CUPTI": "none"}, "turned off"),
        ({"FAKE_CUPTI": "taken"}, "another tool in this process"),
        ({"FAKE_CUPTI": "refuses"}, "CUPTI refused"),
        ({"FAKE_CUPTI": "drops"}, "CUPTI lost"),
        ({"FAKE_CUPTI": "stolen"}, "may have taken its records"),
    ],
)
def test_without_cupti_it_gates_events_and_says_why(fake, variables, cause):
    result = fake.but(**variables).one("spin us=1")
    assert result["timer"] == "gated-events"
    assert set(result["samples_ns"]) == {GAP + 1000 + GAP}
    assert result["kernels"] is None
    assert any(w.startswith("no-cupti") and cause in w for w in result["warnings"])


def test_correlation_ids_may_wrap(fake):
    for first in range(2**32 - 1500, 2**32 - 500, 250):
        result = fake.but(FAKE_FIRST_CORRELATION=first).one("spin us=10")
        assert (result["timer"], set(result["samples_ns"])) == ("cupti", {10_000})


def test_it_stops_when_the_interval_is_tight(fake):
    calm, noisy = (fake.but(FAKE_NOISE=noise).one("spin us=500") for noise in (0.005, 0.1))
    for result in (calm, noisy):
        assert result["stop"] == "precision"
        assert result["median_ns"] == approx(statistics.median(result["samples_ns"]))
        assert 0.99 * result["median_ns"] <= result["ci_low_ns"] < result["median_ns"]
        assert result["median_ns"] < result["ci_high_ns"] <= 1.01 * result["median_ns"]
        assert result["median_ns"] == approx(500_000, rel=0.02)
    assert len(noisy["samples_ns"]) > 5 * len(calm["samples_ns"])


def test_a_precision_past_the_clock_is_not_claimed(fake):
    assert fake.one("spin us=5 --precision 0.1%")["stop"] == "clock-step"


def test_the_budget_holds_and_a_loose_interval_is_named(fake):
    result = fake.but(FAKE_NOISE=0.5).one("spin us=500 --budget 50ms")
    assert result["stop"] == "budget"
    assert 45e6 < result["measure_ns"] < 55e6
    assert "imprecise" in topics(result)


def test_slow_work_still_gets_an_interval(fake):
    assert fake.one("spin us=1e6")["ci_low_ns"] == approx(1e9)


def test_warm_up_waits_for_steady_samples(fake):
    ramp = fake.but(FAKE_RAMP=600)
    steady = ramp.one("spin us=100")
    assert steady["median_ns"] == approx(100_000, rel=0.005)
    assert steady["wall_ns"] == approx(100_000 + GAP, rel=0.005)
    hasty = ramp.one("spin us=100 --warmup 0 --samples 300 --budget 10ms")
    assert hasty["median_ns"] > 130_000
    assert "drift" in topics(hasty)


def test_fixed_counts(fake):
    result = fake.one("spin us=10 --samples 3 --warmup 7")
    assert (len(result["samples_ns"]), result["warmup_calls"], result["stop"]) == (3, 7, "count")
    assert result["ci_low_ns"] is None
    assert topics(result) == {"few-samples"}


def test_sustain_tells_burst_from_sustained_and_spares_the_next_case(fake):
    for result in fake.but(FAKE_HOT_AFTER_NS=2e8).bench("spin us=400 blocks=1,2 --sustain"):
        assert result["median_ns"] == 400_000
        assert result["throttle"] == []
        assert result["burst_ns"] == approx(400_000 + GAP, rel=0.005)
        assert result["sustained_ns"] == approx(500_000, rel=0.01)
        assert result["sustained_throttle"] == ["power-cap"]
        assert result["sustained_sm_clock_mhz"] == 1200


@pytest.mark.parametrize("container", ["no", "yes"])
@pytest.mark.parametrize(
    ("sharing", "others"),
    [
        ({"FAKE_MPS": 1}, 0),
        ({"FAKE_MPS": 3}, 2),
        ({"FAKE_MPS": 2, "FAKE_OTHERS": 1}, 2),
        ({"FAKE_MIG": "found"}, 0),
        ({"FAKE_MIG": "found", "FAKE_OTHERS": 1}, 1),
        ({"FAKE_MIG": "hidden"}, None),
    ],
)
def test_who_shares_the_card_under_mps_and_mig(fake, sharing, others, container):
    result = fake.but(FAKE_CONTAINER=container, **sharing).one("spin us=10")
    assert (result["other_processes"], result["sm_clock_mhz"]) == (others, 1500)
    assert ("shared-card" in topics(result)) == bool(others)


def test_the_state_of_the_card(fake):
    quiet = fake.but(FAKE_CONTAINER="yes").one("spin us=10")
    assert (quiet["sm_clock_mhz"], quiet["power_w"], quiet["other_processes"]) == (1500, 120, 0)
    busy = fake.but(FAKE_OTHERS=2, FAKE_THROTTLE="thermal").one("spin us=10")
    assert (busy["other_processes"], busy["throttle"]) == (2, ["thermal"])
    assert topics(busy) == {"shared-card", "throttled"}
    blind = fake.but(TRUEKERN_NVML="none").one("spin us=10")
    assert blind["sm_clock_mhz"] is blind["throttle"] is blind["other_processes"] is None


def test_rates_are_shares_of_measured_ceilings(fake):
    result = fake.one("add n=100000")
    assert (result["flops"], result["bytes"], result["peak_bytes"]) == (1e5, 1.2e6, 1.2e6)
    assert result["bytes_per_s"] == approx(100e9, rel=0.001)
    assert result["ceiling_bytes_per_s"] == approx(100e9, rel=0.02)
    assert result["bytes_share"] == approx(1, rel=0.02)
    assert result["flops_share"] is None  # the fake has no cuBLAS


@pytest.mark.parametrize(
    "fault, detail", [("short", "element 999 of the output is NaN"), ("wrong", "element 500 ")]
)
def test_a_wrong_output_fails(fake, fault, detail):
    result = fake.but(FAKE_ADD=fault).one("add n=1000", status=1)
    assert result["check"] == "fail"
    assert detail in result["check_detail"]
    assert "wrong-output" in topics(result)


def test_cases_are_nvtx_ranges(fake):
    traced = fake.but(NVTX_INJECTION64_PATH=fake.variables["LD_PRELOAD"])
    assert traced.run("bench spin us=5").stderr.splitlines() == [
        "push spin us=5 blocks=1 threads=1",
        "push kernel",
        "pop",
        "pop",
    ]


def test_a_cupti_whose_clock_is_wrong_gives_way_to_events(fake):
    result = fake.but(FAKE_CUPTI="slow-clock").one("spin us=500")
    assert result["timer"] == "gated-events" and 500_000 <= result["median_ns"] < 505_000


def test_kernels_have_the_names_that_they_were_launched_by(fake):
    result = fake.but(FAKE_CUPTI="stale-names").one("spin us=50")
    assert [kernel["name"] for kernel in result["kernels"]] == ["tkn_spin"]


def test_the_release_of_cupti_that_can_hang_is_not_used(fake):
    result = fake.but(FAKE_CUPTI_VERSION=130000).one("spin us=50")
    assert result["timer"] == "gated-events" and "13.0.85" in " ".join(result["warnings"])


@pytest.mark.parametrize("options", ["", "--no-cupti"])
def test_a_cold_call_is_charged_for_its_write_back(fake, options):
    dirty = fake.but(FAKE_WRITEBACK_NS=3000)
    result = dirty.one(f"add n=64Ki {options}")
    assert result["with_writeback_ns"] == result["median_ns"] + 3000
    assert result["bytes_per_s"] == pytest.approx(
        result["bytes"] / result["with_writeback_ns"] * 1e9
    )
    assert "written back" in dirty.run("bench add n=64Ki").stdout
    spin = dirty.one(f"spin us=5 {options}")
    assert spin["with_writeback_ns"] == spin["median_ns"]
    assert dirty.one("add n=64Ki --l2 warm")["with_writeback_ns"] is None


def test_no_rate_passes_the_memorys_limit(fake):
    """The fake's memory moves 100 GB/s, and its cache 200."""
    cold, warm = (fake.one(f"add n=16Ki --l2 {l2}") for l2 in ("cold", "warm"))
    assert 0.9 < cold["bytes_share"] <= 1
    assert warm["bytes_per_s"] > 190e9 and warm["bytes_share"] is None
    slow_bus = fake.but(FAKE_MEMORY_KHZ=700_000).one("add n=16Ki --no-ceilings")
    assert slow_bus["bytes_per_s"] is None and "impossible-rate" in topics(slow_bus)
