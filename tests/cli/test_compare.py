"""The gate on commands: verdicts, stopping, limits, the accept list and --aa."""

import json
import random
import shlex
import signal
import time
from pathlib import Path

import pytest
from support.gates import NOISY, SUITE, Gate, details, ours, rows, verdicts
from support.programs import BUILD, PYTHON, warned


@pytest.fixture
def gate(cpu, tmp_path):
    return Gate(cpu, tmp_path)


def noisy(level, seed, spread=0.015):
    draw = random.Random(seed)
    return [level * (1 + draw.gauss(0, spread)) for _ in range(30)]


def test_each_verdict_agrees_with_its_interval(gate):
    base = {"slow": noisy(1000, 1), "fast": noisy(1000, 2), "same": noisy(1000, 3), "lost": NOISY}
    new = {"slow": noisy(1050, 4), "fast": noisy(900, 5), "same": noisy(1000, 6), "lost": 1000}
    document = gate.suites(base | {"tiny": 1000}, new | {"tiny": 1015}, status=1)
    assert verdicts(document) == {
        "slow": "slower",
        "fast": "faster",
        "same": "same",
        "lost": "undecided",
        "tiny": "same",
    }
    slow, fast, same, lost, tiny = document["results"]
    assert 1 < slow["ci_low"] < 1.05 < slow["ci_high"] and slow["ratio"] > 1.02
    assert fast["ci_low"] < 0.9 < fast["ci_high"] < 1
    assert 0.98 <= same["ci_low"] < same["ci_high"] <= 1.02
    assert lost["ci_low"] < 1 < lost["ci_high"]
    assert (tiny["base_ns"], tiny["new_ns"], tiny["ratio"]) == (1000, 1015, pytest.approx(1.015))
    assert slow["new_ns"] / slow["base_ns"] == pytest.approx(slow["ratio"])
    assert [row["passed"] for row in document["results"]] == [False, True, True, True, True]
    assert (document["schema"], document["pairs"], document["stop"]) == (1, 30, "pairs")


def test_it_stops_once_the_answer_is_clear(gate):
    assert gate.suites({"a": 1000}, {"a": 1000})["pairs"] == 6
    assert gate.suites({"a": 1000}, {"a": 1000}, "--min-pairs 9")["pairs"] == 9
    document = gate.suites({"a": 1000}, {"a": 1400}, status=1)
    assert (document["pairs"], document["stop"]) == (9, "clear")


def test_a_gross_change_takes_few_pairs(gate):
    document = gate.suites({"a": [1000, 1300]}, {"a": [19000, 26000]}, "--seed 1", status=1)
    (row,) = document["results"]
    assert (row["verdict"], document["pairs"], document["stop"]) == ("slower", 5, "clear")
    assert (row["ci_low"], row["ci_high"]) == pytest.approx((19000 / 1300, 26))
    assert gate.suites({"a": 19000}, {"a": 1000}, "--seed 1")["pairs"] == 5
    alone = f"--new {shlex.quote(SUITE + ' new {out}')} --max-time"
    assert gate.json(f"{alone} 100ns", 1)["pairs"] == gate.json(f"{alone} 10us")["pairs"] == 3


def test_a_larger_suite_needs_more_evidence(gate):
    names = {f"case {i}": 1000 for i in range(500)}
    document = gate.suites(names, names | {"case 7": 1400}, status=1, words="{filter}")
    assert document["pairs"] == 18


def test_a_gate_that_could_not_fail_does_not_pass(gate):
    document = gate.suites({"a": 1000}, {"a": 1400}, "--max-pairs 7 --on-undecided pass", status=1)
    (row,) = document["results"]
    assert (row["verdict"], row["ci_low"], row["ci_high"]) == ("undecided", 1, pytest.approx(1.4))
    assert "needs 9 runs to judge that, and had 7" in details(row)
    assert warned(document, "allow it more pairs")
    looser = gate.suites({"a": 1000}, {"a": 1400}, "--max-pairs 7 --false-alarms 5%", status=1)
    assert verdicts(looser) == {"a": "slower"}
    gate.suites({"a": 1000}, {"a": 19000}, "--max-pairs 2", status=1)
    # Its interval rules out a slowdown.
    gate.suites({"a": 1000}, {"a": 900}, "--max-pairs 7")
    gate.suites({"a": NOISY}, {"a": 1000}, "--max-pairs 9")
    gate.suites({"a": NOISY}, {"a": 1000}, "--max-pairs 9 --on-undecided fail", status=1)


