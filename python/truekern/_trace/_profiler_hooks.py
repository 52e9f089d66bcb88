"""Where other profilers start and stop using CUPTI.

The recorder embeds this file after its hooks.py, so it must not import anything.
"""

# For each profiler: the modules that hold its functions, of which the first defines them;
# its start function; and its stop function.
PROFILERS = {
    "torch.profiler": (
        ["torch.autograd.profiler", "torch.autograd"],
        "_prepare_profiler",
        "_disable_profiler",
    ),
    "jax.profiler": (["jax._src.profiler", "jax.profiler"], "start_trace", "stop_trace"),
    "Proton": (["triton.profiler.profile", "triton.profiler"], "start", "finalize"),
}
# The class of PyTorch's own CUPTI collector, under its present name and its earlier one.
CUSPY = {"torch.profiler._cuspy.core": "Cuspy", "torch.profiler._cupti.monitor": "CuptiMonitor"}
