"""Other profilers in this process, which want CUPTI too."""

from __future__ import annotations

import os
import sys


def _jax_is_profiling() -> bool:
    state = getattr(sys.modules.get("jax._src.profiler"), "_profile_state", None)
    return getattr(state, "profile_session", None) is not None


def _proton_is_profiling() -> bool:
    flags = sys.modules.get("triton.profiler.flags")
    # Triton has kept this in two places.
    return bool(getattr(getattr(flags, "flags", flags), "profiling_on", False))


def active() -> str | None:
    """The name of a profiler that is recording now, whose records we must not take."""
    injected = os.environ.get("CUDA_INJECTION64_PATH", "")
    if injected and "libtruekern_record" not in injected:
        return "the tool that started this process"
    if "NV_COMPUTE_PROFILER_PERFWORKS_DIR" in os.environ:
        return "Nsight Compute"
    if getattr(sys.modules.get("torch.autograd.profiler"), "_is_profiler_enabled", False):
        return "torch.profiler"
    if _jax_is_profiling():
        return "jax.profiler"
    return "Proton" if _proton_is_profiling() else None


def may_share() -> bool:
    """torch.profiler keeps CUPTI's subscription after it stops, and then does no harm."""
    return "torch" in sys.modules and not active()
