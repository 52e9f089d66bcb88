"""JSON traces as they are really saved, cut and damaged."""

import gzip
import json
import re
import struct

import pytest
from support.trace_events import STEP, document, figures, span, work

CLEAN = document(STEP)
BYTES = CLEAN.encode()


def zstd(*parts):
    """A frame with a block for each part: bytes as they are, or a count of blanks."""
    frame = [b"\x28\xb5\x2f\xfd\x00\x38"]
    for place, part in enumerate(parts, 1):
        repeated = isinstance(part, int)
        header = (part if repeated else len(part)) << 3 | repeated << 1 | (place == len(parts))
        frame += [struct.pack("<I", header)[:3], b" " if repeated else part]
    return b"".join(frame)


SAME = {
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "utf-32 big-endian": ("\ufeff" + CLEAN).encode("utf-32-be"),
    "utf-32": CLEAN.encode("utf-32"),
    "unescaped": CLEAN.replace("\\u00f6\\u00df", "öß").encode("utf-16"),
    "gzip": gzip.compress(BYTES),
    "gzip in two members": gzip.compress(BYTES[:99]) + gzip.compress(BYTES[99:]),
    "zstd": zstd(BYTES[:1], 1000, BYTES[1:]),
    "zstd in two frames": zstd(BYTES[:99]) + zstd(BYTES[99:]),
    "sorted keys": json.dumps(json.loads(CLEAN), sort_keys=True, separators=(",", ":")),
    "bare array": json.dumps(STEP),
    "output above": "[INFO] go\n{'loss': 1}\n" + '{"loss": 2}\n' + CLEAN,
    "much output above": "step done\n" * 50000 + CLEAN,
    "zeros after": CLEAN + "\0" * 100,
    "trailing commas": CLEAN.replace("\n ]", ",\n ],").replace("\n   }", ",\n   }"),
    "leading comma": CLEAN.replace('"args": {', '"args": { ,'),
    "missing values": CLEAN.replace('"bytes"', '"a": , "b": {"c": }, "bytes"'),
    "not numbers": CLEAN.replace('"bytes"', '"a": inf, "b": [-nan, NaN, -Infinity], "bytes"'),
    "quotes in args": CLEAN.replace('"bytes"', '"a": ""[0, 1]"", "b": ["x"y", ""], "bytes"'),
    "path above": CLEAN.replace('"schemaVersion"', '"traceName": "C:\\logs\\", "schemaVersion"'),
}


@pytest.mark.parametrize("form", SAME)
def test_other_forms_read_the_same(reader, form):
    summary = reader.summary(SAME[form])
    assert summary["warnings"] == []
    assert figures(summary) == figures(reader.summary(CLEAN))


BARE_NAMES = [
    'lib = Library("_test", "IMPL")\n(1): <module>',
    '{"device": "cpu", "dtype": "float32"}(12): run',
    '"""A docstring."""(1): <module>',
    "torch\\nn\\modules\\linear.py(114): forward",
    "C:\\folder\\",
    "config.py(0): \x01\x1f",
]


@pytest.mark.parametrize("name", BARE_NAMES)
def test_names_that_kineto_did_not_escape(reader, name):
    """There are enough to cross the edge of the reader's window at several places."""
    events = [span("python_function", "NAME", ts, 1) for ts in range(6000)]
    summary = reader.summary(document([*events, work("k", 1, 2)]).replace("NAME", name))
    assert [(row["name"], row["calls"]) for row in summary["functions"]] == [(name, 6000)]
    assert summary["devices"][0]["kernel_ns"] == 2000


def test_a_cut_file_gives_its_whole_events(reader):
    head, event = '{"traceEvents": [', json.dumps(work("k", 1.25, 2, args={"a": [True, "b\\"]}))
    text = f'{head}{event}, {event}], "rank": 10}}'
    for length in range(len(head) + len(event) - 2, len(text)):
        summary = reader.summary(text[:length])
        whole = text[:length].count(event)
        assert sum(device["kernels"] for device in summary["devices"]) == whole
        assert summary["processes"][0]["cut"]
        assert f"cut short at byte {length}" in summary["warnings"][0]


