"""Whether workloads can share a GPU, and how best."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, nullcontext, suppress
from ctypes import byref, c_size_t, c_uint64, c_void_p
from typing import Any

from .. import _native
from .._bench import _engine
from .._bench._bench import name_of
from .._frameworks import _arrays, _streams, _unfinished
from .._frameworks._call import Call, wants_arguments
from .._native import InputError
from .._state._reachable import Reachable
from .._state._snapshot import Snapshot
from .._structs import OverlapOpts, strings
from .._trace._explain import Document, StrPath
from .._verify import _closeness
from ._placement import Placement, Stream, ordinal_of

Workload = Callable[..., Any] | str


class Overlap(Document):
    """The fields of `truekern overlap --json` are its attributes, such as `best`."""

    def to_pandas(self) -> Any:
        """The placements, as a DataFrame."""
        import pandas

        return pandas.DataFrame(self._document["placements"]).drop(columns="lanes", errors="ignore")

    def text(self, *, width: int | None = None) -> str:
        """What `truekern overlap` prints, as wide as the terminal."""
        arguments = self._text.encode(), byref(_native.report_opts(width=width))
        return _native.call_for_text("tkn_overlap_format", *arguments).rstrip("\n")

    def save_html(self, path: StrPath) -> None:
        page = _native.call_for_text("tkn_overlap_format_html", self._text.encode())
        _native.save(path, page)

    def open(self, name: str | None = None) -> Placement:
        """The streams of a placement: by default the one chosen for protection, else the best."""
        name = name or (self._document["protection"] or self._document)["best"]
        if not name:
            raise InputError("no placement was chosen; name one")
        return Placement(name, len(self._document["workloads"]), self._document["device"])


def _writable(output: Any) -> list[Any]:
    return [a for a in _arrays.arrays(output) if _arrays.kind(a) in ("torch", "cupy", "numpy")]


class _CallableWorkload:
    """A callable, run on whichever stream the library asks for."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.call = Call(function, {})
        self.takes_stream = wants_arguments(function)
        self.device: _engine.Device | None = None
        self.runner: _streams.GraphRunner | None = None
        self.first: Any = None
        self.repeats = self.only_writes = False
        self.own_stream: int | None = None

    def _stream(self, handle: int | None) -> Stream | None:
        stream = Stream(handle, ordinal_of(self.device)) if handle and self.device else None
        if self.takes_stream:
            self.call.give({0: stream})
        return stream

    def run(self, handle: int | None) -> None:
        with self._stream(handle) or nullcontext():
            self.call.once()

    def learn(self, device: _engine.Device, stack: ExitStack) -> None:
        """Outputs that differ from call to call, as after dropout, cannot be checked."""
        self.device = device
        if device.is_gpu:
            self.own_stream = stack.enter_context(Placement("streams", 1, device.name))[0].handle
        stack.callback(self.release)
        device.wait()
        self.run(self.own_stream)
        device.wait()
        _unfinished.refuse_unfinished(self.call.output, self.call.inputs, device.is_gpu)
        self.first = _arrays.duplicate(self.call.output)
        device.wait()
        self.run(self.own_stream)
        device.wait()
        has_arrays = bool(_arrays.arrays(self.first))
        self.repeats = has_arrays and not self._difference(self.call.output, self.first)

    def poison(self, handle: int | None) -> None:
        assert self.device
        self.device.wait()
        with self._stream(handle) or nullcontext():
            for array in _writable(self.call.output):
                if _arrays.is_float(array):
                    _arrays.poison(array)
                else:  # it may be read as indices
                    _arrays.without_history(array)[...] = 0
        self.device.wait()

    def try_poison(self, jobs: list[_CallableWorkload]) -> None:
        """An output may also be state, or another workload's input. So it is poisoned once,
        under a snapshot, to check that the poison is overwritten and does not spread."""
        assert self.device
        if not self.repeats or not _writable(self.call.output):
            return
        functions = [job.call.function for job in jobs]
        ordinal = ordinal_of(self.device) if self.device.is_gpu else None
        with (
            suppress(Exception),
            Snapshot(Reachable([*functions, *_writable(self.call.output)]), ordinal) as saved,
        ):
            try:
                self.poison(self.own_stream)
                for job in sorted(jobs, key=lambda job: job is self):
                    job.run(job.own_stream)
                    self.device.wait()
            finally:
                self.device.wait()
            kept = set(map(id, Reachable(functions).arrays))
            touched = [array for array in saved.changed() if id(array) in kept]
            touched += _writable([job.call.output for job in jobs])
            spreads = any(bool((array != array).any()) for array in touched)
            self.only_writes = not spreads and not self._difference(self.call.output, self.first)
        self.device.wait()

    def _difference(self, output: Any, reference: Any) -> str | None:
        got, wanted = _arrays.values(output), _arrays.values(reference)
        if len(got) != len(wanted):
            return "it gives a different number of outputs than when run alone"
        for place, (one, other) in enumerate(zip(got, wanted, strict=True)):
            if problem := _closeness.difference(
                one, other, _closeness.precision_of([], one, other)
            ):
                return f"against a call alone, in output {place}, {problem}"
        return None

    def check(self, handle: int | None) -> tuple[bool, str]:
        """An output may drift, as a loss does in training, so a fresh solo call decides."""
        assert self.device
        problem = self._difference(self.call.output, self.first)
        if problem:
            got = _arrays.duplicate(self.call.output)
            self.device.wait()
            self.run(self.own_stream)
            self.device.wait()
            problem = self._difference(got, self.call.output)
        return not problem, problem or "its outputs are those of a call alone"

    def capture(self, handle: int, calls: int) -> tuple[bool, str]:
        stream = self._stream(handle)
        assert stream
        if self.runner:
            self.runner.release()
        self.runner = _streams.TorchGraphRunner(
            self.call, stream.device, lambda: None, stream.torch
        )
        with stream:
            return self.runner.capture(calls)

    def replay(self, handle: int) -> None:
        assert self.runner
        self.runner.replay()

    def release(self) -> None:
        if self.runner:
            self.runner.release()
        self.first = self.call.output = None


