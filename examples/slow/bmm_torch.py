"""The batched GEMM of bmm.cu, from PyTorch and with no sync. It has no fault: it is the other
side for `truekern diff`."""

import harness
import torch

run = harness.start(__doc__)
shape = (run.size(12000, 10), 10, 10)
ramp = (torch.arange(shape[0] * 100) % 1000 / 1000).reshape(shape)
a, b = ramp.to(run.device, copy=True), ramp.to(run.device, copy=True)
c = torch.empty(shape, device=run.device)

run.measure(lambda number: [torch.bmm(a, b, out=c)], steps=4000)
