"""What the events of PyTorch's, JAX's and anyone's Trace Event files become."""

import json

import pytest
from support.programs import warned
from support.trace_events import HOST, STEP, call, document, figures, memory, naming, span, work


def test_a_step_fills_every_table(reader):
    card = {"id": 0, "name": "Card", "totalGlobalMem": 2**36, "numSms": 4, "computeMajor": 9}
    inputs = {
        "Input Dims": [[2, 3], [], [], [[1], [2]]],
        "Input type": ["float", "", "Int", "List"],
    }
    launch = {"registers per thread": 32, "shared memory": 48, "context": 1, "graph id": 5}
    events = [
        *STEP,
        span("cpu_op", "aten::add", 135, 1, inputs),
        span("python_function", "train.py(3): main", 90, 200, pid=0, tid=0),
        span("cuda_driver", "cuLaunchKernel_ptsz", 170, 1, {"correlation": 11}),
        span("overhead", "Buffer Flush", 171, 3, pid=-1),
        work("node", 180, 1, 11, launch | {"graph node id": 5 << 32 | 2}),
        work("Memset (Device Static)", 182, 1, 12, {"bytes": 0}, "gpu_memset"),
        work("ProfilerStep#1", 120, 60, category="gpu_user_annotation"),
        span("Trace", "PyTorch Profiler (0)", 0, 900, pid="Spans", tid="PyTorch Profiler"),
        naming("thread", f"thread {HOST} (main)", HOST, HOST),
        naming("process", "python3", HOST),
    ]
    summary = reader.summary(events, deviceProperties=[card], distributedInfo={"rank": 3})
    (process,) = summary["processes"]
    assert (process["pid"], process["rank"], process["command"]) == (HOST, 3, "python3")
    assert summary["warnings"] == []
    assert reader.rows("select * from devices") == [(0, 0, "Card", 2**36, 4, 9, None)]
    assert reader.rows("select thread, name from threads") == [(HOST, "main")]
    columns = "name, duration_ns, grid_y, registers, graph, node, bytes, from_memory, to_memory"
    assert reader.rows(f"select {columns} from activities") == [
        ("größe<float>", 33333, 2, None, None, None, None, None, None),
        ("[CUDA memcpy DtoH]", 5000, None, None, None, None, 64, "device", "pageable"),
        ("node", 1000, None, 32, 5, 2, None, None, None),
        ("[CUDA memset]", 1000, None, None, None, None, 0, "device static", None),
    ]
    assert reader.rows("select name from calls where driver") == [("cuLaunchKernel",)]
    assert reader.rows("select shapes from operators")[1] == ("float[2,3], Int, List[[1],[2]]",)
    assert reader.rows("select name from ranges") == [("ProfilerStep#1",)]
    assert reader.rows("select name from functions") == [("train.py(3): main",)]
    assert reader.rows("select duration_ns from overheads") == [(3000,)]


def test_the_words_of_2021(reader):
    summary = reader.summary(
        [
            span("Operator", "ProfilerStep#5", 10, 50, tid=str(HOST)),
            span("Operator", "aten::relu", 11, 9, tid=str(HOST)),
            span("Runtime", "cudaLaunchKernel", 12, 2, {"correlation": 1}, tid=str(HOST)),
            span("Kernel", "relu", 20, 4, {"correlation": 1}, pid=1, tid="stream 13"),
        ]
    )
    assert [(row["device"], row["id"]) for row in summary["streams"]] == [(1, 13)]
    assert [(row["name"], row["gpu_ns"]) for row in summary["ranges"] + summary["operators"]] == [
        ("ProfilerStep#5", 4000),
        ("aten::relu", 4000),
    ]


def test_amd_keeps_sizes_on_the_call(reader):
    reader.write(
        [
            work("a", 20, 1, 1),
            work("b", 21, 1, 2),
            work("CopyHostToDevice", 22, 1, 3, category="gpu_memcpy"),
            call("hipLaunchKernel", 1, 1, {"grid": [512, 1, 1], "block": [256, 1, 1]}),
            call("hipExtModuleLaunchKernel", 4, 2, {"grid": [512, 1, 1], "block": [256, 1, 1]}),
            call("hipMemcpyAsync", 7, 3, {"bytes": 99}),
        ]
    )
    assert reader.rows("select name, grid_x, bytes from activities") == [
        ("a", 512, None),
        ("b", 2, None),
        ("[CUDA memcpy HtoD]", None, 99),
    ]


@pytest.mark.parametrize(
    "ts, ns",
    [
        ("1712195495520871.123", 1712195495520871123),
        ("9.0199999999999996", 9020),
        ("1.5E+3", 1500000),
        ('"12.5"', 12500),
    ],
)
def test_times_are_exact(reader, ts, ns):
    reader.write(document([work("k", "TS", 0.001)]).replace('"TS"', ts))
    assert reader.rows("select start_ns, duration_ns from activities") == [(ns, 1)]


