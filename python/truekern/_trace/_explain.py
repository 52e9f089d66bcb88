"""Why a trace is slow."""

from __future__ import annotations

import ctypes
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

from .. import _native
from .._native import InputError
from .._structs import ExplanationOpts, strings

_WHOLE, _SERVER, _NO_SERVER, _RANK, _DEVICE = 1, 2, 4, 8, 16

StrPath = str | os.PathLike[str]


class Document(ABC):
    """The library's JSON, whose fields are its attributes."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._document = self.to_dict()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._document:
            raise AttributeError(f"this {type(self).__name__} has no field {name!r}")
        return self._document[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._document]

    def to_dict(self) -> dict[str, Any]:
        import json

        document: dict[str, Any] = json.loads(self._text)
        return document

    @abstractmethod
    def text(self, *, width: int | None = None) -> str: ...

    def __repr__(self) -> str:
        return self.text()

    def _repr_html_(self) -> str:
        import html

        return f"<pre>{html.escape(self.text(width=120))}</pre>"


class Explanation(Document):
    """The fields of `truekern explain --json` are its attributes, such as `findings`."""

    def to_pandas(self) -> Any:
        """The findings, as a DataFrame."""
        import pandas

        return pandas.DataFrame(self._document["findings"])

    def text(self, *, all: bool = False, width: int | None = None) -> str:
        """What `truekern explain` prints, as wide as the terminal."""
        opts = _native.report_opts(top=1 if all else None, width=width)
        arguments = self._text.encode(), ctypes.byref(opts)
        return _native.call_for_text("tkn_explanation_format", *arguments).rstrip("\n")


def options(
    what_if: str | Iterable[str],
    html: StrPath | None,
    whole: bool,
    server: bool | None,
    rank: int | None,
    device: int | None,
) -> ExplanationOpts:
    questions = [what_if] if isinstance(what_if, str) else list(what_if)
    if not all(isinstance(question, str) and "\0" not in question for question in questions):
        raise InputError(f'what_if takes text such as "no-syncs", not {what_if!r}')
    for name, value in [("rank", rank), ("device", device)]:
        if value is not None and not (isinstance(value, int) and 0 <= value < 1 << 63):
            raise InputError(f"{name} must be a whole number from 0 up, not {value!r}")
    if server is not None and not isinstance(server, bool):
        raise InputError(f"server must be True, False or None, not {server!r}")
    chosen = {
        _WHOLE: whole,
        _SERVER: server,
        _NO_SERVER: server is not None and not server,
        _RANK: rank is not None,
        _DEVICE: device is not None,
    }
    return ExplanationOpts(
        sum(flag for flag, on in chosen.items() if on),
        rank or 0,
        device or 0,
        strings([question.encode(errors="replace") for question in questions]),
        None if html is None else _native.encode_path(html),
    )


def ask(function: str, subject: Any, opts: ExplanationOpts) -> Explanation:
    return Explanation(_native.call_for_text(function, subject, ctypes.byref(opts)))


def explain(
    *traces: StrPath,
    what_if: str | Iterable[str] = (),
    html: StrPath | None = None,
    whole: bool = False,
    server: bool | None = None,
    rank: int | None = None,
    device: int | None = None,
) -> Explanation:
    """Explains files or folders of any format that `truekern report` reads.

    what_if: changes whose speed-up to predict, such as "no-syncs" or "kernel:gemm=2".
    html: a page to write, with the findings and a timeline.
    whole: analyze the whole trace, without looking for steps or excluding start-up.
    server: whether long waits between steps are for requests; None guesses.
    rank, device: which GPU to explain, of several.
    """
    paths = strings([_native.encode_path(trace) for trace in traces])
    return ask("tkn_traces_explain", paths, options(what_if, html, whole, server, rank, device))
