"""What must hold of any events, tried on seeded random ones."""

import json
import random
from collections import Counter

import pytest
from cli.test_explain_rules import FAULTS
from support.databases import Nsys
from support.simulation import Simulation
from support.trace_events import call, figures, memory, span, work

SEEDS = range(12)
CALLS = ["cudaLaunchKernel"] * 3 + ["cudaMemcpyAsync", "cudaStreamSynchronize", "cudaMalloc"]
WORK = [(name, "kernel") for name in ("gemm", "relu<float>", 'a "b"\\', "ncclKernel_AllReduce")]
WORK += [("Memcpy HtoD (Pageable -> Device)", "gpu_memcpy"), ("Memset (Device)", "gpu_memset")]
TABLES = ["activities", "calls", "ranges", "operators", "counters"]


def random_events(seed):
    """Odd seeds have a coarse clock, so that many events start or end together."""
    chance, tick = random.Random(seed), 5000 if seed % 2 else 1

    def us(most):
        return chance.randrange(most * 1000 // tick) * tick / 1000

    events = []
    for link in range(1, chance.choice([8, 200])):
        start, thread = 100 + us(2000), chance.choice([1, 2])
        events.append(call(chance.choice(CALLS), round(start, 3), link, tid=thread))
        for _ in range(chance.choice([0, 1, 1, 2])):
            name, category = chance.choice(WORK)
            shape = {"bytes": chance.choice([4, 1 << 20]), "grid": [chance.randrange(1, 4), 1, 1]}
            place = {"device": chance.randrange(2), "stream": chance.randrange(7, 10)}
            times = round(start + us(50), 3), us(60)
            events.append(work(name, *times, link, shape, category, **place))
        if chance.random() < 0.3:
            category, name = chance.choice(["user_annotation", "cpu_op"]), chance.choice("abc")
            events.append(span(category, name, round(start - us(20), 3), us(200), tid=thread))
    return events


def ns(us):
    return round(us * 1000)


def intervals(events, device):
    on_gpu = [event for event in events if event["args"].get("device") == device]
    return sorted((ns(e["ts"]), ns(e["ts"]) + ns(e["dur"]), e["cat"]) for e in on_gpu)


def union_ns(sorted_intervals):
    total = reached = 0
    for start, end, _ in sorted_intervals:
        total += max(0, end - max(start, reached))
        reached = max(reached, end)
    return total


def shuffled(events, seed):
    return random.Random(seed).sample(events, len(events))


@pytest.mark.parametrize("seed", SEEDS)
def test_times_add_up(reader, seed):
    events = random_events(seed)
    summary = reader.summary(events)
    assert {device["id"] for device in summary["devices"]} == {
        device for device in (0, 1) if intervals(events, device)
    }
    for device in summary["devices"]:
        own = intervals(events, device["id"])
        assert device["busy_ns"] == union_ns(own)
        assert device["span_ns"] == max(end for _, end, _ in own) - own[0][0]
        assert device["kernel_ns"] == sum(end - start for start, end, of in own if of == "kernel")
    everything = intervals(events, 0) + intervals(events, 1)
    assert sum(row["total_ns"] for row in summary["activities"]) == sum(
        end - start for start, end, _ in everything
    )
    assert {row["name"]: row["calls"] for row in summary["api"]} == Counter(
        event["name"] for event in events if event["cat"] == "cuda_runtime"
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_order_does_not_change_a_report(reader, seed):
    events = random_events(seed)
    assert reader.summary(shuffled(events, seed)) == reader.summary(events)


@pytest.mark.parametrize("seed", SEEDS)
def test_order_does_not_change_an_explanation(explain, reader, seed):
    events = random_events(seed)
    assert explain(reader.write(shuffled(events, seed))) == explain(reader.write(events))


@pytest.mark.parametrize("step", [step for _, step, _ in FAULTS])
def test_nor_that_of_a_program_timed_in_whole_microseconds(explain, reader, step):
    events = [
        event
        | {"ts": round(event["ts"]), "dur": round(event["ts"] + event["dur"]) - round(event["ts"])}
        for event in Simulation().loop(lambda sim: step(sim, False), 8).events
    ]
    assert explain(reader.write(shuffled(events, 1))) == explain(reader.write(events))


@pytest.mark.parametrize("seed", SEEDS[:4])
def test_the_clocks_origin_does_not_matter(reader, seed):
    events = random_events(seed)
    later = [event | {"ts": round(event["ts"] + 1e9, 3)} for event in events]
    assert figures(reader.summary(later)) == figures(reader.summary(events))


@pytest.mark.parametrize("seed", SEEDS[:6])
def test_the_perfetto_export_reads_back_as_the_same_events(cpu, reader, seed):
    def rows():
        return [Counter(reader.rows(f"SELECT * FROM {table}")) for table in TABLES]

    reader.write([*random_events(seed), memory(150, 64, 64), memory(300, -32, 32)])
    before = rows()
    reader.write(cpu.run(f"report {reader.path} --perfetto -").stdout)
    assert before[0] and rows() == before


@pytest.mark.parametrize("seed", SEEDS[:4])
def test_a_database_of_the_same_work_gives_the_same_times(cpu, reader, tmp_path, seed):
    kernels, db = [event for event in random_events(seed) if event["cat"] == "kernel"], Nsys()
    for event in shuffled(kernels, seed):
        place = {"deviceId": event["args"]["device"], "streamId": event["args"]["stream"]}
        db.kernel(event["name"], ns(event["ts"]), ns(event["ts"]) + ns(event["dur"]), **place)
    theirs, ours = cpu.json(f"report {db.save(tmp_path / 'a.db')}"), reader.summary(kernels)
    for table, key in ("devices", "busy_ns"), ("activities", "median_ns"):
        assert [row[key] for row in theirs[table]] == [row[key] for row in ours[table]] != []


@pytest.mark.parametrize("seed", SEEDS[:4])
def test_results_are_written_as_they_were_read(cpu, tmp_path, seed):
    chance = random.Random(seed)

    def number():
        return float(
            f"{chance.uniform(1, 10) * 10 ** chance.randrange(12):.{chance.randint(1, 15)}g}"
        )

    def text():
        return "".join(chance.choices('a"\\\n\t\x7f,= ß😀', k=chance.randint(1, 9)))

    results = [
        {"name": text(), "params": {text(): chance.choice([text(), -(2**63), True, number()])}}
        | {"median_ns": number(), "samples_ns": [number() for _ in range(9)], "warnings": [text()]}
        for _ in range(20)
    ]
    (path := tmp_path / "a.json").write_text(json.dumps({"schema": 1, "results": results}))
    written = cpu.run(str(path), program="tests/reformat").stdout
    for old, new in zip(results, json.loads(written)["results"], strict=True):
        assert {field: new[field] for field in old} == old
    path.write_text(written)
    assert cpu.run(str(path), program="tests/reformat").stdout == written
