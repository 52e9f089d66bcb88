"""The layouts here are those that nvprof 12.4 prints for the same events."""

import csv
import gzip
import os
import re
import subprocess

import pytest
from support.databases import PID, PUBLIC, Nsys, Nvprof, launch
from support.programs import BUILD, needs_shared

HEAD = "            Type  Time(%)      Time     Calls       Avg       Min       Max  Name"
RESULT = "======== Profiling result:"


@pytest.fixture
def show(cpu, tmp_path):
    def lines(database, options=""):
        (path := tmp_path / "a.nvvp").unlink(missing_ok=True)
        done = cpu.run(f"nvprof {options} -i {database.save(path)}")
        assert done.stdout == ""
        return done.stderr.splitlines()

    return lines


def small():
    db = Nvprof().call(Nvprof.LAUNCH, 1000, 500, 1).call(Nvprof.MEMCPY, 4000, 1500, 2)
    db.kernel("_Z5scaleIfEvPT_", 2000, 1500, 1, **launch(grid=640, static=100, dynamic=1010))
    return db.gpu("memcpy", 5000, 2500, 2, copyKind=1, srcKind=1, dstKind=3, bytes=4096)


@pytest.fixture
def trace(tmp_path):
    return small().save(tmp_path / "small.nvvp")


@needs_shared(PUBLIC / "nvprof_output")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("summary.txt", ""),
        ("summary.csv", "--csv"),
        ("gputrace.txt", "--print-gpu-trace"),
        ("gputrace.csv", "--print-gpu-trace --csv"),
        ("apitrace.txt", "--print-api-trace"),
    ],
)
def test_the_output_is_nvprofs_but_for_demangling(cpu, name, options):
    def without_kernel_names(text):
        text = re.sub(r"(cudaLaunchKernel \().*", r"\1", text)
        return re.sub(r'(  |")(void |_Z).*?( \[\d+\]|"(,\d+)?)?$', r"\1\3", text, flags=re.M)

    theirs = gzip.decompress((PUBLIC / f"nvprof_output/nvprof_pyprof_lm.{name}.gz").read_bytes())
    ours = cpu.run(f"nvprof {options} -i {PUBLIC}/nvprof_pyprof_lm.sqlite.gz").stderr
    assert without_kernel_names(ours).split("\n") == without_kernel_names(theirs.decode()).split(
        "\n"
    )


def test_the_summary(show):
    gpu = [
        " GPU activities:   62.50%  2.5000us         1  2.5000us  2.5000us  2.5000us  "
        "[CUDA memcpy HtoD]",
        "                   37.50%  1.5000us         1  1.5000us  1.5000us  1.5000us  "
        "void scale<float>(float*)",
    ]
    api = [
        "      API calls:   75.00%  1.5000us         1  1.5000us  1.5000us  1.5000us  cudaMemcpy",
        "                   25.00%     500ns         1     500ns     500ns     500ns  "
        "cudaLaunchKernel",
    ]
    assert show(small()) == show(small(), "-s") == [RESULT, HEAD, *gpu, *api]
    assert show(small(), "--print-gpu-summary") == [RESULT, HEAD, *gpu]
    assert show(small(), "--print-api-summary") == [RESULT, HEAD, *api]
    assert show(small(), "--trace api") == [RESULT, "No kernels were profiled.", HEAD, *api]
    assert show(small(), "--profile-api-trace driver")[-1] == "No API activities were profiled."
    assert show(small(), "--demangling off")[3].endswith("  _Z5scaleIfEvPT_")


@pytest.mark.parametrize(
    ("ns", "unit", "text"),
    [
        (999, "auto", "999ns"),
        (530_795, "auto", "530.79us"),
        (999_995, "auto", "1000.0us"),
        (9_999_999_999, "auto", "10.0000s"),
        (1_234_567_890_123, "auto", "1.2e+03s"),
        (999, "ns", "999"),
        (1305, "ns", "1.31e+03"),
        (1275, "ns", "1.27e+03"),
        (9999, "ms", "1.00e-02"),
        (99_999, "ms", "0.099999"),
        (999_999_999, "ms", "1000.000"),
        (2_500_000, "col", "2.500000"),
        (1, "s", "1.00e-09"),
    ],
)
def test_times_round_as_nvprofs(show, ns, unit, text):
    row = show(Nvprof().kernel("kern", 0, ns), f"-u {unit} --print-gpu-summary")[-1]
    assert row.split()[3] == text


def test_gpu_work_chooses_each_columns_unit(show):
    db = Nvprof().call(Nvprof.MALLOC, 0, 3_000_000_000)
    for i in range(600):
        db.kernel("many", i * 5000, 2000 if i else 500)
    assert show(db, "--csv")[1:] == [
        '"Type","Time(%)","Time","Calls","Avg","Min","Max","Name"',
        ",%,ms,,us,ns,us,",
        '"GPU activities",100.000000,1.198500,600,1.997000,500,2.000000,"many"',
        '"API calls",100.000000,3000.000000,1,3000000.000000,3000000000.000000,3000000.000000,'
        '"cudaMalloc"',
    ]
    assert show(db, "--csv --print-api-summary")[2] == ",%,s,,s,s,s,"


