"""Other profilers in this process, which want CUPTI too."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ._native import UnavailableError, folder

# Each profiler's first step towards CUPTI, and the modules that hold that function.
_STARTS = {
    "torch.profiler": ("_prepare_profiler", "torch.autograd.profiler", "torch.autograd"),
    "jax.profiler": ("start_trace", "jax._src.profiler", "jax.profiler"),
    "Proton": ("start", "triton.profiler.profile", "triton.profiler"),
}
_regions: list[object] = []


def _jax_is_profiling() -> bool:
    state = getattr(sys.modules.get("jax._src.profiler"), "_profile_state", None)
    return getattr(state, "profile_session", None) is not None


def _proton_is_profiling() -> bool:
    flags = sys.modules.get("triton.profiler.flags")
    # Triton has kept this in two places.
    return bool(getattr(getattr(flags, "flags", flags), "profiling_on", False))


def recorder_path() -> str:
    return os.path.realpath(folder() / "libtruekern_record.so")


def active() -> str | None:
    """The name of a profiler that is recording now, whose records we must not take."""
    injected = os.environ.get("CUDA_INJECTION64_PATH", "")
    if injected and "libtruekern_record" not in injected:
        return "the tool that started this process"
    # Two copies of the recorder would each think that they own CUPTI.
    if injected and os.path.realpath(injected) != recorder_path():
        return f"another copy of truekern ({injected})"
    if "NV_COMPUTE_PROFILER_PERFWORKS_DIR" in os.environ:
        return "Nsight Compute"
    # Within a region this can only be PyTorch's NVTX mode, which needs no CUPTI.
    enabled = getattr(sys.modules.get("torch.autograd.profiler"), "_is_profiler_enabled", False)
    if enabled and not are_kept_out():
        return "torch.profiler"
    if _jax_is_profiling():
        return "jax.profiler"
    return "Proton" if _proton_is_profiling() else None


def may_share() -> bool:
    """torch.profiler keeps CUPTI's subscription after it stops, and then does no harm."""
    return "torch" in sys.modules and not active()


def are_kept_out() -> bool:
    return bool(_regions)


def _guard(rival: str, start: Any) -> Any:
    def guarded(*arguments: Any, **options: Any) -> Any:
        if are_kept_out():
            raise UnavailableError(
                f"{rival} cannot start within truekern.profile(): CUPTI serves one tool at a time"
            )
        return start(*arguments, **options)

    return guarded


@contextmanager
def kept_out() -> Iterator[None]:
    """Refuses the profilers that are imported. They would take a region's records, or get none."""
    guards = []
    for rival, (name, *modules) in _STARTS.items():
        for module in map(sys.modules.get, modules):
            if start := getattr(module, name, None):
                guards.append((module, name, start, _guard(rival, start)))
    _regions.append(guards)
    try:
        for module, name, _, guard in guards:
            setattr(module, name, guard)
        yield
    finally:
        _regions.pop()
        for module, name, start, guard in guards:
            if getattr(module, name) is guard:
                setattr(module, name, start)
