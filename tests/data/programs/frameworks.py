"""`frameworks.py NAME` runs one of these, and prints what it knows as JSON."""

import gzip
import json
import sys
import tempfile
from pathlib import Path


def trainer():
    import torch

    torch.manual_seed(0)
    layers = torch.nn.Linear(100, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1)
    model = torch.nn.Sequential(*layers).cuda()
    optimizer = torch.optim.Adam(model.parameters())
    x = torch.rand(32, 100).cuda()

    def train(steps):
        for _ in range(steps):
            optimizer.zero_grad()
            loss = model(x).square().mean()
            loss.backward()
            optimizer.step()
            value = loss.item()  # reads the loss
        return value

    return torch, train


def count_by_torch(torch, work):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        work()
        torch.cuda.synchronize()
    with tempfile.NamedTemporaryFile() as file:
        profile.export_chrome_trace(file.name)
        events = json.loads(Path(file.name).read_text())["traceEvents"]
    return sum(event.get("cat") == "kernel" for event in events)


def torch_between_its_profiles():
    """The same five steps, four times: twice for us, and twice for torch.profiler."""
    torch, train = trainer()
    train(2)
    counts = []
    for name in "before", "after":
        with torch.cuda.nvtx.range(name):
            train(5)
        counts.append(count_by_torch(torch, lambda: train(5)))
    return {"kernels": counts, "loss": train(1)}


def torch_profiler_first():
    import torch

    count = count_by_torch(torch, lambda: torch.ones(4, device="cuda").neg())
    torch.ones(4, device="cuda").neg().neg()
    return {"kernels": count}


def torch_workers_and_graphs():
    import torch

    total = torch.zeros(8, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        total.add_(1).mul_(1)
    data = torch.utils.data.DataLoader(torch.ones(64, 8), num_workers=4, pin_memory=True)
    for _ in range(2):
        with torch.cuda.nvtx.range("epoch"):
            for batch in data:
                total.add_(batch[0].cuda(non_blocking=True))
                graph.replay()
    return {"total": total.cpu()[0].item()}


def torch_compiled():
    """CUDA starts within the compiled function."""
    import torch

    @torch.compile
    def step(x):
        return (x.cuda() * 2 + 1).relu().sum()

    return {"total": sum(step(torch.ones(8)).item() for _ in range(6))}


def torch_rank():
    import os

    import torch

    x = torch.ones(4, device="cuda")
    for _ in range(int(os.environ["RANK"])):
        x.neg_()
    return {}


def jax_steps(traced):
    import jax

    step = jax.jit(lambda x: jax.numpy.tanh(x @ x).sum(axis=0) + x)
    x = step(jax.numpy.ones((256, 256))).block_until_ready()
    with traced:
        for _ in range(20):
            x = step(x)
        x.block_until_ready()


def jax_for_both():
    import ctypes
    from contextlib import contextmanager

    import jax

    @contextmanager
    def ours():
        ctypes.CDLL("libcuda.so.1").cuProfilerStart()
        yield
        ctypes.CDLL("libcuda.so.1").cuProfilerStop()

    jax_steps(ours())
    jax_steps(jax.profiler.trace("jax"))
    (trace,) = Path("jax").rglob("*.trace.json.gz")
    events = json.loads(gzip.decompress(trace.read_bytes()))["traceEvents"]
    return {"kernels": sum("kernel_details" in event.get("args", {}) for event in events)}


def cupy_kernels():
    import cupy

    kernel = cupy.RawKernel('extern "C" __global__ void bump(int *x) { ++*x; }', "bump")
    x = cupy.zeros(1, dtype=cupy.int32)
    for _ in range(37):
        kernel((1,), (1,), (x,))
    return {"result": int(x.get()[0])}


def triton_kernels():
    global tl
    import torch
    import triton
    import triton.language as tl
    import triton.profiler as proton

    @triton.jit
    def bump(x):
        tl.store(x, tl.load(x) + 1)

    def work(count):
        for _ in range(count):
            bump[(1,)](x)

    x = torch.zeros(1, device="cuda")
    work(41)
    proton.start("proton")
    work(5)
    proton.finalize()
    work(2)
    nodes = json.loads(Path("proton.hatchet").read_text())[0]["children"]
    return {"result": x.item(), "proton": sum(node["metrics"]["count"] for node in nodes)}


print("RESULT", json.dumps(globals()[sys.argv[1]]()))
