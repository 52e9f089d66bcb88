"""truekern.overlap with PyTorch and CuPy; tests/gpu/test_python.py runs them."""

import sys

import pytest
import torch
import truekern
from support.programs import ROOT, row

sys.path.insert(0, str(ROOT / "examples/overlap"))
from pair import batch_norm, convolution, on_stream, with_sync


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def plain(found):
    return row(found.to_dict(), "placements", "streams")


def product(side=4096):
    matrix = torch.randn(side, side, device="cuda", dtype=torch.float16)
    return lambda: matrix @ matrix


def test_two_batch_norms_overlap_with_right_outputs():
    found = truekern.overlap(batch_norm(), batch_norm(), budget=1)
    assert plain(found)["speedup"] > 1.5 and plain(found)["overlap_fraction"] > 0.8
    assert {placement["check"] for placement in found.placements} == {"pass"}
    assert len(found.placements) == 8 and found.unavailable == []


def test_one_stream_is_named():
    only = torch.cuda.Stream()
    found = truekern.overlap(on_stream(convolution(), only), on_stream(batch_norm(), only))
    assert plain(found)["limit"] == "same stream"


def test_the_default_stream_is_one_stream_too():
    default = torch.cuda.default_stream()
    found = truekern.overlap(on_stream(batch_norm(), default), on_stream(batch_norm(), default))
    assert plain(found)["limit"] == "same stream"


def test_a_sync_after_each_call_is_named():
    found = truekern.overlap(with_sync(convolution()), with_sync(batch_norm()))
    assert plain(found)["limit"] == "sync" and "cudaDeviceSynchronize" in plain(found)["why"]


def test_classes_without_a_roofline():
    source, target = torch.randn(2, 1 << 27, device="cuda")
    values = torch.randn(1 << 16, device="cuda")
    calls = [
        product(),
        lambda: target.copy_(source),
        lambda: source + target,
        lambda: values.softmax(0),
    ]
    found = truekern.overlap(*calls, placements="streams")
    assert [one["bound"] for one in found.workloads] == ["compute", "memory", "memory", "latency"]


def test_a_shared_buffer_is_caught():
    scratch = torch.empty(1 << 16, device="cuda")

    def through_scratch(value):
        def call():
            scratch.fill_(value)
            torch.cuda._sleep(200_000)
            return scratch.clone()

        return call

    found = truekern.overlap(through_scratch(1), through_scratch(2), placements="streams")
    assert [one["check"] for one in found.workloads] == ["pass", "pass"]
    assert (plain(found)["check"], found.best) == ("fail", None)


def test_what_cannot_be_captured_costs_only_the_branches():
    x = torch.randn(1 << 20, device="cuda")
    found = truekern.overlap(lambda: torch.nn.functional.dropout(x), product(1024), budget=0.5)
    assert [entry["what"].split(",")[0] for entry in found.unavailable] == ["graph", "graph"]
    assert any(placement["name"].startswith("sms=") for placement in found.placements)
    assert torch.rand(4, device="cuda").sum().item() > 0


def test_a_graph_of_the_users_own_is_flagged():
    graph, call = torch.cuda.CUDAGraph(), batch_norm()
    call()
    with torch.cuda.graph(graph):
        call()
    found = truekern.overlap(graph.replay, batch_norm(), budget=0.5)
    assert any(warning.startswith("own-graph") for warning in found.warnings)
    assert plain(found)["speedup"] > 1.5


def test_graphs_keep_to_their_partition():
    found = truekern.overlap(product(), batch_norm(), graph=True, placements="sms=32+64")
    assert found.placements[0]["slowdowns"][0] > 2.5
    assert found.placements[0]["check"] == "pass" and found.placements[0]["overlap_fraction"] > 0


def test_an_opened_placement_serves_pytorch_and_cupy():
    cupy = pytest.importorskip("cupy")
    with truekern.Placement("sms=16+all,priority=2") as (first, second):
        assert (first.sms, second.sms) == (16, 0)
        assert second.torch.priority < first.torch.priority
        with first:
            assert torch.cuda.current_stream().cuda_stream == first.handle
            assert cupy.cuda.get_current_stream().ptr == first.handle
            assert torch.ones(8, device="cuda").sum().item() == 8 == int(cupy.ones(8).sum())
        assert torch.cuda.current_stream() == torch.cuda.default_stream()
