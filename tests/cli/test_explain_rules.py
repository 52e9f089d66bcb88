"""Each rule on a simulated program, and on the same program with the fault fixed."""

import pytest
from support.simulation import (
    ALL_REDUCE,
    CONV,
    EMBED,
    GEMM,
    NORM,
    REDUCE,
    SOFTMAX,
    Simulation,
    elementwise,
    model,
)

LOADER = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"


def tiny_kernels(sim, fixed):
    kernels = [(EMBED, 3)] + [(GEMM, 3), (elementwise("Relu"), 2)] * 30
    if fixed:
        sim.graph(kernels)
    for name, us in [] if fixed else kernels:
        sim.launch(name, us, before=12)


def item_for_each_parameter(sim, fixed):
    model(sim, 40)
    for _ in range(30):
        sim.launch(REDUCE, 30)
        if not fixed:
            sim.item()
        sim.launch(elementwise("Mul"), 20, before=20)


def item_then_logging(sim, fixed):
    model(sim, 400)
    if not fixed:
        sim.item()
    sim.host(3000)


def sync_for_each_call(sim, fixed):
    sim.launch(GEMM, 12)
    if not fixed:
        sim.sync()


def scratch_for_each_call(sim, fixed):
    if not fixed:
        sim.call("cudaMalloc", 120)
    sim.launch(GEMM, 150)
    if not fixed:
        sim.release()


def properties_for_each_call(sim, fixed):
    if not fixed:
        sim.call("cudaGetDeviceProperties", 1200)
    sim.launch(GEMM, 400)


def slow_loader(sim, fixed):
    with sim.range(LOADER):
        sim.host(50 if fixed else 6000)
    sim.copy("HtoD", 1 << 20)
    model(sim, 400)
    sim.item()


def collector(sim, fixed):
    model(sim)
    if not fixed and len(sim.steps) % 7 == 6:
        with sim.range("Python garbage collection"):
            sim.host(30000)
    sim.sync()


def new_shapes(sim, fixed):
    for trial in range(0 if fixed or len(sim.steps) % 4 != 2 else 8):
        sim.call("cudaEventRecord", 1)
        sim.launch(f"{CONV}_tile{trial}", 1500, blocks=600 + len(sim.steps))
        sim.call("cudaEventRecord", 1)
        sim.sync(7, "cudaEventSynchronize")
    model(sim)


def pageable_batches(sim, fixed):
    sim.copy("HtoD", 32 << 20, pinned=fixed)
    if not fixed:
        sim.sync(7)
    model(sim)


def row_by_row(sim, fixed):
    for _ in range(1 if fixed else 200):
        sim.copy("HtoD", 200 * 1024 if fixed else 1024, pinned=False, blocking=True)
    model(sim, 100)


def transposes(sim, fixed):
    sim.launch(EMBED, 20)
    for _ in range(5):
        if not fixed:
            sim.launch("void cudnn::ops::nchwToNhwcKernel<__half, __half, float>(int)", 150)
        sim.launch(CONV, 200)
        if not fixed:
            sim.launch("void cudnn::ops::nhwcToNchwKernel<__half, __half, float>(int)", 150)


def unfused(sim, fixed):
    sim.launch(GEMM, 200)
    for functor in ["Gelu"] if fixed else ["Mul", "Pow", "Add", "Tanh", "Add", "Mul"]:
        sim.launch(elementwise(functor), 100)


def product_by_product(sim, fixed):
    sim.launch(SOFTMAX, 200)
    if fixed:
        sim.launch(GEMM + "_batched", 8, blocks=256)
    for _ in range(0 if fixed else 64):
        sim.launch(GEMM, 4, blocks=4, before=10)


def pointers_for_each_call(sim, fixed):
    for _ in range(0 if fixed else 3):
        sim.copy("HtoD", 800, pinned=False, blocking=True)
    sim.launch("void gemmSN_NN_kernel<float, 128, cublasGemvTensorBatched<float> >(int)", 25)


def one_block_a_row(sim, fixed):
    sim.launch(GEMM, 200)
    sim.launch("row_sums(float const*, float*)", 33 if fixed else 1000, blocks=528 if fixed else 4)


def streams_with_syncs(sim, fixed):
    for stream, name in [(13, CONV), (14, NORM)]:
        sim.launch(name, 300, stream, blocks=60)
        if not fixed:
            sim.sync()


