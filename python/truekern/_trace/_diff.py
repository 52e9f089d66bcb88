"""What changed between two runs."""

from __future__ import annotations

import ctypes
import os
from typing import Any

from .. import _native
from .._native import InputError
from .._structs import DiffInput
from ._explain import Document, StrPath, options
from ._profile import Profile


class Difference(Document):
    """The fields of `truekern diff --json` are its attributes, such as `speedup` and `summary`."""

    def to_pandas(self) -> Any:
        """The kernels, copies and memsets, as a DataFrame."""
        import pandas

        return pandas.DataFrame(self._document["activities"])

    def text(self, *, top: int | None = None, width: int | None = None) -> str:
        """What `truekern diff --top TOP` prints, as wide as the terminal."""
        opts = _native.report_opts(top=top, width=width)
        arguments = self._text.encode(), ctypes.byref(opts)
        return _native.call_for_text("tkn_difference_format", *arguments).rstrip("\n")


def _input(side: StrPath | Profile) -> DiffInput:
    if isinstance(side, Profile):
        return DiffInput(None, side._recorded())
    if not isinstance(side, str | os.PathLike):
        raise InputError(f"a side of a diff is a path or a profile, not a {type(side).__name__}")
    return DiffInput(_native.encode_path(side), None)


def diff(
    before: StrPath | Profile,
    after: StrPath | Profile,
    *,
    whole: bool = False,
    server: bool | None = None,
    rank: int | None = None,
    device: int | None = None,
) -> Difference:
    """Compares two runs, each a file, a folder or a finished `truekern.profile()`.

    The other arguments are those of `truekern.explain`, and hold for both sides.
    """
    arguments = _input(before), _input(after), options((), None, whole, server, rank, device)
    return Difference(_native.call_for_text("tkn_traces_diff", *map(ctypes.byref, arguments)))
