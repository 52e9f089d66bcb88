"""truekern.tune checks a winner again when anything changes, and its trials leave no trace."""

import array
import copy
import ctypes
import functools
import itertools
import os
import random
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import truekern
from torch.testing import assert_close

pytestmark = pytest.mark.filterwarnings("ignore::truekern.TuningWarning")

BETA, STEPS = 0.0, 0
WAYS = {"way": ["careful", "skips", "slow"]}


def shifted(x, beta, way):
    """The fastest way is right only while beta is 0."""
    if way == "skips":
        return x * 2
    time.sleep(0.002 if way == "careful" else 0.004)
    return x * 2 + beta


def tuned_for(beta, referenced=True, **options):
    return truekern.tune(
        lambda x, *args, way: shifted(x, beta(*args), way),
        WAYS,
        reference=(lambda x, *args: x * 2 + beta(*args)) if referenced else None,
        **{"store": "none"} | options,
    )


class Options:
    shared = 0.0

    def __init__(self, beta=0.0):
        self.beta = beta

    def read(self):
        return self.beta + self.shared


class Slotted:
    __slots__ = ("beta",)

    def __init__(self, beta=0.0):
        self.beta = beta


@pytest.mark.parametrize("referenced", [True, False])
@pytest.mark.parametrize(
    ("make", "read"),
    [
        (float, float),
        (np.float32, float),
        (Options, Options.read),
        (Slotted, lambda options: options.beta),
        (lambda beta: {"a": [beta]}, lambda tree: tree["a"][0]),
        (lambda beta: lambda: beta, lambda function: function()),
    ],
)
def test_another_value_of_an_argument(make, read, referenced):
    tuned = tuned_for(read, referenced)
    for beta, way in [(0.0, "skips"), (5.0, "careful"), (0.0, "skips"), (6.0, "careful")]:
        assert tuned(np.ones(2), make(beta)).tolist() == [2 + beta] * 2
        assert tuned.latest.config == {"way": way}
    assert len(tuned.tuner.results) == 2


@pytest.mark.parametrize(
    ("held", "read", "change"),
    [
        (None, lambda _: BETA, lambda _, patch: patch.setitem(globals(), "BETA", 5.0)),
        (Options(), Options.read, lambda held, _: setattr(held, "beta", 5.0)),
        (Options(), Options.read, lambda _, patch: patch.setattr(Options, "shared", 5.0)),
        (Slotted(), lambda held: held.beta, lambda held, _: setattr(held, "beta", 5.0)),
        ([0] * 80, lambda held: held[3], lambda held, _: held.__setitem__(3, 5)),
        ({}, lambda held: held.get("b", 0), lambda held, _: held.update(b=5)),
        (np.zeros(2), lambda held: held, lambda held, _: held.fill(5)),
        (torch.zeros(2), lambda held: held.numpy(), lambda held, _: held.fill_(5)),
        (torch.zeros(()), float, lambda held, _: held.data.fill_(5)),
        (None, lambda _: int(os.getenv("BETA", "0")), lambda _, patch: patch.setenv("BETA", "5")),
    ],
)
def test_a_change_outside_the_arguments(held, read, change, monkeypatch):
    tuned = tuned_for(functools.partial(read, held))
    assert tuned.choose(np.ones(2)).config == {"way": "skips"}
    change(held, monkeypatch)
    assert tuned(np.ones(2)).tolist() == [7, 7]


def test_a_function_that_is_replaced_in_an_imported_module(tmp_path, monkeypatch):
    (tmp_path / "own_kernels.py").write_text("def beta():\n    return 0\n")
    monkeypatch.syspath_prepend(tmp_path)

    def beta():
        import own_kernels

        return own_kernels.beta()

    tuned = tuned_for(beta)
    assert tuned.choose(np.ones(2)).config == {"way": "skips"}
    sys.modules.pop("own_kernels").beta = lambda: 5
    (tmp_path / "own_kernels.py").write_text("def beta():\n    return 5.0\n")
    assert tuned(np.ones(2)).tolist() == [7, 7]


@pytest.mark.parametrize("referenced", [True, False])
def test_a_stored_winner_is_checked_and_replaced(tmp_path, referenced):
    def choose(beta, **options):
        (tmp_path / "beta").write_text(beta)
        read = (tmp_path / "beta").read_text
        tuned = tuned_for(lambda: float(read()), referenced, store=tmp_path / "s.db", **options)
        return (choice := tuned.choose(np.ones(2))).config["way"], choice.from_store

    assert [choose("0"), choose("0", trials=False)] == [("skips", False), ("skips", True)]
    with pytest.raises(truekern.InputError, match="stored choice is wrong"):
        choose("5", trials=False)
    assert [choose("5"), choose("5")] == [("careful", False), ("careful", True)]


def test_a_call_like_an_earlier_one_runs_once(capsys):
    tuned = truekern.tune(lambda x, rate, _: print(end=".") or x * rate, [1, 2], store="none")
    for rate in (0.1, 0.2):
        tuned(np.ones(2), rate)
    capsys.readouterr()
    assert [tuned(np.ones(2), rate)[0] for rate in (0.1, 0.2)] == [0.1, 0.2]
    assert (capsys.readouterr().out, len(tuned.tuner.results)) == ("..", 1)


