"""truekern.bench on the CPU."""

import csv
import itertools
import json
import pickle
import signal
import threading
import time

import numpy as np
import pytest
import torch
import truekern

FEW = {"device": "cpu", "samples": 8, "warmup": 1, "budget": 0.02, "ceilings": False}


def bench(*arguments, **options):
    return truekern.bench(*arguments, **FEW | options)


def fails(*arguments, **options):
    with pytest.warns(truekern.MeasurementWarning, match="wrong-output"):
        result = bench(*arguments, **options)
    assert result.check == "fail"
    return result.check_detail


def test_a_lone_result_is_read_directly():
    result = bench(time.sleep, 0.002, flops=1e6, bytes=4e3)
    assert (result.name, result.device, result.mode) == ("sleep", "cpu", "continuous")
    assert result.median_ns >= 2e6
    assert result.first_ns >= 2e6
    assert len(result.samples_ns) == 8
    assert result.flops_per_s == pytest.approx(1e15 / result.median_ns)
    assert result.bytes_per_s == pytest.approx(4e12 / result.median_ns)
    assert result[0].quantiles_ns([0, 0.5, 1]) == [result.min_ns, result.median_ns, result.max_ns]
    assert "(cpu): continuous mode" in repr(result)
    with pytest.raises(AttributeError, match="median_ms"):
        result.median_ms  # noqa: B018


def test_a_sweep_of_several_callables():
    seen = set()
    functions = {name: lambda x, y, name=name: seen.add((name, len(x), y)) for name in "ab"}
    results = bench(
        functions,
        inputs=lambda n, kind: [0] * n,
        kwargs={"y": 7},
        sweep={"n": [1, 2], "kind": [np.float32]},
        flops=lambda n, kind: 10 * n,
    )
    assert seen == set(itertools.product("ab", [1, 2], [7]))
    assert [(r.params["n"], r.params["fn"], r.flops) for r in results] == [
        (1, "a", 10),
        (1, "b", 10),
        (2, "a", 20),
        (2, "b", 20),
    ]
    frame = results.to_pandas()
    assert list(frame["kind"]) == ["float32"] * 4
    assert list(frame["median_ns"]) == [r.median_ns for r in results]
    with pytest.raises(AttributeError, match="4 results"):
        results.median_ns  # noqa: B018


def test_without_inputs_a_sweep_gives_keywords():
    seen = set()
    bench(lambda x, block: seen.add((x, block)), 1, sweep={"block": [32, 64]})
    assert seen == {(1, 32), (1, 64)}


def test_results_are_saved_and_come_back_whole(tmp_path):
    results = bench(int, name="=a|b <i>\0\udc80", params={"mode": float("nan")}, mode="all")
    results.save(tmp_path / "a.json")
    results.save(tmp_path / "a.csv")
    document = results.to_dict()
    assert json.loads((tmp_path / "a.json").read_text()) == document
    assert truekern.Results.load(tmp_path / "a.json").to_dict() == document
    assert truekern.Results.from_dict(document).to_dict() == document
    assert pickle.loads(pickle.dumps(results)).to_dict() == document
    assert len(list(csv.DictReader((tmp_path / "a.csv").open()))) == 2
    assert "<i>" not in results._repr_markdown_().replace("\\<", "")
    assert list(results.to_pandas()["mode"]) == ["discrete", "continuous"]
    with pytest.raises(truekern.InputError, match="schema"):
        truekern.Results.from_dict({"results": []})


@pytest.mark.parametrize("takes_arguments", [False, True])
def test_a_setup_comes_before_every_call(takes_arguments):
    data = []

    def sort(items):
        assert items == [3, 1, 2]
        items.sort()

    def refill(items):
        items[:] = [3, 1, 2]

    setup = refill if takes_arguments else lambda: refill(data)
    result = bench(sort, data, setup=setup, reference=sorted)
    assert (result.mode, result.check, result.wall_ns) == ("discrete", "pass", None)


