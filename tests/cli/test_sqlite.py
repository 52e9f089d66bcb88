"""The readers of databases, seen through the SQLite export."""

import gzip
import json
import re
import shlex
import sqlite3
import subprocess
from contextlib import closing

import pytest
from support.databases import (
    COUNTS,
    EPOCH,
    PID,
    PUBLIC,
    Nsys,
    Nvprof,
    check_devices,
    launch,
    needs_answers,
    query,
)


@pytest.fixture
def read(cpu, tmp_path):
    """Reads a database, and gives a function that queries its export."""

    def export(database):
        cpu.run(f"report {database.save(tmp_path / 'in.db')} --sqlite {tmp_path / 'out.db'}")
        return lambda sql: query(tmp_path / "out.db", sql.replace("@", f" - {EPOCH}"))

    return export


def warnings(ask):
    return "\n".join(text for (text,) in ask("SELECT text FROM warnings"))


def one_kernel():
    return Nsys().kernel("scale", 100, 350)


@needs_answers
@pytest.mark.parametrize(
    "name", ["nsys2023_trixi", "nsys2026_2gpu_after", "nsys2026_2gpu_before", "nvprof_pyprof_lm"]
)
def test_public_databases_give_the_known_figures(cpu, name):
    report = cpu.json(f"report {PUBLIC / name}.sqlite.gz")
    check_devices(sorted(report["devices"], key=lambda device: device["id"]), COUNTS[name])
    assert (report["warnings"], report["lost_events"]) == ([], 0)


def test_nsys_work_keeps_its_shape(read):
    db = Nsys()
    shape = launch(grid=9, block=64, registers=30, static=16, dynamic=48)
    db.kernel("theirs", 100, 350, mangledName=db.string("_Z5scaleIfEvPT_"), **shape)
    db.kernel("theirs", 400, 450, mangledName=db.string("_Zbeyond"), graphNodeId=3 << 32 | 2)
    db.gpu("memcpy", 500, 600, copyKind=1, srcKind=0, dstKind=2, bytes=4096, correlationId=8)
    db.gpu("memcpy", 700, 800, copyKind=12, srcKind=4, dstKind=7, bytes=64, deviceId=1)
    db.gpu("memset", 900, 950, memKind=1, bytes=0)
    ask = read(db)
    assert ask(
        "SELECT name, start_ns@, duration_ns, kind, device, correlation FROM activities"
    ) == [
        ("void scale<float>(float*)", 100, 250, "kernel", 0, None),
        ("theirs", 400, 50, "kernel", 0, None),
        ("[CUDA memcpy HtoD]", 500, 100, "copy", 0, 8),
        ("[CUDA Unified Memory memcpy DtoH]", 700, 100, "copy", 1, None),
        ("[CUDA memset]", 900, 50, "memset", 0, None),
    ]
    assert ask(
        "SELECT grid_x, block_x, registers, shared_bytes, dynamic_shared_bytes, context, stream, "
        "graph, node FROM activities WHERE kind = 'kernel'"
    ) == [(9, 64, 30, 64, 48, 1, 7, None, None), (None, None, None, None, None, 1, 7, 3, 2)]
    assert ask("SELECT bytes, from_memory, to_memory, migration FROM activities")[2:] == [
        (4096, "pageable", "device", 0),
        (64, "managed", None, 1),
        (0, "pinned", None, 0),
    ]
    assert ask("SELECT mangled FROM names WHERE mangled NOT NULL") == [("_Z5scaleIfEvPT_",)]


