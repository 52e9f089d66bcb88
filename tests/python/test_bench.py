"""truekern.bench on the CPU."""

import csv
import dataclasses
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


def test_labels_keep_their_exact_values_but_no_secret(tmp_path):
    labels = {"third": 1 / 3, "one": 1.0, "big": 2**62 + 1, "on": True, "no": None, "text": "é\n"}
    results = bench(int, params=labels | {"api_key": "hunter2hunter2"})
    results.save(tmp_path / "a.json")
    for found in results.params, truekern.Results.load(tmp_path / "a.json").params:
        assert "hunter2" not in found.pop("api_key")
        assert repr(found) == repr(labels)


def test_flops_of_a_type_with_no_ceiling_still_give_a_rate():
    result = bench(np.negative, np.arange(8), flops=8, ceilings=True)
    assert (result.flops, result.ceiling_flops_per_s) == (8, None)
    assert result.flops_per_s == pytest.approx(8e9 / result.median_ns)
    with pytest.raises(truekern.InputError, match="flops"):
        bench(np.negative, np.arange(8), flops=-8)


def test_results_are_saved_and_come_back_whole(tmp_path):
    results = bench(int, name="=a|b <i>\0\udc80", params={"mode": float("nan")}, mode="all")
    results.save(tmp_path / "a.json")
    results.save(tmp_path / "a.csv")
    results.save(tmp_path / "a.html")
    assert (tmp_path / "a.html").read_text().startswith("<!DOCTYPE html>")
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
        lambda x: x + (next(calls) == 16),
        torch.rand(9),
        samples=20,
        strict=True,
        reference=torch.clone,
    )
    assert next(calls) > 16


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


def test_a_tuner_on_another_thread_does_not_deadlock():
    tuned = []

    def function():
        if not tuned:
            (thread := threading.Thread(target=lambda: tuned.append(bench(int)))).start()
            thread.join()

    assert bench(function).sound


@pytest.mark.parametrize("later", [torch.Tensor.zero_, lambda out: None])
def test_an_output_argument_that_is_right_only_once(later):
    calls = itertools.count()

    def function(x, out):
        later(out) if next(calls) else out.copy_(x + 1)

    assert "later call" in fails(
        function, torch.rand(9), torch.zeros(9), reference=lambda x, out: x + 1
    )


@pytest.mark.parametrize("strict", [False, True])
def test_whatever_the_reference_writes_is_compared(strict):
    def right(x, out):
        out.copy_(2 * x)
        return x + 1

    def run(function, judge=fails):
        return judge(function, torch.rand(9), torch.zeros(9), reference=right, strict=strict)

    assert "argument 1" in run(lambda x, out: x + 1)
    assert "argument 1" in run(lambda x, out: [out.add_(2 * x), x + 1][1])
    assert run(right, bench).check == "pass"


def test_callables_that_share_an_output_buffer():
    def double(x, out):
        out.copy_(2 * x)

    with pytest.warns(truekern.MeasurementWarning):
        results = bench(
            {0: double, 1: double, 2: lambda x, out: None},
            torch.rand(9),
            torch.zeros(9),
            reference=double,
        )
    assert [(r.params["fn"], r.sound) for r in results] == [(0, True), (1, True), (2, False)]


def test_dicts_dataclasses_and_modules():
    x, record = torch.rand(9), dataclasses.make_dataclass("Record", ["y"], frozen=True)
    right = lambda x: {"a": x + 1, "b": x * 2}  # noqa: E731
    assert bench(lambda x: {"b": x * 2, "a": x + 1}, x, reference=right).check == "pass"
    assert fails(lambda x: {"b": x + 1, "a": x * 2}, x, reference=right)
    assert fails(lambda r: (1, record(r.y + 1)), record(x), reference=lambda r: (1, r))
    assert (
        "not compared: object"
        in bench(lambda: (1, 2), reference=lambda: (1, object(), 2)).check_detail
    )

    def cheat(layer, x):
        layer.weight.data.zero_()
        return layer(x)

    layer = torch.nn.Linear(9, 2)
    assert "argument 0" in fails(cheat, layer, x, reference=lambda m, x: m(x), strict=True)


def test_strict_varies_what_a_seeded_maker_repeats():
    def make():
        return torch.rand(9, generator=torch.Generator().manual_seed(0))

    kept = {}
    assert fails(
        lambda x: kept.setdefault(0, x + 1), inputs=make, strict=True, reference=lambda x: x + 1
    )


@pytest.mark.parametrize(
    "x",
    [torch.rand(9, 1).expand(9, 4), torch.rand(99)[1::2], torch.rand(3, 4).T, torch.tensor(2.0)],
)
def test_strict_keeps_strides_and_alignment(x):
    def function(y):
        assert (y.stride(), y.data_ptr() % 64) == (x.stride(), x.data_ptr() % 64)
        return y * 2

    assert bench(function, x, strict=True, reference=lambda y: y + y).check == "pass"


def test_a_loose_input_does_not_loosen_everything():
    x, scale = torch.rand(99), torch.ones(1).bfloat16()
    assert fails(lambda x, s: x * 1.01, x, scale, reference=lambda x, s: x * s)
    ranks = torch.arange(10_000, 10_099)
    assert fails(lambda x: ranks + 100, x.bfloat16(), reference=lambda x: ranks, atol=1e-6)
    assert fails(
        lambda x: x.float() * 1.2, x.to(torch.float8_e4m3fn), reference=lambda x: x.float()
    )


def test_the_gradients_of_shared_weights_are_checked():
    x, weight = torch.rand(9, requires_grad=True), torch.rand(9, requires_grad=True)
    with pytest.warns(truekern.MeasurementWarning):
        results = bench(
            lambda x: x * weight.detach() + 0 * weight,
            x,
            backward=True,
            reference=lambda x: x * weight,
        )
    assert [r.check for r in results] == ["pass", "fail"]


def test_a_frameworks_dtype_and_work_with_no_ceiling():
    assert bench(torch.relu, torch.rand(9), flops=9, dtype=torch.float32).flops == 9
    whole = bench(torch.relu, torch.arange(9), flops=9, ceilings=True)
    assert (whole.flops, whole.ceiling_flops_per_s) == (9, None)
