"""The values that a config's arguments describe, drawn as PARAM draws them."""

from __future__ import annotations

import random
from typing import Any

import torch

DTYPES = {
    "float": torch.float32,
    "double": torch.float64,
    "float16": torch.float16,
    "bfloat16": torch.bfloat16,
    "uint8": torch.uint8,
    "int8": torch.int8,
    "int16": torch.int16,
    "int": torch.int32,
    "long": torch.int64,
    "bool": torch.bool,
}


def _tensor(arg: dict[str, Any], device: str, with_grad: bool) -> torch.Tensor:
    shape, dtype = arg["shape"], DTYPES[arg["dtype"]]
    if dtype == torch.bool:
        return torch.rand(shape, device=device) < 0.5
    if not dtype.is_floating_point:
        return torch.randint(-10 if dtype.is_signed else 0, 10, shape, dtype=dtype, device=device)
    values = torch.rand(shape, dtype=dtype, device=device)
    if not shape:
        values = values * 20 - 10
    return values.requires_grad_(with_grad and arg.get("requires_grad", True))


def _value(arg: dict[str, Any], device: str, with_grad: bool) -> Any:
    kind = arg["type"]
    if kind == "tensor":
        return _tensor(arg, device, with_grad)
    if kind in ("genericlist", "tuple"):
        items = [_value(item, device, with_grad) for item in arg["value"]]
        return tuple(items) if kind == "tuple" else items
    if kind == "none":
        return None
    if kind == "device":
        return torch.device(arg["value"])
    if kind not in ("str", "bool") and isinstance(arg.get("value"), str):
        return float(arg["value"])  # Infinity or NaN
    if "value" in arg or kind == "str":
        return arg.get("value", "")
    return (random.randint if kind in ("int", "long") else random.uniform)(*arg["value_range"])


def make(
    variant: dict[str, Any] | None, device: str, with_grad: bool = True
) -> tuple[list[Any], dict[str, Any]]:
    args, kwargs = ((variant or {}).get(key) for key in ("args", "kwargs"))
    return (
        [_value(arg, device, with_grad) for arg in args or []],
        {name: _value(arg, device, with_grad) for name, arg in (kwargs or {}).items()},
    )


def tensors(value: Any) -> list[torch.Tensor]:
    """Those within any nest of lists and tuples."""
    if isinstance(value, list | tuple):
        return [found for item in value for found in tensors(item)]
    return [value] if isinstance(value, torch.Tensor) else []
