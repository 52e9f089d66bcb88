"""Runs fp16 convolutions on NCHW tensors, which cuDNN transposes before and after each one for the
tensor cores. The fix keeps them channels-last."""

import harness
import torch

run = harness.start(__doc__)
channels, side = run.size(128, 8), run.size(56, 6)
layout = torch.channels_last if run.fixed else torch.contiguous_format
model = harness.convolutions(run, channels, layers=4).to(memory_format=layout)
images = torch.randn(run.size(128, 2), channels, side, side, device=run.device)
images = images.to(torch.float16, memory_format=layout)


def step(number: int) -> list[torch.Tensor]:
    return [model(images)]  # slow: layout-shuffle


run.measure(step, steps=120)
