"""truekern.bench: its options, its sweeps and its passes."""

from __future__ import annotations

import functools
import itertools
import math
import numbers
import sys
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from .._distributed._ranks import Ranks, sharing_failure
from .._frameworks._call import Call, Inputs, apply, wants_arguments
from .._native import InputError, MeasurementWarning
from .._verify._fresh_inputs import FreshInputs
from .._verify._verifier import Verifier
from . import _engine
from ._backward import JaxBackward, TorchBackward
from ._case import Case
from ._results import Results, voids_time

Function = Callable[..., Any]
Amount = float | Callable[..., float] | None


def raise_warnings(results: Results, muted: Collection[str] = (), depth: int = 3) -> None:
    said = {
        f"{result.name}: {text}": None
        for result in results
        for code, text in zip(result.warning_codes, result.warnings, strict=True)
        if code not in muted and voids_time(code)
    }
    for warning in said:
        warnings.warn(warning, MeasurementWarning, stacklevel=depth)


def name_of(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return _text(getattr(function, "__name__", None) or type(function).__name__)


def _text(value: Any) -> str:
    return str(value).replace("\0", "\\0").encode(errors="backslashreplace").decode()


def _scalar(value: Any) -> Any:
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, numbers.Integral):
        return int(value) if abs(int(value)) < 1 << 63 else str(value)
    if isinstance(value, numbers.Real) and math.isfinite(value):
        return float(value)
    return name_of(value) if callable(value) else _text(value)


def _points(sweep: Mapping[str, Iterable[Any]] | None) -> list[dict[str, Any]]:
    axes = {}
    for key, values in (sweep or {}).items():
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise InputError(f"sweep[{key!r}] must be a list of values, not {values!r}")
        axes[key] = list(values)
        if not axes[key]:
            raise InputError(f"sweep[{key!r}] has no values")
    return [dict(zip(axes, point, strict=True)) for point in itertools.product(*axes.values())]


def _gather(
    args: tuple[Any, ...], kwargs: Mapping[str, Any], inputs: Function | None, point: dict[str, Any]
) -> Inputs:
    positional, keywords = args, point
    if inputs:
        made = inputs(**point)
        positional = made if isinstance(made, tuple) else () if isinstance(made, dict) else (made,)
        keywords = made if isinstance(made, dict) else {}
    gathered: Inputs = dict(enumerate(positional))
    gathered.update((*kwargs.items(), *keywords.items()))
    return gathered


def _case_of(function: Function, arguments: Inputs, setup: Function | None) -> Case:
    call = Call(function, arguments)
    if setup and wants_arguments(setup):
        return Case(call, lambda: apply(setup, call.inputs))
    return Case(call, setup)


def _backward_of(
    forward: Case, function: Function, reference: Function | None
) -> tuple[Case, Function | None]:
    """The case, and its reference."""
    arguments, setup = forward.call.inputs, forward.user_setup
    forward.call.output = None
    if forward.is_jax:
        pullback = JaxBackward(function, arguments)
        return Case(Call(pullback, arguments), None), pullback.through(reference)
    if "torch" not in sys.modules:
        raise InputError("backward=True needs PyTorch or JAX")
    if setup:
        setup()
    backward = TorchBackward(function, arguments)
    case = Case(Call(backward, arguments), None)
    case.before_capture = backward.forward
    if setup or not backward.keeps_graph:

        def start_again() -> None:
            if setup:
                setup()
            backward.forward()

        def refuse() -> None:
            raise InputError("this backward pass needs a new forward pass each time")

        case.user_setup, case.before_capture = start_again, refuse
    return case, backward.through(reference)


def _check_options(
    functions: Mapping[str, Function],
    how: dict[str, Any],
    strict: bool,
    backward: bool,
    **given: Any,
) -> None:
    _engine.bench_opts(**how)
    if not functions:
        raise InputError("there is no callable to time")
    for function in functions.values():
        if not callable(function):
            raise TypeError(
                f"bench takes a callable, not a {type(function).__name__}: write "
                "bench(f, x) or bench(lambda: f(x)), not bench(f(x))"
            )
    if "" not in functions and "fn" in (given["sweep"] or ()):
        raise InputError(
            "a sweep cannot be named fn, since that parameter holds each callable's name"
        )
    if given["args"] and given["inputs"]:
        raise InputError("give the arguments either after the callable or by inputs=")
    for key in ("rtol", "atol"):
        if given[key] is not None and not (given["reference"] and 0 <= given[key] < math.inf):
            raise InputError(f"{key}= needs a reference=, and cannot be negative or infinite")
    if strict and (
        how["mode"] not in (None, "kernel", "discrete") or how["l2"] == "warm" or backward
    ):
        raise InputError(
            "strict=True verifies each forward call by itself, from a cold cache, so it takes only "
            "kernel or discrete mode"
        )


