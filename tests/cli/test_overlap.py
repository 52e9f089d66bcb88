"""`truekern overlap` on the fake GPU, whose spin kernels have known answers, and with none."""

import pytest
from support.pages import HOSTILE, column, is_unharmed
from support.programs import row

SMALL, LONG = "'spin us=100'", "'spin us=300'"
FULL = "'spin us=100 blocks=8 threads=1024'"
HOG = "'spin us=500 blocks=36 threads=1024'"


def lacking(found):
    return {entry["what"]: entry["why"] for entry in found["unavailable"]}


def test_every_sort_of_placement_is_measured_against_the_ceiling(fake):
    found = fake.json(f"overlap {SMALL} {LONG}")
    names = [placement["name"] for placement in found["placements"]]
    assert names[:6] == [
        "streams",
        "reversed",
        "priority=1",
        "priority=2",
        "graph",
        "graph,priority=1",
    ]
    assert names[6] == "sms=2+2" and names[7].startswith("sms=2+all")
    assert [one["alone_ns"] for one in found["workloads"]] == pytest.approx([101e3, 301e3], abs=100)
    assert found["serial_ns"] == pytest.approx(402e3, abs=100)
    assert found["ceiling"] == pytest.approx(402 / 301, rel=0.001)
    for placement in found["placements"]:
        assert placement["ci_low"] <= placement["speedup"] <= placement["ci_high"]
        assert placement["speedup"] == pytest.approx(found["ceiling"], rel=0.01)
        assert placement["overlap_fraction"] == pytest.approx(1 / 3, abs=0.02)
        assert (placement["limit"], placement["queued_ahead"]) == ("none", True)
        assert placement["slowdowns"] == pytest.approx([1, 1], rel=0.02)
        lengths = [{end - start for start, end, _ in lane} for lane in placement["lanes"]]
        assert lengths == [{100_000}, {300_000}]
    assert found["best"] == "streams"
    assert found["afresh"]["speedup"] == pytest.approx(found["ceiling"], rel=0.01)
    assert (found["unavailable"], found["warnings"], found["pairings"]) == ([], [], None)


def test_the_text_has_the_arithmetic_and_the_lanes(fake):
    text = " ".join(fake.run(f"overlap {FULL} {FULL}").stdout.split())
    assert "streams: no real gain at 1.01×" in text
    assert "8 blocks for 4 SMs, and on each SM, 1 × 65536 = 65536 of the 65536 registers" in text
    assert "serial: 10 rounds in" in text and "spin #2 ····" in text and "████" in text


def test_the_split_is_searched(fake):
    """Each fills the card for two waves; the second just fits a small part in the first's time."""
    wide, narrow = "'spin us=100 blocks=28 threads=1024'", "'spin us=50 blocks=8 threads=1024'"
    found = fake.but(FAKE_SMS=16).json(f"overlap {wide} {narrow}")
    split = row(found, "placements", "sms=14+2")
    assert split["speedup"] == pytest.approx(1.5, rel=0.02)
    assert split["slowdowns"] == pytest.approx([1, 2], rel=0.03)


def test_a_part_that_is_too_small_is_the_limit(fake):
    (placement,) = fake.json(f"overlap {FULL} {SMALL} --placement sms=2+2")["placements"]
    assert placement["limit"] == "partition"
    assert "spin #1 ends last, and takes 1.99× as long on 2 of the 4" in placement["why"]


def test_pairs_are_ranked(fake):
    found = fake.json(f"overlap {FULL} {LONG} {FULL} {LONG} --placement streams")
    speedups = [pairing["speedup"] for pairing in found["pairings"]]
    assert len(speedups) == 6 and speedups == sorted(speedups, reverse=True)
    assert [found["pairings"][i]["workloads"] for i in (0, -1)] == [[2, 4], [1, 3]]


def test_a_wrong_output_fails_and_is_never_best(fake):
    found = fake.but(FAKE_ADD="wrong").json(f"overlap 'add n=4Ki' {SMALL}", status=1)
    assert {placement["check"] for placement in found["placements"]} == {"fail"}
    assert found["placements"][0]["check_detail"].startswith("add: ")
    assert found["best"] is None


def test_an_output_that_is_wrong_only_in_a_partition(fake):
    found = fake.but(FAKE_ADD="wrong in a part").json(f"overlap 'add n=4Ki' {SMALL}", status=1)
    checks = {placement["name"]: placement["check"] for placement in found["placements"]}
    assert (found["workloads"][0]["check"], checks["streams"], checks["sms=2+2"]) == (
        "pass",
        "pass",
        "fail",
    )