def on_the_legacy_stream(sim, fixed):
    for stream, other, name in [(13, 7, CONV), (7, 13, NORM)]:
        if not fixed:
            sim.free[stream] = sim.free[other]
        sim.launch(name, 300, stream, blocks=60)


def on_another_gpu(sim, fixed):
    sim.device = 1
    for name in [GEMM, SOFTMAX] * 10:
        if not fixed:
            sim.call("cudaSetDevice", 12)
        sim.launch(name, 14)
        if not fixed:
            sim.call("cudaSetDevice", 12)


FAULTS = [
    ("launch-bound", tiny_kernels, "CUDA graph"),
    ("sync-in-loop", item_for_each_parameter, "to read a value"),
    ("sync-in-loop", item_then_logging, "to read a value"),
    ("sync-in-loop", sync_for_each_call, "cudaDeviceSynchronize (1 per step)"),
    ("alloc-in-loop", scratch_for_each_call, "(2 per step)"),
    ("query-in-loop", properties_for_each_call, "cudaGetDeviceProperties"),
    ("host-gap", slow_loader, "num_workers"),
    ("host-gap", collector, "gc.freeze"),
    ("retuning", new_shapes, "about 8 trials"),
    ("pageable-copy", pageable_batches, "32.00 MiB each"),
    ("small-copies", row_by_row, "1.000 KiB"),
    ("layout-shuffle", transposes, "channels_last"),
    ("fusable", unfused, "about 6 elementwise"),
    ("unbatched", product_by_product, "(64 per step)"),
    ("unbatched", pointers_for_each_call, "100 pointers"),
    ("small-grid", one_block_a_row, "grid of 4 blocks on a GPU with 132 SMs"),
    ("serial-streams", streams_with_syncs, "syncs between"),
    ("serial-streams", on_the_legacy_stream, "legacy default stream"),
    ("device-switch", on_another_gpu, "set_device(1)"),
]


@pytest.mark.parametrize("marked", [False, True], ids=["bare", "marked"])
@pytest.mark.parametrize(("rule", "step", "words"), FAULTS, ids=[f[1].__name__ for f in FAULTS])
def test_a_fault_ranks_first_and_its_gain_is_foreseen(explain, rule, step, words, marked):
    slow, fast = (
        Simulation(seed=fixed).loop(lambda sim, fixed=fixed: step(sim, fixed), 29, marked)
        for fixed in (False, True)
    )
    gain = slow.step_us / fast.step_us
    assert gain > 1.3
    found = explain(slow)
    top = found["findings"][0]
    assert top["rule"] == rule
    assert words in top["evidence"] + top["fix"]
    assert top["predicted_speedup"] == pytest.approx(gain, rel=0.15)
    assert abs(found["replay_error"]) < 0.02
    assert rule not in explain.rules(fast)


@pytest.mark.parametrize("marked", [False, True])
@pytest.mark.parametrize("ending", ["nothing", "sync", "item", "full queue", "side stream"])
def test_a_healthy_program_gets_no_findings(explain, ending, marked):
    def step(sim):
        if ending == "side stream":
            sim.copy("HtoD", 8 << 20, stream=13)
            sim.wait(7, 13)
        model(sim, 300)
        if ending == "sync":
            sim.sync()
        if ending == "item":
            sim.item()

    sim = Simulation().loop(step, 200 if ending == "full queue" else 20, marked)
    found = explain(sim)
    assert (found["verdict"], found["findings"]) == ("gpu-bound", [])
    assert found["step_ns"] == pytest.approx(sim.step_us * 1000, rel=0.01)
    assert abs(found["replay_error"]) < 0.005
    assert [family["name"] for family in found["families"]][:2] == ["normalisation", "product"]
    assert found["ncu"].startswith("ncu ")


def test_a_range_that_times_only_the_launches(explain):
    def program(name, syncs):
        def step(sim):
            with sim.range(name):
                model(sim)
                if syncs:
                    sim.sync()
            sim.sync()

        return Simulation().loop(step)

    (finding,) = explain(program("timed forward", False))["findings"]
    assert (finding["rule"], finding["where"]) == ("unsynced-timing", "timed forward")
    assert (finding["lost_ns"], finding["predicted_speedup"]) == (0, None)
    assert "for work that takes 2.5" in finding["evidence"]
    assert explain.rules(program("timed forward", True)) == []
    assert explain.rules(program("forward", False)) == []