def test_nsys_calls_and_waits(read):
    db = Nsys()
    db.call("cudaEventRecord_v3020", 10, 20, correlationId=1, returnValue=0)
    db.call("cudaEventRecord", 10, 20, correlationId=1, eventClass=67)
    db.call("cudaEventQuery_v3020", 30, 40, correlationId=2, returnValue=600)
    db.call("cuMemAlloc_v2", 50, 60, correlationId=3, returnValue=2)
    db.add("cuda_event", globalPid=db.id(), correlationId=1, streamId=7, eventId=9, eventSyncId=4)
    none = 0xFFFFFFFF
    for correlation, kind, stream, event in [
        (2, 1, none, 4),
        (4, 1, none, 4),
        (5, 2, 8, 4),
        (6, 3, 7, 0),
        (7, 4, none, 0),
        (8, 1, none, 0),
    ]:
        ids = {"eventId": 9 if event else none, "eventSyncId": event, "streamId": stream}
        db.gpu("synchronization", 1, 2, correlationId=correlation, syncType=kind, **ids)
    ask = read(db)
    assert ask("SELECT name, thread, driver, failed FROM calls") == [
        ("cudaEventRecord", 5, 0, 0),
        ("cudaEventQuery", 5, 0, 0),
        ("cuMemAlloc", 5, 1, 1),
    ]
    recorded = "(SELECT event FROM edges WHERE kind = 'record')"
    assert ask(f"SELECT correlation, kind, stream, event = {recorded} FROM edges ORDER BY 1") == [
        (1, "record", 7, 1),
        (4, "host wait", None, 1),
        (5, "stream wait", 8, 1),
        (6, "stream sync", 7, None),
        (7, "device sync", None, None),
        (8, "device sync", None, None),
    ]


def test_nsys_ranges(read):
    db = one_kernel()
    db.host("NVTX_EVENTS", -50, 20, eventType=59, text="before the session", domainId=0)
    db.host("NVTX_EVENTS", 30, 40, eventType=60, textId=db.string("send"), domainId=1)
    db.host("NVTX_EVENTS", 50, None, eventType=34, text="mark", domainId=2)
    db.host("NVTX_EVENTS", 60, None, eventType=59, text="open")
    db.host("NVTX_EVENTS", 1, None, eventType=75, text="NCCL", domainId=1)
    db.host("NVTX_EVENTS", 1, None, eventType=39, text="trainer")
    ask = read(db)
    assert ask("SELECT name, start_ns@, end_ns@, domain, mark, detached, open FROM ranges") == [
        ("before the session", -50, 20, None, 0, 0, 0),
        ("send", 30, 40, "NCCL", 0, 1, 0),
        ("mark", 50, 50, "domain 2", 1, 0, 0),
        ("open", 60, 350, None, 0, 0, 1),
    ]
    assert ask("SELECT thread, name FROM threads") == [(5, "trainer")]


def test_nsys_processes_have_their_own_cards_and_ranks(read):
    db = Nsys().kernel("a", 1, 2).kernel("a", 1, 2, pid=41)
    for pid, gpu in [(PID, 1), (41, 0)]:
        db.add("PROCESSES", globalPid=db.id(pid), name=f"worker{gpu}")
        db.add("MPI_RANKS", globalTid=db.id(pid, pid), rank=gpu)
        db.add("TARGET_INFO_CUDA_DEVICE", pid=pid, gpuId=gpu, cudaId=0)
        db.add("TARGET_INFO_GPU", id=gpu, name=f"card{gpu}", smCount=80 + gpu, computeMinor=0)
    db.add("PROCESSES", globalPid=db.id(1), name="init")
    db.add("TARGET_INFO_SYSTEM_ENV", name="Hostname", value="node")
    db.add("TARGET_INFO_SYSTEM_ENV", name="DeviceEnvironment", value="RANK=7")
    ask = read(db)
    assert ask("SELECT pid, rank, command, host, format FROM processes") == [
        (PID, 1, "worker1", "node", "Nsight Systems"),
        (41, 0, "worker0", "node", "Nsight Systems"),
    ]
    assert ask("SELECT process, device, name, sms, major, minor FROM devices ORDER BY 1") == [
        (0, 0, "card1", 81, None, 0),
        (1, 0, "card0", 80, None, 0),
    ]


def test_a_lone_process_takes_its_rank_and_nothing_else_from_the_environment(read, tmp_path):
    value = 'LOCAL_RANK=1;TOKEN="hunter2";RANK="12"'
    db = one_kernel().add("TARGET_INFO_SYSTEM_ENV", name="DeviceEnvironment", value=value)
    db.string("TOKEN=hunter2")
    assert read(db)("SELECT rank FROM processes") == [(12,)]
    assert b"hunter2" not in (tmp_path / "out.db").read_bytes()


