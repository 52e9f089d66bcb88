"""What CUPTI misses, misnames or leaks."""

import ctypes
import subprocess
import warnings
from pathlib import Path

import cupy
import pytest
import torch
import torch.distributed as dist
import truekern
from pytest import approx

SOURCE = Path(__file__).parents[2] / "data/programs/hidden_work.cu"


@pytest.fixture(scope="module")
def hidden(tmp_path_factory):
    library = tmp_path_factory.mktemp("hidden") / "hidden.so"
    flags = ["-arch=native", "-shared", "-Xcompiler", "-fPIC"]
    subprocess.run(["nvcc", *flags, SOURCE, "-o", library], check=True)
    return ctypes.CDLL(str(library))


def test_a_while_node_that_is_older_than_cupti(hidden):
    """It must be the first test."""
    hidden.make_loop(50)
    for _ in range(2):
        result = truekern.bench(hidden.launch, device="cuda:0")
        assert result.median_ns == approx(1_250_000, rel=0.05) and result.sound


def test_a_graph_launched_from_the_device(hidden):
    hidden.make_device_launch()
    for _ in range(2):
        result = truekern.bench(hidden.launch, device="cuda:0")
        assert result.median_ns == approx(315_000, rel=0.05) and result.sound


@pytest.mark.parametrize("turns", [50, 5])
def test_a_while_node(hidden, turns):
    hidden.make_loop(turns)
    result = truekern.bench(hidden.launch, device="cuda:0")
    assert result.median_ns == approx(result.wall_ns, rel=0.1) and result.sound
    assert result.median_ns > turns * 20_000


def test_an_ordinary_graph_keeps_its_kernels():
    x, graph = torch.randn(256, device="cuda").relu_(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(100):
            x.relu_()
    result = truekern.bench(graph.replay)
    assert (result.timer, result.kernels[0]["launches"]) == ("cupti", 100)
    assert result.submit_ns is None and result.wall_ns == approx(result.median_ns, rel=0.2)


def test_a_cold_copy_with_its_write_back_takes_what_it_does_in_a_loop():
    x = torch.randn(8192, 4096, device="cuda", dtype=torch.bfloat16)
    result = truekern.bench(torch.neg, x, bytes=4 * x.numel())
    # In the loop, part of the write-back overlaps the next kernel.
    assert result.with_writeback_ns == approx(result.wall_ns, rel=0.15)
    assert result.with_writeback_ns > 1.1 * result.median_ns and 0.8 < result.bytes_share <= 1


def test_kernels_of_modules_that_come_and_go_keep_their_names():
    for name in (f"kernel_{number}" for number in range(20)):
        module = cupy.cuda.Module()
        module.load(f".version 8.0\n.target sm_60\n.visible .entry {name}() {{ ret; }}\0".encode())
        kernel = module.get_function(name)
        result = truekern.bench(kernel, (1,), (1,), (), device="cuda:0", samples=6)
        assert [entry["name"] for entry in result.kernels] == [name]


def test_many_measurements_and_regions_keep_no_memory():
    x = torch.randn(256, device="cuda")
    truekern.bench(x.relu_)
    before, _ = torch.cuda.mem_get_info()
    for _ in range(100):
        truekern.bench(x.relu_, samples=6, warmup=0)
        with truekern.profile():
            x.relu_()
    assert torch.cuda.mem_get_info()[0] >= before - (2 << 20)


@pytest.mark.parametrize("detach", [False, True])
def test_beside_nccl_and_a_thread_that_launches_at_random(hidden, detach):
    x = torch.ones(256, device="cuda")
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    hidden.start_thread()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for _ in range(50):
            truekern.bench(x.relu_, samples=6, warmup=0, ranks=False, detach=detach)
            with truekern.profile(detach=detach):
                dist.all_reduce(x, async_op=True)
    assert hidden.stop_thread() == 0 and x.sum().item() == 256
    dist.destroy_process_group()