def test_nothing_recorded(show):
    assert show(Nvprof())[1:] == ["No kernels were profiled.", "No API activities were profiled."]
    assert show(Nvprof(), "--print-api-trace --csv")[1:] == ["No kernels were profiled."]


def test_the_traces(show):
    _, _, kernel, copy, _, *legend = show(small(), "--print-gpu-trace")
    assert kernel == (
        "     0ns  1.5000us            (640 1 1)        (32 1 1)         8      100B  0.9863KB"
        "         -           -           -           -  Tesla V100-SXM2         1         7"
        "  void scale<float>(float*) [1]"
    )
    assert copy.split()[7:11] == ["4.0000KB", "1.5259GB/s", "Pageable", "Device"]
    assert len(legend) == 5
    assert show(small().range("step", 0, 9000, "mine"), "--print-api-trace")[1:] == [
        "   Start  Duration  Name",
        "     0ns         -  [Range start] step (Domain: mine)",
        "1.0000us     500ns  cudaLaunchKernel (void scale<float>(float*) [1])",
        "4.0000us  1.5000us  cudaMemcpy",
        "9.0000us         -  [Range end] step (Domain: mine)",
    ]
    both = show(small(), "--print-gpu-trace --print-api-trace --csv")
    assert [(row[0], len(row)) for row in csv.reader(both[3:])] == [
        (f"{us}.000000", 20) for us in [0, 1, 3, 4]
    ]


def test_a_trace_of_kernels_has_no_columns_for_copies(show):
    assert show(Nvprof().kernel("kern", 0, 100, 1), "--print-gpu-trace --csv")[2:] == [
        "ns,ns,,,,,,,,B,B,,,,,",
        '0,100,1,1,1,32,1,1,8,0,0,"Tesla V100-SXM2-16GB (0)","1","7","kern",1',
    ]


def test_a_range_of_no_length_starts_before_it_ends(show):
    lines = show(Nvprof().range("a", 0, 10).range("b", 10, 0), "--print-api-trace")
    events = [" ".join(line.split()[3:5]) for line in lines[2:]]
    assert events == ["start] a", "end] a", "start] b", "end] b"]


def test_a_range_counts_what_its_thread_launched_once(show):
    db = small().range("step", 0, 3000).range("step", 900, 200).range("idle", 0, 9000, thread=6)
    db.call(Nvprof.MALLOC, 100, 10, 3).call(Nvprof.GRAPH_LAUNCH, 2000, 500, 4)
    db.kernel("node", 8000, 250, 4).kernel("node", 8300, 250, 4).marker(2, 0, "open")
    lines = show(db, "--csv")
    assert [line for line in lines[lines.index("") + 1 :] if not line.startswith('"Type')] == [
        "======== NVTX result:",
        "======== Warning: Found 1 invalid range marker(s)",
        '========   Thread "<unnamed>" (id = 5)',
        '========     Domain "<unnamed>"',
        '========       Range "step"',
        ",%,us,,us,us,us,",
        '"Range:",100.000000,3.200000,2,1.600000,0.200000,3.000000,"step"',
        '"GPU activities",75.000000,1.500000,1,1.500000,1.500000,1.500000,'
        '"void scale<float>(float*)"',
        '"GPU activities",25.000000,0.500000,2,0.250000,0.250000,0.250000,"node"',
        '"API calls",50.000000,0.500000,1,0.500000,0.500000,0.500000,"cudaGraphLaunch"',
        '"API calls",50.000000,0.500000,1,0.500000,0.500000,0.500000,"cudaLaunchKernel"',
        "",
        '========   Thread "<unnamed>" (id = 6)',
        '========     Domain "<unnamed>"',
        '========       Range "idle"',
        ",%,ns,,ns,ns,ns,",
        '"Range:",100.000000,9000.000000,1,9000.000000,9000.000000,9000.000000,"idle"',
        "No kernels were profiled in this range.",
        "No API activities were profiled in this range.",
        "",
    ]


def test_unified_memory_has_its_own_table(show):
    db = Nvprof().unified(1, 0, 500, 4096).unified(1, 1000, 3400, 1 << 20).unified(1, 5000, 1, 4096)
    db.unified(2, 6000, 700, 65536).unified(4, 0, 3000, 3).unified(4, 5000, 2000, 2)
    assert show(db.unified(3, 7000, 0, 1), "--print-gpu-summary")[1:] == [
        "No kernels were profiled.",
        "",
        "======== Unified Memory profiling result:",
        'Device "Tesla V100-SXM2-16GB (0)"',
        "   Count  Avg Size  Min Size  Max Size  Total Size  Total Time  Name",
        "       3  344.00KB  4.0000KB  1.0000MB  1.007813MB  3.901000us  Host To Device",
        "       1  64.000KB  64.000KB  64.000KB  64.00000KB       700ns  Device To Host",
        "       2         -         -         -           -  5.000000us  Gpu page fault groups",
        "Total CPU Page faults: 1",
    ]
    rows = list(csv.DictReader(show(db, "--print-gpu-trace --csv")[1:]))[1:]
    assert [(row["Duration"], row["Unified Memory"], row["Name"]) for row in rows[:2]] == [
        ("500", "4096.000000", "[Unified Memory Memcpy HtoD]"),
        ("3000.000000", "", "[Unified Memory GPU page faults]"),
    ]


