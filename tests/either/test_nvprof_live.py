"""`truekern nvprof` running a program whose work is known."""

import csv
import re

import pytest
from support.programs import PROGRAM

pytestmark = pytest.mark.shares_gpu

GPU, API = "GPU activities", "API calls"


def rows(log):
    lines = [line for line in log.splitlines() if line and not line.startswith("==")]
    return [row for row in csv.DictReader(lines) if row["Name"]]


def counts(log):
    """Of the summary that comes before any ranges."""
    summary = rows(log.split("NVTX result:")[0])
    return {(row["Type"], row["Name"]): int(row["Calls"]) for row in summary}


def test_the_summary_follows_the_programs_own_output(gpu):
    work = "init alloc=4096 memset=4096 push=step launch=3 pop launch=2 sync print=--csv"
    done = gpu.run(f"nvprof --csv {PROGRAM} {work}")
    assert done.stdout == "--csv\n"
    banners = re.findall(r"^==(\d+)== (.*)$", done.stderr, re.M)
    (pid,) = {pid for pid, _ in banners}
    assert [text for _, text in banners[:3]] == [
        f"NVPROF is profiling process {pid}, command: {PROGRAM} {work}",
        f"Profiling application: {PROGRAM} {work}",
        "Profiling result:",
    ]
    found = counts(done.stderr)
    assert (found[GPU, "idle()"], found[GPU, "[CUDA memset]"]) == (5, 1)
    assert (found[API, "cuLaunchKernel"], found[API, "cuCtxSynchronize"]) == (5, 1)
    assert counts(done.stderr.split("NVTX result:")[1]) == {
        ("Range:", "step"): 1,
        (GPU, "idle()"): 3,
        (API, "cuLaunchKernel"): 3,
    }


def test_the_traces(gpu):
    work = f"{PROGRAM} init launch=2 sync"
    kernels = rows(gpu.run(f"nvprof --print-gpu-trace --csv {work}").stderr)
    shapes = [[row[key] for key in ["Grid X", "Grid Y", "Block X", "Name"]] for row in kernels]
    assert shapes == [["4", "2", "64", "idle()"]] * 2
    calls = rows(gpu.run(f"nvprof --print-api-trace --csv {work}").stderr)
    names = [row["Name"] for row in calls]
    assert names[-3:] == ["cuLaunchKernel", "cuLaunchKernel", "cuCtxSynchronize"]


@pytest.mark.parametrize(("start", "kernels"), [("on", 3), ("off", 2)])
def test_the_program_turns_capture_on_and_off(gpu, start, kernels):
    work = "init launch=1 sync start launch=2 sync stop launch=4 sync"
    log = gpu.run(f"nvprof --csv --profile-from-start {start} {PROGRAM} {work}").stderr
    assert counts(log)[GPU, "idle()"] == kernels


def test_a_kept_recording_gives_the_same_table(gpu, tmp_path):
    kept = tmp_path / "run.nvvp"
    first = gpu.run(f"nvprof -o {kept} {PROGRAM} init launch=1 sync").stderr
    assert first.endswith(f"== Generated result file: {kept}\n")
    assert "Profiling result" not in first
    live = gpu.run(f"nvprof -s --csv -fo {kept} {PROGRAM} init launch=2 sync").stderr
    assert counts(live)[GPU, "idle()"] == 2
    assert rows(gpu.run(f"nvprof --csv -i {kept}").stderr) == rows(live)
    assert list(tmp_path.iterdir()) == [kept]


def test_each_child_has_its_log_and_its_file(gpu, tmp_path):
    files = f"--log-file {tmp_path}/%p.log -o {tmp_path}/%p.tkn"
    work = "fork init launch=1 sync end init launch=2 sync"
    done = gpu.run(f"nvprof -s --csv --profile-child-processes {files} {PROGRAM} {work}")
    assert done.stderr == ""
    logs = {log: log.read_text() for log in tmp_path.glob("*.log")}
    assert sorted(counts(text)[GPU, "idle()"] for text in logs.values()) == [1, 2]
    for log, text in logs.items():
        assert text.startswith(f"=={log.stem}== NVPROF is profiling process {log.stem}, ")
        assert text.endswith(f"Generated result file: {log.with_suffix('.tkn')}\n")


def test_a_failing_program_keeps_its_status_and_its_table(gpu):
    log = gpu.run(f"nvprof --print-gpu-summary {PROGRAM} init launch=1 sync exit=7", 7).stderr
    *_, kernel, error = log.splitlines()
    assert kernel.endswith("  idle()")
    assert error == "======== Error: Application returned non-zero code 7"
    assert gpu.run(f"nvprof --quiet {PROGRAM} init launch=1 sync exit=7", 7).stderr == ""


def test_a_timeout_ends_a_server(gpu):
    log = gpu.run(
        f"nvprof --csv -t 1 --profile-from-start off {PROGRAM} init start serve", 143
    ).stderr
    assert counts(log)[GPU, "idle()"] >= 10
    assert log.endswith("======== Error: Application received signal 15\n")


def test_a_program_without_cuda(gpu):
    why, last = gpu.run("nvprof true").stderr.splitlines()
    assert why.startswith("======== Warning: no GPU work was recorded: ")
    assert last == "======== Warning: No CUDA application was profiled, exiting"


def test_a_recording_that_is_gone_is_explained(gpu, tmp_path):
    kept = tmp_path / "run.tkn"
    log = gpu.run(f"nvprof -o {kept} sh -c '{PROGRAM} init launch=1 sync; rm {kept}'").stderr
    assert re.search(f"^======== Warning: process .*{kept}", log, re.M)
