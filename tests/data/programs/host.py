"""Leaves the GPU idle in known ways. It needs only the driver."""

import ctypes
import gc
import os
import time

gc.disable()
cuda = ctypes.CDLL(os.environ.get("TRUEKERN_DRIVER", "libcuda.so.1"))
context, stream, memory = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
cuda.cuInit(0)
cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
cuda.cuCtxPushCurrent_v2(context)
cuda.cuStreamCreate(ctypes.byref(stream), 1)
cuda.cuMemAlloc_v2(ctypes.byref(memory), ctypes.c_size_t(64))


def stép():
    cuda.cuMemsetD8Async(memory, 0, ctypes.c_size_t(64), stream)
    cuda.cuCtxSynchronize()  # syncs


stép()
scope = {"sleep": time.sleep}
deep = scope["deep"] = eval("lambda n: deep(n - 1) if n else sleep(0.4)", scope)
deep(300)  # waits
sum(range(20_000_000))  # works
stép()
gc.collect()
gc.collect()
stép()
os.chdir("/")
gc.callbacks.clear()
