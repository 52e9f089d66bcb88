"""Uploads each batch from ordinary memory, where non_blocking=True cannot help. The fix pins the
batches."""

import harness
import torch

run = harness.start(__doc__)
width = run.size(1024, 16)
batches = [torch.rand(16 * width, width) for _ in range(2)]
if run.fixed and run.device == "cuda":
    batches = [batch.pin_memory() for batch in batches]
model = harness.perceptron(run, width, layers=3)


def step(number: int) -> list[torch.Tensor]:
    batch = batches[number % 2].to(run.device, non_blocking=True)  # slow: pageable-copy
    return [model(batch)]


run.measure(step, steps=40)
