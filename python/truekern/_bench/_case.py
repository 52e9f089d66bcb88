"""One callable on one set of arguments, from its first call to its results."""

from __future__ import annotations

import functools
import itertools
import json
import math
import sys
import time
from collections.abc import Callable
from ctypes import byref, c_char_p, c_double, c_size_t, c_void_p
from typing import Any

from .. import _native
from .._distributed._ranks import Ranks
from .._frameworks import _arrays, _streams, _unfinished
from .._frameworks._call import Call
from .._state._iterators import Iterators
from .._structs import Annotation, strings
from .._verify._fresh_inputs import FreshInputs
from .._verify._verifier import Verifier
from . import _engine
from ._results import Results, native_result, native_results

_NO_REFERENCE, _ORDERED = 1, 2  # TKN_ANNOTATE_*
_ON_THE_CPU = (
    "the call ran nothing on a GPU, so this is the CPU's time. Check that the data is "
    'on the GPU, or pass device="cpu" if this is meant.'
)
_CALLS_FOR_FUTURES = 8


class Case:
    def __init__(self, call: Call, setup: Callable[[], object] | None) -> None:
        self.call, self.user_setup = call, setup
        self.verifier: Verifier | None = None
        self.fresh: FreshInputs | None = None
        self.before_capture: Callable[[], object] | None = None
        self.stream: Any = None
        self.reads_memory = False
        self.ranks: Ranks | None = None
        self._unverified = self._has_futures = False

    def _refuse_unfinished(self, output: Any, on_gpu: bool, who: str = "the call") -> None:
        self._has_futures |= _unfinished.refuse_unfinished(
            output, self.call.inputs, on_gpu, who, allow_done=True
        )

    def _confirm_futures(self) -> None:
        """Those of the first call may have been done by luck, as while a pool started a thread."""
        for _ in range(_CALLS_FOR_FUTURES if self._has_futures else 0):
            self._set_up(is_checked=True)
            self.call.once()
            self._refuse_unfinished(self.call.output, self.device.is_gpu)
            self.device.wait()

    def _set_up(self, is_checked: bool = False) -> None:
        if self.fresh:
            self._settle()
            self.call.output = None
            self.call.give(self.fresh.next())
            if self.verifier:
                self.verifier.poison_outputs()
        if self.user_setup:
            made = self.user_setup()
            if is_checked:
                self._refuse_unfinished(made, True, "setup")
        if self.verifier:
            self.verifier.remember()

    def _settle(self) -> None:
        """In strict mode no call goes unverified."""
        if self.verifier and self._unverified:
            self.device.wait()
            self.verifier.verify()
        self._unverified = False

    def _strict_call(self) -> None:
        self.call.once()
        self._unverified = True

    def _check(self) -> tuple[bool, str]:
        assert self.verifier
        self._unverified = True
        self._settle()
        return self.verifier.verdict()

    def _poison(self) -> None:
        assert self.verifier
        self._settle()
        self.verifier.poison_outputs()
        # A graph that the library captured goes on writing to the outputs of that capture.
        if self.stream is None:
            self.verifier.poison_free_memory()

    def _first_call(self, device: str | None) -> int:
        """Python makes this call, since it reveals the device and framework. Returns its time."""
        self.device = _engine.Device.get(device or _streams.likely_device(self.call.inputs))
        self._set_up(is_checked=True)
        if self.verifier:
            self.verifier.find_pure_outputs()
            if not self.user_setup:
                self.verifier.poison_outputs()
        self.device.wait()
        start_ns = time.perf_counter_ns()
        self.call.once()
        self.is_jax = any(_arrays.kind(a) == "jax" for a in _arrays.arrays(self.call.output))
        if self.is_jax:
            sys.modules["jax"].block_until_ready(self.call.output)
        self.device.wait()
        first_ns = time.perf_counter_ns() - start_ns
        data = [self.call.inputs, self.call.output]
        self.device = _engine.Device.get(device or _streams.likely_device(data))
        self.device.wait()
        self._refuse_unfinished(self.call.output, self.device.is_gpu)
        if self.verifier:
            self.verifier.verify_first(bool(self.user_setup or self.fresh))
        return first_ns

    def _prepare_capture(self) -> None:
        if self.before_capture:
            self.before_capture()
        elif self.user_setup:
            self._set_up()

    def _run(self, how: dict[str, Any], fields: dict[str, Any], results: c_void_p) -> None:
        call, has_setup = self.call, bool(self.user_setup or self.fresh)
        runner = None
        if self.device.is_gpu:
            ordinal = int(self.device.name.partition(":")[2])
            runner = _streams.runner(call, ordinal, self._prepare_capture, self.stream)
        else:
            # A single call from a cold cache would mostly time the interpreter's cache misses.
            single = has_setup or how.get("l2") == "cold"
            if not how.get("mode"):
                how = how | {
                    "mode": "discrete" if single else "continuous",
                    "l2": how.get("l2") or "warm",
                }
            if self.is_jax:
                call.function = functools.partial(_blocking, call.function)
        captures = runner if runner and runner.captures else None
        try:
            _engine.run(
                self.device,
                _engine.bench_opts(**how),
                results,
                self.ranks,
                call=self._strict_call if self.fresh else call.once,
                loop=call.many,
                setup=self._set_up if has_setup else None,
                poison=self._poison if self.verifier else None,
                check=self._check if self.verifier else None,
                capture=captures.capture if captures else None,
                replay=captures.replay if captures else None,
                stream=runner.stream if runner else None,
                **fields,
            )
        finally:
            if runner:
                runner.release()

    def _framework_memory(self) -> dict[str, int]:
        cuda = _streams.torch_cuda()
        if not (cuda and self.reads_memory and self.device.is_gpu):
            return {}
        self.verifier = self.call.output = None
        self._set_up()
        cuda.reset_peak_memory_stats(self.device.name)
        before = cuda.memory_allocated(self.device.name)
        self.call.once()
        self.device.wait()
        peak = cuda.max_memory_allocated(self.device.name)
        return {"framework_peak_bytes": peak, "framework_call_bytes": peak - before} if peak else {}

    def _work(self, flops: float | None, bytes: float | None, dtype: Any) -> dict[str, Any]:
        data = [self.call.inputs, self.call.output]
        found = _arrays.coarsest(data) if _arrays.arrays(data) else "fp32"
        ceiling = _arrays.name_of_float(dtype) or str(dtype) if dtype else found
        # There is no ceiling for fp8 or integers, and another type's would mislead.
        ceiling = None if ceiling == "fp8" else ceiling
        self.flops_without_ceiling = None if ceiling else flops
        return {
            "flops": (flops or 0) if ceiling else 0,
            "bytes": bytes or 0,
            # With no dtype, the library can detect that fp32 data is computed in TF32.
            "dtype": ceiling.encode() if ceiling and (dtype or ceiling != "fp32") else None,
        }

    def measure(
        self,
        name: str,
        device: str | None,
        how: dict[str, Any],
        flops: float | None = None,
        bytes: float | None = None,
        dtype: Any = None,
        params: dict[str, Any] | None = None,
    ) -> Results:
        """`how` holds the options of _engine.bench_opts, and `params` label the results."""
        _streams.refuse_capture()
        self._iterators = Iterators([self.call.function, *self.call.inputs.values()])
        first_ns = self._first_call(device)
        fields = {"name": name.encode(errors="replace"), **self._work(flops, bytes, dtype)}
        may_use_cpu = not device and how.get("mode") in (None, "discrete", "continuous", "all")
        with native_results("tkn_results_create") as results:
            self._run(how, fields, results)
            if not (may_use_cpu and _ran_nothing(results, bool(self.ranks))):
                return self._finish(results, first_ns, params, {})
        self.device = _engine.Device.get("cpu")
        with native_results("tkn_results_create") as results:
            self._run(how, fields, results)
            return self._finish(results, first_ns, params, {"no-gpu-work": _ON_THE_CPU})

    def _finish(
        self, results: c_void_p, first_ns: int, params: Any, warnings: dict[str, str]
    ) -> Results:
        """Gives the library's results what only Python knows, and then reads them."""
        if not (self.fresh or self.user_setup):
            _unfinished.refuse_used_up(self.call.inputs)
        self._iterators.refuse_ended()
        self._confirm_futures()
        warnings |= self.verifier.warnings if self.verifier else {}
        no_reference = bool(self.verifier and not self.verifier.reference)
        annotation = Annotation(
            flags=_NO_REFERENCE * no_reference | _ORDERED * self.is_jax,
            params=json.dumps(params or {}).encode(),
            warnings=strings([f"{code}: {text}".encode() for code, text in warnings.items()]),
            first_ns=first_ns,
            flops=self.flops_without_ceiling or 0,
            **self._framework_memory(),
        )
        _native.call("tkn_results_annotate", results, byref(annotation))
        return Results._read(results)


def _blocking(function: Callable[..., Any], /, *positional: Any, **keywords: Any) -> Any:
    """JAX dispatches asynchronously on the CPU too."""
    return sys.modules["jax"].block_until_ready(function(*positional, **keywords))


def _ran_nothing(results: c_void_p, has_ranks: bool) -> bool:
    first = native_result(results)
    code_at = _native.function("tkn_result_warning_code", c_char_p, c_void_p, c_size_t)
    codes = set(itertools.takewhile(bool, (code_at(first, i) for i in itertools.count())))
    if b"no-gpu-work" not in codes or b"late-work" in codes:
        return False
    # All ranks must decide alike, and they share a device time if any of them did some work.
    if has_ranks:
        number = _native.function("tkn_result_number", c_double, c_void_p, c_char_p)
        return math.isnan(number(first, b"device_ns"))
    kernel = _native.function("tkn_result_kernel_text", c_char_p, c_void_p, c_size_t, c_char_p)
    return kernel(first, 0, b"name") is None
