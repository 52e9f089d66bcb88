"""The tuner on a GPU, with the candidates of tests/helpers/tuning.c."""

import pytest
from support.programs import DATA
from support.tuning import FLAWS, assert_flaws_are_named, call, candidates, outcomes

OWN = "providers=own"
VARIANTS = (
    f"tune {DATA}/kernels/variants.cu --kernel doubles_flawed --grid 1 --block threads "
    "--arg f32[n] --arg f32[n]:out --arg i32=n --arg i32=flaw"
)


@pytest.mark.parametrize("mode", ["global", "thread-local", "relaxed"])
def test_only_the_winner_enters_a_capture(gpu, mode):
    result = call(gpu, "cuda:0", f"{OWN} capture={mode} slow {' '.join(FLAWS)} right")
    assert (result["error"], result["winner"]) == (None, "own/right")
    assert_flaws_are_named(result)
    assert (result["nodes"], result["real_launches"]) == (3, 1)
    assert result["output"] == "untouched"
    assert result["replays"] == ["right", "right"]
    assert result["thread_mode"] == "global"


def test_another_threads_capture_survives_and_gains_nothing(gpu):
    result = call(gpu, "cuda:0", f"{OWN} capture=beside wrong right")
    assert (result["winner"], result["output"], result["nodes"]) == ("own/right", "right", 2)


def test_a_search_that_fails_leaves_the_capture_valid(gpu):
    result = call(gpu, "cuda:0", f"{OWN} capture=beside wrong failing")
    assert "no candidate works" in result["error"]
    assert (result["output"], result["nodes"]) == ("untouched", 2)


def test_each_way_of_calling_gets_its_own_winner_from_one_search(gpu, tmp_path):
    words = f"{OWN} store={tmp_path}/s.db right slow-to-launch"
    eager = call(gpu, "cuda:0", words)
    assert (eager["winner"], eager["eager_winner"]) == ("own/slow-to-launch", "own/right")
    assert eager["output"] == "right"
    assert eager["median_ns"] < 50_000 < eager["eager_ns"] < 300_000
    captured = call(gpu, "cuda:0", f"{words} capture=global")
    assert (captured["from_store"], captured["trial_launches"]) == (True, 0)
    assert (captured["nodes"], captured["replays"]) == (2, ["right", "right"])


def test_a_candidate_that_cannot_be_captured_never_meets_a_capture(gpu):
    result = call(gpu, "cuda:0", f"{OWN} capture=global waiting right")
    assert (result["winner"], result["eager_winner"]) == ("own/right", "own/waiting")
    assert "cannot be captured" in candidates(result)["waiting"]["detail"]
    assert result["replays"] == ["right", "right"]


@pytest.mark.parametrize("mode", [1, 2, 3, 4, 5])
def test_any_mode_can_be_timed_inside_a_capture(gpu, mode):
    result = call(gpu, "cuda:0", f"{OWN} capture=global mode={mode} slow waiting right")
    assert outcomes(result) == {"slow": "dropped", "waiting": "failed", "right": "won"}
    assert 50_000 < result["median_ns"] < 120_000
    assert result["eager_winner"] is None
    assert result["replays"] == ["right", "right"]


def test_the_epilogue_is_added_to_a_candidate_without_one_at_any_alignment(gpu):
    result = call(gpu, "cuda:0", f"{OWN} capture=global epilogue=1 offset=4 overrun right")
    assert (result["winner"], result["alignment"]) == ("own/right+epilogue", 4)
    assert outcomes(result)["overrun+epilogue"] == "rejected"
    assert (result["nodes"], result["replays"]) == (4, ["right", "right"])


def test_determinism_is_promised_and_then_tried(gpu):
    result = call(gpu, "cuda:0", f"{OWN} flags=1 unsworn jittery right")
    assert outcomes(result) == {"unsworn": "skipped", "jittery": "rejected", "right": "won"}


def test_a_kernels_variants_against_a_reference(gpu, tmp_path):
    line = f"{VARIANTS} n=64Ki threads=32,512 flaw=0..3 --reference doubles --store {tmp_path}/s.db"
    (result,) = gpu.json(line)["results"]
    assert (result["problem"], result["winner"]) == ("doubles_flawed n=65536", "threads=512 flaw=0")
    found = candidates(result)
    assert found["threads=32 flaw=0"]["median_ns"] > 2 * result["median_ns"]
    assert [found[f"threads=512 flaw={flaw}"]["check"] for flaw in range(4)] == ["pass"] + [
        "fail"
    ] * 3
    assert "element 32768 of argument 2" in found["threads=512 flaw=1"]["detail"]
    assert "never written" in found["threads=512 flaw=2"]["detail"]
    assert "guard zone after argument 2" in found["threads=512 flaw=3"]["detail"]
    (again,) = gpu.json(line)["results"]
    assert (again["from_store"], again["winner"]) == (True, result["winner"])


def test_a_variant_that_faults_or_cannot_launch_only_loses(gpu):
    (result,) = gpu.json(f"{VARIANTS} n=1Ki threads=2048,64 flaw=4,0")["results"]
    assert result["winner"] == "threads=64 flaw=0"
    assert "faulted" in candidates(result)["threads=64 flaw=4"]["detail"]
    assert "allows 1024" in candidates(result)["threads=2048 flaw=0"]["detail"]