@pytest.mark.parametrize("graph", ["", "--graph"])
def test_protection_picks_most_throughput_within_the_limit(fake, graph):
    line = f"overlap {SMALL} {HOG} --protect 1:20% --requests 300 {graph}"
    found = fake.but(FAKE_SMS=9).json(line)["protection"]
    rows = {placement["name"]: placement for placement in found["placements"]}
    assert list(rows)[:4] == ["alone", "serial", "streams", "priority=1"]
    assert rows["alone"]["p50_ns"] == pytest.approx(110e3, rel=0.1)
    assert rows["alone"]["calls_per_s"][0] == pytest.approx(0.3 / 110e-6, rel=0.15)
    assert rows["serial"]["p99_ns"] > 1e6 and not rows["serial"]["meets"]
    assert rows["streams"]["overloaded"] and rows["streams"]["p99_ns"] is None
    # Three waves on 6 SMs, against two on all 9.
    assert found["best"] == "sms=3+6,priority=1"
    assert rows[found["best"]]["throughput"] == pytest.approx(2 / 3, rel=0.03)
    assert rows[found["best"]]["slowdown"] == pytest.approx(1, abs=0.05)


def test_protection_that_nothing_gives_fails(fake):
    machine = fake.but(FAKE_SMS=9, FAKE_GREEN="none")
    done = machine.run(f"overlap {SMALL} {HOG} --protect 1 --requests 100", status=1)
    assert "None of those tried" in done.stdout


def test_without_green_contexts_the_rest_is_done(fake):
    found = fake.but(FAKE_GREEN="none").json(f"overlap {SMALL} {SMALL}")
    assert "has no green contexts" in lacking(found)["partitions"]
    assert len(found["placements"]) == 6
    assert (
        found["workloads"][0]["bound"] == "latency"
        and found["workloads"][0]["half_slowdown"] is None
    )


def test_without_cupti_the_speed_up_stands(fake):
    found = fake.json(f"overlap {SMALL} {SMALL} --no-cupti")
    assert list(lacking(found)) == ["kernels' timestamps"]
    plain = row(found, "placements", "streams")
    assert plain["speedup"] == pytest.approx(2, rel=0.01)
    assert plain["overlap_fraction"] is plain["lanes"] is None


def test_without_a_gpu_they_are_timed_alone_and_in_sequence(cpu):
    found = cpu.json("overlap 'add n=64Ki' 'gemm m=64 n=64 k=64' --no-ceilings")
    assert (found["device"], found["placements"], found["best"]) == ("cpu", [], None)
    assert 1 < found["ceiling"] <= 2 and found["serial_ns"] > 0
    assert [one["check"] for one in found["workloads"]] == ["pass", "pass"]
    assert "on a GPU" in lacking(found)["every placement"]
    assert "no CUDA driver" in cpu.refusal(f"overlap {SMALL} {SMALL} --device cuda:0", status=3)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (SMALL, "2 to 8 workloads"),
        (f"{SMALL} " * 9, "2 to 8 workloads"),
        ("spin us=1 spin us=2", "each in quotes"),
        (f"{SMALL} ''", "needs an operator or a file"),
        (f"{SMALL} 'spun us=1'", "'spun us=1': unknown operator"),
        (f"{SMALL} 'spin us=1,2'", "it is 2 cases"),
        (f"{SMALL} 'spin us=1 --mode all'", "does not understand '--mode'"),
        (f'{SMALL} "a.cu --arg \'f32[1]"', "a quote is not closed"),
        (f"{SMALL} {SMALL} --placement stream", "unknown word 'stream'"),
        (f"{SMALL} {SMALL} --placement sms=2", "a part for each of the 2 workloads"),
        (f"{SMALL} {SMALL} --placement sms=2+x", "neither a number"),
        (f"{SMALL} {SMALL} --placement sms=3+1", "splits into 2 groups of 2"),
        (f"{SMALL} {SMALL} --placement sms=4+2", "no partition of 2 SMs left"),
        (f"{SMALL} {SMALL} --placement priority=3", "from 1 to 2"),
        (f"{SMALL} {SMALL} --placement priority", "needs a value"),
        (f"{SMALL} {SMALL} --placement priority=1,priority=2", "given twice"),
        (f"{SMALL} {SMALL} --placement serial,graph", "no other word"),
        (f"{SMALL} {SMALL} --protect spin", "more than one workload"),
        (f"{SMALL} {SMALL} --protect 3", "no workload is called '3'"),
        (f"{SMALL} {SMALL} --protect 1:0.2", "not a slowdown such as"),
        (f"{SMALL} {SMALL} --protect 1 --requests 5", "from 100"),
        (f"{SMALL} {SMALL} --protect 1 --load 99%", "from 1% to 95%"),
        (f"{SMALL} {SMALL} --load 20%", "need --protect"),
        (f"{SMALL} {SMALL} --json - --html -", "cannot both write"),
    ],
)
def test_bad_input_names_its_cause(fake, line, words):
    assert words in fake.refusal(f"overlap {line}")


