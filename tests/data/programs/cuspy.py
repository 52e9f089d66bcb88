"""Stands in for PyTorch's Cuspy backend, which subscribes to CUPTI before the profiler prepares."""

import sys
import types
from importlib.machinery import ModuleSpec

from driver import Driver


class Cuspy:
    _instance = None

    def _ensure_subscribed(self):
        Cuspy._instance = self


name = "torch.profiler._cuspy.core"
module = sys.modules[name] = types.ModuleType(name)
module.__spec__, module.Cuspy = ModuleSpec(name, None), Cuspy

gpu = Driver()
gpu.fill()
gpu.cuda.cuCtxSynchronize()
Cuspy()._ensure_subscribed()
gpu.fill()
gpu.cuda.cuCtxSynchronize()
