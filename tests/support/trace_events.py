"""Small Trace Event files, and what truekern makes of them."""

import json
import sqlite3
from contextlib import closing

HOST = 500
FIGURES = ["devices", "streams", "activities", "copies", "api", "ranges", "marks", "operators"]


def span(category, name, ts, dur, args=None, pid=HOST, tid=HOST):
    event = {"ph": "X", "cat": category, "name": name, "pid": pid, "tid": tid, "ts": ts, "dur": dur}
    return {key: value for key, value in event.items() if value is not None} | {"args": args or {}}


def work(name, ts, dur, correlation=0, args=None, category="kernel", device=0, stream=7):
    common = {"device": device, "stream": stream, "correlation": correlation}
    return span(category, name, ts, dur, common | (args or {}), device, stream)


def call(name, ts, correlation, args=None, **row):
    return span("cuda_runtime", name, ts, 2, {"correlation": correlation} | (args or {}), **row)


def memory(ts, change, total=None, kind=1):
    args = {"Device Type": kind, "Device Id": 0, "Bytes": change, "Total Allocated": total}
    return {"ph": "i", "name": "[memory]", "pid": HOST, "tid": HOST, "ts": ts, "args": args}


def naming(kind, name, pid, tid=0):
    return {"ph": "M", "name": f"{kind}_name", "pid": pid, "tid": tid, "args": {"name": name}}


def document(events, **members):
    return json.dumps({"schemaVersion": 1, "traceEvents": events, **members}, indent=1)


STEP = [
    span("user_annotation", "ProfilerStep#1", 100, 90.5),
    span("cpu_op", "aten::mm", 110, 20, {"External id": 3}),
    call("cudaLaunchKernel", 112.25, 9, {"External id": 3}),
    work("größe<float>", 120.001, 33.333, 9, {"grid": [4, 2, 1], "block": [64, 1, 1]}),
    call("cudaMemcpyAsync", 140, 10),
    work("Memcpy DtoH (Device -> Pageable)", 160, 5, 10, {"bytes": 64}, "gpu_memcpy"),
]


def figures(summary):
    return {key: summary[key] for key in FIGURES}


class Reader:
    """Runs `truekern report` on one file at a time."""

    def __init__(self, machine, folder):
        self.machine, self.folder, self.path = machine, folder, folder / "trace.json"

    def write(self, content, **members):
        if isinstance(content, list):
            content = document(content, **members)
        self.path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return self.path

    def summary(self, content, **members):
        return self.machine.json(f"report {self.write(content, **members)}")

    def refusal(self, content):
        return self.machine.refusal(f"report {self.write(content)}")

    def rows(self, query):
        """Asks of the events of the file last read."""
        database = self.folder / "events.sqlite"
        self.machine.run(f"report {self.path} --sqlite {database}")
        with closing(sqlite3.connect(database)) as connection:
            return connection.execute(query).fetchall()