def _create(
    name: str, job: _CallableWorkload, callbacks: _engine.Callbacks, graph: bool
) -> c_void_p:
    assert job.device
    by_torch = graph and job.device.is_gpu and _streams.torch_cuda()
    return _engine.create_workload(
        job.device,
        callbacks,
        name=name.encode(errors="replace"),
        call=job.run,
        poison=job.poison if job.only_writes else None,
        check=job.check if job.repeats else None,
        capture=job.capture if by_torch else None,
        replay=job.replay if by_torch else None,
    )


def _place_of(protect: int | str | None, names: list[str]) -> int:
    if protect is None:
        return 0
    if isinstance(protect, int) and 1 <= protect <= len(names):
        return protect
    if isinstance(protect, str) and names.count(protect) == 1:
        return names.index(protect) + 1
    raise InputError(f"protect= takes a number from 1 to {len(names)}, or one name of {names}")


def _named(workloads: tuple[Workload | Mapping[str, Workload], ...]) -> list[tuple[str, Workload]]:
    named: list[tuple[str, Workload]] = []
    for one in workloads:
        if isinstance(one, Mapping):
            named += [(str(name), workload) for name, workload in one.items()]
        else:
            named.append((one.strip().split(" ")[0] if isinstance(one, str) else name_of(one), one))
    for _, workload in named:
        if not (callable(workload) or isinstance(workload, str)):
            raise TypeError(
                f"overlap takes callables or operators, not a {type(workload).__name__}: write "
                "overlap(lambda: f(x), ...), not overlap(f(x), ...)"
            )
    return named


def overlap(
    *workloads: Workload | Mapping[str, Workload],
    placements: str | Iterable[str] = (),
    graph: bool = False,
    protect: int | str | None = None,
    slowdown: float | None = None,
    load: float | None = None,
    requests: int | None = None,
    seed: int = 0,
    budget: float | None = None,
    device: int | str | None = None,
    cupti: bool = True,
) -> Overlap:
    """Times workloads alone, in sequence and together, and says what limits their overlap.

    A workload is a callable, a case of a built-in operator such as "add n=16Mi", or a dict of
    callables by name. A callable launches on PyTorch's or CuPy's current stream; one that has a
    parameter gets the stream.

    placements: only these, by name; else they are searched, for `budget` seconds at most.
    graph: captures each call in a graph on its stream, and launches that.
    protect: the name, or the number from 1, of a workload that answers `requests` which fill a
        share `load` of the time. Its p99 may be `slowdown` times that alone.

    docs/overlap.md has the rest.
    """
    named = _named(workloads)
    names = [placements] if isinstance(placements, str) else list(placements)
    if protect is None and (slowdown, load, requests) != (None, None, None):
        raise InputError("slowdown=, load= and requests= need protect=")
    opts = OverlapOpts(
        bool(graph),
        0,
        strings([name.encode() for name in names]),
        _engine.nanoseconds("budget", budget),
        _place_of(protect, [name for name, _ in named]),
        _engine.positive("slowdown", slowdown),
        _engine.positive("load", load),
        _engine.count("requests", requests, 1),
        _engine.count("seed", seed, 0),
    )
    _streams.refuse_capture()
    where = _engine.device_name(device) or _streams.likely_device([])
    has_operator = any(isinstance(workload, str) for _, workload in named)
    owner = _engine.Device.get(
        "auto" if has_operator and device is None and where == "cpu" else where
    )
    callbacks = _engine.Callbacks(with_stream=True, forgiving=True)
    with ExitStack() as stack:
        handles = []
        jobs = {
            place: _CallableWorkload(one)
            for place, (_, one) in enumerate(named)
            if not isinstance(one, str)
        }
        for job in jobs.values():
            job.learn(owner, stack)
        for job in jobs.values():
            job.try_poison(list(jobs.values()))
        for place, (name, workload) in enumerate(named):
            if isinstance(workload, str):
                handle = c_void_p()
                case = workload.encode(), c_uint64(seed + place)
                _native.call("tkn_workload_open", owner.handle, *case, byref(handle))
            else:
                handle = _create(name, jobs[place], callbacks, graph)
            stack.callback(_engine.close_workload, handle)
            handles.append(handle)
        with _engine.measuring(owner, callbacks, _engine.bench_opts(cupti=cupti).flags) as flags:
            opts.bench_flags = flags
            arguments = (c_void_p * len(handles))(*handles), c_size_t(len(handles)), byref(opts)
            text = _native.call_for_text("tkn_overlap_run", *arguments)
    # What PyTorch cached for each stream is of no use once the streams have gone.
    if cuda := _streams.torch_cuda():
        cuda.empty_cache()
    return Overlap(text)