def test_nothing_passes_unjudged(gate):
    base, new = {"a": None, "b": 1000}, {"a": None, "b": 1000, "c": 1000}
    assert "matches no benchmark that runs" in gate.refusal(
        f"{gate.sides(base, new)} --max-time a=1s"
    )
    document = gate.suites(base, new, "--min-speedup c=2", status=1)
    assert "there is no base" in details(rows(document)["c"])
    document = gate.suites({"a": None}, {"a": 1000}, status=1)
    assert "nothing was compared" in document["error"]
    assert document["error_code"] == "nothing-compared"


def test_the_least_effect_can_be_chosen(gate):
    assert verdicts(gate.suites({"a": 1000}, {"a": 1050}, "--least-effect 6%")) == {"a": "same"}
    gate.suites({"a": 1000}, {"a": 1010}, "--least-effect 0.5%", status=1)


def test_the_order_is_random_paired_and_repeatable(gate):
    def order(options):
        document = gate.suites({"a": 1}, {"a": 1}, f"--min-pairs 12 {options}")
        return document["seed"], [line[0] for line in gate.log()]

    seed, sides = order("--seed 1")
    assert {tuple(sides[i : i + 2]) for i in range(0, 24, 2)} == {("base", "new"), ("new", "base")}
    assert order("--seed 1") == (1, sides) and order("--seed 2")[1] != sides
    assert order("")[0] != order("")[0]


def test_a_clear_answer_is_reopened_by_later_runs(gate):
    late = [1000] * 6 + [2000] * 24
    document = gate.suites({"a": 1000, "b": NOISY}, {"a": late, "b": 1000}, status=1)
    assert verdicts(document)["a"] == "slower"


def test_two_modes_are_compared_like_with_like(gate):
    def lands(level, seed):
        draw = random.Random(seed)
        return [t * draw.choice([1, 1.3]) for t in noisy(level, seed, 0.003)]

    base = {"slow": lands(1000, 1), "same": lands(1000, 2)}
    document = gate.suites(base, {"slow": lands(1050, 3), "same": lands(1000, 4)}, status=1)
    slow, same = document["results"]
    assert slow["ratio"] == pytest.approx(1.05, abs=0.005)
    assert same["verdict"] == "undecided"
    assert same["notes"] == ["its runs land in two modes, 30% apart"]


def test_memory_is_a_gate_too(gate):
    def side(**sizes):
        return {name: {"median_ns": 1000, "peak_bytes": size} for name, size in sizes.items()}

    base, new = side(up=1000, down=1000, none=0), side(up=1100, down=500, none=0)
    document = gate.suites(base, new, status=1)
    memory = [row["memory"] for row in document["results"]]
    assert [m["verdict"] for m in memory] == ["larger", "smaller", "same"]
    assert (memory[0]["base_bytes"], memory[0]["new_bytes"]) == (1000, 1100)
    assert set(verdicts(document).values()) == {"same"}
    gate.suites(base, new, "--no-memory")
    gate.suites(base, new, "--least-memory-effect 15%")


def test_a_filter_gets_the_open_cases(gate):
    odd = "f<a|b>(x*2) '$HOME' \"[1]\" `id`"
    base = {"done": 1000, odd: NOISY, "f": 1000}
    for words in "{filter}", "'{filter}'", '"{filter}"', "''{filter}", '"x|{filter}"':
        document = gate.suites(base, dict.fromkeys(base, 1000), "--max-pairs 8", 1, words=words)
        assert [len(row["new_runs_ns"]) for row in document["results"]] == [6, 8, 6], words
    assert gate.log()[0][1] == "x|.*"


