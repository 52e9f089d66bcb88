"""Has cudnn.benchmark on while the batch's size keeps changing, so cuDNN tries its algorithms again
for each size. The fix pads every batch to one size."""

import harness
import torch

run = harness.start(__doc__)
torch.backends.cudnn.benchmark = True
largest, channels, side = run.size(256, 8), run.size(128, 8), run.size(56, 6)
model = harness.convolutions(run, channels, layers=6).to(memory_format=torch.channels_last)
images = torch.randn(largest, channels, side, side, device=run.device)
images = images.to(torch.float16, memory_format=torch.channels_last)


def step(number: int) -> list[torch.Tensor]:
    size = largest - number // 4 % largest
    if run.fixed:
        return [model(images)[:size]]  # the images past `size` are the padding
    return [model(images[:size])]  # slow: retuning


run.measure(step, steps=28)
