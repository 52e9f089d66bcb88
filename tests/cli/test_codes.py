"""Warnings and errors have codes, which survive in stored files."""

import json
import re
import shutil

from support.configs import call, operator, save, tensor
from support.programs import DATA, ROOT

RUNTIME = DATA / "recordings/runtime-1.tkn"


def codes(document):
    assert len(document["warning_codes"]) == len(document["warnings"])
    return document["warning_codes"]


def test_every_code_is_in_the_manual():
    known = re.findall(r'X\(\w+, "([a-z-]+)"\)', (ROOT / "src/base/warning.h").read_text())
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    assert len(known) == len(set(known)) > 50
    assert [code for code in known if f"`{code}`" not in manual] == []


def test_a_results_codes_are_its_topics(fake):
    result = fake.but(FAKE_OTHERS=1, CUDA_LAUNCH_BLOCKING=1).one("spin us=50")
    assert {"shared-card", "blocking-launches"} <= set(codes(result))
    assert codes(result) == [warning.split(":")[0] for warning in result["warnings"]]
    assert result["error_code"] is None


def test_a_failed_case_has_a_code(fake):
    results = fake.bench("copy bytes=4Ki,1024Gi", status=1)
    assert [result["error_code"] for result in results] == [None, "input"]


def test_a_recording_and_its_exports_keep_the_codes(fake_profiler):
    profiler = fake_profiler.but(CUDA_LAUNCH_BLOCKING=1)
    expected = ["blocking-launches", "no-effect", "no-gpu-work"]
    assert sorted(codes(profiler.steps("init", "--torch"))) == expected
    assert sorted(codes(profiler.report())) == expected
    profiler.run("report run.tkn --perfetto run.json")
    assert sorted(codes(profiler.report("run.json"))) == expected
    assert [code for (code,) in profiler.query("SELECT code FROM warnings ORDER BY 1")] == expected


def test_an_export_without_codes_gets_the_generic_one(cpu, tmp_path):
    path = tmp_path / "run.json"
    cpu.run(f"report {RUNTIME} --perfetto {path}")
    export = json.loads(path.read_text())
    export["truekern"] = {"schema": 1, "warnings": ["file-cut: only the words say so"]}
    path.write_text(json.dumps(export))
    assert codes(cpu.json(f"report {path}")) == ["other"]


def test_explain_and_diff_pass_a_traces_codes_on(cpu, tmp_path):
    cut = tmp_path / "cut.tkn"
    cut.write_bytes(RUNTIME.read_bytes()[:-1])
    assert "file-cut" in codes(cpu.json(f"report {cut}"))
    assert "file-cut" in codes(cpu.json(f"explain {cut}"))
    difference = cpu.json(f"diff {RUNTIME} {cut}")
    assert difference["warnings"][codes(difference).index("file-cut")].startswith("after: ")


def test_a_comparison_has_codes(cpu, tmp_path):
    stored = shutil.copy(DATA / "results-1.json", tmp_path)
    compared = cpu.json(f"compare {stored} {DATA / 'results-1.json'}", status=1)
    assert codes(compared) == ["single-runs"]


def test_a_configs_warnings_have_codes(cpu, tmp_path):
    config = save(tmp_path, {"torch.no_such": operator(call(tensor(8)))})
    assert codes(cpu.json(f"bench {config} --list")) == ["unknown-operator"]


def test_a_damaged_store_has_a_code(cpu, tmp_path):
    (tmp_path / "store.db").write_bytes(b"SQLite format 3\0" + b"\xff" * 4096)
    report = cpu.json(f"tune gemm m=8 n=8 k=8 --device cpu --store {tmp_path / 'store.db'}")
    assert codes(report) == ["store-damaged"]


def test_the_cpu_is_offered_whenever_cuda_cannot_start(fake):
    for line in "bench spin us=1", "tune gemm m=8 n=8 k=8":
        assert "--device cpu" in fake.but(FAKE_CARDS=0).refusal(line, 3)