def test_nsys_counters_and_overheads(read):
    db = one_kernel()
    for time, kind, operation in [(1, 2, 0), (2, 1, 0), (3, 2, 1)]:
        row = {"bytes": 512, "memKind": kind, "memoryOperationType": operation}
        db.gpu("CUDA_GPU_MEMORY_USAGE_EVENTS", time, None, **row)
    db.gpu("CUDA_UM_GPU_PAGE_FAULT_EVENTS", 10, 40).gpu("CUDA_UM_CPU_PAGE_FAULT_EVENTS", 50, None)
    db.host("PROFILER_OVERHEAD", 5, 9, nameId=db.string("flush"), overheadType=3)
    db.host("PROFILER_OVERHEAD", 5, 9, nameId=db.string("flush"), pid=1)
    db.host("overhead", 10, 90, nameId=db.string("JIT"), overheadType=2)
    ask = read(db)
    assert ask("SELECT time_ns@, name, change FROM counters") == [
        (1, "device_bytes", 512),
        (3, "device_bytes", -512),
        (10, "gpu_page_fault_ns", 30),
        (10, "gpu_page_fault_groups", 1),
        (50, "cpu_page_faults", 1),
    ]
    assert ask("SELECT name, duration_ns FROM overheads") == [("flush", 4)]
    assert ask("SELECT name, duration_ns FROM pauses") == [("JIT", 80)]


def test_a_graph_without_nodes_counts_whole_and_says_so(read):
    db = Nsys().kernel("node", 10, 20, correlationId=1, graphNodeId=5)
    db.gpu("graph_trace", 5, 25, correlationId=1, graphId=2)
    db.gpu("graph_trace", 30, 90, correlationId=2, graphId=2)
    ask = read(db)
    assert ask("SELECT name, duration_ns FROM activities") == [("node", 10), ("[CUDA graph 2]", 60)]
    assert re.search("1 graph launch.*--cuda-graph-trace=node", warnings(ask))


def test_only_what_bears_on_the_figures_is_warned_of(read):
    db = one_kernel().host("OSRT_API", 1, 2).add("VULKAN_WORKLOAD", start=1)
    for text in ["Not all CUDA events might have been collected.", "No OpenGL events collected."]:
        db.add("DIAGNOSTIC_EVENT", globalPid=db.id(), severity=2, text=text)
    noted, unread = warnings(read(db)).splitlines()
    assert noted.endswith("noted: Not all CUDA events might have been collected.")
    assert "VULKAN_WORKLOAD has 1 row: " in unread


@pytest.mark.parametrize(
    "row",
    [
        {"end": 5},
        {"end": None},
        {"start": 0, "end": 0},
        {"end": "soon"},
        {"end": 20.5},
        {"end": 2**63 - 1},
        {"deviceId": 256},
        {"gridX": -1},
        {"streamId": 2**40},
    ],
)
def test_an_impossible_row_is_counted_and_named(read, row):
    db = one_kernel().kernel("bad", 10, 20).kernel("real", 10.0, 20.0)
    db.tables["CUPTI_ACTIVITY_KIND_KERNEL"][1] |= row
    ask = read(db)
    assert ask("SELECT name FROM activities") == [("scale",), ("real",)]
    assert ask("SELECT lost_events FROM about") == [(1,)]
    assert re.search("1 of 3 rows of CUPTI_ACTIVITY_KIND_KERNEL .* row 2$", warnings(ask))


def test_times_that_are_utc_already_stay(read):
    ask = read(Nsys().kernel("scale", EPOCH + 5, EPOCH + 9))
    assert ask("SELECT start_ns@, end_ns@ FROM activities") == [(5, 9)]


