"""PARAM's two models, which are torchvision's AlexNet and ResNet-50 with random weights."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import nn


def alex_net(num_classes: int = 1000, dropout: float = 0.5) -> nn.Module:
    layers: list[nn.Module] = []
    channels = 3
    for width, side, stride, padding, pools in [
        (64, 11, 4, 2, True),
        (192, 5, 1, 2, True),
        (384, 3, 1, 1, False),
        (256, 3, 1, 1, False),
        (256, 3, 1, 1, True),
    ]:
        layers += [nn.Conv2d(channels, width, side, stride, padding), nn.ReLU(inplace=True)]
        layers += [nn.MaxPool2d(3, 2)] if pools else []
        channels = width
    layers += [nn.AdaptiveAvgPool2d(6), nn.Flatten()]
    for features in (channels * 6 * 6, 4096):
        layers += [nn.Dropout(dropout), nn.Linear(features, 4096), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers, nn.Linear(4096, num_classes))


def _normed(
    channels: int, width: int, side: int, stride: int = 1, groups: int = 1, dilation: int = 1
) -> list[nn.Module]:
    padding = side // 2 * dilation
    convolution = nn.Conv2d(channels, width, side, stride, padding, dilation, groups, bias=False)
    nn.init.kaiming_normal_(convolution.weight, mode="fan_out", nonlinearity="relu")
    return [convolution, nn.BatchNorm2d(width)]


class _Bottleneck(nn.Module):  # type: ignore[misc]
    def __init__(
        self, channels: int, inner: int, outer: int, stride: int, groups: int, dilation: int
    ) -> None:
        super().__init__()
        self.body = nn.Sequential(
            *_normed(channels, inner, 1),
            nn.ReLU(inplace=True),
            *_normed(inner, inner, 3, stride, groups, dilation),
            nn.ReLU(inplace=True),
            *_normed(inner, outer, 1),
        )
        reshapes = stride != 1 or channels != outer
        self.shortcut = nn.Sequential(*_normed(channels, outer, 1, stride)) if reshapes else None

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        total: torch.Tensor = self.body(image)
        total += image if self.shortcut is None else self.shortcut(image)
        return total.relu_()


def resnet(
    *,
    layers: Sequence[int] = (3, 4, 6, 3),
    num_classes: int = 1000,
    zero_init_residual: bool = False,
    groups: int = 1,
    width_per_group: int = 64,
    replace_stride_with_dilation: Sequence[bool] | None = None,
) -> nn.Module:
    parts = [*_normed(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    dilates = [False, *(replace_stride_with_dilation or [False] * 3)]
    channels, dilation = 64, 1
    for stage, (blocks, dilated) in enumerate(zip(layers, dilates, strict=True)):
        inner, outer = (width_per_group << stage) * groups, 256 << stage
        stride = 2 if stage and not dilated else 1
        parts.append(_Bottleneck(channels, inner, outer, stride, groups, dilation))
        dilation *= 2 if dilated else 1
        parts += [_Bottleneck(outer, inner, outer, 1, groups, dilation) for _ in range(blocks - 1)]
        channels = outer
    for part in parts:
        if zero_init_residual and isinstance(part, _Bottleneck):
            nn.init.zeros_(part.body[-1].get_parameter("weight"))
    return nn.Sequential(
        *parts, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, num_classes)
    )
