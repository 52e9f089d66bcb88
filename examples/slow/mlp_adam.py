"""Trains 18 narrow layers with unfused Adam. Each kernel is over before the host has launched the
next. The fix captures the step in a CUDA graph."""

import warnings

import harness
import torch

run = harness.start(__doc__)
on_gpu = run.device == "cuda"
widths = [100] * 17 + [10, 1]
model = torch.nn.Sequential(*map(torch.nn.Linear, widths, widths[1:])).to(run.device)
x, y = torch.rand(1000, 100, device=run.device), torch.rand(1000, 1, device=run.device)
# Capturable in both versions, so that they run the same kernels.
optimizer = torch.optim.Adam(model.parameters(), lr=1e-4, capturable=on_gpu)
warnings.filterwarnings("ignore", ".*capturable=True.*")
torch.set_grad_enabled(True)


def train() -> torch.Tensor:
    optimizer.zero_grad()
    loss = torch.nn.functional.mse_loss(model(x), y)  # slow: launch-bound
    loss.backward()  # slow: launch-bound
    optimizer.step()  # slow: launch-bound
    return loss.detach()


if run.fixed and on_gpu:
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    run.sync()
    with torch.cuda.stream(side):
        for _ in range(3):  # Adam's state and cuBLAS's workspace must exist before the capture
            train()
    with torch.cuda.graph(graph, stream=side):
        captured_loss = train()

    def replay(number: int) -> list[torch.Tensor]:
        graph.replay()
        return [captured_loss]

    run.measure(replay, steps=80)
else:
    for _ in range(3):
        train()
    run.measure(lambda number: [train()], steps=80)