def test_the_base_time_may_stand_anywhere(reader):
    base = 1751410836000000000
    members = {"baseTimeNanoseconds": base, "traceEvents": STEP}
    for order in (members, dict(reversed(members.items()))):
        reader.write(json.dumps(order))
        assert reader.rows("select clock_offset_ns from processes") == [(base,)]
    reader.write([work("k", base // 1000 + 5, 1)], baseTimeNanoseconds=base)
    assert reader.rows("select clock_offset_ns from processes") == [(0,)]
    (warning,) = reader.summary(STEP, baseTimeNanoseconds=2**63 - 1)["warnings"]
    assert "baseTimeNanoseconds is impossible" in warning


def test_impossible_times_are_counted(reader):
    now = 10**12
    wrong = [(now, -1), (-5, 1), (now, None), (None, 1), (now, 1.8e16), (1e300, 1), (0, 5)]
    wrong += [(now, float("nan")), (now, 10**11)]
    events = [call("cudaFree", now, 1), work("good", now, 2)]
    summary = reader.summary(events + [work("bad", ts, dur) for ts, dur in wrong])
    assert (summary["devices"][0]["kernel_ns"], summary["lost_events"]) == (2000, len(wrong))
    assert f"{len(wrong)} events left out for missing or impossible" in summary["warnings"][0]


def test_what_is_not_understood_is_named(reader):
    events = [*STEP, work("x", 1, 1, category="future_work"), work("k", 1, 1, device=256)]
    far, unknown = reader.summary(events)["warnings"]
    assert "1 event left out for a GPU number" in far
    assert '1 event left out for being of an unknown kind, such as "future_work"' in unknown


def test_syncs_become_edges_and_queries_do_not(reader):
    def sync(name, correlation, stream=-1, **args):
        return work(name, 1, 1, correlation, args, "cuda_sync", stream=stream)

    recorded = {"wait_on_stream": 7, "wait_on_cuda_event_record_corr_id": 1}
    summary = reader.summary(
        [
            call("cudaEventQuery", 1, 6),
            sync("Stream Wait Event", 2, 20, **recorded),
            sync("Event Sync", 3, **recorded),
            sync("Stream Sync", 4, 20),
            sync("Context Sync", 5),
            sync("Event Sync", 6, **recorded),
        ]
    )
    assert summary["devices"] == []
    assert reader.rows("select kind, correlation, stream, event from edges") == [
        ("record", 1, 7, 1),
        ("stream wait", 2, 20, 1),
        ("host wait", 3, None, 1),
        ("stream sync", 4, 20, None),
        ("device sync", 5, None, None),
    ]


def test_memory_starts_from_what_was_held(reader):
    summary = reader.summary([memory(3, 50, 950), memory(1, -100, 900), memory(2, 10**6, kind=0)])
    assert (summary["memory"][0]["peak_bytes"], summary["warnings"]) == (1000, [])
    assert reader.rows("select change from counters") == [(1000,), (-100,), (50,)]
    summary = reader.summary([memory(1, -100), memory(2, 300)])
    assert summary["memory"][0]["peak_bytes"] == 300
    assert "may be higher" in summary["warnings"][0]


def test_explain_leaves_out_warnings_about_peak_memory(reader, cpu):
    first = reader.write([memory(1, -100), memory(2, 300)])
    second = first.with_name("second.json")
    second.write_bytes(first.read_bytes())
    for paths in first, f"{first} {second}":
        for command, shown in ("report", True), ("explain", False):
            warnings = cpu.json(f"{command} {paths}")["warnings"]
            assert any("may be higher" in warning for warning in warnings) == shown


def test_a_call_moves_to_its_operators_thread(reader):
    reader.write(
        [
            span("cpu_op", "aten::mm", 10, 10, {"External id": 4}),
            call("cudaLaunchKernel", 12, 70, {"External id": 4}, tid=-123456),
            call("cudaStreamSynchronize", 30, 71, tid=-123456),
            call("cudaEventQuery", 40, 4, {"External id": 4}, tid=77),
        ]
    )
    assert reader.rows("select thread from calls") == [(HOST,), (HOST,), (77,)]


def test_merged_processes_keep_their_work(reader):
    summary = reader.summary(
        [
            call("cudaLaunchKernel", 1, 1, pid=11),
            call("cudaLaunchKernel", 4, 2, pid=11),
            call("cudaLaunchKernel", 1, 1, pid=22),
            call("cudaLaunchKernel", 4, 3, pid=22),
            work("k", 9, 1, 1, device=0),
            work("k", 10, 2, 2, device=0),
            work("k", 9, 4, 1, device=1),
            work("k", 20, 8, 3, device=1),
        ]
    )
    assert [process["pid"] for process in summary["processes"]] == [11, 22]
    assert [(d["process"], d["kernel_ns"]) for d in summary["devices"]] == [(0, 3000), (1, 12000)]
    assert "2 host processes" in summary["warnings"][0]


def test_pairs_equal_whole_events(reader):
    def halves(event):
        end = {"ph": "E", "pid": event["pid"], "tid": event["tid"]}
        return event | {"ph": "B"}, end | {"ts": round(event["ts"] + event["dur"], 3)}

    pairs = sorted((half for event in STEP for half in halves(event)), key=lambda e: e["ts"])
    assert figures(reader.summary(json.dumps(pairs))) == figures(reader.summary(STEP))


def test_anyone_elses_events_are_ranges(reader):
    def event(phase, ts, name, **more):
        return {"ph": phase, "ts": ts, "name": name, "pid": 1, "tid": "main"} | more

    events = [event("E", 0, "stray"), event("b", 1, "a", id="0x1"), event("b", 2, "b", id="0x2")]
    events += [event("e", 3, "a", id="0x1", tid=2), event("e", 5, "b", id="0x2")]
    summary = reader.summary([*events, event("B", 6, "open"), event("i", 9, "mark")])
    assert reader.rows("select name, duration_ns, detached, open, mark from ranges order by 1") == [
        ("a", 2000, 1, 0, 0),
        ("b", 3000, 1, 0, 0),
        ("mark", 0, 0, 0, 1),
        ("open", 3000, 0, 1, 0),
    ]
    assert summary["lost_events"] == 1
    assert "neither PyTorch's nor JAX's" in summary["warnings"][1]


@pytest.mark.parametrize("names_first", [True, False])
def test_jax(reader, names_first):
    def event(pid, tid, name, ts, dur, **args):
        return span(None, name, ts, dur, args, pid, tid)

    names = [
        naming("process", "/host:CPU", 701),
        naming("thread", "python", 701, 3949433823),
        naming("process", "/device:GPU:1", 2),
        naming("thread", "Stream #14(Compute,MemcpyH2D)", 2, 140),
        naming("thread", "XLA Ops", 2, 3735928563),
    ]
    kernel = "regs:16 static_shared:8 dynamic_shared:32 grid:6,2,1 block:128,1,1 occ_pct:100"
    copy = "kind_src:pinned kind_dst:device size:4096 dest:0 async:1"
    events = [
        event(701, 3949433823, "train", 1, 50, step_num="0"),
        event(701, 3949433823, "$train.py:4 step", 2, 40),
        event(701, 3949433823, "fusion_1", 3, 1, correlation_id="5"),
        event(701, 3949433823, "MemcpyH2D", 5, 1, correlation_id="6", memcpy_details=copy),
        event(701, 3949433823, "cuGraphLaunch (CudaGraph:2)", 7, 1, correlation_id="7"),
        event(2, 140, "fusion_1", 10, 2.5, correlation_id="5", kernel_details=kernel),
        event(2, 140, "MemcpyH2D", 13, 1, correlation_id="6", memcpy_details=copy),
        event(2, 140, "gemm", 15, 4, correlation_id="7", cuda_graph_id="2"),
        event(2, 3735928563, "fusion.1", 10, 2.5, kernel_details=kernel),
    ]
    summary = reader.summary([*names, *events, {}] if names_first else [*events, *names, {}])
    (device,) = summary["devices"]
    assert (device["id"], device["kernels"], device["kernel_ns"]) == (1, 2, 6500)
    assert [(row["name"], row["gpu_ns"]) for row in summary["ranges"]] == [("train", 7500)]
    assert summary["warnings"] == []
    columns = "name, stream, grid_y, shared_bytes, bytes, from_memory, graph"
    assert reader.rows(f"select {columns} from activities") == [
        ("fusion_1", 14, 2, 40, None, None, None),
        ("[CUDA memcpy HtoD]", 14, None, None, 4096, "pinned", None),
        ("gemm", 14, None, None, None, None, 2),
    ]
    calls = [name for (name,) in reader.rows("select name from calls")]
    assert calls == ["cuLaunchKernel", "cuMemcpy", "cuGraphLaunch"]
    assert reader.rows("select name from functions") == [("train.py:4 step",)]


def test_an_unknown_phase_is_named_in_a_warning(cpu, reader):
    odd = {"ph": "?", "name": "an_odd_event", "pid": 1, "tid": 1, "ts": 5}
    summary = cpu.json(f"report {reader.write([work('a', 10, 500, 1), odd])}")
    assert warned(summary, "an_odd_event")
    assert summary["devices"][0]["kernel_ns"] == 500_000
