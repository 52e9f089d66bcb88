"""`truekern report` on other people's traces, against the figures that come with them."""

import re

import pytest
from support.databases import COUNTS, EXPECTED, FIGURES, PUBLIC, check_devices, needs_answers

pytestmark = needs_answers

WHOLE_RUNS = sorted({name.split("/")[0] for name in COUNTS})


def path_of(name):
    (path,) = [PUBLIC / name] if (PUBLIC / name).is_dir() else PUBLIC.glob(f"{name}.*.gz")
    return path


def total(rows, key):
    return sum(row[key] for row in rows)


def test_every_trace_has_its_figures():
    traces = [*PUBLIC.rglob("*.json.gz"), *PUBLIC.rglob("*.sqlite.gz")]
    assert traces
    assert sorted(map(path_of, COUNTS)) == sorted(traces)


@pytest.mark.parametrize("name", COUNTS)
def test_direct_counts_to_the_nanosecond(cpu, name):
    summary = cpu.json(f"report {path_of(name)}")
    check_devices(sorted(summary["devices"], key=lambda device: device["id"]), COUNTS[name])
    assert summary["lost_events"] == 0
    kernels = [row for row in summary["activities"] if row["kind"] == "kernel"]
    assert total(kernels, "total_ns") == total(COUNTS[name], "kernel_ns")
    assert total(summary["streams"], "kernel_ns") == total(COUNTS[name], "kernel_ns")
    assert total(summary["copies"], "calls") == total(COUNTS[name], "copies")
    assert total(summary["families"], "total_ns") == total(summary["activities"], "total_ns")
    unknown = [row for row in summary["families"] if row["name"] == "other"]
    assert total(unknown, "total_ns") <= 0.02 * total(summary["families"], "total_ns")


def test_a_folder_of_ranks(cpu):
    ranks = [name for name in COUNTS if name.startswith("param_dlrm_8rank/")]
    summary = cpu.json(f"report {PUBLIC}/param_dlrm_8rank")
    expected = [COUNTS[name][0] | {"rank": int(name[-1])} for name in ranks]
    check_devices(summary["devices"], expected)
    assert summary["warnings"] == []
    alone = cpu.json(f"report {PUBLIC}/param_dlrm_8rank --rank 3")
    check_devices(alone["devices"], expected[3:4])


def test_kernels_equal_tensorboards(cpu):
    runs = re.findall(r"^ +(workers\d): (\d+) names; (.*)$", EXPECTED, re.M)
    assert len(runs) == 2
    for run, names, leaders in runs:
        rows = cpu.json(f"report {path_of(f'kineto2021_resnet50_{run}')}")["activities"]
        assert sum(row["kind"] == "kernel" for row in rows) == int(names)
        for row, leader in zip(rows[:3], leaders.split("; "), strict=True):
            name, calls, us = leader.replace(",", "").split()
            assert name in row["name"]
            assert (row["calls"], row["total_ns"]) == (int(calls), 1000 * int(us))


def test_operators_equal_tracelens(cpu):
    rows = cpu.json(f"report {path_of('tracelens_h100_bert_small')}")["operators"]
    expected = re.findall(r"(aten::\w+) (\d+), (\d+)\.(\d{3})", EXPECTED)
    for row, (name, calls, us, ns) in zip(rows[:4], expected, strict=True):
        assert (row["name"], row["calls"]) == (name, int(calls))
        # TraceLens adds floating-point microseconds.
        assert abs(row["gpu_ns"] - int(us + ns)) <= 2


@pytest.mark.parametrize("name", ["hta_nccl_a100", "tracelens_h100_qwen05b", "nvprof_pyprof_lm"])
def test_two_halves_of_time_make_the_whole(cpu, name):
    whole = cpu.json(f"report {path_of(name)}")
    middle = whole["duration_ns"] - whole["devices"][0]["span_ns"] // 2
    halves = [cpu.json(f"report {path_of(name)} --{end} {middle}ns") for end in ("to", "from")]
    devices = [half["devices"][0] for half in halves]
    for key in FIGURES[:4]:
        assert total(devices, key) == COUNTS[name][0][key]
    left_out = halves[0]["filter"]["activity_ns_left_out"]
    assert left_out == total(halves[1]["activities"], "total_ns")


def test_a_range_filter_keeps_what_the_range_table_counts(cpu):
    trace = path_of("hta_nccl_a100")
    (row,) = [row for row in cpu.json(f"report {trace}")["ranges"] if "backward" in row["name"]]
    for option, key in [("", "process_gpu_ns"), ("--same-thread", "gpu_ns")]:
        kept = cpu.json(f"report {trace} --range '{row['name']}' {option}")
        assert total(kept["activities"], "total_ns") == row[key] > 0


@pytest.mark.parametrize("name", WHOLE_RUNS)
@pytest.mark.parametrize(("width", "options"), [(60, ""), (80, "--by all --top 100")])
def test_tables_fit_the_terminal(cpu, name, width, options):
    text = cpu.but(COLUMNS=width).run(f"report {path_of(name)} {options}").stdout
    tables = text.partition("\n\n")[2].splitlines()
    assert tables
    assert [line for line in tables if len(line) > width] == []
