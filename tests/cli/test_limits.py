"""Input past a limit is refused for that reason, under a cap on memory that it would break.

The sanitizers reserve terabytes of addresses, so they run these without the cap."""

import gzip
import json
import resource
import struct
import zlib

import pytest
from cli.test_json_text import zstd
from cli.test_tkn import HEAD, SAMPLE, sealed
from support.configs import RANGED, call, operator, ranged, save, tensor, value
from support.databases import Nsys
from support.programs import BUILD, warned
from support.trace_events import STEP, document

MIB = 1 << 20
OPEN_EVENT = b'[{"ph": "X", "ts": 1, "dur": 1, "args": '
FORGET, SPAN_FORM, SPAN = b"\0", b"\3\0\0\0\0\0", b"\7\0\0\0\0"


def capped(mib=400):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (mib * MIB, mib * MIB))

    return {} if "sanitize" in BUILD.name else {"preexec_fn": cap}


@pytest.fixture
def refusal(cpu, tmp_path):
    """`content` is bytes, or the size of a file of zeros that takes no disk."""

    def run(line, content=b""):
        with (tmp_path / "input").open("wb") as file:
            file.truncate(content) if isinstance(content, int) else file.write(content)
        return cpu.run(line, 2, cwd=tmp_path, **capped()).stderr

    return run


