"""The C library, loaded at its first use."""

from __future__ import annotations

import ctypes
import functools
import os
import sys
from pathlib import Path
from typing import Any, cast

from ._structs import ReportOpts


class Error(RuntimeError):
    """The library, or something under it, failed. Act on its `code`, and not on its words."""

    code = "failed"


class InputError(Error, ValueError):
    """An argument or a file is wrong, or asks for too much."""

    code = "input"


class UnavailableError(Error):
    """A needed device or library is missing."""

    code = "unavailable"


class FaultError(Error):
    """The GPU faulted, and this process can no longer use CUDA."""

    code = "fault"


class MeasurementWarning(UserWarning):
    """A time may not mean what it seems to."""


_ERRORS: dict[int, type[Exception]] = {
    2: InputError,
    3: UnavailableError,
    4: FaultError,
    5: MemoryError,
}


def folder() -> Path:
    """Where the library and the command are: in the wheel, else in a checkout's build folder."""
    package = Path(__file__).resolve().parent
    if (package / "native").is_dir():
        return package / "native"
    return package.parent.parent / os.environ.get("TRUEKERN_BUILD", "build")


def list_wheels() -> None:
    """Tells the library where this Python has NVIDIA's wheels, which may be far from ours."""
    listed = os.environ.get("TRUEKERN_WHEELS", "").split(":")
    places = [place for place in map(str, sys.path) if place.startswith("/")]
    found = [place for place in places if os.access(f"{place}/nvidia", os.X_OK)]
    if not set(found) <= set(listed):
        os.environ["TRUEKERN_WHEELS"] = ":".join(dict.fromkeys(filter(None, listed + found)))


def load(file: str) -> ctypes.CDLL:
    list_wheels()
    try:
        return ctypes.CDLL(str(folder() / file))
    except OSError as error:
        raise UnavailableError(f"{error}; run make, or install the package with pip") from None


@functools.cache
def _library() -> ctypes.CDLL:
    return load("libtruekern.so.0")


def error_of(status: int, message: bytes, code: bytes) -> Exception:
    error: Any = _ERRORS.get(status, Error)(message.decode(errors="replace"))
    error.code = code.decode()
    return cast(Exception, error)


@functools.cache
def function(name: str, result: Any, *parameters: Any) -> Any:
    """A function of the library. It runs with the GIL released."""
    return ctypes.CFUNCTYPE(result, *parameters)((name, _library()))


def call(name: str, *arguments: Any) -> None:
    """Calls a function that returns a status. Each argument is a ctypes value, bytes or None."""
    status = getattr(_library(), name)(*arguments)
    if status:
        code = function("tkn_error_code", ctypes.c_char_p, ctypes.c_int)(status)
        raise error_of(status, function("tkn_error_message", ctypes.c_char_p)(), code)


def call_for_text(name: str, *arguments: Any) -> str:
    """Likewise for a function whose last parameter is a place for text that we then own."""
    text = ctypes.c_char_p()
    call(name, *arguments, ctypes.byref(text))
    try:
        return (text.value or b"").decode(errors="replace")
    finally:
        function("tkn_string_free", None, ctypes.c_char_p)(text)


def encode_path(path: str | os.PathLike[str]) -> bytes:
    """Made absolute, since the working directory may change before it is used."""
    if "\0" in os.fspath(path):
        raise InputError(f"the path {path!r} has a NUL in it")
    return os.fsencode(Path(path).absolute())


def save(path: str | os.PathLike[str], text: str) -> None:
    """Only an earlier output of the same kind is replaced, and that whole or not at all."""
    data = text.encode()
    call("tkn_file_write", encode_path(path), data, ctypes.c_size_t(len(data)))


def _count(name: str, value: int | None) -> int:
    if value is not None and (not isinstance(value, int) or not 0 < value < 1 << 31):
        raise InputError(f"{name} must be a positive whole number, not {value!r}")
    return value or 0


def report_opts(
    tables: bytes | None = None, top: int | None = None, width: int | None = None
) -> ReportOpts:
    """As wide as the terminal, unless told."""
    import shutil

    columns = min(max(shutil.get_terminal_size((100, 0)).columns, 60), 10_000)
    chosen = _count("top", top), _count("width", width) or columns
    return ReportOpts(tables, *chosen)


def version() -> str:
    found: bytes = function("tkn_version", ctypes.c_char_p)()
    return found.decode()
