import csv
import io
import json
import re
import shlex
import shutil

import pytest
from support.programs import DATA, ROOT

SAMPLES = sorted(DATA.glob("results-*.json"))


def reformat(machine, path, status=0, form=1):
    return machine.run(f"{path} {form}", status, program="tests/reformat")


def test_the_table_shows_device_submit_and_wall(fake):
    title, _, head, short, long, *rest = fake.run("bench spin us=1,100").stdout.splitlines()
    assert title.endswith("on Fake GPU 0 (cuda:0): kernel mode, cold cache, cupti timer")
    assert [head, short, long] == [
        " us    device   ±95%    submit      wall  notes",
        "  1  1.000 µs   1.6%  4.000 µs  4.000 µs  launch-bound",
        "100  100.0 µs  <0.1%  4.000 µs  101.0 µs  -",
    ]
    assert rest[1].startswith("Warning     launch-bound: ")


def test_a_sweep_says_each_warning_once(fake):
    said = fake.but(FAKE_NOISE=0.5).run("bench spin us=100,200,300 --budget 20ms").stdout
    assert said.count("imprecise:") == 1


def test_every_format_tells_the_same_story(fake, tmp_path):
    flags = "--json a.json --csv a.csv --markdown a.md --gbench b.json"
    fake.run(f"bench add n=20000,1G {flags}", 1, cwd=tmp_path)
    good, failed = json.loads((tmp_path / "a.json").read_text())["results"]

    rows = list(csv.DictReader((tmp_path / "a.csv").open(newline="")))
    assert (rows[0]["params.n"], float(rows[0]["median_ns"])) == ("20000", good["median_ns"])
    assert [float(sample) for sample in rows[0]["samples_ns"].split()] == good["samples_ns"]
    assert (rows[1]["median_ns"], rows[1]["error"]) == ("", failed["error"])

    runs = json.loads((tmp_path / "b.json").read_text())["benchmarks"]
    assert runs[0]["name"] == "add/n:20000/dtype:fp32/device:cuda:0/mode:kernel/l2:cold"
    assert (runs[0]["real_time"], runs[0]["time_unit"]) == (good["median_ns"], "ns")
    assert (runs[1]["error_occurred"], runs[1]["error_message"]) == (True, failed["error"])

    table = [line for line in (tmp_path / "a.md").read_text().splitlines() if line.startswith("|")]
    assert len(table) == 4 and len({line.count("|") for line in table}) == 1
    assert "2.401 µs" in table[2]


def test_a_hostile_name_stays_text(fake, tmp_path):
    name = '=a|b,"c"<img>\x1b[2J.ptx'
    shutil.copy(DATA / "kernels/store.ptx", tmp_path / name)
    line = f"bench ./{shlex.quote(name)} --grid 1 --block 1 --arg f32[1] --arg f32=1"

    def printed(flag):
        return fake.run(f"{line} {flag}", cwd=tmp_path).stdout

    assert json.loads(printed("--json -"))["results"][0]["name"] == name
    assert next(csv.DictReader(io.StringIO(printed("--csv -"))))["name"] == f"'{name}".replace(
        "\x1b", " "
    )
    assert r'=a\|b,"c"\<img\> \[2J' in printed("--markdown -")
    assert "\x1b" not in printed("")


def test_there_is_a_sample_of_each_schema(fake):
    schemas = [json.loads(sample.read_text())["schema"] for sample in SAMPLES]
    assert schemas == list(range(1, fake.json("env")["schema"] + 1))


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.name)
def test_stored_results_open_whole(cpu, sample):
    stored, read = json.loads(sample.read_text()), json.loads(reformat(cpu, sample).stdout)
    assert read["environment"] == stored["environment"]
    for old, new in zip(stored["results"], read["results"], strict=True):
        assert {field: new[field] for field in old} == old


def test_no_field_of_a_release_is_gone_and_each_is_documented(fake):
    def fields(document):
        result, environment = document["results"][0], document["environment"]
        return {*result, *result["kernels"][0], *environment, *environment["gpus"][0]}

    now = fields(fake.json("bench spin us=1"))
    assert fields(json.loads(SAMPLES[0].read_text())) <= now
    assert now <= set(re.findall(r"`(\w+)`", (ROOT / "docs/results.md").read_text()))


@pytest.mark.parametrize(
    "text, cause",
    [
        ('{"schema": 99, "results": []}', "later release"),
        ('{"benchmarks": []}', "not truekern results"),
        ('{"schema": 1, "results": [{"name": "a", "median_ns": "1"}]}', "median_ns is not a num"),
        ('{"schema": 1, "results": [', "bad.json:1:"),
    ],
)
def test_bad_results_are_refused(cpu, tmp_path, text, cause):
    (tmp_path / "bad.json").write_text(text)
    assert cause in reformat(cpu, tmp_path / "bad.json", status=2).stderr


@pytest.mark.parametrize("form", range(5))
def test_a_result_with_nothing_known_prints_in_every_format(cpu, tmp_path, form):
    (tmp_path / "bare.json").write_text('{"schema": 1, "results": [{"name": "bare", "new": 1}]}')
    assert "bare" in reformat(cpu, tmp_path / "bare.json", form=form).stdout