@pytest.mark.parametrize("after", [0, 1, 5])
@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt, SystemExit])
def test_an_exception_comes_through(error, after):
    calls = itertools.count()

    def function():
        if next(calls) >= after:
            raise error("mine")

    with pytest.raises(error, match="mine"):
        bench(function)
    assert next(calls) == after + 1
    assert bench(int).median_ns > 0


def test_ctrl_c_is_never_lost():
    """The cold cache keeps the time in the library, so the signal lands as a callback starts."""
    for delay in (0.05, 0.06, 0.07):
        main = threading.main_thread().ident
        timer = threading.Timer(delay, signal.pthread_kill, [main, signal.SIGINT])
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            bench(int, l2="cold", samples=5000)
        timer.join()


def test_a_callable_may_measure_only_in_its_first_call():
    tuned = []
    assert bench(lambda: tuned or tuned.append(bench(int))).median_ns > 0
    with pytest.raises(truekern.InputError, match="itself measures"):
        bench(lambda: bench(int))


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"mode": "fast"}, "choose from kernel"),
        ({"mode": "graph"}, "needs a GPU"),
        ({"samples": -1}, "samples must be at least 1"),
        ({"budget": float("inf")}, "budget"),
        ({"precision": 5}, "fraction"),
        ({"flops": -1}, "flops"),
        ({"dtype": "half"}, "fp16"),
        ({"device": "gpu"}, "cuda:N"),
        ({"sweep": {"n": []}}, "no values"),
        ({"sweep": {"n": 4}}, "list of values"),
        ({"rtol": 0.1}, "needs a reference"),
        ({"setup": int, "mode": "continuous"}, "setup"),
        ({"strict": True}, "inputs="),
        ({"strict": True, "mode": "graph"}, "kernel or discrete"),
        ({"reference": int, "writes": [3]}, "argument 3"),
        ({"reference": lambda: None}, "nothing to compare"),
        ({"backward": True}, "requires a gradient"),
    ],
)
def test_bad_options_are_named(options, cause):
    with pytest.raises(truekern.InputError, match=cause):
        bench(lambda: None, **options)


def test_the_output_in_place_of_the_callable():
    with pytest.raises(TypeError, match=r"not bench\(f\(x\)\)"):
        bench(np.ones(3))


@pytest.mark.parametrize("make", [np.random.randn, torch.randn])
def test_a_reference(make):
    a, b = make(40, 40), make(40, 40)
    assert bench(lambda a, b: (b.T @ a.T).T, a, b, reference=lambda a, b: a @ b).check == "pass"
    assert "of 1600 elements" in fails(lambda a, b: b @ a, a, b, reference=lambda a, b: a @ b)
    assert "shape" in fails(lambda a: a[0], a, reference=lambda a: a)
    assert "2 outputs" in fails(lambda a: (a, a), a, reference=lambda a: a)
    assert "nan" in fails(lambda a: a * float("nan"), a, reference=lambda a: a)
    assert "nothing but NaN" in fails(*[nan := lambda a: a * float("nan"), a], reference=nan)
    assert bench(lambda a: a + 0.01, a, reference=lambda a: a, atol=0.02).check == "pass"


def test_small_or_masked_values_do_not_hide_a_fault():
    assert fails(torch.zeros_like, torch.rand(99) * 1e-12, reference=torch.clone)
    masked = torch.rand(64, 64) + torch.full((64, 64), -1e9).triu(1)
    assert fails(lambda x: x + 0.1, masked, reference=torch.clone)
    assert fails(lambda x: x + 1, torch.tensor([2**60]), reference=torch.clone)


def test_less_precision_than_the_inputs_have_is_wrong():
    a = torch.randn(64, 64)
    assert fails(lambda a: a.bfloat16() @ a.bfloat16(), a, reference=lambda a: a @ a)
    exact = lambda a: a.double().numpy() @ a.double().numpy()  # noqa: E731
    assert bench(lambda a: a @ a, a.bfloat16(), reference=exact).check == "pass"


def test_later_calls_are_checked_too():
    calls = itertools.count()
    detail = fails(lambda x: x * (next(calls) < 3), torch.ones(4), reference=torch.clone)
    assert "later call" in detail