def test_nvprof_ties_a_wait_to_its_event(read):
    db = Nvprof().kernel("_Z1fi", 20, 30, 1)
    db.add("cuda_event", correlationId=2, streamId=7, eventId=9)
    db.add("synchronization", type=2, correlationId=3, streamId=8, cudaEventId=9)
    record, wait = read(db)("SELECT stream, event FROM edges ORDER BY stream")
    assert (record[0], wait[0]) == (7, 8)
    assert record[1] == wait[1] and record[1]


def test_nvprof_events(read):
    db = Nvprof().call(Nvprof.LAUNCH, 0, 10, 1, thread=-2).kernel("_Z1fi", 20, 30, 1)
    db.call(Nvprof.DRIVER_LAUNCH, 60, 10, 2, table="driver").call(99999, 70, 1)
    db.gpu("memcpy", 80, 5, copyKind=2, srcKind=3, dstKind=1, bytes=8)
    db.gpu("memcpy2", 90, 5, copyKind=10, srcKind=3, dstKind=3, bytes=9)
    db.gpu("memset", 100, 5, memoryKind=5, bytes=10).unified(1, 110, 5, 4096, target=1)
    db.kernel("never timed", 0, 0)
    db.tables["CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL"][-1] |= {"start": 0, "end": 0}
    db.timed("memory", 1, 50, memoryKind=3, bytes=64, processId=PID, deviceId=0)
    db.timed("memory", 2, 0, memoryKind=3, bytes=32, processId=PID, deviceId=0, end=0)
    db.timed("overhead", 3, 4, overheadKind=1 << 16, **db.object(0))
    db.add("synchronization", type=3, correlationId=3, streamId=7, cudaEventId=-1)
    db.add("name", name=db.string("main"), **db.object(5))
    ask = read(db)
    assert ask("SELECT name, thread, driver FROM calls") == [
        ("cudaLaunchKernel", 2**32 - 2, 0),
        ("[runtime call 99999]", 5, 0),
        ("cuLaunchKernel", 5, 1),
    ]
    assert ask("SELECT name, device, bytes, from_memory FROM activities ORDER BY start_ns") == [
        ("f(int)", 0, None, None),
        ("[CUDA memcpy DtoH]", 0, 8, "device"),
        ("[CUDA memcpy PtoP]", 0, 9, "device"),
        ("[CUDA memset]", 0, 10, "managed"),
        ("[CUDA Unified Memory memcpy HtoD]", 1, 4096, "managed"),
    ]
    assert ask("SELECT time_ns@, change FROM counters") == [(1, 64), (51, -64), (2, 32)]
    assert ask("SELECT name, duration_ns FROM overheads") == [("CUPTI buffer flush", 4)]
    assert ask("SELECT kind, stream, event FROM edges") == [("stream sync", 7, None)]
    assert ask("SELECT pid, format FROM processes") == [(PID, "nvprof")]
    assert ask("SELECT thread, name FROM threads") == [(5, "main")]
    assert ask("SELECT lost_events FROM about") == [(1,)]


def test_nvprof_markers_pair_by_id(read):
    db = Nvprof().marker(4, 1).range("step", 10, 20, domain="mine").marker(1, 40, "mark")
    db.marker(2, 50, "handed over").marker(4, 60, thread=6).marker(2, 55, "open")
    db.tables["CUPTI_ACTIVITY_KIND_MARKER"].reverse()
    ask = read(db)
    assert ask("SELECT name, start_ns@, end_ns@, domain, mark, detached, open FROM ranges") == [
        ("open", 55, 60, None, 0, 0, 1),
        ("handed over", 50, 60, None, 0, 1, 0),
        ("mark", 40, 40, None, 1, 0, 0),
        ("step", 10, 30, "mine", 0, 0, 0),
    ]
    assert "1 NVTX range" in warnings(ask)


@pytest.mark.parametrize("name", ["a?mode=rw#b%41.db", "file:x", ":memory:", "é 'q'.db"])
def test_any_name_is_read_and_the_folder_stays_as_it_was(cpu, tmp_path, name):
    path = one_kernel().save(tmp_path / "plain.db")
    query(path, "PRAGMA journal_mode = WAL")
    before = path.rename(tmp_path / name).read_bytes()
    said = cpu.run(f"report {shlex.quote(name)} --json -", cwd=tmp_path).stdout
    assert json.loads(said)["devices"][0]["kernel_ns"] == 250
    assert [(file.name, file.read_bytes()) for file in tmp_path.iterdir()] == [(name, before)]


