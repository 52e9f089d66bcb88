"""What the producers of traces mean by their events, where that is not what they seem to say."""

import gzip
import struct

import pytest
from cli.test_json_text import BYTES, zstd
from support.databases import PUBLIC, Nsys
from support.programs import DATA
from support.trace_events import STEP, call, figures, naming, span, work


def totals(document):
    return {entry["name"]: entry["total_ns"] for entry in document["activities"]}


@pytest.mark.parametrize("form", ["eager", "graph"])
def test_a_real_chain_of_dependent_launches_takes_as_long_as_its_plain_twin(cpu, form):
    """From an H100: 20 kernels that spin for 100 µs alternate with 20 that spin for 20 µs. Each
    lets the next one start at once, and waits for the one before it."""
    plain, early = (DATA / f"dependent_launch/{kind}-{form}.tkn" for kind in ("plain", "dependent"))
    spins = {"long_kernel": 20 * 100_000, "short_kernel": 20 * 20_000}
    assert totals(cpu.json(f"report {early}")) == pytest.approx(spins, rel=0.06)
    assert totals(cpu.json(f"explain {early} --whole")) == pytest.approx(spins, rel=0.06)
    difference = cpu.json(f"diff {plain} {early}")
    assert difference["speedup"] == pytest.approx(1, abs=0.05)


CHAIN = [work("c", 30, 100, 3), work("a", 10, 100, 1), work("b", 10, 105, 2)]


def test_a_kernel_that_starts_early_counts_from_the_end_of_the_one_before(reader):
    summary = reader.summary(CHAIN)
    assert totals(summary) == {"a": 100_000, "b": 5000, "c": 15_000}
    export = reader.folder / "export.json"
    reader.machine.run(f"report {reader.path} --perfetto {export}")
    assert figures(reader.machine.json(f"report {export}")) == figures(summary)


def test_dependent_launches_in_nsight_systems(cpu, tmp_path):
    path = Nsys().kernel("a", 10, 110).kernel("b", 20, 115).save(tmp_path / "run.sqlite")
    assert totals(cpu.json(f"report {path}")) == {"a": 100, "b": 5}


@pytest.mark.parametrize(
    ("second", "card"),
    [
        (work("b", 20, 95, 2, stream=8), {}),
        (work("b", 20, 95, 2, device=1), {}),
        (work("b", 12, 95, 2), {}),
        (work("b", 20, 95, 2), {"computeMajor": 8}),
        (work("b", 20, 95, 2), {"computeMajor": 9, "name": "AMD Instinct MI300X"}),
    ],
)
def test_kernels_that_really_run_side_by_side_keep_their_times(reader, second, card):
    summary = reader.summary([work("a", 10, 100, 1), second], deviceProperties=[card])
    assert totals(summary) == {"a": 100_000, "b": 95_000}


def test_cuspy_has_the_kinds_of_a_copy_in_its_arguments(reader):
    def copy(ts, direction, source, target):
        args = {"bytes": 8, "copy kind": direction, "src kind": source, "dst kind": target}
        return work("Memcpy", ts, 1, 0, args, "gpu_memcpy")

    memset = work("Memset", 5, 1, 0, {"memory kind": 3}, "gpu_memset")
    reader.summary([copy(1, "HtoD", "pageable", "device_static"), copy(3, 9, "pinned", 1), memset])
    assert reader.rows("select name, from_memory, to_memory from activities") == [
        ("[CUDA memcpy HtoD]", "pageable", "device static"),
        ("[CUDA memcpy HtoH]", "pinned", "pageable"),
        ("[CUDA memset]", "device", None),
    ]


@pytest.mark.parametrize(
    ("launch", "blocks"), [("hipExtModuleLaunchKernel", 8), ("hipModuleLaunchKernel", 2048)]
)
@pytest.mark.parametrize("on_kernel", [False, True])
def test_a_rocm_grid_is_in_blocks(reader, launch, blocks, on_kernel):
    sizes = {"grid": [2048, 1, 1], "block": [256, 1, 1]}
    reader.summary([call(launch, 1, 1, sizes), work("k", 5, 1, 1, sizes if on_kernel else {})])
    assert reader.rows("select grid_x, block_x from activities") == [(blocks, 256)]


def with_window(frame, exponent):
    return frame[:5] + bytes([exponent - 10 << 3]) + frame[6:]