def test_a_cut_gzip(reader):
    packed = gzip.compress(document([work("k", ts * 7, 1) for ts in range(9000)]).encode())
    summary = reader.summary(packed[: len(packed) // 2])
    assert 3000 < summary["devices"][0]["kernels"] < 6000 and summary["processes"][0]["cut"]
    assert reader.summary(packed[:-4])["processes"][0]["cut"]


def test_a_cut_zstd(reader):
    at = BYTES.index(b"cudaMemcpyAsync")
    summary = reader.summary(zstd(BYTES[:at], BYTES[at:])[: at + 12])
    assert (summary["devices"][0]["kernels"], summary["devices"][0]["copies"]) == (1, 0)
    assert f"cut short at byte {at}" in summary["warnings"][0]


@pytest.mark.parametrize(
    "text, cause",
    [
        ('{"results": [1]}', 'no "traceEvents"'),
        ("[]", "no trace"),
        ('[{"a": 1}]', 'has no "ph"'),
        ('{"schemaVersion": 1, "devi', "cut short before any trace event"),
        ('{"traceEvents": 5}', 'line 1, column 17 (byte 16): "traceEvents" is not an array'),
        ('{"traceEvents": [\n7]}', "line 2, column 1 (byte 18): expected an event"),
        ('[{"ph": "X",\n "ts": 12x3}]', "line 2, column 10 (byte 22): expected ',' or '}'"),
        ('[{"ph": "X", "ts": 1.}]', "expected a digit"),
        ('[{"ph": "X", "ts": soon}]', "expected a value"),
        ('[{"ph": "X", ts: 1}]', "expected a key in quotes"),
        ('[{"name": "a" "ph": "X"}, {"name": "b", "ph": "X"}]', "column 15"),
        ('[{"name": "a, "ph": "X", "ts": 1}, {"name": "b", "ph": "X"}]', "column 16"),
        (CLEAN + CLEAN, "other text follows the end of the trace"),
        ("log\n" * 400000, "not the start of a trace"),
        (CLEAN.encode("utf-16")[:200] + b"\x00\xdc" * 9, "damaged"),
        (gzip.compress(BYTES, mtime=0)[:-8] + bytes(8), "gzip data is damaged"),
        (zstd(BYTES) + b"more than a frame", "zstd data is damaged"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_refusals_say_where_and_why(reader, text, cause):
    message = reader.refusal(text)
    assert str(reader.path) in message and "byte" in message and cause in message


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le"])
def test_wide_text_needs_a_byte_order_mark(reader, encoding):
    assert "byte order mark" in reader.refusal(CLEAN.encode(encoding))


def test_the_position_of_a_late_fault(reader):
    text = document([work("k", ts, 1) for ts in range(9000)]).replace('"ts": 8000', '"ts": ?')
    at = text.index("?")
    line = text.count("\n", 0, at) + 1
    assert f"line {line}, column 10 (byte {at})" in reader.refusal(text)


def test_limits(reader):
    def holding(value):
        return f'[{{"ph": "X", "cat": "kernel", "ts": 1, "dur": 1, "more": {value}}}]'

    assert reader.summary(holding("[" * 127 + "]" * 127))["events"] == 1
    for depth in (128, 10**6):
        message = reader.refusal(holding("[" * depth))
        assert "(byte 184)" in message and "limit of 128" in message
    assert reader.summary(holding(json.dumps("x" * 2**23)))["events"] == 1
    message = reader.refusal(holding(json.dumps("x" * (2**23 + 1))))
    assert "(byte 57)" in message and "limit of 8 MiB" in message
    message = reader.refusal(holding("[" + " " * 2**26 + "]"))
    assert "(byte 1)" in message and "limit of 64 MiB" in message


def test_a_file_that_unpacks_without_end_is_refused_early(reader):
    message = reader.refusal(zstd(b'{"traceEvents": [', *[2**17] * 10**5))
    assert str(reader.path) in message and "limit of 500 times its size" in message
    assert int(re.search(r"near byte (\d+)", message)[1]) < 10**4


def test_a_folder_passes_over_other_json_but_not_a_damaged_trace(cpu, tmp_path):
    (tmp_path / "config.json").write_text('{"rank": 1}')
    (tmp_path / "rank0.json").write_text(CLEAN)
    summary = cpu.json(f"report {tmp_path}")
    assert len(summary["processes"]) == 1 and "config.json" in summary["warnings"][0]
    (tmp_path / "rank1.json").write_text(CLEAN.replace('"dur": 5', '"dur": ?'))
    assert "rank1.json, line" in cpu.refusal(f"report {tmp_path}")


def test_the_copies_in_a_folder_of_jax_count_once(cpu, tmp_path):
    run = tmp_path / "plugins/profile/2025_01_01_00_00_00"
    run.mkdir(parents=True)
    (run / "perfetto_trace.json.gz").write_bytes(gzip.compress(BYTES))
    alone = cpu.json(f"report {tmp_path}")
    (run / "host.trace.json.gz").write_bytes(gzip.compress(BYTES))
    (run / "host.xplane.pb").write_bytes(b"\x0a\x00")
    together = cpu.json(f"report {tmp_path}")
    assert (figures(together), together["warnings"]) == (figures(alone), [])


def test_a_stream_that_is_cut_before_its_first_byte_is_not_called_empty(cpu, tmp_path):
    (path := tmp_path / "trace.gz").write_bytes(gzip.compress(b"[]")[:10])
    assert "cut short" in cpu.refusal(f"report {path}")
