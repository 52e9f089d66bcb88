"""Outputs are judged against what rounding alone would give."""

import numpy as np
import pytest
import torch
import truekern
from support.rounding_pairs import (
    BF16,
    FP16,
    FP32,
    attention,
    fault_of,
    faulty,
    flash_query_gradient,
    fused,
    gradient,
    honest,
    rms_norm,
    softmax,
    wide,
)

FEW = {"device": "cpu", "samples": 8, "warmup": 1, "budget": 0.02, "ceilings": False}
pytestmark = pytest.mark.filterwarnings("ignore::truekern.MeasurementWarning")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("dtype", [BF16, FP16, FP32], ids=str)
def test_honest_kernels_pass(dtype):
    faults = {name: fault_of(f, right, *args) for name, f, right, args in honest(dtype, "cpu")}
    assert {name: fault for name, fault in faults.items() if fault} == {}


@pytest.mark.parametrize("dtype", [BF16, FP16, FP32], ids=str)
def test_faulty_kernels_fail(dtype):
    pairs = faulty(dtype, "cpu")
    assert [name for name, f, right, args in pairs if not fault_of(f, right, *args)] == []


def padded(width):
    return fused(lambda x: x * (x.square().sum(-1, keepdim=True) / width + 1e-5).rsqrt(), BF16)


@pytest.mark.parametrize("strict", [False, True])
def test_a_norm_that_divides_by_its_padded_width_fails(strict):
    x = torch.randn(64, 3968, dtype=BF16)
    result = truekern.bench(padded(4096), x, reference=padded(3968), strict=strict, **FEW)
    assert result.check == "fail"
    assert "1.6% too large" in result.check_detail


@pytest.mark.parametrize("given", [{"rtol": 0.03}, {"atol": 0.01}])
def test_a_users_tolerance_is_the_only_limit(given):
    x = torch.randn(64, 3968, dtype=BF16)
    assert truekern.bench(padded(4096), x, reference=padded(3968), **given, **FEW).check == "pass"


def test_a_biased_gradient_fails():
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(context, seed):
            return (2.03 * seed.float() * context.saved_tensors[0]).to(BF16)

    x = torch.randn(64, 64, dtype=BF16, requires_grad=True)
    results = truekern.bench(Square.apply, x, backward=True, reference=torch.square, **FEW)
    assert [result.check for result in results] == ["pass", "fail"]


@pytest.mark.parametrize(("seed", "later_size"), [(0, 0.015), (2, 0.04)])
def test_the_gradients_of_attentions_first_queries_pass(seed, later_size):
    torch.manual_seed(seed)
    qkv = [torch.randn(8, 32, 128).to(BF16) for _ in range(3)]
    later = (torch.randn(8, 300, 128) * later_size).to(BF16)

    def of_a_long_sequence(function, factor=1):
        return lambda *qkv: torch.cat([factor * function(*qkv), later], 1)

    for reference in map(of_a_long_sequence, map(gradient, (attention, wide(attention, FP32)))):
        assert not fault_of(of_a_long_sequence(flash_query_gradient), reference, *qkv)
        assert fault_of(of_a_long_sequence(flash_query_gradient, 1.2), reference, *qkv)


def test_jax_gradients_are_checked():
    jax = pytest.importorskip("jax")
    x = jax.random.normal(jax.random.key(0), (64, 64), "bfloat16")

    def checks(function, reference=jax.nn.silu):
        results = truekern.bench(function, x, backward=True, reference=reference, **FEW)
        return [result.check for result in results]

    assert checks(lambda x: x * jax.nn.sigmoid(x)) == ["pass", "pass"]
    assert checks(lambda x: x * jax.lax.stop_gradient(jax.nn.sigmoid(x))) == ["pass", "fail"]
    assert checks(lambda x: x.sum(), lambda x: x.astype("float32").sum()) == ["pass", "pass"]
    assert checks(abs, lambda x: np.abs(np.asarray(x))) == ["pass", "none"]


def test_the_tuner_rejects_a_biased_configuration():
    def norm(x, width):
        return padded(width)(x)

    tuned = truekern.tune(norm, {"width": [4096, 3968]}, reference=padded(3968), budget=0.1)
    choice = tuned.choose(torch.randn(16, 3968, dtype=BF16))
    assert sorted(candidate["check"] for candidate in choice.candidates) == ["fail", "pass"]


@pytest.mark.parametrize(
    ("dtype", "off"),
    [("float16", 2e-3), ("float32", 4e-5), ("complex64", 4e-5), ("float64", 4e-10)],
)
def test_numpy(dtype, off):
    draws = np.random.default_rng(0).normal(size=(2, 100, 77))
    x = (draws[0] + (1j * draws[1] if "complex" in dtype else 0)).astype(dtype)
    assert not fault_of(lambda x: x / 3 * x, lambda x: x * x / 3, x)
    assert "too large" in fault_of(lambda x: x * (1 + off), np.copy, x)


def test_a_number_that_nearly_cancels_needs_no_atol():
    x = torch.randn(4096)
    x = torch.cat([x, -x[torch.randperm(4096)]])
    assert not fault_of(lambda x: x.flip(0).sum().item(), lambda x: x.sum().item(), x)
    assert fault_of(lambda x: x[1:].sum().item(), lambda x: x.sum().item(), x)


def test_fp8():
    x, w, fp8 = torch.randn(64, 256, dtype=BF16), torch.ones(256, dtype=BF16), torch.float8_e4m3fn
    right = fused(rms_norm, fp8)
    assert not fault_of(lambda x, w: rms_norm(x, w).to(fp8), right, x, w)
    assert fault_of(fused(rms_norm, fp8, lambda y: y * 1.2), right, x, w)


def test_infinities_must_match_and_hide_no_bias():
    x = torch.randn(64, 256, dtype=BF16).masked_fill(torch.rand(64, 256) < 0.5, -torch.inf)
    assert not fault_of(lambda x: x / 3, fused(lambda x: x * (1 / 3), BF16), x)
    assert "too large" in fault_of(lambda x: x * 1.016, torch.clone, x)
    assert "inf" in fault_of(torch.nan_to_num, torch.clone, x)


def test_tf32_is_named_as_the_likely_cause():
    assert "TF32" in fault_of(lambda x: x.half().float(), torch.clone, torch.randn(999))
    assert "TF32" not in fault_of(lambda x: x + 1, torch.clone, torch.randn(999))


def test_probes_leave_the_arguments_and_the_random_numbers_alone():
    x = 4 * torch.randn(64, 256, dtype=BF16)
    before, state = x.clone(), torch.get_rng_state()
    assert not fault_of(softmax, fused(softmax, BF16), x)
    assert torch.equal(x, before)
    assert torch.equal(torch.get_rng_state(), state)


def test_probes_keep_probabilities_in_range():
    seen = []

    def reference(p):
        seen.append(p.max().item())
        return p.clone()

    assert fault_of(lambda p: p * 1.02, reference, torch.rand(99, 99).to(BF16))
    assert len(seen) > 2
    assert max(seen) == 1


def test_an_answer_that_was_there_beforehand_does_not_pass():
    def double(rows, x, out):
        torch.mul(x[:rows], 2, out=out[:rows])
        return out

    x = torch.randn(8, 8)
    out = 2 * x
    assert not fault_of(lambda x, out: double(8, x, out), lambda x, out: 2 * x, x, out)
    assert "beforehand" in fault_of(lambda x, out: double(4, x, out), lambda x, out: 2 * x, x, out)
    assert torch.equal(out, 2 * x)
