"""A callable with its arguments."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable
from typing import Any

# Positional arguments are keyed by their index, and keyword arguments by their name.
Inputs = dict[int | str, Any]


def split(inputs: Inputs) -> tuple[list[Any], dict[str, Any]]:
    positional = [value for key, value in inputs.items() if isinstance(key, int)]
    return positional, {key: value for key, value in inputs.items() if isinstance(key, str)}


def apply(function: Callable[..., Any], inputs: Inputs) -> Any:
    positional, keywords = split(inputs)
    return function(*positional, **keywords)


def wants_arguments(function: Callable[..., Any]) -> bool:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return False
    return any(p.default is p.empty and p.kind is not p.VAR_KEYWORD for p in parameters)


class Call:
    """Keeps the latest output, and drops it before the next call so that its memory is reused.
    Everything in `once` and `many` is timed along with the callable."""

    def __init__(self, function: Callable[..., Any], inputs: Inputs) -> None:
        self.function = function
        self.output: Any = None
        self.give(inputs)

    def give(self, inputs: Inputs) -> None:
        self.inputs = inputs
        self.positional, self.keywords = split(inputs)

    def once(self) -> None:
        self.output = None
        self.output = self.function(*self.positional, **self.keywords)

    def many(self, calls: int) -> None:
        function, positional, keywords = self.function, tuple(self.positional), self.keywords
        self.output = None
        rounds = itertools.repeat(None, calls - 1)
        if keywords:
            for _ in rounds:
                function(*positional, **keywords)
        else:
            for _ in rounds:
                function(*positional)
        self.once()