@pytest.mark.parametrize(
    ("words", "first", "last"),
    [
        ("x -k {filter}", ["x", "-k", ""], ["x", "-k", "test_b[1] or test_c[a"]),
        ("x y -b '{filter}'", ["x", "y"], None),
        ("x y --case={filter}", ["x", "y"], None),
    ],
)
def test_the_option_before_a_filter_chooses_its_form(gate, words, first, last):
    names = ["t.py::test_b[1]", "t.py::K::test_c[a b::c]"]
    base = {"t.py::test_a": 1000} | dict.fromkeys(names, NOISY)
    gate.suites(base, dict.fromkeys(base, 1000), "--max-pairs 7", 1, words=words)
    option = words.split()[2].partition("=")[0]
    assert gate.log()[0][1:] == first
    assert gate.log()[-1][1:] == (last or ["x", "y", option, names[0], option, names[1]])


def test_a_sweep_of_our_own_takes_a_filter(fake):
    results = fake.bench("spin us=1,2,10,20 --filter '^(spin us=2 .*|spin us=10 .*)$'")
    assert [result["params"]["us"] for result in results] == [2, 10]
    assert "matches no case" in fake.refusal("bench spin us=1 --filter gemm")
    assert "--filter" in fake.refusal("bench spin us=1 --filter '('")


def test_what_vanishes_or_fails_never_passes(gate):
    base = dict.fromkeys(["gone", "flaky", "error", "wrong", "idle", "timer"], 1000)
    new = {
        "flaky": {"median_ns": 1000, "absent": [False, False, True]},
        "error": {"error": "out of memory"},
        "wrong": {"median_ns": 500, "check": "fail"},
        "idle": {"median_ns": None},
        "timer": {"median_ns": 5000, "timer": "events"},
        "fresh": 1000,
    }
    document = gate.suites(base, new, status=1)
    assert [(row["status"], row["passed"]) for row in document["results"]] == [
        *[("vanished", False)] * 2,
        *[("failed", False)] * 2,
        ("vanished", False),
        ("incomparable", False),
        ("added", True),
    ]
    assert details(rows(document)["flaky"]) == "the new side left it out of pair 3"
    assert "out of memory" in details(rows(document)["error"])
    assert (rows(document)["timer"]["ratio"], rows(document)["gone"]["base_ns"]) == (None, 1000)


@pytest.mark.parametrize("side", ["base", "new"])
def test_a_crash_in_any_run_fails(gate, side):
    gate.write("accept", "removed *\nslower *\n")
    sides = {"base": {"a": 1000}, "new": {"a": 1000}, side: {"a": {"median_ns": 1000}}}
    sides[side]["a"]["exit"] = [False] * 5 + [True]
    document = gate.suites(*sides.values(), "--accept accept", status=1)
    assert document["error"] == f"the {side} command exited with status 1"
    assert document["error_code"] == "failed"
    assert document["log"] == [f"run 5 of {side} gives up"]
    assert (document["passed"], document["stop"]) == (False, "error")


@pytest.mark.parametrize(
    ("new", "error"),
    [
        ("kill -SEGV $$ {out}", "was ended by signal 11"),
        ("no-such-program {out}", "exited with status 127"),
        ("true {out}", "wrote nothing to {out}"),
        ('echo \'{"schema": 1, "resu\' >{out}', "wrote results that cannot be read"),
        ("sleep 60; true {out}", "was still running after 1.000 s"),
    ],
)
def test_a_command_that_gives_no_results_fails(gate, new, error):
    gate.write("base.json", {"a": 1000})
    document = gate.commands(f"{SUITE} base {{out}}", new, "--timeout 1s --seed 1", status=1)
    assert document["error"].startswith(f"the new command {error}")


def test_a_suite_with_nothing_in_it_fails(gate):
    assert "no benchmark" in gate.suites({}, {"a": 1}, status=1)["error"]
    assert "no benchmark" in gate.suites({"a": None}, {"a": None}, status=1)["error"]


