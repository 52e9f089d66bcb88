"""Leaves the GPU idle in known ways. It needs only the driver."""

import gc
import time

from driver import Driver

gc.disable()
gpu = Driver()


def stép():
    gpu.fill()
    gpu.cuda.cuCtxSynchronize()  # syncs


stép()
scope = {"sleep": time.sleep}
deep = scope["deep"] = eval("lambda n: deep(n - 1) if n else sleep(0.4)", scope)
deep(300)  # waits
sum(range(20_000_000))  # works
stép()
gc.collect()
gc.collect()
stép()

gc.callbacks.clear()
