"""Stored results of each tool, and the reports. tests/data/results holds real tools' output."""

import json
import re
import shlex
from xml.etree import ElementTree

import pytest
from support.configs import call, operator, save, tensor
from support.gates import Gate, details, ours, rows, verdicts
from support.programs import BUILD, DATA, warned

REAL = DATA / "results"
MEASURED = "--noise 0.5%"


@pytest.fixture
def gate(cpu, tmp_path):
    return Gate(cpu, tmp_path)


def itself(gate, name, status=0):
    text = (REAL / name).read_text()
    return rows(gate.files(text, text, status=status))


def test_google_benchmark(gate):
    found = itself(gate, "gbench-1.7.json", status=1)
    fill, _, sort, broken = found.values()
    assert fill["name"] == "fill/8/iterations:5/repeats:3/manual_time"
    assert (fill["new_ns"], sort["new_ns"]) == pytest.approx((8005, 2.146e6), rel=1e-3)
    assert details(broken) == 'it failed on the new side: no "device"'
    aggregates = itself(gate, "gbench-1.7-aggregates.json")
    assert list(aggregates) == list(found)
    times = [row["new_ns"] for row in aggregates.values()]
    assert times == pytest.approx([8004, 67160, 2.129e6, 1e9], rel=1e-3)
    assert itself(gate, "gbench-1.9.json")["add"]["new_ns"] == pytest.approx(629, abs=1)


def test_pytest_benchmark(gate):
    document = json.loads((REAL / "pytest-benchmark-5.json").read_text())
    moved = json.loads(json.dumps(document).replace('"test_x.py::', '"other/test_x.py::'))
    moved["benchmarks"][0]["stats"]["median"] *= 1.5
    found = gate.files(document, moved, MEASURED, 1)["results"]
    assert [row["name"] for row in found] == [test["fullname"] for test in document["benchmarks"]]
    assert found[0]["base_ns"] == pytest.approx(document["benchmarks"][0]["stats"]["median"] * 1e9)
    assert [row["passed"] for row in found] == [False, True, True, True, True]


def test_nvbench(gate):
    found = itself(gate, "nvbench-0.3.json")
    assert list(found) == ["nap N=2", "nap N=3", "nap N=4", "other one N=1"]
    assert found["nap N=2"]["new_ns"] == pytest.approx(2.072e6, rel=1e-3)
    assert found["nap N=2"]["memory"]["new_bytes"] == 1 << 20
    assert (found["nap N=3"]["status"], found["nap N=3"]["notes"]) == ("skipped", ["odd"])


def test_nvbench_on_two_gpus(gate):
    def state(device, seconds, **more):
        data = [{"name": "value", "type": "float64", "value": str(seconds)}]
        summaries = [{"tag": "nv/cold/time/gpu/mean", "data": data}]
        return {"device": device, "axis_values": None, "summaries": summaries, **more}

    def file(*states):
        devices = [{"id": 0, "name": "Small"}, {"id": 1, "name": "Large"}]
        return {"devices": devices, "benchmarks": [{"name": "a", "devices": [1], "states": states}]}

    thrown = {"is_skipped": True, "skip_reason": "Unexpected error: boom", "summaries": None}
    base = file(state(0, 0.001), state(1, 0.002), state(2, 1))
    new = file(state(1, 0.002), state(0, 0.003), state(2, 1, **thrown))
    document = gate.files(base, new, MEASURED, 1)
    assert list(verdicts(document).items()) == [
        ("a Device=0", "slower"),
        ("a Device=1", "same"),
        ("a Device=2", "failed"),
    ]
    assert document["hardware"] == "Large"


def param(*cases, mode="OpExecutionMode.DISCRETE", finished=True):
    lines = [{"run_options": {"device": "cuda", "op_exec_mode": mode}}]
    lines[0]["sys_info"] = {"cuda_device_name": "A100"}
    for place, (size, milliseconds) in enumerate(cases):
        metric = {"measure.time": [milliseconds] * 3 + [99], "measure.gpu.memory": [1.5]}
        case = {"op_name": "torch.mm", "id": f"0|0|{place}", "config": {"input": size}}
        lines.append(case | {"metric": {"forward": metric, "backward": metric}})
    return "".join(json.dumps(line) + "\n" for line in lines + [{"finish_time": "now"}] * finished)


def test_param(gate):
    document = gate.files(param((1, 2), (2, 2)), param((1, 2), (3, 9), finished=False), status=1)
    forward, backward, other, _ = document["results"]
    assert (forward["name"], forward["new_ns"]) == ("torch.mm id=0|0|0 pass=forward", 2e6)
    assert backward["memory"]["new_bytes"] == 1.5 * (1 << 20)
    assert details(other) == "its id stands for other arguments on each side"
    assert document["hardware"] == "A100" and warned(document, "b.json did not finish")
    gate.write("a.json", param((1, 2), finished=False))
    assert "a.json ended before it timed" in gate.refusal("a.json b.json")
    loops = param((1, 2), mode="OpExecutionMode.CONTINUOUS_EVENTS")
    assert set(verdicts(gate.files(param((1, 2)), loops, status=1)).values()) == {"incomparable"}


