"""From an operator's name to something to call.

A config is data, so a name is looked up in a few fixed places and must be an operation on tensors.
That leaves out the rest of what PyTorch holds, such as torch.load and the modules it imports.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from .._native import InputError
from . import models

Operator = Callable[..., Any]

# src/ops/param/names.c has the same places.
PLACES: dict[str, Any] = {
    "torch": torch,
    "torch.nn.functional": torch.nn.functional,
    "torch.linalg": torch.linalg,
    "torch.fft": torch.fft,
    "torch.special": torch.special,
    "torch.Tensor": torch.Tensor,
}
_MODELS = {"pytorch.model.alex_net": models.alex_net, "pytorch.model.resnet": models.resnet}
_OPENS_FILES = {"from_file", "save"}


def _aten(name: str) -> Any:
    schemas = torch._C._jit_get_schemas_for_operator(f"aten::{name}")
    if name in _OPENS_FILES or not any("Tensor" in str(schema) for schema in schemas):
        return None
    return getattr(torch.ops.aten, name, None)


@functools.cache
def _takes_tensors(place: str) -> list[Any]:
    overridable: Operator = torch.overrides.get_overridable_functions
    return [] if place == "torch.Tensor" else list(overridable()[PLACES[place]])


def _function(place: str, name: str) -> Any:
    found = getattr(PLACES[place], name, None)
    if callable(found) and name not in _OPENS_FILES:
        family = place.removeprefix("torch.")
        if _aten(name) or _aten(f"{family}_{name}") or found in _takes_tensors(place):
            return found
    # PARAM writes the method Tensor.add_ as torch.add_.
    return _function("torch.Tensor", name) if place == "torch" and name.endswith("_") else None


def _is_module(found: Any) -> bool:
    return isinstance(found, type) and issubclass(found, torch.nn.Module)


def find(op_name: str) -> Any:
    """The function, ATen operator or maker of a module; None if a config may not name it."""
    if op_name.startswith("aten::"):
        name = op_name.removeprefix("aten::")
        return _aten(name) if name.isidentifier() else None
    place, _, name = op_name.rpartition(".")
    if not name.isidentifier() or name.startswith("__"):
        return None
    if place == "torch.nn":
        found = getattr(torch.nn, name, None)
        return found if _is_module(found) else None
    return _function(place, name) if place in PLACES else _MODELS.get(op_name)


def _overload(op_name: str, packet: Any, schema: Any) -> Operator:
    """Only the name in the schema counts, since the rest changes between releases."""
    name, _, overload = str(schema).partition("(")[0].strip().partition(".")
    if name != op_name:
        raise InputError(f"the build's schema is that of {name}")
    known = packet.overloads()
    if (overload or "default") not in known:
        raise InputError(f"there is no overload '{overload}'; choose from {', '.join(known)}")
    found: Operator = getattr(packet, overload or "default")
    return found


def name_trailing(operator: Any, args: list[Any], kwargs: dict[str, Any]) -> None:
    """Traces give an ATen operator's keyword-only arguments by position; this moves them."""
    parameters = getattr(getattr(operator, "_schema", None), "arguments", [])
    if 0 < len(args) <= len(parameters):
        while args and parameters[len(args) - 1].kwarg_only:
            name = parameters[len(args) - 1].name
            kwargs[name] = args.pop()


def build(op_name: str, args: list[Any], kwargs: dict[str, Any]) -> Operator:
    found = find(op_name)
    if found is None:
        raise InputError(f"{op_name} is no operator of PyTorch {torch.__version__}")
    if op_name in _MODELS or _is_module(found):
        found = found(*args, **kwargs)
    elif op_name.startswith("aten::") and len(args) == 1 and not kwargs:
        found = _overload(op_name, found, args[0])
    elif op_name.startswith("aten::") and (args or kwargs):
        raise InputError("an ATen operator's build is one str, its schema")
    elif args or kwargs:
        raise InputError("a function has no build; its arguments belong in the input")
    operator: Operator = found
    return operator
