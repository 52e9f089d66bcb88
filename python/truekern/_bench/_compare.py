"""truekern.compare: times two callables alternately. The library gives the verdict."""

from __future__ import annotations

import functools
import json
import os
import warnings
from collections.abc import Callable
from ctypes import byref, c_int, c_void_p
from pathlib import Path
from typing import Any

from .. import _native
from .._distributed._ranks import Ranks
from .._native import InputError, MeasurementWarning, UnavailableError
from .._structs import CompareOpts, SideFn
from .._trace._diff import diff
from .._trace._explain import Document, StrPath
from .._trace._profile import Profile, profile
from ._bench import Function, bench, name_of, raise_warnings
from ._engine import Callbacks, Device, _choice, count, nanoseconds, positive
from ._results import Results

_FAIL_UNDECIDED, _NO_MEMORY, _SEED, _NO_EXPLAIN = 1, 2, 4, 8
_TEXT, _MARKDOWN, _JUNIT = range(3)
_TRACED_CALLS = 20


class Comparison(Document):
    """The fields of `truekern compare --json` are its attributes, such as `passed` and `results`.
    So are those of its result, such as `ratio` and `verdict`, when it has only one. It is true if
    it passed."""

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and name not in self._document:
            rows = self._document["results"]
            if rows and name in rows[0]:
                if len(rows) > 1:
                    raise AttributeError(f"each of the {len(rows)} `results` has its own {name!r}")
                return rows[0][name]
        return super().__getattr__(name)

    def __bool__(self) -> bool:
        return bool(self._document["passed"])

    def _format(self, style: int) -> str:
        return _native.call_for_text("tkn_comparison_format", self._text.encode(), c_int(style))

    def text(self, *, width: int | None = None) -> str:
        """What `truekern compare` prints. `width` has no effect."""
        return self._format(_TEXT).rstrip("\n")

    def markdown(self) -> str:
        """A comment for a pull request."""
        return self._format(_MARKDOWN)

    def junit(self) -> str:
        """JUnit XML."""
        return self._format(_JUNIT)

    def save(self, path: StrPath) -> None:
        """As JSON, unless the name ends in .md, .xml or .txt."""
        style = {".md": _MARKDOWN, ".xml": _JUNIT, ".txt": _TEXT}.get(Path(path).suffix.lower())
        _native.save(path, self._text if style is None else self._format(style))

    def to_pandas(self) -> Any:
        """The results, as a DataFrame."""
        import pandas

        return pandas.DataFrame(self._document["results"])


def _quietly(side: Callable[[], Results]) -> Results:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", MeasurementWarning)
        return side()


def _take_turns(sides: list[Callable[[], Results]], opts: CompareOpts) -> str:
    def turn(is_new: int, place: int) -> None:
        text = json.dumps(_quietly(sides[is_new]).to_dict())
        _native.call("tkn_results_parse", text.encode(), c_void_p(place))

    # The callback's second parameter, which is usually a stream, here says which side to measure.
    callbacks = Callbacks(with_stream=True)
    with callbacks.relaying():
        measure = callbacks.wrap(SideFn, turn)
        return _native.call_for_text("tkn_sides_compare", measure, None, byref(opts))


def _trace(call: Callable[[], object], device: str) -> Profile:
    with profile() as recorded:
        for _ in range(_TRACED_CALLS):
            call()
            Device.get(device).wait()
    return recorded


def _explained(text: str, calls: list[Callable[[], object]], device: str) -> str:
    try:
        before, after = (_trace(call, device) for call in calls)
        difference = diff(before, after)._text.encode()
    except (InputError, UnavailableError) as error:
        warnings.warn(f"the slowdown is not explained: {error}", MeasurementWarning, stacklevel=4)
        return text
    return _native.call_for_text("tkn_comparison_attach", text.encode(), difference)