def test_streams_that_each_fill_the_card_lose_nothing(explain):
    def step(sim):
        for stream, other in [(13, 14), (14, 13)]:
            sim.free[stream] = sim.free[other] - 10
            sim.launch(CONV if stream == 13 else GEMM, 300, stream, blocks=5000)

    (finding,) = explain(Simulation().loop(step))["findings"]
    assert finding["rule"] == "serial-streams"
    assert "fills the GPU, with 5000 blocks for 132" in finding["evidence"]
    assert (finding["lost_ns"], finding["predicted_speedup"]) == (0, None)


def test_streams_that_wait_for_each_other_on_purpose_are_left_alone(explain):
    def step(sim):
        for stream, other, name in [(13, 14, CONV), (14, 13, NORM)]:
            sim.wait(stream, other)
            sim.launch(name, 300, stream, blocks=100)

    assert explain.rules(Simulation().loop(step)) == []


@pytest.mark.parametrize("call", ["cuModuleLoadData", "cudaLaunchKernel"])
def test_loading_code_is_told_but_kept_out_of_the_steps(explain, call):
    sim = Simulation(jitter=0)
    if call == "cudaLaunchKernel":
        sim.launch(EMBED, 50, call=2e6)
    else:
        sim.call(call, 2e6)
    found = explain(sim.loop(model))
    (finding,) = found["findings"]
    assert (found["verdict"], finding["rule"], finding["where"]) == (
        "gpu-bound",
        "cold-start",
        call,
    )
    assert (finding["lost_ns"], finding["startup_ns"]) == (0, pytest.approx(2e9, rel=0.001))
    assert finding["predicted_speedup"] == pytest.approx(2.05 / 0.05, rel=0.05)


def test_a_collective_counts_only_where_no_kernel_hides_it(explain):
    def program(exposed):
        def step(sim):
            model(sim, layers=2)
            if exposed:
                sim.wait(20, 7)
            sim.launch(ALL_REDUCE, 1200, 20, blocks=16)
            if exposed:
                sim.wait(7, 20)

        return Simulation(jitter=0).loop(step)

    found = explain(program(True))
    (finding,) = found["findings"]
    assert (found["verdict"], finding["rule"]) == ("comm-bound", "exposed-comm")
    assert (finding["lost_ns"], finding["predicted_speedup"]) == (found["steps"] * 1200_000, None)
    assert explain.rules(program(False)) == []


def ranks(delay, skew=0):
    sims = [Simulation(rank, rank=rank, start=1e6 + rank * skew) for rank in range(4)]
    for index in range(12):
        for sim in sims:
            with sim.range(f"ProfilerStep#{index}"):
                delay(sim)
                model(sim)
                sim.host(5)
                sim.call("cudaLaunchKernel", 4)
                sim.host(1)
        done = max(max(sim.free[7], sim.now) - sim.rank * skew for sim in sims) + 100
        for sim in sims:
            jitter, sim.jitter, start = sim.jitter, 0, max(sim.free[7], sim.now) + 1
            sim.run(ALL_REDUCE, done + sim.rank * skew - start, 7, {}, launched=start, gap=0)
            sim.jitter = jitter
            sim.sync()
            sim.steps.append(sim.free[7])
    return sims


@pytest.mark.parametrize("skew", [0, 777_000], ids=["one clock", "clocks apart"])
def test_a_late_rank_is_named_with_what_it_was_doing(explain, skew):
    def delay(sim):
        if sim.rank == 2:
            with sim.range("save checkpoint"):
                sim.host(2000)

    slow, fast = ranks(delay, skew), ranks(lambda sim: None, skew)
    found = explain(*slow)
    (finding,) = found["findings"]
    assert (finding["rule"], finding["rank"]) == ("straggler", 2)
    assert finding["where"] == "rank 2, in save checkpoint"
    assert finding["predicted_speedup"] == pytest.approx(
        slow[0].step_us / fast[0].step_us, rel=0.05
    )
    assert [gpu["verdict"] for gpu in found["devices"]].count("host-bound") == 1
    assert explain.rules(*slow, options="--rank 2")[0] == "host-gap"
    assert explain.rules(*fast) == []


def test_a_rank_with_more_work_is_told_from_one_with_a_slow_host(explain):
    finding = explain(*ranks(lambda sim: sim.rank == 1 and sim.launch(GEMM, 2000)))["findings"][0]
    assert (finding["rank"], finding["where"]) == (1, "rank 1, in its GPU work")
