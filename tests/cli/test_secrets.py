"""No secret reaches a file or the screen. tests/unit/test_secrets.c has what counts as one."""

import json
import shlex

import pytest
from support.gates import ours
from support.programs import PROGRAM
from support.trace_events import HOST, document, naming, span, work

SECRET = "swordfish42"
EXPORTS = "--json a.json --csv a.csv --sqlite a.db --perfetto a.pf"


def leaks(folder, *runs, but=()):
    files = [path for path in folder.iterdir() if path.name not in but]
    shown = [run.args for run in runs if SECRET in run.stdout + run.stderr]
    return shown + [path.name for path in files if SECRET.encode() in path.read_bytes()]


@pytest.mark.parametrize("recorder", ["profile --json s.json", "nvprof -s --log-file log"])
@pytest.mark.parametrize(
    ("program", "status"),
    [
        (f"true --hf_token {SECRET}", 0),
        (f"{PROGRAM} init push=password={SECRET} launch=1 sync pop", 0),
        (f"{PROGRAM} init push=password={SECRET} launch=1 sync sleep=600 raise=9", 137),
    ],
    ids=["no CUDA", "whole", "killed"],
)
def test_a_command_line_is_masked_before_it_is_stored(fake_profiler, recorder, program, status):
    first = fake_profiler.run(f"{recorder} -o run.tkn {program}", status)
    second = fake_profiler.run(f"report run.tkn {EXPORTS}")
    assert leaks(fake_profiler.folder, first, second) == []
    assert "***" in fake_profiler.report()["processes"][0]["command"]


def test_another_tools_trace_is_masked_as_it_is_read(fake_profiler):
    events = [naming("process", f"python t.py --api-key={SECRET}", HOST), work("k", 5, 5, 1)]
    events += [span("user_annotation", f"get https://me:{SECRET}{n}@db", n, 1) for n in (1, 3)]
    (fake_profiler.folder / "trace").write_text(document(events))
    done = fake_profiler.run(f"report trace --by all {EXPORTS}")
    assert leaks(fake_profiler.folder, done, but=["trace"]) == []
    assert len(fake_profiler.report("trace")["ranges"]) == 2


@pytest.mark.parametrize(
    ("command", "variables"),
    [
        (f"HF_TOKEN={SECRET} sh -c 'echo $HF_TOKEN; exit 3'", {}),
        ("echo $TOK; exit 3", {"TOK": SECRET}),
    ],
)
def test_a_failed_command_and_its_output_are_masked(fake_profiler, command, variables):
    line = f"compare --base true --new {shlex.quote(command)} --json j --junit x --markdown m"
    done = fake_profiler.but(**variables).run(line, 1)
    assert leaks(fake_profiler.folder, done) == []
    assert json.loads((fake_profiler.folder / "j").read_text())["log"] == ["***"]


def test_cases_that_differ_in_a_secret_stay_apart(fake_profiler):
    cases = {f"login password={SECRET}{n}": 1000 * n for n in (1, 9)}
    for name, order in (("a", cases), ("b", dict(reversed(cases.items())))):
        (fake_profiler.folder / name).write_text(json.dumps(ours(order)))
    done = fake_profiler.run("compare a b --json j --junit x --markdown m")
    assert leaks(fake_profiler.folder, done, but=["a", "b"]) == []
    rows = json.loads((fake_profiler.folder / "j").read_text())["results"]
    assert len({row["name"] for row in rows}) == 2 and [row["ratio"] for row in rows] == [1, 1]