def _compare_callables(
    functions: list[Function],
    args: tuple[Any, ...],
    opts: CompareOpts,
    explain: bool,
    options: dict[str, Any],
) -> Comparison:
    base, new = names = [name_of(function) for function in functions]
    opts.base_label, opts.new_label = (name.encode() for name in names)
    how = {"name": new if new == base else f"{new} vs {base}", "ceilings": False, **options}
    sides: list[Callable[[], Results]] = [
        functools.partial(bench, function, *args, **how) for function in functions
    ]
    # These turns do not count, since compilers and tuners run in them.
    first = list(map(_quietly, sides))
    for results in first:
        raise_warnings(results, () if options.get("cupti", True) else {"unaudited"}, depth=4)
    together = (getattr(first[0][0], "ranks", None) or 1) > 1
    opts.ranks = Ranks.joined.handle if together and Ranks.joined else None
    text = _take_turns(sides, opts)
    comparison = Comparison(text)
    # With these options, calling the function on its arguments would not reproduce the case.
    plain = not any(options.get(key) for key in ("inputs", "sweep", "setup", "backward"))
    traceable = (
        plain and not together and options.get("cupti", True) and first[1][0].device != "cpu"
    )
    # The library has explained kernel times. In other modes a trace also shows what the host did.
    slower = any(
        row["verdict"] == "slower" and not row["passed"] and row["mode"] not in ("kernel", "graph")
        for row in comparison.results
    )
    if not (explain and traceable and slower):
        return comparison
    keywords = options.get("kwargs") or {}
    calls = [functools.partial(function, *args, **keywords) for function in functions]
    return Comparison(_explained(text, [*calls], first[1][0].device))


def compare(
    base: Function | StrPath,
    new: Function | StrPath,
    /,
    *args: Any,
    least_effect: float | None = None,
    min_speedup: float | None = None,
    max_time: float | None = None,
    max_bytes: float | None = None,
    memory: bool = True,
    on_undecided: str = "pass",
    false_alarms: float | None = None,
    max_pairs: int | None = None,
    budget: float | None = None,
    turn: float = 0.05,
    seed: int | None = None,
    explain: bool = True,
    noise: float | None = None,
    **options: Any,
) -> Comparison:
    """Times `base(*args)` and `new(*args)` alternately, in random order, until it is clear whether
    `new` is faster, slower or the same. Two paths are taken as stored results.

    least_effect: the least change that matters, as a fraction; 0.02.
    min_speedup: `base` is a peer, and `new` must be at least this many times as fast.
    max_time, max_bytes: limits on `new`; the time is in seconds.
    memory: whether more memory than `base` takes fails too.
    on_undecided: "pass" or "fail", for a gate that had enough pairs to fail.
    false_alarms: the share of comparisons of equal sides that may fail; 0.01.
    max_pairs, budget: when to give up, in pairs of turns and in seconds.
    turn: the seconds that each turn may spend on samples.
    explain: whether to attach what `diff` says of the two calls after a slowdown on a GPU.
    noise: for stored results, how much processes differ, as a fraction that `--aa` measured.

    The other options are those of `truekern.bench`. docs/compare.md has the rest.
    """
    flags = _FAIL_UNDECIDED * (_choice("on_undecided", on_undecided, ["pass", "fail"]) == 2)
    flags |= _NO_EXPLAIN * (not explain)
    opts = CompareOpts(
        flags | _NO_MEMORY * (not memory) | _SEED * (seed is not None),
        positive("least_effect", least_effect),
        positive("false_alarms", false_alarms),
        count("max_pairs", max_pairs, 1),
        nanoseconds("budget", budget),
        count("seed", seed, 0),
        positive("min_speedup", min_speedup),
        positive("max_time", max_time) * 1e9,
        positive("max_bytes", max_bytes),
        noise=positive("noise", noise),
    )
    if isinstance(base, str | os.PathLike) and isinstance(new, str | os.PathLike):
        if args or options:
            raise InputError("stored results take no arguments, and no options of bench")
        paths = map(_native.encode_path, (base, new))
        return Comparison(_native.call_for_text("tkn_files_compare", *paths, byref(opts)))
    if not (callable(base) and callable(new)):
        raise TypeError(
            "compare takes two callables or two paths: write compare(f, g, x), not "
            "compare(f(x), g(x))"
        )
    options["budget"] = positive("turn", turn)
    return _compare_callables([base, new], args, opts, explain, options)
