"""The least of CUDA that gives the GPU work, through the driver alone."""

import ctypes
import os


class Driver:
    def __init__(self):
        self.cuda = cuda = ctypes.CDLL(os.environ.get("TRUEKERN_DRIVER", "libcuda.so.1"))
        context, self.stream, self.memory = (ctypes.c_void_p() for _ in range(3))
        cuda.cuInit(0)
        cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
        cuda.cuCtxPushCurrent_v2(context)
        cuda.cuStreamCreate(ctypes.byref(self.stream), 1)
        cuda.cuMemAlloc_v2(ctypes.byref(self.memory), ctypes.c_size_t(64))

    def fill(self):
        self.cuda.cuMemsetD8Async(self.memory, 0, ctypes.c_size_t(64), self.stream)