def test_the_accept_list(gate):
    lines = ["# why", "slower 10% conv[1] *  # safer", "SLOWER 10% big", "removed old*", "larger m"]
    gate.write("accept", "\ufeff" + "\r\n".join([*lines, "removed crash", "slower stale"]))
    base = {"conv[1] n=2": 1000, "big": 1000, "older": 1000, "crash": 1000}
    base["m"] = {"median_ns": 1, "peak_bytes": 1}
    new = {"conv[1] n=2": 1100, "big": 1200, "crash": {"error": "boom"}}
    new["m"] = {"median_ns": 1, "peak_bytes": 9}
    document = gate.suites(base, new, "--accept accept", status=1)
    outcomes = [row["outcome"] for row in document["results"]]
    assert outcomes == ["accepted", "fail", "accepted", "fail", "accepted"]
    assert details(rows(document)["big"]) == "20.0% more time, and accept:3 accepts only 10%"
    assert [warning.split()[0] for warning in document["warnings"]] == ["accept:6", "accept:7"]
    gate.write("empty", "")
    del base["big"], base["crash"], new["big"], new["crash"]
    gate.suites(base, new, "--accept accept --accept empty")


@pytest.mark.parametrize("line", ["slow a", "slower", "slower 10 a", "slower 5%", "larger -5% a"])
def test_a_bad_line_of_the_list_is_named(gate, line):
    gate.write("accept", f"\n{line}\n")
    assert "accept:2: " in gate.refusal("--base true --new true --accept accept")


def test_a_peer_must_be_beaten_by_a_ratio(gate):
    peer, ours = {"big": 1500, "small": 960}, {"big": 1000, "small": 1000}
    document = gate.suites(peer, ours, "--min-speedup 1.5x --min-speedup small=0.95")
    assert verdicts(document) == {"big": "faster", "small": "slower"}
    document = gate.suites(peer, ours, "--min-speedup 0.95 --min-speedup 'b*=1.6'", status=1)
    assert [row["passed"] for row in document["results"]] == [False, True]
    assert details(rows(document)["big"]) == "1.500 times the base's speed, against at least 1.6"


def test_absolute_limits(gate):
    both = {"a n=1": {"median_ns": 1.4e8, "peak_bytes": 2048}}
    gate.suites(both, both, "--max-time 140ms --max-memory 2KiB")
    document = gate.suites(both, both, "--max-time 'a n=1=129ms'", status=1)
    assert "140.0 ms, against a limit of 129.0 ms" in details(document["results"][0])
    gate.suites(both, both, "--max-memory 2000", status=1)
    gate.suites({"a": 1}, {"a": 1}, "--max-memory 1Gi", status=1)
    gate.suites({"a": 1}, {"a": 1, "added": 2e9}, "--max-time 1s", status=1)
    assert "matches no benchmark" in gate.refusal(f"{gate.sides(both, both)} --max-time b=1s")
    alone = f"--new {shlex.quote(SUITE + ' new {out}')} --max-time"
    assert gate.json(f"{alone} 1s")["base"] is None
    gate.run(f"{alone} 100ms", 1)


def test_a_whole_command_has_its_time_and_memory(gate):
    large = f"{PYTHON} -IS -c 'import time; b = b\"x\" * 50_000_000; time.sleep(0.1)'"
    (row,) = gate.commands("true", large, status=1)["results"]
    assert (row["name"], row["verdict"]) == ("whole command", "slower")
    assert row["new_ns"] > row["base_ns"] and min(row["new_runs_ns"]) > 1e8
    assert row["memory"]["new_bytes"] > 5e7
    if "sanitize" not in BUILD.name:
        assert row["memory"]["verdict"] == "larger"


def test_the_budget_ends_it(gate):
    document = gate.commands("sleep 0.3", "sleep 0.3", "--budget 1s --timeout 60s --warmup 0", 1)
    assert (document["stop"], document["pairs"]) == ("budget", 1)
    assert warned(document, "allow it more time")


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False


def test_an_interrupt_ends_the_commands_and_leaves_nothing(cpu, tmp_path):
    (tmp_path / "scratch").mkdir()
    command = shlex.quote("sleep 60 & echo $! >pid.new; mv pid.new pid; wait")
    line = f"compare --base {command} --new {command} --json -"
    with cpu.but(TMPDIR=tmp_path / "scratch").start(line, cwd=tmp_path) as process:
        while not (tmp_path / "pid").exists():
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        document = json.loads(process.communicate(timeout=60)[0])
    assert (process.returncode, document["stop"], document["passed"]) == (130, "interrupted", False)
    assert not is_running(int((tmp_path / "pid").read_text()))
    assert list((tmp_path / "scratch").iterdir()) == []


