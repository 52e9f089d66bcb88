"""The callables that every harness is given. Each launches on PyTorch's current stream."""

import ctypes
from collections.abc import Callable
from pathlib import Path

import torch

Launch = Callable[[], object]

_HELPERS = Path(__file__).parent.parent / "src/device/helpers.ptx"


def spin(us: float) -> Launch:
    """The kernel of `truekern bench spin`, launched through the driver."""
    torch.zeros(1, device="cuda")  # makes the context
    driver = ctypes.CDLL("libcuda.so.1")
    module, kernel = ctypes.c_void_p(), ctypes.c_void_p()
    if driver.cuModuleLoadData(ctypes.byref(module), _HELPERS.read_bytes()):
        raise RuntimeError(f"cannot load {_HELPERS}")
    driver.cuModuleGetFunction(ctypes.byref(kernel), module, b"tkn_spin")
    arguments = ctypes.pointer(ctypes.pointer(ctypes.c_uint64(round(us * 1000))))

    def launch() -> None:
        stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
        if driver.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, arguments, None):
            raise RuntimeError("the launch failed")

    return launch


def add(count: int) -> Launch:
    a, b, out = (torch.rand(count, device="cuda") for _ in range(3))
    return lambda: torch.add(a, b, out=out)


def matmul(side: int) -> Launch:
    a, b, out = (torch.rand(side, side, device="cuda", dtype=torch.bfloat16) for _ in range(3))
    return lambda: torch.mm(a, b, out=out)


def softmax(rows: int) -> Launch:
    x = torch.rand(rows, 1024, device="cuda")
    return lambda: torch.softmax(x, dim=1)


# From 4 to 100 µs on Hopper.
KERNELS: dict[str, Callable[[], Launch]] = {
    "spin 5 µs": lambda: spin(5),
    "add 1Mi fp32": lambda: add(1 << 20),
    "softmax 4096×1024": lambda: softmax(4096),
    "matmul 2048³ bf16": lambda: matmul(2048),
    "add 16Mi fp32": lambda: add(16 << 20),
    "spin 100 µs": lambda: spin(100),
}
