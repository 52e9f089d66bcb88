"""Puts a convolution and a batch norm on a stream each, but syncs after every call, so they never
overlap. The fix drops the syncs."""

import harness
import torch

run = harness.start(__doc__)
backend = torch.get_device_module(run.device)
side = run.size(224, 16)
conv = torch.nn.Conv2d(3, 64, 7, stride=2, padding=3, bias=False, device=run.device)
norm = torch.nn.BatchNorm2d(64, device=run.device)
images = torch.randn(64, 3, side, side, device=run.device)
features = torch.randn(2, 32, 64, side // 2, side // 2, device=run.device)
first, second = backend.Stream(), backend.Stream()
# Each layer sees 64 images a step, which also makes the two streams about equally long.
calls = [(first, conv, images), (second, norm, features[0]), (second, norm, features[1])]


def step(number: int) -> list[torch.Tensor]:
    outputs = []
    for stream, layer, batch in calls:
        with backend.stream(stream):
            outputs.append(layer(batch))
        if not run.fixed:
            backend.synchronize()  # slow: serial-streams
    return outputs


run.measure(step, steps=200)
