"""truekern.overlap where there is no GPU; tests/gpu/python/overlap_checks.py has the rest."""

import itertools

import pytest
import torch
import truekern


def test_callables_and_operators_are_timed_and_checked(tmp_path):
    a = torch.randn(64, 64)
    found = truekern.overlap(
        {"product": lambda: a @ a}, lambda: torch.rand(9), "add n=4Ki", device="cpu"
    )
    assert [one["check"] for one in found.workloads] == ["pass", "none", "pass"]
    assert found.placements == [] and "Unavailable every placement" in str(found)
    found.save_html(tmp_path / "a.html")
    assert (tmp_path / "a.html").read_text().lower().startswith("<!doctype html>")
    with pytest.raises(truekern.InputError, match="no placement was chosen"):
        found.open()
    with pytest.raises(truekern.UnavailableError, match="needs a GPU"):
        found.open("streams")


@pytest.mark.parametrize("error", [KeyError, KeyboardInterrupt])
def test_a_callables_exception_comes_out(error):
    calls = itertools.count()

    def fails_later():
        if next(calls) == 5:
            raise error("mine")

    with pytest.raises(error, match="mine"):
        truekern.overlap(fails_later, lambda: None, device="cpu")


@pytest.mark.parametrize(
    ("workloads", "options", "words"),
    [
        (["spin us=1"], {}, "2 to 8 workloads"),
        (["spin us=1"] * 2, {"protect": "spin"}, "one name of"),
        (["spin us=1"] * 2, {"protect": 0}, "from 1 to 2"),
        (["spin us=1"] * 2, {"slowdown": 2}, "need protect="),
        (["spin us=1"] * 2, {"protect": 1, "slowdown": 0.2}, "1 or more"),
        (["spin us=1"] * 2, {"placements": "sms"}, "needs a value"),
        (["spin us=1", "spin"], {}, "us"),
    ],
)
def test_bad_input(workloads, options, words):
    with pytest.raises(truekern.InputError, match=words):
        truekern.overlap(*workloads, device="cpu", **options)


def test_a_result_is_no_workload():
    with pytest.raises(TypeError, match="lambda"):
        truekern.overlap(torch.zeros(1), lambda: None)


def test_an_output_that_drifts_is_not_wrong():
    loss = torch.ones(4)
    found = truekern.overlap(lambda: loss.mul_(1 - 2e-6).clone(), "add n=4Ki", device="cpu")
    assert loss[0] < 0.999 and found.workloads[0]["check"] == "pass"


def test_a_call_that_leaves_its_old_output_in_place_fails():
    x, out, calls = torch.ones(4), torch.zeros(4), []

    def tires():
        calls.append(None)
        return torch.add(x, x, out=out) if len(calls) < 5 else out

    assert truekern.overlap(tires, "add n=4Ki", device="cpu").workloads[0]["check"] == "fail"


def test_an_output_that_is_read_is_not_poisoned():
    x, shared, state, total = torch.ones(4), torch.zeros(4), torch.ones(4), torch.zeros(4)
    calls = lambda: torch.add(x, x, out=shared), lambda: total.add_(shared), lambda: state.abs_()
    found = truekern.overlap(*calls, device="cpu")
    assert [one["check"] for one in found.workloads] == ["pass", "none", "pass"]
    assert (state.tolist(), shared.tolist()) == ([1] * 4, [2] * 4) and total.isfinite().all()
