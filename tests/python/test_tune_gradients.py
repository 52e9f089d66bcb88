"""While gradients are recorded, truekern.tune keeps only a winner that gives the right ones."""

import copy
import time

import pytest
import torch
import truekern
from torch.testing import assert_close

pytestmark = pytest.mark.filterwarnings("ignore::truekern.TuningWarning")

WRONG = {
    "detached": lambda x, w: (x * w).tanh().detach(),
    "numpy": lambda x, w: torch.from_numpy((x * w).tanh().numpy()),
    "without x": lambda x, w: (x.detach() * w).tanh(),
    "without w": lambda x, w: (x * w.detach()).tanh(),
    "straight through": lambda x, w: x * w + ((x * w).tanh() - x * w).detach(),
}


def right(x, w):
    return (x * w).tanh()


def slowly(function):
    return lambda *args: (time.sleep(0.002), function(*args))[1]


def tuned(ways, reference):
    def call(*args, way):
        return ways[way](*args)

    return truekern.tune(
        call, {"way": range(len(ways))}, reference=reference, store="none", budget=0.3
    )


@pytest.mark.parametrize("reference", [right, WRONG["detached"], None])
@pytest.mark.parametrize("wrong", WRONG)
def test_a_winner_for_inference_is_not_kept_for_training(wrong, reference):
    function = tuned([WRONG[wrong], slowly(right), slowly(right)], reference)
    x, w = torch.randn(64), torch.randn(64)
    assert function.choose(x, w).config == {"way": 0}
    leaves = x.requires_grad_(), w.requires_grad_()
    got, want = (torch.autograd.grad(f(x, w).sum(), leaves) for f in (function, right))
    assert_close(got, want)


def test_a_majority_that_detaches_loses_the_weights_of_a_closure():
    w = torch.randn(64, requires_grad=True)
    function = tuned([lambda x: right(x, w.detach())] * 3 + [slowly(lambda x: right(x, w))], None)
    assert function.choose(torch.randn(64)).config == {"way": 3} and w.grad is None
    with torch.no_grad():
        assert function.choose(torch.randn(2, 64)).config != {"way": 3}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_honest_configurations_all_stay(dtype):
    layer = torch.nn.Linear(64, 64, dtype=dtype)
    ways = [layer, lambda x: x @ layer.weight.T + layer.bias]
    x = torch.randn(32, 64, dtype=dtype, requires_grad=True)
    for reference in (layer, copy.deepcopy(layer), None):
        outcomes = {one["outcome"] for one in tuned(ways, reference).choose(x).candidates}
        assert outcomes <= {"won", "finalist", "dropped", "skipped"}


def test_work_in_place_keeps_its_gradient():
    function = tuned([lambda x: x.data.mul_(2), slowly(lambda x: x.mul_(2))], lambda x: x.mul_(2))
    x = torch.randn(64, requires_grad=True)
    function(x + 1).sum().backward()
    assert_close(x.grad, torch.full((64,), 2.0))