def test_a_migration_in_fixed_units(show):
    db = Nvprof().unified(1, 0, 500, 4096)
    (line,) = [line for line in show(db, "--print-gpu-trace -u us") if "Memcpy HtoD" in line]
    assert "4.096000e+03" in line.split()


def test_each_gpu(show):
    lines = show(small().kernel("other", 0, 700, deviceId=1), "--print-summary-per-gpu")
    assert lines[1:3] == ["", '======== Device "Tesla V100-SXM2-16GB (0)"']
    assert lines[6:] == [
        "",
        '======== Device "GPU (1)"',
        HEAD,
        " GPU activities:  100.00%     700ns         1     700ns     700ns     700ns  other",
    ]


def test_names_stay_text(show):
    db = Nvprof().kernel('=a "b",\n\x1b[2J', 0, 100)
    assert show(db, "--print-gpu-summary")[-1].endswith('  =a "b",  [2J')
    assert next(csv.reader(show(db, "--csv")[3:]))[-1] == '\'=a "b",  [2J'


def test_warnings_come_first(show):
    ignored, lost, result, *_ = show(small().kernel("bad", 9, -1), "--devices 0")
    assert ignored == "======== Warning: --devices has no effect in truekern."
    assert lost.startswith("======== Warning: ") and "1 of 2 rows" in lost
    assert result == RESULT


def test_each_process_has_its_banner_and_can_have_its_log(cpu, tmp_path):
    path = Nsys().kernel("first", 1, 2).kernel("second", 1, 2, pid=41).save(tmp_path / "a.db")
    together = cpu.run(f"nvprof -i {path}").stderr
    assert re.findall(r"^==(\d+)== Profiling result:$", together, re.M) == [str(PID), "41"]
    cpu.but(JOB="j").run(f"nvprof -i {path} --log-file {tmp_path}/%q{{JOB}}.%h.%p.%%")
    logs = [tmp_path / f"j.{os.uname().nodename}.{pid}.%" for pid in (PID, 41)]
    assert "second" not in logs[0].read_text()
    assert logs[0].read_text() + logs[1].read_text() == together


def test_where_the_log_goes(cpu, trace, tmp_path):
    said = cpu.run(f"nvprof -i {trace} --log-file %2").stderr
    assert cpu.run(f"nvprof -i {trace} --log-file %1").stdout == said
    assert cpu.run(f"nvprof -i {trace} --quiet").stderr == ""
    (log := tmp_path / "log").write_text("======== Warning: older\n" * 1000)
    assert cpu.run(f"nvprof -i {trace} --log-file {log}").stderr == ""
    assert log.read_text() == said
    cpu.refusal(f"nvprof -i {tmp_path}/absent --log-file {log}")
    assert log.read_text() == said


def test_a_link_named_nvprof(cpu, trace, tmp_path):
    (link := tmp_path / "nvprof").symlink_to(BUILD / "truekern")
    done = subprocess.run([link, "-i", trace], capture_output=True, text=True, check=True)
    assert done.stderr == cpu.run(f"nvprof -i {trace}").stderr
    assert cpu.run("-V", program=link).stdout.startswith("nvprof: truekern ")
    assert "--print-gpu-trace" in cpu.run("-h", program=link).stdout


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "needs a program"),
        ("-m flop_count_sp true", "--metrics: truekern does not collect hardware counters"),
        ("-e warps_launched true", "(ncu)"),
        ("--analysis-metrics true", "(ncu)"),
        ("--query-metrics", "(ncu)"),
        ("--kernels k true", "(ncu)"),
        ("--profile-all-processes", "did not start"),
        ("-u min -i {}", "choose from ns, us, ms, s, col, auto"),
        ("-s --print-gpu-trace -i {}", "either"),
        ("-i {} true", "at the same time"),
        ("-i {} -o out", "while importing"),
        ("-i {} --log-file {}", "would overwrite the trace"),
        ("-i {} --log-file %q{{NOT_SET}}", "NOT_SET"),
        ("-i {} --log-file /dev/full", "cannot write /dev/full: No space left"),
        ("-o {} true", "exists already; -f"),
        ("--output-profile {} true", "exists already; -f"),
    ],
)
def test_refusals(cpu, trace, line, cause):
    assert cause in cpu.refusal("nvprof " + line.format(trace, trace))
