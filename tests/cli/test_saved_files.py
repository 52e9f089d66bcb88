"""Files as people really save them give the clean file's result, or a message with the cause."""

import gzip
import json

import pytest
from support.configs import call, operator, tensor
from support.gates import Gate, ours, verdicts
from support.programs import DATA

CONFIG = {"torch.add": operator(call(tensor(2, name="größe"), tensor(2)))}
RESULTS = json.dumps(ours({"größe": 100, "b c": 200}), indent=1, ensure_ascii=False)
PARAM = '{"run_options": {}}\n{"op_name": "a", "metric": {"forward": {"measure.time": [1]}}}\n'
OUTPUT = "[INFO] 2 of 5\" done\n{'loss': 1}\n\x1b[32mRunning ./bench\x1b[0m\r\n"

FORMS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 big-endian": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "zeros after": lambda text: text.encode() + bytes(9),
}


def listed(cpu, path):
    return cpu.json(f"bench --config {path} --list")["cases"]


def compared(cpu, path):
    rows = cpu.json(f"compare {path} {path}")["results"]
    return [(row["name"], row["new_ns"]) for row in rows]


def loaded(cpu, path):
    return json.loads(cpu.run(str(path), program="tests/reformat").stdout)["results"]


def excused(cpu, path):
    base, new = ours({"größe": 100, "b c": 100, "gone": 1}), ours({"größe": 200, "b c": 120})
    document = Gate(cpu, path.parent).files(base, new, f"--accept {path}")
    return verdicts(document)


READERS = {
    "config": (listed, json.dumps(CONFIG, indent=1, ensure_ascii=False)),
    "results": (compared, RESULTS),
    "library": (loaded, RESULTS),
    "param": (compared, PARAM),
    "gbench": (compared, (DATA / "results/gbench-1.9.json").read_text()),
    "accept": (excused, "\nslower größe # why\nslower 25.5% b c\nremoved gone"),
}


@pytest.fixture
def read(cpu, tmp_path):
    def run(kind, content, name):
        (tmp_path / name).write_bytes(content)
        return READERS[kind][0](cpu, tmp_path / name)

    return run


@pytest.mark.parametrize("kind", READERS)
def test_every_form_reads_as_the_clean_file(read, kind):
    text = READERS[kind][1]
    clean = read(kind, text.encode(), "clean.json")
    assert clean
    for name, form in FORMS.items():
        assert read(kind, form(text), "SAVED.TXT") == clean, name


@pytest.mark.parametrize(
    "kind, output",
    [("library", OUTPUT), ("results", OUTPUT), ("gbench", OUTPUT + '{"step": NaN}\nwarm\n')],
)
def test_output_above_results_is_passed_over(read, kind, output):
    text = READERS[kind][1].replace("{", '{"spread": NaN,', kind == "gbench")
    assert read(kind, (output + text).encode(), "log") == read(kind, text.encode(), "clean")


def test_a_fault_below_output_has_its_line_in_the_file(cpu, tmp_path):
    (path := tmp_path / "log").write_text(OUTPUT + '{"schema": 1,\n"results": ?}')
    assert "at line 5" in cpu.refusal(f"compare {path} {path}")
    assert "log:5:" in cpu.run(str(path), 2, program="tests/reformat").stderr


def test_params_lines_are_not_read_without_a_damaged_first(cpu, tmp_path):
    (path := tmp_path / "run.json").write_text("?" + PARAM)
    assert "other text above the lines of PARAM" in cpu.refusal(f"compare {path} {path}")


@pytest.mark.parametrize(
    "content, cause",
    [
        (b'{"a": 1, // why\n"b": 2}', "JSON has no comments"),
        (b'{"a": 1,}', "no comma before '}'"),
        (b'{"a": [1,]}', "no comma before ']'"),
        (b"{'a': 1}", "take double quotes"),
        (rb'{"a": "C:\logs"}', "backslash in a string must be doubled"),
        (b'{"a": 1}\n```', "Markdown's fence"),
        (gzip.compress(b"{}", mtime=0), "is compressed; unpack it first"),
        ("{}".encode("utf-16")[:-1], "starts as UTF-16LE but is cut"),
        ("{}".encode("utf-16-le"), "need a byte order mark"),
        (b"\xef\xbb\xbf", "is empty"),
    ],
)
def test_a_slip_is_named_by_every_reader(cpu, tmp_path, content, cause):
    (path := tmp_path / "a.json").write_bytes(content)
    assert cause in cpu.refusal(f"bench --config {path} --list")
    assert cause in cpu.refusal(f"compare {path} {path}")
    assert cause in cpu.run(str(path), 2, program="tests/reformat").stderr


def test_a_config_in_a_windows_code_page(cpu, tmp_path):
    (path := tmp_path / "a.json").write_text(READERS["config"][1], encoding="cp1252")
    assert "save the file as UTF-8" in cpu.refusal(f"bench --config {path} --list")


def test_an_accept_list_from_a_web_page(cpu, tmp_path):
    gate = Gate(cpu, tmp_path)
    gate.write("a.json", RESULTS)
    gate.write("accept", "slower\u00a0b")
    assert "accept:1: it has a no-break space" in gate.refusal("a.json a.json --accept accept")
