"""An output replaces an earlier output of its kind, and no other file."""

import json
import os
import signal
import sqlite3
import subprocess
import time
from contextlib import closing

import pytest
from support.outputs import FILES, Folder
from support.programs import BUILD, PROGRAM, kernels, warned
from support.trace_events import document, work

WORK = f"{PROGRAM} init launch=3 sync"
RECORDERS = ["profile -o run.tkn", "nvprof -f -o run.tkn", "nsys profile -f true -o run"]


def contents(folder):
    return {path: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.fixture(scope="module")
def belongings(tmp_path_factory):
    folder = Folder(tmp_path_factory.mktemp("belongings"))
    (folder.path / "train.py").write_text("print('hello')\n")
    (folder.path / "settings.json").write_text('{"schema": 1, "name": "mine"}')
    (folder.path / "table.csv").write_text("name,time\na,1\n")
    (folder.path / "notes.md").write_text("**Times**\n\n| name | time |\n| --- | --- |\n")
    with closing(sqlite3.connect(folder.path / "mine.db")) as database:
        database.execute("CREATE TABLE mine(x)")
    folder.run(f"profile -o kept.tkn {WORK}", 0)
    (folder.path / "link").symlink_to("kept.tkn")
    return folder


@pytest.mark.parametrize("output", FILES, ids=str)
def test_no_other_file_is_replaced(belongings, output):
    before = contents(belongings.path)
    texts = ("train.py", "settings.json", "table.csv", "notes.md", "after.json")
    for name in (*texts, "mine.db", "store.db", "link"):
        done = belongings.run(output.line(name), 2)
        assert b"would overwrite" in done.stderr and done.stdout == b""
    assert contents(belongings.path) == before


@pytest.mark.parametrize("output", FILES, ids=str)
def test_an_empty_file_and_an_earlier_output_are_replaced(tmp_path, output):
    folder = Folder(tmp_path)
    folder.out.touch()
    for _ in range(2):
        before = folder.out.stat()
        folder.run(output.line(folder.out), output.status)
        assert folder.out.stat().st_ino != before.st_ino and folder.out.stat().st_size > 0


def test_results_and_exports_give_way_only_to_their_like(cpu, tmp_path):
    results, timeline, trace = (tmp_path / name for name in ("results", "timeline", "trace"))
    trace.write_text(document([work("k", 0, 5, 1)]))
    cpu.run(f"bench add n=8 -d cpu --json {results}")
    cpu.run(f"report {trace} --perfetto {timeline}")
    results.write_text(json.dumps(json.loads(results.read_text()), indent=4))
    before = contents(tmp_path)
    assert "overwrite the results" in cpu.refusal(f"env --json {results}")
    assert "overwrite the trace" in cpu.refusal(f"bench add n=8 -d cpu --json {timeline}")
    assert "overwrite the trace" in cpu.refusal(f"report {timeline} --perfetto {timeline}")
    assert contents(tmp_path) == before
    cpu.run(f"bench add n=9 -d cpu --json {results}")
    assert json.loads(results.read_text())["results"][0]["params"]["n"] == 9


@pytest.mark.parametrize(
    "line",
    [
        "nvprof --log-file train.py true train.py",
        "nvprof -f -o train.py true",
        "nsys profile -f true -o notes true",
        "profile -o run.tkn true --trace=./run.tkn",
        "profile --json summary.json sh -c 'cat <summary.json'",
        "compare --base true --new 'cat summary.json' --json summary.json",
    ],
)
def test_the_files_of_a_command_are_spared(fake_profiler, line):
    fake_profiler.command(WORK)
    for name in ("train.py", "notes.tkn"):
        (fake_profiler.folder / name).write_text("precious\n")
    before = contents(fake_profiler.folder)
    assert "would overwrite" in fake_profiler.run(line, 2).stderr
    assert contents(fake_profiler.folder) == before


def test_a_file_that_the_program_makes_is_spared(fake_profiler):
    done = fake_profiler.run("profile --json out sh -c 'echo precious >out'", 2)
    assert "would overwrite" in done.stderr
    assert (fake_profiler.folder / "out").read_text() == "precious\n"


def test_a_log_on_a_redirected_stream_is_added_to(fake_profiler):
    (log := fake_profiler.folder / "log").write_text("precious\n")
    with log.open("a") as stream:
        more = {"pass_fds": [stream.fileno()]}
        fake_profiler.run(f"nvprof --log-file /dev/fd/{stream.fileno()} {WORK}", **more)
    assert log.read_text().startswith("precious\n==")


@pytest.mark.parametrize("recorder", RECORDERS)
def test_only_a_good_run_replaces_a_good_recording(fake_profiler, recorder):
    fake_profiler.run(f"{recorder} {WORK}")
    before = contents(fake_profiler.folder)
    for program, status in (("false", 1), ("true", 0)):
        done = fake_profiler.run(f"{recorder} {program}", status)
        assert "still holds an earlier run" in " ".join((done.stdout + done.stderr).split())
        assert contents(fake_profiler.folder) == before
    for ending, status in (("exit=7", 7), ("sleep=900 raise=9", 137)):
        fake_profiler.run(f"{recorder} {PROGRAM} init launch=5 sync {ending}", status)
        (beside,) = fake_profiler.folder.glob("run.*.tkn")
        assert kernels(fake_profiler.report(beside.name)) == 5
        beside.unlink()
        assert contents(fake_profiler.folder) == before
    fake_profiler.run(f"{recorder} {PROGRAM} init launch=4 sync")
    assert kernels(fake_profiler.report()) == 4
    assert contents(fake_profiler.folder).keys() == before.keys()


@pytest.mark.parametrize("options", ["profile -o /dev/null --json", "nvprof --log-file"])
def test_a_failed_run_leaves_an_earlier_report(fake_profiler, options):
    folder = fake_profiler.folder
    fake_profiler.run(f"{options} out.txt {WORK}")
    before = contents(folder)
    fake_profiler.run(f"{options} out.txt no-such-program", 2)
    assert contents(folder) == before
    done = fake_profiler.run(f"{options} out.txt {WORK} exit=7", 7)
    (beside,) = folder.glob("out.*.txt")
    assert beside.name in done.stderr and "aunchKernel" in beside.read_text()
    beside.unlink()
    assert contents(folder) == before
    fake_profiler.run(f"{options} out.txt {WORK} launch=9")
    assert contents(folder).keys() == before.keys() and contents(folder) != before


def test_a_capture_that_has_ended_takes_the_name_at_once(fake_profiler):
    fake_profiler.command(WORK)
    with fake_profiler.start("--duration 400ms", "init serve") as server:
        try:
            assert "capture is over" in server.stderr.readline()
            meanwhile = kernels(fake_profiler.report())
        finally:
            server.terminate()
        server.communicate(timeout=60)
    assert meanwhile == kernels(fake_profiler.summary()) == kernels(fake_profiler.report()) != 3
    assert sorted(os.listdir(fake_profiler.folder)) == ["run.tkn", "summary.json"]  # noqa: PTH208


def test_a_failed_run_replaces_an_empty_recording(fake_profiler):
    fake_profiler.command("false", 1)
    summary = fake_profiler.steps("init launch=2 sync exit=7", status=7)
    assert not warned(summary, "earlier") and kernels(fake_profiler.report()) == 2


def test_a_recording_is_replaced_through_its_link(fake_profiler):
    folder = fake_profiler.folder
    fake_profiler.run(f"profile -o target.tkn {WORK}")
    (folder / "target.tkn").chmod(0o600)
    (folder / "run.tkn").symlink_to("target.tkn")
    os.link(folder / "target.tkn", folder / "backup.tkn")
    assert fake_profiler.steps("init launch=4 sync")["processes"][0]["file"].endswith("/run.tkn")
    assert kernels(fake_profiler.report("target.tkn")) == 4
    assert kernels(fake_profiler.report("backup.tkn")) == 3
    assert (folder / "target.tkn").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_no_part_of_a_database(tmp_path, number):
    (trace := tmp_path / "trace").write_text(document([work("k", i, 1, i) for i in range(60000)]))
    line = [BUILD / "truekern", "report", trace, "--sqlite", tmp_path / "out"]
    default = {"preexec_fn": lambda: signal.signal(number, signal.SIG_DFL)}
    with subprocess.Popen(line, stdout=subprocess.DEVNULL, **default) as process:
        while process.poll() is None and not list(tmp_path.glob(".truekern-*")):
            time.sleep(0.001)
        process.send_signal(number)
    assert process.returncode in (0, -number) and not list(tmp_path.glob(".*"))


@pytest.mark.parametrize(
    "edit",
    [
        "CREATE TABLE notes(text)",
        "CREATE VIEW mine AS SELECT 1",
        "ALTER TABLE names ADD COLUMN note",
        "UPDATE names SET name = 'mine'",
        "PRAGMA journal_mode = WAL; CREATE TABLE notes(text)",
    ],
)
def test_an_export_that_was_written_to_stays(cpu, tmp_path, edit):
    trace, export = tmp_path / "trace", tmp_path / "export"
    trace.write_text(document([work("k", 0, 5, 1)]))
    for script in ("SELECT * FROM activities", edit):
        cpu.run(f"report {trace} --sqlite {export}")
        with closing(sqlite3.connect(export)) as database:
            database.executescript(script)
    before = contents(tmp_path)
    for form in ("sqlite", "perfetto"):
        assert "changed since it was exported" in cpu.refusal(f"report {trace} --{form} {export}")
    assert contents(tmp_path) == before