def test_param_takes_a_prefix_and_a_case(gate, tmp_path):
    config = save(tmp_path, {"torch.mm": operator(call(tensor(8, 8), tensor(8, 8)))})
    command = f"{BUILD / 'truekern'} bench {config} -d cpu --provider native --budget 5ms"
    command += " --no-ceilings -o {out} --case {filter}"
    document = gate.commands(command, command, "--max-pairs 2", 1)
    assert document["new"]["format"] == "PARAM"
    assert [(row["name"], row["pairs"]) for row in document["results"]] == [
        ("torch.mm id=0|0|0 pass=forward", 2)
    ]


def test_our_first_schema_is_read(gate):
    sample = DATA / "results-1.json"
    stored = json.loads(sample.read_text())["results"]
    found = gate.json(f"{sample} {sample}", 1)["results"]
    assert [row["new_ns"] for row in found] == [result["median_ns"] for result in stored]
    assert [row["status"] == "failed" for row in found] == [bool(r["error"]) for r in stored]


def test_cases_match_on_name_parameters_and_mode(gate):
    def file(*results):
        return {"schema": 1, "results": [{"name": "f", "median_ns": 9} | one for one in results]}

    one, other = {"params": {"m": 1, "n": 2}}, {"params": {"n": 2.0, "m": 1}}
    base = file(one | {"mode": "kernel"}, one | {"mode": "graph"}, {"l2": "cold"})
    new = file(
        {"l2": "warm"}, other | {"mode": "graph", "median_ns": 3}, other | {"mode": "kernel"}
    )
    assert verdicts(gate.files(base, new, MEASURED, 1)) == {
        "f m=1 n=2 mode=kernel": "same",
        "f m=1 n=2 mode=graph": "faster",
        "f": "incomparable",
    }
    gate.write("list", "slower f")
    gate.files(base, new, "--accept list")


def test_single_runs_and_differing_environments_are_warned_of(gate):
    base = ours({"a": 1000}, gpus=[{"name": "H100"}], driver="570", host="x")
    new = ours({"a": 1030}, gpus=[{"name": "H200"}], driver="580", host="x")
    new["environment"]["libraries"] = {"driver": {"version": "13.0"}}
    document = gate.files(base, new)
    assert warned(document, "single runs cannot show")
    assert warned(document, ": GPU H100 → H200; driver 570 → 580")
    assert verdicts(gate.files(base, new, "--noise 1.5%")) == {"a": "undecided"}
    assert verdicts(gate.files(base, new, MEASURED, 1)) == {"a": "slower"}
    assert len(gate.files(base, base)["warnings"]) == 1


@pytest.mark.parametrize(("timer", "noisy", "gross"), [("cupti", 1133, 1250), ("host", 1750, 2100)])
def test_without_measured_noise_only_a_gross_change_fails(gate, timer, noisy, gross):
    def run(time_ns):
        return ours({"a": {"median_ns": time_ns, "timer": timer}})

    assert verdicts(gate.files(run(1000), run(noisy))) == {"a": "undecided"}
    assert verdicts(gate.files(run(1000), run(gross), status=1)) == {"a": "slower"}
    gate.files(run(1000), run(1000), "--max-time 1050ns")
    gate.files(run(1000), run(1000), "--max-time 950ns", status=1)
    gate.files(run(1000), run(950), "--min-speedup 1.1", status=1)


def test_our_results_are_explained_from_their_kernels(gate):
    def run(**kernels):
        listed = [
            {"name": name, "kind": "kernel", "launches": 1, "mean_ns": ns}
            for name, ns in kernels.items()
        ]
        return ours({"a": {"median_ns": sum(kernels.values()), "kernels": listed}, "b": 1000})

    sides = run(attention=10000), run(attention=10000, copy=5000)
    (explanation,) = gate.files(*sides, status=1)["explanations"]
    diff = explanation["diff"]
    assert (explanation["names"], diff["before_ns"], diff["after_ns"]) == (["a"], 10000, 15000)
    assert [(row["name"], row["status"]) for row in diff["activities"]] == [
        ("copy", "new"),
        ("attention", "same"),
    ]
    assert "1 kernel new, 50% more device time" in gate.run("a.json b.json", 1).stdout
    assert gate.files(*sides, "--no-explain", 1)["explanations"] == []


def test_a_wide_spread_within_a_run_counts(gate):
    wide = ours({"a": {"samples_ns": [600, 900, 1000, 1200, 1300, 1900, 2000]}})
    assert verdicts(gate.files(ours({"a": 1000}), wide, MEASURED)) == {"a": "undecided"}


