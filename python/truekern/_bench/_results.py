"""Results as Python values. The library renders them; docs/results.md defines each field."""

from __future__ import annotations

import copy
import ctypes
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, overload

from .. import _native

JsonObject = dict[str, Any]

_FORMATS = {"text": 0, "json": 1, "csv": 2, "markdown": 3, "gbench": 4, "html": 5}
_SUFFIXES = {".txt": "text", ".json": "json", ".csv": "csv", ".md": "markdown", ".html": "html"}


def _format_of(path: str | os.PathLike[str]) -> str:
    return _SUFFIXES.get(Path(path).suffix.lower(), "json")


def check_output(path: str | os.PathLike[str]) -> None:
    """Raises what `Results.save` would, before anything is measured."""
    _native.call("tkn_file_check", _native.encode_path(path), _FORMATS[_format_of(path)])


def voids_time(code: str) -> bool:
    return bool(
        _native.function("tkn_warning_voids_time", ctypes.c_int, ctypes.c_char_p)(code.encode())
    )


@contextmanager
def native_results(maker: str, *arguments: Any) -> Iterator[ctypes.c_void_p]:
    handle = ctypes.c_void_p()
    _native.call(maker, *arguments, ctypes.byref(handle))
    try:
        yield handle
    finally:
        _native.function("tkn_results_free", None, ctypes.c_void_p)(handle)


def native_result(handle: ctypes.c_void_p) -> int:
    """The first tkn_result of a tkn_results."""
    pointer = ctypes.c_void_p
    return int(_native.function("tkn_results_get", pointer, pointer, ctypes.c_size_t)(handle, 0))


class _Fields:
    """The most common fields, for editors and type checkers. Every other is an attribute too."""

    name: str
    params: dict[str, Any]
    device: str
    mode: str
    median_ns: float | None
    ci_low_ns: float | None
    ci_high_ns: float | None
    device_ns: float | None
    submit_ns: float | None
    wall_ns: float | None
    samples_ns: list[float]
    peak_bytes: int | None
    framework_peak_bytes: int | None
    kernels: list[dict[str, Any]] | None
    check: str
    audit: str | None
    warnings: list[str]
    warning_codes: list[str]
    ranks: int | None
    slowest_rank: int | None
    spread_ns: float | None
    by_rank: list[dict[str, Any]] | None


class Result(_Fields):
    """One case in one mode. Times are nanoseconds, and what is unknown is None."""

    def __init__(self, fields: JsonObject, environment: JsonObject | None) -> None:
        vars(self).update(fields)
        self._environment = environment

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"a result has no field {name!r}")

    @property
    def topics(self) -> set[str]:
        """What its warnings are about, such as "hidden-sync"."""
        return set(self.warning_codes)

    @property
    def sound(self) -> bool:
        """It has a time, and no warning that puts that time in doubt."""
        return self.median_ns is not None and not any(map(voids_time, self.topics))

    def quantiles_ns(self, shares: Iterable[float]) -> list[float]:
        """The times that these shares of the samples, from 0 to 1, stay within."""
        shares = list(shares)
        if not all(0 <= share <= 1 for share in shares):
            raise _native.InputError("a quantile is a share from 0 to 1")
        real = ctypes.c_double
        quantile = _native.function("tkn_result_quantile", real, ctypes.c_void_p, real)
        with self._alone()._parsed() as handle:
            return [quantile(native_result(handle), share) for share in shares]

    def to_dict(self) -> JsonObject:
        return copy.deepcopy({k: v for k, v in vars(self).items() if not k.startswith("_")})

    def _alone(self) -> Results:
        return Results([self], self._environment)

    def __repr__(self) -> str:
        return repr(self._alone())

    def _repr_markdown_(self) -> str:
        return self._alone()._repr_markdown_()


class Results(_Fields, Sequence[Result]):
    """A result for each case and mode. When there is just one, its fields can be read here."""

    def __init__(self, results: Iterable[Result], environment: JsonObject | None) -> None:
        self._results = list(results)
        self.environment = environment

    @classmethod
    def _read(cls, handle: ctypes.c_void_p) -> Results:
        document = json.loads(_native.call_for_text("tkn_results_format", handle, _FORMATS["json"]))
        environment = document["environment"]
        return cls((Result(fields, environment) for fields in document["results"]), environment)

    @classmethod
    def from_dict(cls, document: JsonObject) -> Results:
        """From what `to_dict` or `truekern bench --json` gave, in any release so far."""
        with native_results("tkn_results_parse", json.dumps(document).encode()) as handle:
            return cls._read(handle)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Results:
        with native_results("tkn_results_load", os.fsencode(path)) as handle:
            return cls._read(handle)

    @classmethod
    def join(cls, parts: Iterable[Results]) -> Results:
        """With the environment of the last that was taken on a GPU, which says the most."""
        parts = list(parts)
        on_gpus = [part for part in parts if any(result.device != "cpu" for result in part)]
        environment = (on_gpus or parts)[-1].environment if parts else None
        return cls((result for part in parts for result in part), environment)

    def __len__(self) -> int:
        return len(self._results)

    @overload
    def __getitem__(self, index: int) -> Result: ...
    @overload
    def __getitem__(self, index: slice) -> Results: ...
    def __getitem__(self, index: int | slice) -> Result | Results:
        if isinstance(index, slice):
            return Results(self._results[index], self.environment)
        return self._results[index]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not any(hasattr(result, name) for result in self._results):
            raise AttributeError(f"results have no field {name!r}")
        if len(self) > 1:
            raise AttributeError(f"there are {len(self)} results; choose one, as in [0].{name}")
        return getattr(self._results[0], name)

    def to_dict(self) -> JsonObject:
        """The document of `truekern bench --json`."""
        results = [result.to_dict() for result in self]
        return {"schema": 1, "environment": copy.deepcopy(self.environment), "results": results}

    def to_pandas(self) -> Any:
        """A row for each result, with a column for each parameter and each field."""
        import pandas

        rows = []
        for result in self:
            fields = result.to_dict()
            params = fields.pop("params") or {}
            columns = {f"params.{k}" if k in fields else k: v for k, v in params.items()}
            rows.append({"name": result.name, **columns, **fields})
        return pandas.DataFrame(rows)

    def _parsed(self) -> Any:
        return native_results("tkn_results_parse", json.dumps(self.to_dict()).encode())

    def format(self, format: str = "text") -> str:
        """As "text", "json", "csv", "markdown", "gbench" or "html"."""
        if format not in _FORMATS:
            raise _native.InputError(
                f"unknown format {format!r}; choose from {', '.join(_FORMATS)}"
            )
        with self._parsed() as handle:
            return _native.call_for_text("tkn_results_format", handle, _FORMATS[format])

    def save(self, path: str | os.PathLike[str], format: str | None = None) -> None:
        """The format follows the suffix, and is JSON for any but .csv, .html, .md and .txt."""
        _native.save(path, self.format(format or _format_of(path)))

    def __repr__(self) -> str:
        return self.format().rstrip("\n") if self else "no results"

    def _repr_markdown_(self) -> str:
        return self.format("markdown")