def test_an_output_argument():
    x, out = torch.rand(50), torch.zeros(50)

    def double(x, out):
        torch.mul(x, 2, out=out)

    assert bench(double, x, out, reference=lambda x, out: 2 * x).check == "pass"
    # `out` now holds the answer, which must not pass for the work of a call that does none.
    assert fails(lambda x, out: None, x, out, reference=double, writes=[1])
    assert bench(double, x, out, reference=double, writes=[1]).check == "pass"


def test_a_call_that_accumulates_is_checked_once_and_says_so():
    result = bench(lambda x: x.add_(1), torch.zeros(5), reference=lambda x: x + 1)
    assert (result.check, "changed-inputs" in result.topics) == ("pass", True)


def test_checking_does_not_write_to_what_the_call_returns():
    weights = torch.ones(6)
    assert bench(lambda: weights.view(2, 3), reference=lambda: torch.ones(2, 3)).check == "pass"
    assert weights.tolist() == [1] * 6


@pytest.mark.parametrize("convert", [torch.from_numpy, np.asarray])
def test_strict_gives_each_call_new_values_at_a_new_address(convert):
    x, index = convert(np.triu(np.ones((8, 8))).T), convert(np.arange(8))
    seen = []

    def function(x, index, alias):
        view = np.asarray(x)
        assert alias is x
        assert view.flags.f_contiguous
        assert index.tolist() == list(range(8))
        assert np.array_equal(view > 0, np.tri(8))
        seen.append((view.ctypes.data, view[0, 0]))
        return x * 2

    result = bench(function, x, index, x, strict=True, reference=lambda x, *_: x + x)
    assert result.check_detail.startswith(f"{len(seen)} calls agreed")
    assert len({address for address, _ in seen}) == len({value for _, value in seen}) == len(seen)
    assert x.sum() == 36


def test_strict_catches_one_wrong_call_among_the_timed():
    calls = itertools.count()
    assert fails(
        lambda x: x + (next(calls) == 16), torch.rand(9), strict=True, reference=torch.clone
    )
    assert next(calls) > 18


def test_strict_wants_inputs_unchanged_and_plain_tensors():
    class Lazy(torch.Tensor):
        pass

    x = torch.rand(9)
    assert "argument 0" in fails(lambda x: x.zero_(), x, strict=True, reference=torch.zeros_like)
    assert "Lazy" in fails(lambda x: x.as_subclass(Lazy), x, strict=True, reference=torch.clone)
    assert bench(torch.relu_, x, strict=True, reference=torch.relu, writes=[0]).check == "pass"
    unverified = bench(torch.relu, x, strict=True)
    assert (unverified.check, "unverified" in unverified.topics) == ("none", True)


def test_strict_with_inputs_of_ones_own():
    sizes = set()

    def function(x):
        sizes.add(len(x))
        return x.sum()

    count = itertools.count(1)
    made = lambda: torch.randint(9, (next(count),))  # noqa: E731
    assert bench(function, inputs=made, strict=True, reference=torch.sum).check == "pass"
    assert len(sizes) > 8


def test_backward_reaches_weights_and_leaves_their_gradients_alone():
    layer, x = torch.nn.Linear(4, 4), torch.rand(2, 4, requires_grad=True)
    reached = []
    layer.weight.register_hook(reached.append)
    forward, backward = bench(layer, x, backward=True, flops=64)
    assert (forward.params, backward.params) == ({"pass": "forward"}, {"pass": "backward"})
    assert (forward.flops, backward.flops) == (64, None)
    assert len(reached) > 8
    assert layer.weight.grad is x.grad is None


def test_gradients_are_checked_against_the_references():
    class Square(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x * x)
        backward = staticmethod(lambda context, seed: seed)

    x = torch.rand(9, requires_grad=True)
    with pytest.warns(truekern.MeasurementWarning):
        results = bench(Square.apply, x, backward=True, reference=torch.square)
    assert [r.check for r in results] == ["pass", "fail"]
    results = bench(lambda x: x * x, x, backward=True, reference=torch.square, setup=int)
    assert [r.check for r in results] == ["pass", "pass"]
