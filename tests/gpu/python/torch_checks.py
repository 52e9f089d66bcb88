"""PyTorch and Triton, in this order in one process; tests/gpu/test_python.py runs them."""

import inspect
import itertools

import pytest
import torch
import triton
import triton.language as tl
import triton.testing
import truekern
from pytest import approx
from support import rounding_pairs
from support.programs import MODES

NOISE = {"throttled", "imprecise", "drift", "shared-card", "launch-bound"}
SIDE = 2048


@pytest.fixture
def a():
    return torch.randn(SIDE, SIDE, device="cuda")


@triton.jit
def add(x, y, out, BLOCK: tl.constexpr):  # noqa: N803
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at) + tl.load(y + at))


def test_every_mode_forward_and_backward(a):
    a.requires_grad_()
    results = truekern.bench(
        lambda a: (a @ a).relu(), a, mode="all", backward=True, flops=2 * SIDE**3,
        reference=lambda a: torch.mm(a, a).relu(),
    )  # fmt: skip
    print(results)
    assert [r.mode for r in results] == MODES * 2
    for result in results:
        assert (result.check, result.audit, result.topics - NOISE) == ("pass", "done", set())
        assert result.device_ns > 0
    forward, backward = results[0], results[5]
    assert 0.3 < forward.flops_share <= 1
    assert backward.median_ns == approx(2 * forward.median_ns, rel=0.25)
    assert results[4].median_ns == approx(forward.median_ns, rel=0.2)
    assert results[9].median_ns == approx(backward.median_ns, rel=0.2)
    assert forward.framework_call_bytes == 2 * a.nbytes
    assert forward.peak_bytes > forward.framework_peak_bytes > 3 * a.nbytes - 1


def test_a_model_with_random_numbers_and_tf32():
    model = torch.nn.Sequential(torch.nn.Conv2d(128, 128, 3), torch.nn.Dropout()).cuda()
    x = torch.randn(32, 128, 66, 66, device="cuda")
    flops = 2 * 32 * 64 * 64 * 128 * 128 * 9
    results = truekern.bench(model, x, mode="all", backward=True, flops=flops, budget=0.1)
    print(results)
    assert all(r.median_ns and not r.topics - NOISE for r in results)


def test_triton_in_place_with_a_setup(a):
    x, first = a.view(-1), a.view(-1).clone()
    results = truekern.bench(
        lambda x: add[(len(x) // 1024,)](x, x, x, 1024), x, mode="all",
        setup=lambda x: x.copy_(first), reference=lambda x: 2 * x, budget=0.1,
    )  # fmt: skip
    assert [r.check for r in results] == ["pass"] * 4
    assert [kernel["name"] for kernel in results[0].kernels] == ["add"]
    assert not any(r.topics - NOISE for r in results)


def test_the_users_current_stream_is_the_one_timed(a):
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        result = truekern.bench(torch.mm, a, a, mode="continuous-events")
    assert result.median_ns == approx(result.device_ns, rel=0.15)
    assert not result.topics - NOISE


def test_a_named_stream_in_every_mode(a):
    side = torch.cuda.Stream()

    def function(a):
        with torch.cuda.stream(side):
            return a @ a

    results = truekern.bench(
        function, a, stream=side, mode="all", reference=lambda a: a @ a, budget=0.1
    )
    assert all(r.sound and r.check == "pass" and not r.topics - NOISE for r in results)


def test_a_wait_on_autograds_thread(a):
    def function(a):
        out = a * 2
        out.register_hook(lambda gradient: gradient + 1)
        out.register_hook(lambda gradient: torch.cuda.synchronize())
        return out

    forward, backward = truekern.bench(function, a.requires_grad_(), backward=True)
    assert "hidden-sync" in backward.topics - forward.topics


def test_a_graph_of_the_users_own(a):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        (a @ a).relu()
    for _ in range(2):
        result = truekern.bench(graph.replay)
        assert [kernel["launches"] for kernel in result.kernels] == [1, 1]
        assert not result.topics - NOISE


@pytest.mark.parametrize("wait", [lambda a: a.sum().item(), lambda a: torch.cuda.synchronize()])
def test_a_call_that_cannot_be_captured_leaves_pytorch_whole(a, wait):
    *eager, graph = truekern.bench(lambda: wait(a * 2), mode="all", budget=0.05)
    assert "no-graph" in graph.topics
    assert all("hidden-sync" in result.topics for result in eager)
    assert 0 <= torch.rand(1, device="cuda").item() < 1
    assert truekern.bench(torch.rand_like, a, mode="graph").median_ns > 0


@pytest.mark.parametrize("mode", MODES)
def test_an_interrupt_leaves_the_gpu_usable(a, mode):
    calls = itertools.count()

    def function():
        late = torch.cuda.is_current_stream_capturing() if mode == "graph" else next(calls) > 60
        if late:
            raise KeyboardInterrupt
        return a @ a

    with pytest.raises(KeyboardInterrupt):
        truekern.bench(function, mode=mode, samples=100)
    assert truekern.bench(torch.rand_like, a).timer == "cupti"


def test_the_stand_ins_for_tritons_timers(a):
    for name in ("do_bench", "do_bench_cudagraph"):
        ours, theirs = getattr(truekern, name), getattr(triton.testing, name)
        shapes = [
            [(p.name, p.default) for p in inspect.signature(timer).parameters.values()]
            for timer in (ours, theirs)
        ]
        assert shapes[0] == shapes[1]
        assert ours(lambda: a @ a) == approx(theirs(lambda: a @ a), rel=0.2)
    configs = [triton.Config({"BLOCK": block}) for block in (32, 1024, 64)]
    tuned = triton.autotune(configs, key=[], do_bench=truekern.do_bench)(add)
    out = torch.empty_like(a)
    result = truekern.bench(lambda: tuned[lambda meta: (a.numel() // meta["BLOCK"],)](a, a, out))
    assert tuned.best_config.kwargs == {"BLOCK": 1024}
    assert torch.equal(out, 2 * a)
    assert not result.topics - NOISE


def test_before_during_and_after_pytorchs_profiler(a):
    def profile(work):
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
            done = work()
            torch.cuda.synchronize()
        return done, [e.device_time for e in profiler.events() if "gemm" in e.name]

    before = truekern.bench(torch.mm, a, a)
    for _ in range(2):
        _, times_us = profile(lambda: [a @ a for _ in range(3)])
        assert times_us == approx([before.median_ns / 1e3] * 3, rel=0.15)
        after = truekern.bench(torch.mm, a, a)
        assert (after.timer, after.audit) == ("cupti", "done")
        assert after.median_ns == approx(before.median_ns, rel=0.05)
        assert not after.topics - NOISE
        assert "hidden-sync" in truekern.bench(lambda: [a * 2, torch.cuda.synchronize()]).topics
    test_a_graph_of_the_users_own(a)
    assert truekern.bench(torch.mm, a, a, mode="graph").sound
    with pytest.warns(truekern.MeasurementWarning, match="unaudited"):
        during, times_us = profile(lambda: truekern.bench(torch.mm, a, a, samples=10))
    assert (during.timer, during.audit) == ("gated-events", "none")
    assert len(times_us) > 10


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32], ids=str)
def test_rounding_passes_and_faults_do_not(dtype, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    torch.manual_seed(0)
    for pairs, is_right in ((rounding_pairs.honest, True), (rounding_pairs.faulty, False)):
        for name, function, reference, arguments in pairs(dtype, "cuda", 4):
            fault = rounding_pairs.fault_of(function, reference, *arguments)
            assert (not fault) == is_right, f"{name}: {fault}"