class Trainer:
    def __init__(self):
        torch.manual_seed(0)
        layers = torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4), torch.nn.Dropout()
        self.net = torch.nn.Sequential(*layers)
        self.optimizer = torch.optim.Adam(self.net.parameters())
        self.schedule = torch.optim.lr_scheduler.ExponentialLR(self.optimizer, 0.9)
        self.losses, self.draws, self.total = [], np.random.default_rng(0), np.zeros(1)

    def step(self, x, way=None):
        loss = self.net(x).square().sum() * (random.random() + self.draws.random())
        loss.backward()
        self.optimizer.step()
        self.schedule.step()
        self.losses.append(loss.item())
        self.total += np.random.rand()  # noqa: NPY002
        globals()["STEPS"] += 1
        return loss.detach()

    def state(self):
        grads = [p.grad for p in self.net.parameters()]
        moments = self.optimizer.state_dict()["state"]
        rates = self.schedule.get_last_lr()
        return copy.deepcopy(
            [self.net.state_dict(), moments, grads, rates, self.losses, self.total]
        )


@pytest.mark.parametrize(
    "tune",
    [
        lambda t, **how: truekern.tune(t.step, [1, 2], **how),
        lambda t, **how: truekern.tune(lambda x, way: t.step(x), [1, 2], reference=t.step, **how),
        lambda t, **how: functools.partial(truekern.tune(Trainer.step, [1, 2], **how), t),
    ],
)
def test_a_tuned_training_step_learns_what_the_plain_one_does(tune, monkeypatch):
    states = []
    for tuned in (False, True):
        monkeypatch.setitem(globals(), "STEPS", 0)
        trainer = Trainer()
        random.seed(0)
        np.random.seed(0)  # noqa: NPY002
        step = tune(trainer, budget=0.2, store="none") if tuned else trainer.step
        for _ in range(3):
            step(torch.randn(5, 4))
        states.append([trainer.state(), STEPS])
    assert_close(*states, rtol=0, atol=0)


def test_state_is_put_back_after_an_interrupt_and_a_pending_backward_pass_still_runs():
    weight = torch.ones(2, requires_grad=True)
    loss = (weight * weight).sum()

    @torch.no_grad()
    def step(x, way):
        weight.add_(1)
        weight.data = weight.data * 2
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        truekern.tune(step, [1, 2]).choose(torch.ones(2))
    loss.backward()
    assert (weight.tolist(), weight.grad.tolist()) == ([1, 1], [2, 2])


def test_state_that_is_held_in_less_usual_ways():
    weight = torch.ones(2, requires_grad=True)
    hidden, count, counts = weight * 2, ctypes.c_int(), array.array("i")
    norm = torch.jit.script(torch.nn.BatchNorm1d(2))

    def step(x, way):
        (hidden * x).sum().backward(retain_graph=True)
        count.value += 1
        counts.append(1)
        return norm(x)

    truekern.tune(step, [1, 2], budget=0.2).choose(torch.ones(3, 2))
    assert (weight.grad, count.value, len(counts), norm.num_batches_tracked) == (None, 0, 0, 0)


def test_an_iterator_is_refused_unharmed_and_only_if_it_is_used():
    held = SimpleNamespace(batches=itertools.count(), scale=2)
    with pytest.raises(truekern.InputError, match="draws from an iterator"):
        truekern.tune(lambda x, way: x * next(held.batches), [1, 2]).choose(np.ones(2))
    with pytest.raises(truekern.InputError, match="draws from an iterator"):
        truekern.tune(lambda x, more, way: x * next(more), [1, 2]).choose(np.ones(2), held.batches)
    assert truekern.tune(lambda x, way: x * held.scale, [1, 2])(np.ones(1)) == 2
    assert next(held.batches) == 0


def test_an_output_in_a_closure_is_checked():
    x, out = np.ones(2), np.zeros(2)
    tuned = truekern.tune(lambda way: np.copyto(out, shifted(x, 5, way)), WAYS)
    assert (tuned.choose().config, out.tolist()) == ({"way": "careful"}, [0, 0])


@pytest.mark.parametrize("make", [torch.randn, np.random.rand], ids=["torch", "numpy"])
@pytest.mark.parametrize("alias", [lambda y: y, lambda y: y[:]], ids=["itself", "view"])
@pytest.mark.filterwarnings("ignore::truekern.TuningWarning")
def test_a_winner_is_checked_when_its_output_is_also_an_input(make, alias):
    def add(x, y, out, in_steps):
        if in_steps:
            out[:] = x
            out += y
        else:
            out[:] = x + y + 0 * sum(range(20000))

    configs = {"in_steps": [True, False]}
    tuned = truekern.tune(add, configs, reference=lambda x, y, out: x + y, budget=0.1)
    x, y = make(99), make(99)
    tuned(x, y, make(99))
    right = x + y
    tuned(x, y, alias(y))
    assert (y == right).all()