SKIPPABLE = b"\x5e\x2a\x4d\x18" + struct.pack("<I", 300_000) + bytes(300_000)
PACKED = {
    "zstd --long=31": with_window(zstd(BYTES[:99], BYTES[99:]), 31),
    "skippable frames": SKIPPABLE + zstd(BYTES[:99]) + SKIPPABLE + zstd(BYTES[99:]) + SKIPPABLE,
    "an empty frame": zstd(b"") + zstd(BYTES),
    "empty members": gzip.compress(b"") + gzip.compress(BYTES) + gzip.compress(b"") + bytes(512),
}


@pytest.mark.parametrize("form", PACKED)
def test_every_valid_packing_is_read(reader, form):
    summary = reader.summary(PACKED[form])
    assert (figures(summary), summary["warnings"]) == (figures(reader.summary(STEP)), [])


def test_a_missing_dictionary_is_no_damage(reader):
    frame = zstd(BYTES)
    assert "needs the dictionary" in reader.refusal(frame[:4] + b"\x01\x38\x07" + frame[6:])


HOST_ONLY = [span("cpu_op", "aten::mm", 1, 500)]
UNREAD = {
    "counters for 2 kernels": [
        *HOST_ONLY,
        *(span("cuda_profiler_range", "gemm", ts, 9, pid=0, tid=0) for ts in (10, 20)),
    ],
    '"gpu_shader"': [*HOST_ONLY, work("k", 10, 5, 1, category="gpu_shader")],
    "1 launch call": [*HOST_ONLY, call("cudaLaunchKernel", 2, 1)],
    "impossible": [*HOST_ONLY, work("k", 10, -5, 1)],
    "neither PyTorch's nor JAX's": [span("rocprof", "gemm", 10, 5)],
    '"/device:TPU:0"': [naming("process", "/device:TPU:0", 1), span(None, "f", 1, 5, pid=1)],
    '"XLA Ops"': [
        naming("process", "/device:GPU:0", 1),
        naming("thread", "XLA Ops", 1, 2),
        span(None, "fusion", 1, 5, pid=1, tid=2),
    ],
    "1 accelerator event": [
        *HOST_ONLY,
        work("a", 10, 5, 1),
        work("b", 15, 400, 2, category="gpu_shader"),
        work("a", 415, 5, 3),
    ],
}


def check_unread(cpu, path, words):
    found, summary = cpu.json(f"explain {path} --what-if graphs"), cpu.json(f"report {path}")
    assert (found["verdict"], found["findings"], found["devices"]) == ("unknown", [], [])
    assert words in found["summary"] and words in summary["unread_work"]
    assert not summary["idle_ns"]
    for line in (f"explain {path}", f"report {path}", f"diff {path} {path}"):
        assert "no GPU work" not in cpu.run(line).stdout


@pytest.mark.parametrize("words", UNREAD)
def test_work_that_is_not_read_is_not_called_absent(reader, words):
    check_unread(reader.machine, reader.write(UNREAD[words]), words)
    export = reader.folder / "export.json"
    reader.machine.run(f"report {reader.path} --perfetto {export}")
    check_unread(reader.machine, export, words)


def test_graphics_work_is_not_called_absent(cpu, tmp_path):
    path = Nsys().add("VULKAN_WORKLOAD", start=5, end=900).save(tmp_path / "run.sqlite")
    check_unread(cpu, path, "1 row of VULKAN_WORKLOAD")


def test_a_public_trace_of_counters(cpu):
    path = PUBLIC.parents[1] / "cases/public/cupti_ranges.json.gz"
    if not path.exists():
        pytest.skip(f"{path} is absent")
    check_unread(cpu, path, "counters for 77 kernels")


def test_a_label_or_a_little_unread_work_leaves_the_verdict(reader):
    label = span("gpu_label", "step", 0, 900, pid=0, tid=7)
    little = work("b", 511, 2, 2, category="gpu_shader")
    path = reader.write([*HOST_ONLY, label, work("a", 10, 500, 1), little])
    assert reader.machine.json(f"explain {path}")["verdict"] == "gpu-bound"
    assert reader.machine.json(f"explain {reader.write(HOST_ONLY)}")["verdict"] == "no-gpu-work"


def test_a_green_contexts_sync_is_a_sync(reader):
    events = []
    for step in range(1, 6):
        at = 1000 * step
        events += [call("cudaLaunchKernel", at, 2 * step), work("k", at + 5, 100, 2 * step)]
        args = {"correlation": 2 * step + 1}
        events.append(span("cuda_runtime", "cudaExecutionCtxSynchronize", at + 3, 104, args))
    found = reader.machine.json(f"explain {reader.write(events)} --whole")
    assert found["calls"]["syncs"] >= 4
