"""Takes the norm of all gradients, and fetches each one's part with .item(), which waits for the
GPU. The fix leaves the parts there."""

import math

import harness
import torch

run = harness.start(__doc__)
gradients = [torch.randn(run.size(32 << 20, 100), device=run.device) for _ in range(16)]


def step(number: int) -> list[torch.Tensor]:
    if run.fixed:
        parts = [torch.linalg.vector_norm(gradient) for gradient in gradients]
        return [torch.linalg.vector_norm(torch.stack(parts))]
    parts = [torch.linalg.vector_norm(g).item() for g in gradients]  # slow: sync-in-loop
    return [torch.tensor(math.hypot(*parts))]


run.measure(step, steps=200)