def test_aa_counts_false_alarms(gate):
    gate.write("base.json", {"steady": 1000, "noisy": NOISY})
    run = shlex.quote(f"{SUITE} base {{out}} {{filter}}")
    document = gate.json(f"--aa --base {run} --repeat 3 --max-pairs 11")
    assert document["aa"] == {
        "comparisons": 3,
        "false_alarms": 0,
        "false_gains": 0,
        "rate_at_most": pytest.approx(1 - 0.05 ** (1 / 3)),
    }
    steady, noisy_one = document["results"]
    assert (steady["verdicts"]["same"], steady["noise"], steady["pairs"]) == (3, 0, 18)
    assert noisy_one["verdicts"]["undecided"] == 3 and 0.2 < noisy_one["noise"] < 0.35


def test_aa_fails_when_equal_sides_do(gate):
    done = gate.run(f"--aa {gate.sides({'a': 1000}, {'a': 1100})} --repeat 2", 1)
    assert "2 false alarms in 2 comparisons" in done.stdout


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("", "needs --base CMD and --new CMD"),
        ("--base a", "needs --base CMD and --new CMD"),
        ("--base ' ' --new a", "base command is empty"),
        ("--base python a.py --new python b.py", "put each command in quotes"),
        ("--base 'a {out}' --new b", "only the base command has {out}"),
        ("--base 'a {filter}' --new b", "{filter} needs {out}"),
        ("--base 'a {out}' --new 'b {out}' --gpu-time", "cannot go with {out}"),
        ("--base a --new b --build make", "need --base-rev"),
        ("--base a --new b --max-time 129", "give the time a unit"),
        ("--base a --new b --min-speedup 0", "above 0"),
        ("--base a --new b --min-pairs 9 --max-pairs 8", "--min-pairs is above"),
        ("--base a --new b --json x --junit x", "cannot both write"),
        ("--aa", "with --run"),
        ("a.json", "two files"),
    ],
)
def test_bad_usage_is_named(gate, line, words):
    assert words in gate.refusal(line)


def test_a_pipe_in_place_of_the_results_is_not_waited_on(gate):
    found = gate.commands("mkfifo {out}", "mkfifo {out}", status=1)
    assert "something other than a file" in found["error"]


def test_the_last_line_tells_of_a_limit_that_is_undecided(gate):
    done = gate.run("--new true --max-time 1ns --max-pairs 2", 1)
    assert done.stdout.endswith("FAILED      1 of 1 benchmark; 1 with a gate that is undecided\n")


def test_a_case_that_fails_on_the_base_is_undecided(gate):
    sides = ours({"a": {"error": "out of memory"}}), ours({"a": 1000})
    (found,) = gate.files(*sides, status=1)["results"]
    assert found["outcome"] == "undecided" and "out of memory" in details(found)
    gate.write("list", "slower a")
    gate.files(*sides, "--on-undecided fail --accept list")


def test_one_failure_among_many_comparisons_is_no_chance(gate):
    gate.write("bad.json", ours({"a": {"error": "boom"}}))
    gate.write("good.json", ours({"a": 1000}))
    command = "cp good.json {out}; echo >>runs; [ $(wc -l <runs) != 3 ] || cp bad.json {out}"
    found = gate.json(f"--aa --repeat 6 --run '{command}'", status=1)
    assert "failed or vanished in 1 of 6" in found["warnings"][-1]


@pytest.mark.parametrize(
    "command",
    [
        "# it's a comment\ncp r.json {out}",
        'x="$(cp r.json {out})"',
        'x="$(echo \')\' $((1)))" && cp r.json "$(true){out}"',
        ": a#'b' $#; (cp r.json '{out}')",
    ],
)
def test_a_placeholder_is_quoted_for_its_place_in_a_script(gate, command):
    (spaced := gate.folder / "a b;c").mkdir()
    gate.write("r.json", ours({"a": 1000}))
    gate = Gate(gate.machine.but(TMPDIR=spaced), gate.folder)
    assert verdicts(gate.commands(command, command)) == {"a": "same"}