def test_a_database_that_its_writer_holds_is_read(cpu, tmp_path):
    path = one_kernel().save(tmp_path / "held.db")
    with closing(sqlite3.connect(path)) as writer:
        writer.executescript("PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL")
        writer.executescript("CREATE TABLE later(x)")
        report = cpu.json(f"report {path}")
    assert report["devices"][0]["kernel_ns"] == 250
    assert "the journal beside it was not read" in report["warnings"][0]


def test_packed_and_piped_databases_leave_no_copy(cpu, tmp_path):
    path = one_kernel().save(tmp_path / "plain.db")
    query(path, "PRAGMA journal_mode = WAL")
    (packed := tmp_path / "packed").write_bytes(gzip.compress(path.read_bytes()))
    (scratch := tmp_path / "scratch").mkdir()
    assert cpu.but(TMPDIR=scratch).json(f"report {packed}")["devices"][0]["kernel_ns"] == 250
    with subprocess.Popen(["cat", path], stdout=subprocess.PIPE) as cat:
        said = cpu.but(TMPDIR=scratch).run("report - --json -", stdin=cat.stdout).stdout
    assert json.loads(said)["devices"][0]["kernel_ns"] == 250
    assert list(scratch.iterdir()) == []
    assert "(TMPDIR)" in cpu.but(TMPDIR=scratch / "absent").refusal(f"report {packed}")


def test_a_database_that_is_no_trace_is_refused_or_passed_over(cpu, tmp_path):
    query(tmp_path / "a.db", "CREATE TABLE StringTable(x)")
    query(tmp_path / "b.db", "CREATE VIEW StringIds AS SELECT 1 AS id, 'x' AS value")
    cpu.run(f"report {one_kernel().save(tmp_path / 'c.db')} --sqlite {tmp_path / 'd.db'}")
    for name in "ab":
        assert "but no trace" in cpu.refusal(f"report {tmp_path / name}.db")
    assert "truekern's own export" in cpu.refusal(f"report {tmp_path / 'd.db'}")
    report = cpu.json(f"report {tmp_path}")
    assert (len(report["processes"]), len(report["warnings"])) == (1, 3)


def test_a_session_without_cuda_says_so(cpu, tmp_path):
    report = cpu.json(f"report {Nsys().host('OSRT_API', 1, 2).save(tmp_path / 'a.db')}")
    assert report["devices"] == []
    assert "--trace=cuda" in report["warnings"][0]


def test_damage_is_placed(cpu, tmp_path):
    whole = (path := one_kernel().save(tmp_path / "a.db")).read_bytes()
    for content, cause in [
        (whole[:50], "byte 50: the database is cut short"),
        (whole[:5000], f"byte 5000: the database is cut short; its header says {len(whole)}"),
        (whole[:100] + bytes(len(whole) - 100), "list of tables: "),
        (whole[:-4096] + bytes(4096), "table CUPTI_ACTIVITY_KIND_KERNEL, row 1: "),
    ]:
        path.write_bytes(content)
        assert f"{path}, {cause}" in cpu.refusal(f"report {path}")


def test_a_missing_column_and_a_huge_name_are_refused(cpu, tmp_path):
    lacking = Nsys().add("kernel", start=1).save(tmp_path / "a.db")
    assert "KERNEL: it has no column 'end'" in cpu.refusal(f"report {lacking}")
    huge = Nsys().kernel("k" * (2**20 + 1), 1, 2).save(tmp_path / "b.db")
    assert "row 1: a name is longer than the limit" in cpu.refusal(f"report {huge}")


def test_names_stay_text_in_the_export(read):
    name = "x'); DROP TABLE names; --\n\"é"
    ask = read(Nsys().kernel(name, 1, 2))
    assert ask("SELECT name FROM activities") == [(name,)]
    assert ask("PRAGMA integrity_check") == [("ok",)]
