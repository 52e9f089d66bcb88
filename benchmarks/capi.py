"""The little of libtruekern that the benchmarks need, through ctypes."""

import ctypes
import json
from collections.abc import Callable
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any

_CALLBACK = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p)
_FORMAT_JSON = 1


class _DeviceOpts(ctypes.Structure):
    _fields_ = [("size", c_size_t), ("exclusive", c_uint64)]


class _WorkloadOpts(ctypes.Structure):
    _fields_ = [("size", c_size_t), ("name", c_char_p), ("call", _CALLBACK)]


class Truekern:
    def __init__(self, build: Path) -> None:
        self._library = ctypes.CDLL(str(build.resolve() / "libtruekern.so"))
        self._library.tkn_error_message.restype = c_char_p
        self._library.tkn_results_format.argtypes = [c_void_p, c_int, POINTER(c_char_p)]
        self._device = c_void_p()
        # Exclusive, so that CUPTI is detached and cannot slow the peers' launches.
        opts = _DeviceOpts(ctypes.sizeof(_DeviceOpts), 1)
        self._check(self._library.tkn_device_open(b"cuda:0", byref(opts), byref(self._device)))

    def _check(self, status: int) -> None:
        if status:
            raise RuntimeError(self._library.tkn_error_message().decode())

    def bench(self, launch: Callable[[], object]) -> dict[str, Any]:
        """The result, with default options, for work on whichever stream `launch` uses."""

        def call(_user: int, _stream: int) -> int:
            launch()
            return 0

        library = self._library
        opts = _WorkloadOpts(ctypes.sizeof(_WorkloadOpts), b"callable", _CALLBACK(call))
        workload, results, text = c_void_p(), c_void_p(), c_char_p()
        try:
            self._check(library.tkn_workload_create(self._device, byref(opts), byref(workload)))
            self._check(library.tkn_results_create(byref(results)))
            self._check(library.tkn_bench_run(workload, None, results))
            self._check(library.tkn_results_format(results, _FORMAT_JSON, byref(text)))
            result: dict[str, Any] = json.loads(text.value or b"")["results"][0]
        finally:
            library.tkn_string_free(text)
            library.tkn_results_free(results)
            library.tkn_workload_close(workload)
        if result["timer"] != "cupti":
            raise RuntimeError(result["warnings"])
        return result
