"""Gives a model's convolutions to the tuner. Every layer keeps its class and its forward pass."""

from __future__ import annotations

import sys
import weakref
from typing import Any

import torch
from torch.nn import functional

from ._torch_ops import conv2d, is_plain, make_handles
from ._tuner import Tuner

_FORWARD, _CONVOLVE = torch.nn.Conv2d.forward.__code__, torch.nn.Conv2d._conv_forward


class _Convolve:
    """Stands in for one layer's `_conv_forward`, which is handed the weights at every call."""

    def __init__(self, layer: Any, tuner: Tuner) -> None:
        # A cycle would keep the weights in memory after `del model`.
        self.layer, self.tuner = weakref.ref(layer), tuner

    def __reduce__(self) -> tuple[Any, ...]:
        # A shallow copy may outlive the layer that it was made from.
        return _Convolve, (self.layer() or torch.nn.Module(), self.tuner)

    def __call__(self, x: Any, weight: Any, bias: Any) -> Any:
        layer: Any = self.layer()
        if torch.compiler.is_compiling():
            return type(layer)._conv_forward(layer, x, weight, bias)
        # A shallow copy of the layer shares this object, but has a stride and padding of its own.
        if (caller := sys._getframe(1)).f_code is _FORWARD:
            layer = caller.f_locals["self"]
        own = type(layer)._conv_forward
        if not (
            (self.tuner._names_cpu or getattr(x, "is_cuda", False) is True)
            and own is _CONVOLVE
            and functional.conv2d is torch.conv2d
            and is_plain(x)
        ):
            return own(layer, x, weight, bias)
        padding = layer.padding
        if layer.padding_mode != "zeros":
            sides = layer._reversed_padding_repeated_twice
            x, padding = functional.pad(x, sides, layer.padding_mode), 0
        elif isinstance(padding, str):
            x, padding = _pad_by_name(layer, x, weight)
        shape = layer.stride, padding, layer.dilation, layer.groups
        return conv2d(self.tuner, x, weight, bias, *shape)


def _pad_by_name(layer: Any, x: Any, weight: Any) -> tuple[Any, Any]:
    """The input and the padding that "valid" or "same" stand for, by the filter as it is now."""
    if layer.padding != "same" or tuple(layer.stride) != (1, 1):
        return x, 0 if layer.padding == "valid" else layer.padding
    down, across = (gap * (n - 1) for gap, n in zip(layer.dilation, weight.shape[2:], strict=True))
    if down % 2 or across % 2:
        x = functional.pad(x, (0, across % 2, 0, down % 2))
    return x, (down // 2, across // 2)


def swap(model: Any, tuner: Tuner) -> None:
    for part in model.modules():
        given = vars(part).get("_conv_forward")
        if isinstance(given, _Convolve) or (type(part) is torch.nn.Conv2d and given is None):
            part._conv_forward = _Convolve(part, tuner)
    for device in {p.device for p in model.parameters() if p.is_cuda}:
        make_handles(device)
    if isinstance(getattr(model, "tuner", tuner), Tuner):
        model.tuner = tuner
