"""Prints src/ops/param/names.inc, by which the command finds misspellings without PyTorch."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable

import torch

from . import operators


def every_name() -> list[str]:
    """All that a config may name in this PyTorch, less its private operators."""
    places = operators.PLACES | {"torch.nn": torch.nn}
    names = {f"{place}.{name}" for place, holder in places.items() for name in dir(holder)}
    names |= {schema.name for schema in torch._C._jit_get_all_schemas()}
    public = (name for name in names if "::_" not in name and "._" not in name)
    return sorted(name for name in public if operators.find(name))


def _array(title: str, names: Iterable[str]) -> str:
    words = {name.replace("::", ".").rpartition(".")[2] for name in names}
    kept = sorted(word for word in words if not (word.endswith("_") and word[:-1] in words))
    lines = "".join(f'\n    "{line} "' for line in textwrap.wrap(" ".join(kept), 92))
    return f"static const char {title}[] ={lines};"


def main() -> None:
    names = every_name()
    modules = {name for name in names if name.rpartition(".")[0] == "torch.nn"}
    print("/* Made by `python -m truekern.param.names`. */")
    print(f'#define NAMES_VERSION "{".".join(torch.__version__.split(".")[:2])}"')
    print(_array("functions", set(names) - modules))
    print(_array("modules", modules))


if __name__ == "__main__":
    main()