def test_the_page_has_every_placement_and_its_lanes(browser, fake, tmp_path):
    line = f"overlap {SMALL} {HOG} {LONG} --protect 1:3 --requests 100 --html {tmp_path}/a.html"
    found = fake.but(FAKE_SMS=9).json(line)
    browser.open(tmp_path / "a.html")
    names = [placement["name"] for placement in found["placements"]]
    assert column(browser, "#placements", "placement") == names
    assert len(browser.texts(".lanes")) == len(names) + 1
    assert len(browser.texts("rect.span")) == 3 * found["rounds"] * (len(names) + 1)
    assert len(column(browser, "#pairs", "pair")) == 3
    served = [one for one in found["protection"]["placements"] if one["throughput"] is not None]
    assert len(browser.texts("#protection .point")) == len(served)


def test_hostile_names_stay_text(browser, fake, tmp_path):
    def shown(form):
        names = [HOSTILE[0], "\x1b[2J" + HOSTILE[1]]
        with fake.start(f"{form} plain plain", program="tests/sharing", stdin=-1) as process:
            return process.communicate("\n".join(names))[0]

    assert "\x1b" not in shown("text") and "<img src=" in shown("text")
    (tmp_path / "a.html").write_text(shown("html"))
    browser.open(tmp_path / "a.html")
    assert is_unharmed(browser) and column(browser, "#workloads", "workload")[0] == HOSTILE[0]


def protection(machine, line, status=0):
    found = machine.json(f"overlap {line} --requests 100", status)
    return found, {one["name"]: one for one in found["protection"]["placements"]}


def test_protection_never_chooses_a_wrong_output(fake):
    machine = fake.but(FAKE_SMS=9, FAKE_ADD="wrong in a part")
    found, rows = protection(machine, f"'add n=64Ki' {HOG} --protect 1:2 --placement sms=3+6", 1)
    assert (rows["sms=3+6"]["meets"], rows["sms=3+6"]["check"]) == (True, "fail")
    assert found["protection"]["best"] is None


def test_the_load_counts_a_requests_launch(fake):
    _, rows = protection(
        fake, "'spin us=1' 'spin us=500' --graph --protect 1:2 --placement streams"
    )
    assert rows["alone"]["p99_ns"] < 50e3 and not rows["serial"]["meets"]


def test_the_speed_of_a_few_long_calls_is_unknown(fake):
    found, rows = protection(fake, f"{SMALL} 'spin us=100000' --protect 1 --placement streams")
    assert (rows["streams"]["throughput"], found["protection"]["best"]) == (None, "streams")
    assert found["warnings"][-1].startswith("few-calls")


def test_protection_that_cannot_be_measured_fails(fake, cpu):
    found, _ = protection(cpu, "'spin us=10' 'spin us=10' --protect 1", 1)
    assert lacking(found)["protection"] == "it needs a GPU"
    found, _ = protection(fake, f"{SMALL} {LONG} --protect 1 --placement graph", 1)
    assert "protection in graph branches" in lacking(found)


def test_a_low_ceiling_does_not_hide_a_full_card(fake):
    line = f"overlap {FULL} 'spin us=3000 blocks=8 threads=1024' --placement streams"
    found = fake.json(line)
    assert found["placements"][0]["limit"] == "registers"
    assert found["workloads"][1]["bound"] == "compute"


def test_tiny_branches_lose_to_the_gap_between_graphs(fake):
    (placement,) = fake.json("overlap 'spin us=1' 'spin us=1' --placement graph")["placements"]
    assert placement["limit"] == "graph launches" and min(placement["slowdowns"]) > 1