def bench(
    fn: Function | Mapping[str, Function],
    /,
    *args: Any,
    kwargs: Mapping[str, Any] | None = None,
    inputs: Function | None = None,
    sweep: Mapping[str, Iterable[Any]] | None = None,
    setup: Function | None = None,
    backward: bool = False,
    reference: Function | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    writes: Collection[int | str] | int | str | None = None,
    strict: bool = False,
    flops: Amount = None,
    bytes: Amount = None,
    dtype: Any = None,
    name: str | None = None,
    params: Mapping[str, Any] | None = None,
    device: Any = None,
    stream: Any = None,
    mode: str | None = None,
    l2: str | None = None,
    precision: float | None = None,
    budget: float | None = None,
    samples: int | None = None,
    warmup: int | None = None,
    loop: int | None = None,
    sustain: float | None = None,
    cupti: bool = True,
    ceilings: bool = True,
    detach: bool = False,
    ranks: bool | None = None,
    rank_timeout: float | None = None,
) -> Results:
    """Times `fn(*args, **kwargs)`, or each of a dict of callables, and audits what really ran.

    inputs: makes the arguments from a point of the sweep; returns a tuple, or a dict of keywords.
    sweep: a list of values for each name. Without `inputs` they go to `fn` as keywords.
    setup: runs before every call, untimed. It gets the arguments if it has parameters.
    backward: also times the backward pass of PyTorch or JAX.
    reference: gives the right outputs for the same arguments, to within `rtol` and `atol`.
    writes: the positions or names of the arguments that are outputs.
    strict: gives each call fresh inputs at fresh addresses, and verifies every one.
    flops, bytes: of one forward call, or functions of a point. `dtype` chooses the ceiling.
    device: "cuda:N" or "cpu"; by default, where the work runs.
    stream: the one that `fn` launches on, if that is not PyTorch's or CuPy's current one.
    mode: "kernel", "discrete", "continuous", "continuous-events", "graph" or "all".
    l2: "cold" or "warm". `budget` and `sustain` are seconds, and `precision` is a fraction.
    detach: detach CUPTI afterwards, where that looks safe. docs/profile.md has what it costs.
    ranks: under torchrun, mpirun or srun, every rank must call this and they are synchronized,
        unless it is False. True makes a failure to synchronize an error.
        `rank_timeout` is seconds.

    docs/python.md has the rest.
    """
    how = {"mode": mode, "l2": l2, "precision": precision, "budget": budget, "samples": samples}
    how |= {
        "warmup": warmup,
        "loop": loop,
        "sustain": sustain,
        "cupti": cupti,
        "ceilings": ceilings,
        "detach": detach,
    }
    functions = dict(fn) if isinstance(fn, Mapping) else {"": fn}
    _check_options(
        functions,
        how,
        strict,
        backward,
        args=args,
        sweep=sweep,
        inputs=inputs,
        reference=reference,
        rtol=rtol,
        atol=atol,
    )
    title = _text(name) if name else "bench" if isinstance(fn, Mapping) else name_of(fn)
    where = _engine.device_name(device)
    parts = []
    others = Ranks.join(ranks, _engine.nanoseconds("rank_timeout", rank_timeout))
    declared = [writes] if isinstance(writes, (int, str)) else list(writes or ())

    def measure(
        case: Case,
        right: Function | None,
        written: list[int | str],
        labels: dict[str, Any],
        **work: Any,
    ) -> None:
        if right or strict:
            case.verifier = Verifier(case.call, right, rtol, atol, written, strict)
        case.stream, case.reads_memory, case.ranks = stream, True, others
        labels = {_text(key): _scalar(value) for key, value in labels.items()}
        parts.append(case.measure(title, where, how, dtype=dtype, params=labels, **work))

    def measure_point(point: dict[str, Any], label: str, function: Function) -> None:
        gather = functools.partial(_gather, args, kwargs or {}, inputs, point)
        labels = {**(params or {}), **point, **({"fn": label} if isinstance(fn, Mapping) else {})}
        work = {
            k: v(**point) if callable(v) else v for k, v in (("flops", flops), ("bytes", bytes))
        }
        case = _case_of(function, gather(), setup)
        if strict:
            case.fresh = FreshInputs(case.call.inputs, gather if inputs else None)
        measure(
            case, reference, declared, labels | ({"pass": "forward"} if backward else {}), **work
        )
        if backward:
            measure(*_backward_of(case, function, reference), [], labels | {"pass": "backward"})

    with sharing_failure(others):
        for point, (label, function) in itertools.product(_points(sweep), functions.items()):
            measure_point(point, label, function)
    results = Results.join(parts)
    raise_warnings(results, muted=() if cupti else {"unaudited"})
    return results
