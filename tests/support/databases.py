"""Small databases in the forms of Nsight Systems and nvprof."""

import re
import sqlite3
import struct
from contextlib import closing

from support.programs import ROOT, needs_shared

PUBLIC = ROOT.parent / "shared/data/traces"
ANSWERS = PUBLIC / "EXPECTED.txt"
needs_public, needs_answers = needs_shared(PUBLIC), needs_shared(ANSWERS)

FIGURES = ["kernels", "copies", "memsets", "kernel_ns", "busy_ns", "span_ns"]
EXPECTED = ANSWERS.read_text() if ANSWERS.exists() else ""


def direct_counts():
    """For each trace of Part C, each of its devices' id (where given) and figures."""
    traces = {}
    for line in EXPECTED.partition("C. DIRECT COUNTS")[2].splitlines():
        if found := re.fullmatch(r"(\S+)(?: dev(\d+))?((?: +\d+){6})", line):
            figures = dict(zip(FIGURES, map(int, found[3].split()), strict=True))
            traces.setdefault(found[1], []).append(
                figures | ({"id": int(found[2])} if found[2] else {})
            )
        elif found := re.fullmatch(r"(\S+) +no GPU events", line):
            traces[found[1]] = []
    return traces


COUNTS = direct_counts()


def check_devices(found, expected):
    assert len(found) == len(expected)
    for device, figures in zip(found, expected, strict=True):
        assert {key: device[key] for key in figures} == figures


EPOCH = 1_700_000_000_000_000_000
PID = 40


def query(path, sql):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(sql).fetchall()


class Database:
    """A table has the columns that its rows name. One in lower case is a kind of CUPTI record."""

    def __init__(self):
        self.tables = {}
        self.strings = {}

    def string(self, text):
        return self.strings.setdefault(text, len(self.strings) + 1)

    def add(self, table, **row):
        name = f"CUPTI_ACTIVITY_KIND_{table.upper()}" if table.islower() else table
        self.tables.setdefault(name, []).append(row)
        return self

    def save(self, path):
        table, key = self.STRINGS
        strings = [{key: id, "value": text} for text, id in self.strings.items()]
        with closing(sqlite3.connect(path)) as connection, connection:
            for name, rows in ({table: strings} | self.tables).items():
                columns = sorted({column for row in rows for column in row}) or ["unused"]
                connection.execute(f"CREATE TABLE {name}({', '.join(columns)})")
                connection.executemany(
                    f"INSERT INTO {name} VALUES({', '.join('?' * len(columns))})",
                    [[row.get(column) for column in columns] for row in rows],
                )
        return path


def launch(grid=1, block=32, registers=8, static=0, dynamic=0):
    return {
        **{"gridX": grid, "gridY": 1, "gridZ": 1, "blockX": block, "blockY": 1, "blockZ": 1},
        "registersPerThread": registers,
        "staticSharedMemory": static,
        "dynamicSharedMemory": dynamic,
    }


class Nsys(Database):
    STRINGS = "StringIds", "id"

    def __init__(self):
        super().__init__()
        self.add("TARGET_INFO_SESSION_START_TIME", utcEpochNs=EPOCH)

    @staticmethod
    def id(pid=PID, thread=0):
        return 1 << 48 | pid << 24 | thread

    def gpu(self, table, start, end, pid=PID, **row):
        place = {"globalPid": self.id(pid), "deviceId": 0, "contextId": 1, "streamId": 7}
        return self.add(table, start=start, end=end, **place | row)

    def kernel(self, name, start, end, **row):
        return self.gpu("kernel", start, end, **{"demangledName": self.string(name)} | row)

    def host(self, table, start, end, pid=PID, thread=5, **row):
        return self.add(table, start=start, end=end, globalTid=self.id(pid, thread), **row)

    def call(self, name, start, end, **row):
        return self.host("runtime", start, end, nameId=self.string(name), **row)


class Nvprof(Database):
    """Its methods take a start after EPOCH, and a duration."""

    STRINGS = "StringTable", "_id_"
    MALLOC, MEMCPY, EVENT_QUERY, LAUNCH, GRAPH_LAUNCH = 20, 31, 138, 211, 311
    DRIVER_LAUNCH = 307

    def __init__(self):
        super().__init__()
        self.tables["CUPTI_ACTIVITY_KIND_RUNTIME"] = []
        self.add("device", id=0, name=self.string("Tesla V100-SXM2-16GB"))
        self.markers = 0

    @staticmethod
    def object(thread):
        return {"objectKind": 2, "objectId": struct.pack("<III", PID, thread, 0)}

    def timed(self, table, start, ns, **row):
        return self.add(table, **{"start": EPOCH + start, "end": EPOCH + start + ns} | row)

    def gpu(self, table, start, ns, correlation=0, **row):
        place = {"deviceId": 0, "contextId": 1, "streamId": 7, "correlationId": correlation}
        return self.timed(table, start, ns, **place | row)

    def kernel(self, name, start, ns, correlation=0, **row):
        row = launch() | {"name": self.string(name)} | row
        return self.gpu("concurrent_kernel", start, ns, correlation, **row)

    def call(self, cbid, start, ns, correlation=0, table="runtime", thread=5):
        ids = {"processId": PID, "threadId": thread, "correlationId": correlation}
        return self.timed(table, start, ns, cbid=cbid, **ids)

    def marker(self, flags, time, name="", domain="", thread=5):
        self.markers += flags != 4
        names = {"name": name and self.string(name), "domain": domain and self.string(domain)}
        row = {key: id or 0 for key, id in names.items()} | self.object(thread)
        return self.add("marker", flags=flags, timestamp=EPOCH + time, id=self.markers, **row)

    def range(self, name, start, ns, domain="", thread=5):
        return self.marker(2, start, name, domain, thread).marker(4, start + ns, thread=thread)

    def unified(self, kind, start, ns, value, source=0, target=0):
        row = {"counterKind": kind, "value": value, "srcId": source, "dstId": target}
        return self.timed("unified_memory_counter", start, ns, processId=PID, **row)
