"""truekern.tune, on the CPU."""

import enum
import time

import numpy as np
import pytest
import torch
import truekern

pytestmark = pytest.mark.filterwarnings("ignore::truekern.TuningWarning")


def stretched(array, more):
    """A view that reaches past the array's end."""
    if isinstance(array, torch.Tensor):
        return array.as_strided((len(array) + more,), (1,))
    return np.lib.stride_tricks.as_strided(array, (len(array) + more,))


def double(x, out, how):
    if how == "raises":
        raise ValueError("out of\nresources")
    if how in ("right", "slow"):
        time.sleep(0.0005 if how == "right" else 0.005)
    end = len(x) - (how == "short")
    out[:end] = 2 * x[:end] + (how == "wrong")
    if how == "overrun":
        stretched(out, 1)[-1] = 0
    if how == "scribbler":
        x[0] = 0


def outcomes(choice):
    return {c["name"].removeprefix("how="): c["outcome"] for c in choice.candidates}


@pytest.mark.parametrize("xp", [np, torch])
@pytest.mark.parametrize("reference", [None, lambda x, out: 2 * x])
def test_the_fastest_right_configuration_runs_once_on_the_callers_arrays(xp, reference):
    ways = ["wrong", "short", "overrun", "scribbler", "raises", "slow", "right"]
    tuned = truekern.tune(double, {"how": ways}, reference=reference)
    x, out = xp.ones(100), xp.zeros(100)
    with pytest.warns(
        truekern.TuningWarning,
        match="how=overrun is rejected: it wrote into the guard zone after argument 1",
    ):
        choice = tuned.choose(x, out)
    assert bool((x == 1).all() and (out == 0).all())
    expected = ["rejected"] * 4 + ["failed", "dropped", "won"]
    assert (choice.config, outcomes(choice)) == (
        {"how": "right"},
        dict(zip(ways, expected, strict=True)),
    )
    assert choice.candidates[4]["detail"] == "ValueError: out of resources"
    assert choice.candidates[-1]["check"] == ("pass" if reference else "none")
    tuned(x, out)
    assert bool((out == 2).all())
    assert tuned.latest is choice


@pytest.mark.parametrize("xp", [np, torch])
def test_an_earlier_answer_in_free_memory_does_not_pass(xp):
    def negate(x, lazy):
        return xp.empty_like(x) if lazy else -x

    tuned = truekern.tune(negate, [False, True], reference=lambda x: -x)
    assert outcomes(tuned.choose(xp.ones(64))) == {"False": "won", "True": "rejected"}


def test_an_argument_that_is_added_to_gets_one_call():
    tuned = truekern.tune(lambda x, total, step: total.add_(x), {"step": [1, 2]})
    total = torch.zeros(8)
    tuned(torch.ones(8), total=total)
    assert total.tolist() == [1] * 8


def test_trials_keep_strides_and_indices_and_can_be_given_inputs(capsys):
    def pick(table, rows, step):
        print((table.stride(), table.data_ptr() % 16, rows.tolist(), bool(table.min() > 0)))
        return table[rows]

    table, rows = torch.ones(5, 7).T[1:], torch.tensor([3, 1])
    truekern.tune(pick, [1], reference=lambda t, r: t[r]).choose(table, rows)
    assert set(capsys.readouterr().out.splitlines()) == {str(((1, 7), 4, [3, 1], False))}
    truekern.tune(pick, [1], inputs=lambda t, r: (torch.ones(2, 2), r * 0)).choose(table, rows)
    assert set(capsys.readouterr().out.splitlines()) == {str(((2, 1), 0, [0, 0], True))}


def test_a_stored_choice_costs_no_race_until_the_code_changes(tmp_path):
    source = tmp_path / "kernel.py"

    def choose(text, size):
        source.write_text(f"def f(x, step):\n    return {text}\n")
        exec(compile(source.read_text(), source, "exec"), scope := {})
        tuned = truekern.tune(scope["f"], [1, 2], store=tmp_path / "s.db")
        return tuned.choose(np.ones(size)).from_store

    assert [choose("x + 1", 8), choose("x + 1", 8)] == [False, True]
    assert [choose("x + 1", 9), choose("x + 2", 8)] == [False, False]


def test_a_closure_with_no_output_is_timed_and_said_to_be_unchecked():
    tuned = truekern.tune(lambda ms: time.sleep(ms / 1e3), [{"ms": 4}, {"ms": 1}])
    with pytest.warns(truekern.TuningWarning, match="nothing was checked"):
        assert tuned.choose().config == {"ms": 1}


def test_the_budget_ends_the_heats():
    tuned = truekern.tune(
        double, [{"how": "slow"}, {"how": "right"}], reference=lambda x, out: 2 * x, budget=0.001
    )
    assert outcomes(tuned.choose(np.ones(4), np.ones(4))) == {"slow": "won", "right": "skipped"}


def test_the_budget_leaves_no_vote_to_one_configuration():
    tuned = truekern.tune(double, ["wrong", "right", "slow"], budget=1e-6)
    assert tuned.choose(np.ones(4), np.ones(4)).config == "right"


def test_failures_say_why():
    arrays = np.ones(4), np.ones(4)
    with pytest.raises(truekern.InputError, match="disagree"):
        truekern.tune(double, ["right", "wrong"])(*arrays)
    with pytest.raises(truekern.Error, match="no candidate works.*out of resources"):
        truekern.tune(double, ["raises"])(*arrays)
    with pytest.raises(truekern.InputError, match="two options are named 'right'"):
        truekern.tune(double, ["right", "right"])(*arrays)
    with pytest.raises(truekern.InputError, match="trials are turned off"):
        truekern.tune(double, ["right"], trials=False)(*arrays)
    for configs, words in [([], "no configuration"), ({"how": "right"}, "must be a list")]:
        with pytest.raises(truekern.InputError, match=words):
            truekern.tune(double, configs)


def test_an_interrupt_ends_the_search():
    def interrupted(x, step):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        truekern.tune(interrupted, [1, 2], reference=abs)(np.ones(2))


Way = enum.Enum("Way", "A B")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"a": Way.A}, {"a": Way.B}),
        ({"a": np.int64(1)}, {"a": np.int64(2)}),
        ({"a": np.sum}, {"a": np.mean}),
        ({"a": len}, {"a": abs}),
        ({"a": 1}, {"b": 1}),
    ],
)
def test_a_choice_is_not_trusted_for_other_arguments(first, second):
    def halves(x, careful, **how):
        time.sleep(0.002 * careful)
        return x / 2 if careful or how == first else x

    tuned = truekern.tune(halves, {"careful": [0, 1]}, reference=lambda x, **_: x / 2, budget=0.2)
    assert tuned(np.ones(1), **first) == 0.5
    with pytest.warns(truekern.TuningWarning, match="careful=0 is rejected"):
        assert tuned(np.ones(1), **second) == 0.5


def test_trials_leave_a_module_among_the_arguments_alone():
    norm = torch.nn.BatchNorm1d(3)
    ways = [lambda m, x: m(x), lambda m, x: m(x) + 0]
    truekern.tune(lambda m, x, way: way(m, x), ways, budget=0.1)(norm, torch.randn(5, 3))
    assert norm.num_batches_tracked == 1
