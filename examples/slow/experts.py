"""Multiplies each of 128 experts' tokens by its weights in a call of its own. The fix makes one
batched GEMM."""

import harness
import torch

run = harness.start(__doc__)
count, width, wide = run.size(128, 4), run.size(128, 8), run.size(8192, 16)
project = torch.nn.Linear(wide, width, bias=False, device=run.device)
tokens = torch.randn(count, width, wide, device=run.device)
weights = torch.randn(count, width, width, device=run.device)
outputs = torch.empty(count, width, width, device=run.device)


def step(number: int) -> list[torch.Tensor]:
    inputs = project(tokens)
    if run.fixed:
        torch.bmm(inputs, weights, out=outputs)
    else:
        for x, weight, output in zip(inputs, weights, outputs, strict=True):
            torch.mm(x, weight, out=output)  # slow: unbatched
    return [outputs]


run.measure(step, steps=120)
