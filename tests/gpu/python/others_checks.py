"""JAX, CuPy and Numba, with no PyTorch in the process; tests/gpu/test_python.py runs them."""

import numpy as np
import pytest
import truekern
from pytest import approx
from support.programs import ROOT, Machine

NOISE = {"throttled", "imprecise", "drift", "shared-card", "launch-bound"}
COUNT = 1 << 24


def test_cupy_in_every_mode_and_strictly():
    import cupy

    x = cupy.arange(COUNT, dtype="float32")
    results = truekern.bench(lambda x: x * 2 + 1, x, mode="all", reference=lambda x: x + x + 1)
    print(results)
    for result in results:
        assert (result.check, result.topics - NOISE) == ("pass", set())
        assert result.median_ns == approx(result.device_ns, rel=0.5)
    assert truekern.bench(cupy.sqrt, x[:999], strict=True, reference=cupy.sqrt).check == "pass"


def test_the_same_kernel_reads_as_it_does_from_c():
    import cupy

    kernel = cupy.RawKernel('extern "C"' + (ROOT / "examples/saxpy.cu").read_text(), "saxpy")
    x, y = cupy.ones(COUNT, "float32"), cupy.ones(COUNT, "float32")
    ours = truekern.bench(kernel, (COUNT // 256,), (256,), (np.float32(2), x, y))
    line = f"n={COUNT} --grid n/256 --block 256 --arg f32=2 --arg 'f32[n]' --arg 'f32[n]:inout'"
    assert ours.median_ns == approx(
        Machine().one(f"examples/saxpy.cu {line}")["median_ns"], rel=0.05
    )


def test_numba(monkeypatch):
    # numba-cuda 0.30 asks for what NumPy 2.5 no longer has.
    for gone, now in (("row_stack", np.vstack), ("trapz", np.trapezoid), ("in1d", np.isin)):
        monkeypatch.setattr(np, gone, now, raising=False)
    from numba import cuda

    @cuda.jit
    def double(x, out):
        out[cuda.grid(1)] = 2 * x[cuda.grid(1)]

    count = 1 << 20
    x, out = cuda.to_device(np.arange(count, dtype="float32")), cuda.device_array(count, "float32")
    check = {"reference": lambda x, out: 2 * x.copy_to_host(), "budget": 0.1, "mode": "all"}
    *eager, graph = truekern.bench(double[count // 256, 256], x, out, writes=[1], **check)
    assert all(r.check == "pass" and r.median_ns and not r.topics - NOISE for r in eager)
    assert "stream=" in " ".join(graph.warnings)
    stream = cuda.stream()
    results = truekern.bench(
        double[count // 256, 256, stream], x, out, stream=stream, mode="all", budget=0.1
    )
    print(results)
    assert all(r.median_ns and not r.topics - NOISE for r in results)


def test_jax():
    import jax
    import jax.numpy as jnp

    x = jnp.linspace(0, 1, 4 * COUNT)
    function = jax.jit(lambda x: jnp.sin(x) * x)
    with pytest.warns(truekern.MeasurementWarning, match="unseen-work"):
        results = truekern.bench(function, x, mode="all", reference=lambda x: x * jnp.sin(x))
    print(results)
    for result in results[:3]:
        assert (result.check, result.topics - NOISE) == ("pass", set())
    assert results[2].median_ns == approx(results[0].median_ns, rel=0.3)
    assert "no-graph" in results[4].topics
    forward, backward = truekern.bench(function, x, backward=True)
    assert backward.median_ns > forward.median_ns
    assert truekern.bench(function, x[:999], strict=True, reference=function).check == "pass"
    again = truekern.bench(lambda x: jax.jit(lambda x: x + 1)(x), x, budget=0.1)
    assert "hidden-compilation" in again.topics


def test_cpu_code_beside_a_gpu():
    with pytest.warns(truekern.MeasurementWarning, match="no-gpu-work"):
        result = truekern.bench(np.sort, np.random.rand(1000))
    assert (result.device, result.mode) == ("cpu", "continuous")
