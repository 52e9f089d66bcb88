"""Spells GELU out, so eight kernels each pass over the whole tensor. The fix calls PyTorch's own,
which is one."""

import math

import harness
import torch

run = harness.start(__doc__)
width = run.size(512, 8)
linear = torch.nn.Linear(width, 8 * width, bias=False, device=run.device)
tokens = torch.randn(16 * width, width, device=run.device)
SLOPE = math.sqrt(2 / math.pi)


def step(number: int) -> list[torch.Tensor]:
    x = linear(tokens)
    if run.fixed:
        return [torch.nn.functional.gelu(x, approximate="tanh")]
    return [0.5 * x * (1 + torch.tanh(SLOPE * (x + 0.044715 * x**3)))]  # slow: fusable


run.measure(step, steps=150)