def test_a_gain_comes_with_the_warnings_that_only_it_has(gate):
    base = ours({"a": {"median_ns": 1000, "warnings": ["hidden-sync: one."]}})
    warnings = ["hidden-sync: two.", "drift: some.", "late-work: most of it."]
    (row,) = gate.files(base, ours({"a": {"median_ns": 9, "warnings": warnings}}))["results"]
    assert row["notes"] == ["only the new side warns of late-work: most of it."]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "b.json is empty"),
        ("name,time\na,1\n", "b.json is not JSON, at line 1"),
        ('{"context": {},\n"benchmarks": [', "b.json is cut short, at line 2"),
        ("[1]", "is not the JSON of truekern bench"),
        ('{"schema": 1, "results": [{"name": "a", "verdict": "same"}]}', "is not the JSON of"),
        ('{"schema": 2, "results": []}', "later release"),
        ('{"benchmarks": [{"name": "a", "real_time": "1"}]}', "a: real_time is not a number"),
        ('{"benchmarks": [{"name": "a", "real_time": 1, "time_unit": "h"}]}', "time_unit"),
        ('{"benchmarks": [{"name": "a", "states": {}}]}', "older than version 1"),
        ('{"schema": 1, "results": []}' * 2, "2 JSON documents"),
    ],
)
def test_a_bad_file_is_named(gate, text, words):
    gate.write("a.json", ours({"a": 1}))
    gate.write("b.json", text)
    assert words in gate.refusal("a.json b.json")


def test_no_input_is_overwritten(gate):
    gate.write("a.json", ours({"a": 1}))
    assert "would overwrite the results a.json" in gate.refusal("a.json a.json --junit ./a.json")


HOSTILE = 'a|b <img src=x> *c* @team "q" & \x1b[31m\n# \uffff'


def test_the_comment(gate):
    gpus = [{"name": "NVIDIA H100"}]
    base = ours({"fast": 3e6, HOSTILE: 1000, "gone": 5}, gpus=gpus)
    gate.files(
        base, ours({"fast": 2e6, HOSTILE: 1250}, gpus=gpus), f"{MEASURED} --markdown c.md", 1
    )
    comment = gate.read("c.md")
    table = [
        re.split(r" *(?<!\\)\| *", line)[1:-1] for line in comment.splitlines() if "| " in line
    ]
    assert table[0][1:6] == ["benchmark", "base", "new", "relative speed", "95% interval"]
    assert table[2] == ["✅", "fast", "3.000 ms", "2.000 ms", "1.500×", "1.479 to 1.521", "faster"]
    assert [(row[0], len(row)) for row in table[3:]] == [("❌", 7)] * 2
    assert comment.startswith("**❌ Speed gate failed: 2 of 3") and "- On: NVIDIA H100" in comment
    assert not re.search(r"(?<!\\)(<img|@team|\*c)|\x1b|^#", comment, re.MULTILINE)
    assert "\x1b" not in gate.run("a.json b.json", 1).stdout


def test_a_long_comment_fits_and_starts_with_what_failed(gate):
    names = {f"benchmark number {i}": 1000 for i in range(2000)}
    gate.files(ours(names), ours(names | {"benchmark number 1999": 2000}), "--markdown c.md", 1)
    comment = gate.read("c.md")
    assert 30_000 < len(comment) < 65_536 and "more rows do not fit" in comment
    assert comment.index("| ❌ | benchmark number 1999") < comment.index("<details>")


def test_a_case_with_no_time_gets_no_tick(gate):
    both = ours({"timed": 1000, "untimed": {"median_ns": None}})
    gate.files(both, both, f"{MEASURED} --markdown c.md")
    text = gate.run(f"a.json b.json {MEASURED}").stdout
    assert "✓  timed" in text and "-  untimed" in text
    assert "| ✅ | timed" in gate.read("c.md") and "| - | untimed" in gate.read("c.md")


def test_junit(gate):
    base = ours({"ok": 1e9, HOSTILE: 1000, "open": 1000, "broken": 1})
    new = ours({"ok": 1e9, HOSTILE: 1250, "open": 1012, "broken": {"error": "<boom>"}})
    gate.files(base, new, f"{MEASURED} --junit j.xml", status=1)
    (suite,) = ElementTree.fromstring(gate.read("j.xml"))
    assert [suite.get(key) for key in ("tests", "failures", "errors", "skipped")] == list("4111")
    ok, slow, undecided, broken = suite.iter("testcase")
    assert (ok.get("name"), float(ok.get("time")), ok.find("failure")) == ("ok", 1, None)
    assert slow.get("name") == HOSTILE.replace("\x1b", "?").replace("\uffff", "?")
    assert slow.find("failure").get("message") == "25.0% more time"
    assert undecided.find("skipped").get("message").startswith("undecided")
    assert broken.find("error").get("message").endswith("<boom>")


def test_the_reports_of_a_crash(gate):
    crash = shlex.quote("echo s3cret | tr 3 e; exit 4")
    done = gate.run(f"--base true --new {crash} --junit j.xml --markdown c.md", 1)
    assert "secret" in done.stdout and "secret" not in gate.read("c.md")
    assert "❌ Speed gate failed: the new command exited with status 4" in gate.read("c.md")
    assert ElementTree.fromstring(gate.read("j.xml"))[0].get("errors") == "1"
