"""The export for ui.perfetto.dev."""

import json
from collections import defaultdict
from decimal import Decimal

import pytest
from support.trace_events import STEP, Reader, call, document, figures, span, work

HOSTILE = 'a"b\\c\n</script>\x1b[31m\u2028😀'


@pytest.fixture
def export(cpu, tmp_path):
    """The events of the export, after checking that it reads back the same."""

    def run(*texts):
        paths = [tmp_path / f"rank{rank}.json" for rank in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text)
        out = tmp_path / "out.json"
        before = cpu.json(f"report {' '.join(map(str, paths))} --perfetto {out}")
        after = cpu.json(f"report {out}")
        assert figures(after) == figures(before)
        for key in ["warnings", "lost_events", "memory", "duration_ns"]:
            assert after[key] == before[key]
        return json.loads(out.read_text(), parse_float=Decimal)["traceEvents"]

    return run


def test_arrows_lead_from_calls_to_their_work(export):
    graph = [call("cudaGraphLaunch", 170, 11), work("a", 180, 1, 11), work("b", 182, 1, 11)]
    events = export(document([*STEP, *graph, work("no call", 190, 1, 99)]))
    slices = {(e["pid"], e["tid"], e["ts"]): e["name"] for e in events if e["ph"] == "X"}
    arrows = defaultdict(list)
    for event in events:
        if event["ph"] in "sf":
            arrows[event["id"]].append(slices[event["pid"], event["tid"], event["ts"]])
    assert sorted(arrows.values()) == [
        ["cudaGraphLaunch", "a"],
        ["cudaGraphLaunch", "b"],
        ["cudaLaunchKernel", "größe<float>"],
        ["cudaMemcpyAsync", "[CUDA memcpy DtoH]"],
    ]


def most_at_once(events):
    return max(sum(e["ts"] <= at["ts"] < e["ts"] + e["dur"] for e in events) for at in events)


def test_every_row_nests(export):
    kernels = [work("k", ts, 30 - ts % 7) for ts in range(100)]
    ranges = [span("user_annotation", "r", ts * 3, 40 + ts % 5) for ts in range(100)]
    rows = defaultdict(list)
    for event in export(document(kernels + ranges)):
        if event["ph"] == "X":
            rows[event["pid"], event["tid"]].append((event["ts"], event["ts"] + event["dur"]))
    assert sum(map(len, rows.values())) == 200
    assert len(rows) <= most_at_once(kernels) + most_at_once(ranges)
    for row in rows.values():
        assert not any(a < c < b < d for a, b in row for c, d in row)


def test_ranks_share_a_clock_and_not_their_ids(export):
    base = 1751410836000000001
    events = export(
        *(
            document(STEP, distributedInfo={"rank": rank}, baseTimeNanoseconds=base + 7 * rank)
            for rank in range(2)
        )
    )
    names = {e["pid"]: e["args"]["name"] for e in events if e["name"] == "process_name"}
    assert [(names[e["pid"]], e["ts"]) for e in events if e.get("cat") == "kernel"] == [
        ("rank 0: GPU 0", Decimal("20.001")),
        ("rank 1: GPU 0", Decimal("20.008")),
    ]


def test_names_are_demangled_and_stay_text(export):
    events = export(document([work("_Z5scalePfi", 1, 1), span("user_annotation", HOSTILE, 1, 1)]))
    assert {e["name"] for e in events if e["ph"] == "X"} == {"scale(float*, int)", HOSTILE}


def test_losses_and_an_empty_trace(export):
    cut = export(document([*STEP, work("bad", 1, -1)])[:-3])
    assert cut[0]["args"]["truekern"]["cut"] and "bad" not in {event["name"] for event in cut}
    assert [event["ph"] for event in export(document([]))] == ["M"]


def test_details_come_back(cpu, tmp_path):
    reader = Reader(cpu, tmp_path)
    held = {"Device Type": 1, "Device Id": 0, "Bytes": 8, "Total Allocated": 24}
    shapes = {"Input Dims": [[2]], "Input type": ["float"]}
    row = {"pid": 500, "tid": 500}
    reader.write(
        [
            span("cpu_op", "aten::neg", 0, 1, shapes),
            *STEP,
            work("k", 1, 1, 0, {"registers per thread": 8, "shared memory": 0, "graph id": 2}),
            {"ph": "i", "name": "[memory]", "ts": 5, "args": held} | row,
            {"ph": "i", "name": "mark", "ts": 6} | row,
            {"ph": "b", "name": "unfinished", "id": 1, "ts": 7} | row,
        ]
    )
    tables = ["activities", "calls", "ranges", "operators", "counters"]
    before = [reader.rows(f"select * from {table} order by 1, 3") for table in tables]
    reader.write(cpu.run(f"report {reader.path} --perfetto -").stdout)
    assert [reader.rows(f"select * from {table} order by 1, 3") for table in tables] == before


def test_a_full_disk_is_an_error(cpu, tmp_path):
    trace = Reader(cpu, tmp_path).write(STEP)
    assert "No space left" in cpu.run(f"report {trace} --perfetto /dev/full", 2).stderr


def test_each_of_many_warnings_is_kept_once_and_in_order(cpu, tmp_path):
    warnings = [f"warning {number}" for number in range(50_000)]
    notes = {"schema": 1, "warnings": warnings + warnings[::-1]}
    path = tmp_path / "export.json"
    path.write_text(json.dumps(json.loads(document(STEP)) | {"truekern": notes}))
    assert cpu.json(f"report {path}")["warnings"] == warnings
