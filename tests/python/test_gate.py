"""truekern.compare, on the CPU and on the fake GPU."""

import json
import time

import pytest
import truekern
from python.test_on_the_fake import evaluate
from support.gates import ours

QUICK = {"device": "cpu", "turn": 0.005, "samples": 3, "warmup": 0, "loop": 1}


def test_callables_take_turns_on_the_same_arguments():
    calls = []

    def old(x, *, y):
        calls.append(("old", x, y))

    def slow(x, *, y):
        calls.append(("slow", x, y))
        time.sleep(0.001)

    found = truekern.compare(old, slow, 1, kwargs={"y": 2}, seed=1, **QUICK)
    assert (found.name, found.verdict, found.passed, bool(found)) == (
        "slow vs old",
        "slower",
        False,
        False,
    )
    assert 1 < found.ci_low <= found.ratio <= found.ci_high
    assert set(calls) == {("old", 1, 2), ("slow", 1, 2)}
    assert sum(a != b for a, b in zip(calls, calls[1:], strict=False)) >= found.pairs >= 5
    assert "FAILED" in str(found) and "❌" in found.markdown() and "<failure" in found.junit()


def test_a_sweep_has_a_result_for_each_point():
    found = truekern.compare(lambda n: n, lambda n: n, sweep={"n": [1, 2]}, max_pairs=2, **QUICK)
    assert [row["params"] for row in found.results] == [{"n": 1}, {"n": 2}]
    assert not found
    with pytest.raises(AttributeError, match="each of the 2"):
        _ = found.ratio


def test_a_wrong_output_fails():
    with pytest.warns(truekern.MeasurementWarning, match="wrong-output"):
        found = truekern.compare(lambda: 1.0, lambda: 2.0, reference=lambda: 1.0, **QUICK)
    assert (found.passed, found.status) == (False, "failed")


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_an_exception_comes_through(error):
    turns = []

    def broken():
        if len(turns) > 20:
            raise error

    with pytest.raises(error):
        truekern.compare(lambda: turns.append(1), broken, **QUICK)


@pytest.mark.parametrize(
    "options",
    [{"least_effect": 2}, {"on_undecided": "maybe"}, {"max_pairs": 0}, {"min_speedup": -1}],
)
def test_bad_options_are_refused(options):
    with pytest.raises(truekern.InputError, match=next(iter(options))):
        truekern.compare(int, int, **options, **QUICK)


def test_results_of_calls_are_refused():
    with pytest.raises(TypeError, match=r"not compare\(f\(x\), g\(x\)\)"):
        truekern.compare(1, 2)


def test_stored_files_and_saving(tmp_path):
    for name, time_ns in ("a", 3000), ("b", 2000):
        (tmp_path / name).write_text(json.dumps(ours({"x": time_ns})))
    found = truekern.compare(tmp_path / "a", str(tmp_path / "b"), min_speedup=1.2, max_time=1e-6)
    assert [gate["outcome"] for gate in found.gates] == ["pass", "fail"]
    assert truekern.compare(tmp_path / "b", tmp_path / "a", noise=0.5).verdict == "undecided"
    for name, start in ("c.json", "{"), ("c.md", "**"), ("c.xml", "<?xml"):
        found.save(tmp_path / name)
        assert (tmp_path / name).read_text().startswith(start)


def test_a_slowdown_on_a_gpu_is_measured_and_explained():
    line = "truekern.compare(lambda: spin(100), lambda: spin(110), stream=stream, turn=0.01)"
    document, _ = evaluate(f"{line}.to_dict()", FAKE_CLOCK="real")
    (row,) = document["results"]
    assert (row["timer"], row["verdict"]) == ("cupti", "slower")
    assert row["ratio"] == pytest.approx(1.1, abs=0.01)
    (kernel,) = document["explanations"][0]["diff"]["activities"]
    assert kernel["after_mean_ns"] - kernel["before_mean_ns"] == pytest.approx(10_000, abs=100)