def gzip_bomb(head, filler, mib=1024):
    """Members follow one another, so a mebibyte need be packed only once."""
    return gzip.compress(head) + gzip.compress(filler * (MIB // len(filler))) * mib


def zstd_bomb(head, byte=b" "):
    return zstd(head, *[2**17] * 10**5).replace(b"\x02\x00\x10 ", b"\x02\x00\x10" + byte)


def many_processes(count):
    calls = (b'{"ph":"X","cat":"cpu_op","pid":%d,"ts":1,"dur":1}' % pid for pid in range(count))
    return b"[" + b",".join(calls) + b"]"


def recording_of(records):
    return SAMPLE.read_bytes()[:HEAD] + sealed(records)


TRACES = {
    "gzip of blanks": (lambda: gzip_bomb(b'{"traceEvents": [', b" "), "500 times its size"),
    "zstd of a database": (lambda: zstd_bomb(b"SQLite format 3\0"), "500 times its size"),
    "gzip of records": (
        lambda: gzip_bomb(recording_of(FORGET), sealed(SPAN_FORM + SPAN * 9000 + FORGET * 10**6)),
        "500 times its size",
    ),
    "arrays": (lambda: gzip_bomb(OPEN_EVENT, b"["), "limit of 128"),
    "objects": (lambda: gzip_bomb(b"{", b'"a":{'), "limit of 128"),
    "string": (lambda: gzip_bomb(OPEN_EVENT + b'"', b"x"), "limit of 8 MiB"),
    "event": (
        lambda: gzip_bomb(OPEN_EVENT + b"[", b'"a", 1.5, "text", {}, ' * 3 + b"123456789,"),
        "limit of 64 MiB",
    ),
    "text above": (lambda: gzip_bomb(b"", b"a line\n"), "limit of 1 MiB"),
    "JSON above": (lambda: gzip_bomb(b"", b'{"loss": 1}\n'), "limit of 1 MiB"),
    "processes": (lambda: many_processes(65537), "65535"),
    "stack": (lambda: recording_of(b"\5\x81\1"), "a stack that is too deep"),
}


@pytest.mark.parametrize("kind", TRACES)
def test_a_trace(refusal, kind):
    make, cause = TRACES[kind]
    assert cause in refusal("report input", make())


def test_text_above_a_trace_may_reach_the_limit(reader):
    assert reader.summary("x" * (MIB - 1) + "\n" + document(STEP))["events"] == len(STEP)
    assert "limit of 1 MiB" in reader.refusal("x" * MIB + "\n" + document(STEP))


def test_a_name_in_a_database(refusal, tmp_path):
    content = Nsys().kernel("k" * (MIB + 1), 1, 2).save(tmp_path / "a.db").read_bytes()
    assert "a name is longer than the limit" in refusal("report input", content)


def test_a_chunks_length_is_not_believed(cpu, tmp_path):
    head = struct.pack("<II", 2**32 - 1, zlib.crc32(b""))
    (tmp_path / "a.tkn").write_bytes(SAMPLE.read_bytes() + head)
    said = cpu.run(f"report {tmp_path}/a.tkn --json -", **capped()).stdout
    assert warned(json.loads(said), "is damaged after byte")


def test_a_trace_that_fits_the_cap_is_read(cpu, tmp_path):
    """Its table would pass the cap if it grew in leaps, as it does with none."""
    (tmp_path / "a.tkn").write_bytes(recording_of(SPAN_FORM) + sealed(SPAN * 200_000) * 8)
    said = cpu.run(f"report {tmp_path}/a.tkn --json -", **capped(250)).stdout
    assert json.loads(said)["events"] == 1_600_000


@pytest.mark.parametrize(
    "line, limit",
    [
        ("bench --config input --list", "64.00 MiB"),
        ("compare input input", "1.000 GiB"),
        ("compare --base true --new true --accept input", "16.00 MiB"),
        ("bench input --kernel k --grid 1 --block 1", "256.0 MiB"),
    ],
)
def test_a_huge_file(refusal, line, limit):
    assert f"input is larger than the limit of {limit}" in refusal(line, 1 << 40)


def test_a_huge_file_of_a_profilers_options(refusal, tmp_path):
    config = save(tmp_path, {"torch.add": operator(call(tensor(2), tensor(2)))})
    line = f"bench {config} -d cpu --ncu --ncu-bin true --ncu-args-file input"
    assert "input is larger than the limit of 1.000 MiB" in refusal(line, 1 << 40)


def test_a_file_without_end(refusal):
    assert "larger than the limit" in refusal("bench --config /dev/zero --list")
    assert "not the start of a trace" in refusal("report /dev/zero")


@pytest.mark.parametrize("line", ["bench --config input --list", "compare input input"])
def test_deep_json(refusal, line):
    assert "limit of 2048 levels" in refusal(line, b'{"a":' * MIB)


def nested(depth):
    return value([nested(depth - 1)], "tuple") if depth else value(1)


@pytest.mark.parametrize(
    "args, cause",
    [
        ([ranged(tensor(*[[1, 2**62]] * 8))], "the limit is 100000"),
        ([ranged(value([True, False], "bool"))] * 2000, "the limit is 100000"),
        ([ranged(tensor([1, 99999])), value("x" * 20000)], "limit of 1 GiB"),
        ([nested(40)], "nest"),
    ],
)
def test_a_config(refusal, args, cause):
    config = json.dumps({"torch.add": operator(call(*args), **RANGED)})
    assert cause in refusal("bench --config input --list", config.encode())


KERNEL = "bench input --kernel k --block 1"


@pytest.mark.parametrize(
    "line, cause",
    [
        ("bench add n=1..4e18", "at most 100000 cases"),
        ("bench spin us=0.001..60e6+0.001", "at most 100000 cases"),
        ("bench bmm batch=1..99999 m=1..99999 n=1..99999 k=1..99999", "at most 100000 cases"),
        ("bench add n=" + ",".join(["1..99999"] * 10000), "at most 100000 cases"),
        ("tune gemm m=1..1000 n=1..1000 k=1 --device cpu", "at most 100000 cases"),
        ("bench add n=1 --samples 1G", "limited to 10000000"),
        (f"{KERNEL} --grid {'(' * 100000}1", "nests"),
        (f"{KERNEL} --grid 1 {'--arg i32=1 ' * 257}", "256"),
        ("overlap " + "'spin us=1' " * 9, "8 workloads"),
    ],
    ids=lambda text: text[:40],
)
def test_a_command_line(refusal, line, cause):
    assert cause in refusal(line, b"__global__ void k() {}")
