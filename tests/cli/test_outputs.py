"""Every output of every command arrives whole or fails aloud, and holds names only as text."""

import os
import pty
import re
import resource
import shutil
import stat
import subprocess
import sys

import pytest
from support.outputs import (
    FILE_NAME,
    FILES,
    KERNEL,
    OUTPUTS,
    PLAIN,
    PTX,
    STEERING,
    TEXTS,
    Folder,
    strings_of,
)
from support.pages import is_unharmed
from support.programs import BUILD, PROGRAM

OLD = b"======== Warning: an earlier log\n"
# Under the sanitizers the other tests go through the same code, in a fraction of the time.
plain_build_only = pytest.mark.skipif("sanitize" in BUILD.name, reason="it is slow there")
EXACT = ("json", "gbench", "perfetto", "sqlite")


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)


def limit_files():
    resource.setrlimit(resource.RLIMIT_FSIZE, (64, 64))


def test_the_table_lacks_no_output(cpu):
    known = {(output.command.split()[0], output.option) for output in OUTPUTS}
    options = {option for _, option in known}
    for command in {command for command, _ in known}:
        offered = set(re.findall(r"(--[\w-]+) FILE", cpu.run(f"{command} --help").stdout))
        assert {(command, option) for option in offered & options} <= known


@pytest.mark.parametrize("output", FILES, ids=str)
def test_a_name_stays_text_in_a_file(folder, output):
    done = folder.run(output.line(folder.out), output.status)
    strings = strings_of(output.form, folder.out)
    assert not STEERING.search((done.stdout + done.stderr).decode())
    if output.named and output.form != "html":
        assert any((FILE_NAME if output.form in EXACT else PLAIN) in text for text in strings)


@pytest.mark.parametrize("output", [o for o in FILES if o.form == "html"], ids=str)
def test_a_name_stays_text_in_a_page(folder, browser, output):
    folder.run(output.line("page.html"), output.status)
    browser.open(folder.path / "page.html")
    assert is_unharmed(browser) and PLAIN[:40] in browser.js("document.body.textContent")


@pytest.mark.parametrize("output", TEXTS, ids=str)
def test_a_name_cannot_steer_a_terminal(folder, output):
    """Only our progress may go back to the start of its line."""
    screen, terminal = pty.openpty()
    with subprocess.Popen(["cat"], stdin=screen, stdout=subprocess.PIPE, stderr=-3) as reader:
        os.close(screen)
        try:
            folder.run(output.line(), output.status, stdout=terminal, stderr=terminal)
        finally:
            os.close(terminal)
        shown = reader.stdout.read().decode().replace("\r\n", "\n")
    shown = re.sub(r"(\[\d+/\d+\] [^\r\n]*|measuring on \S+| {9})\r", r"\1\n", shown)
    assert not STEERING.search(shown) and "\n# Z" not in shown
    assert ("=1+1" in shown) == output.named


@pytest.mark.parametrize("output", FILES, ids=str)
def test_an_old_file_survives_a_write_that_fails(folder, output):
    folder.out.write_bytes(OLD)
    line, options = output.line(folder.out), {"preexec_fn": limit_files}
    if output.command == "profile":  # whose program brings the limit on, once all is set up
        code = "import os, resource as r; r.prlimit(os.getppid(), r.RLIMIT_FSIZE, (64, 64))"
        line, options = f"profile --json {folder.out} {sys.executable} -IS -c '{code}'", {}
    done = folder.run(line, 2, **options)
    assert f"cannot write {folder.out}: File too large" in done.stderr.decode()
    assert folder.out.read_bytes() == OLD and folder.is_tidy()


@pytest.mark.parametrize("output", FILES, ids=str)
@plain_build_only
def test_a_full_disk_is_an_error(folder, output):
    done = folder.run(output.line("/dev/full"), 2)
    assert "cannot write /dev/full: No space left" in done.stderr.decode()


@pytest.mark.parametrize("output", FILES, ids=str)
@plain_build_only
def test_a_link_stays_and_its_file_keeps_its_permissions(folder, output):
    folder.out.write_bytes(OLD)
    folder.out.chmod(0o640)
    (folder.path / "link").symlink_to("results/out")
    with folder.out.open("rb") as reader:
        folder.run(output.line("link"), output.status)
        assert reader.read() == OLD
    assert strings_of(output.form, folder.out) != [OLD.decode().strip()]
    assert (folder.path / "link").is_symlink() and folder.is_tidy()
    assert stat.S_IMODE(folder.out.stat().st_mode) == 0o640


@pytest.mark.parametrize("path", ["-", "/dev/stdout"])
@pytest.mark.parametrize("output", FILES, ids=str)
@plain_build_only
def test_standard_output_holds_nothing_else(folder, output, path):
    done = folder.run(output.line(path), output.status)
    folder.run(output.line(folder.out), output.status)
    assert len(folder.parsed(output, done.stdout)) == len(strings_of(output.form, folder.out))


@pytest.mark.parametrize(
    "line",
    [output.line() for output in TEXTS]
    + [output.line("-") for output in FILES]
    + ["--help", "--version", "bench --help", "nvprof --version", "completion bash"],
    ids=lambda line: " ".join(line.split()[:2]),
)
@plain_build_only
def test_standard_output_that_is_full_or_closed_is_an_error(folder, line):
    with open("/dev/full", "wb") as full:  # noqa: PTH123
        assert b"No space left" in folder.run(line, 2, stdout=full).stderr
    assert b"Bad file descriptor" in folder.run(line, 2, preexec_fn=lambda: os.close(1)).stderr


@pytest.mark.parametrize("form", ["csv", "sqlite"])
def test_pipes_descriptors_and_links_to_nothing(folder, form):
    (output,) = [o for o in FILES if (o.command, o.form) == ("report", form)]
    (folder.path / "link").symlink_to("results/out")
    folder.run(output.line("link"), 0)
    whole = folder.out.read_bytes()

    os.mkfifo(folder.path / "pipe")
    with subprocess.Popen(["sh", "-c", "cat pipe >results/out"], cwd=folder.path):
        folder.run(output.line("pipe"), 0)
    assert folder.out.read_bytes() == whole

    with folder.out.open("ab") as more:
        folder.run(output.line(f"/dev/fd/{more.fileno()}"), 0, pass_fds=[more.fileno()])
        folder.run(output.line(folder.out), 0, stdout=more)
    assert folder.out.read_bytes() == 3 * whole


def test_a_reader_that_leaves_does_not_cost_the_files(folder):
    gone, pipe = os.pipe()
    os.close(gone)
    folder.run(f"report before.json --json - --csv {folder.out}", -13, stdout=pipe)
    os.close(pipe)
    assert strings_of("csv", folder.out)


def test_a_real_disk_that_is_full_and_a_file_that_is_mounted(folder):
    """A container's output is often a single mounted file, which cannot be replaced."""
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    if not shutil.which("unshare") or subprocess.call([*private, "mount -t tmpfs t /mnt"]):
        pytest.skip("this test needs a mount namespace")
    script = (
        "mount -t tmpfs -o size=8k t results && echo '======== Error: ' >results/out && {} &&"
        '{{ "$0" "$@" >/dev/null; echo $?; ls -A results; head -c 9 results/out; }}'
    )
    for mount in ("true", "mount --bind results/out results/out"):
        before = [*private, script.format(mount)]
        for form in ("html", "sqlite"):
            done = folder.run(f"report before.json --{form} results/out", 0, before)
            assert done.stdout == b"2\nout\n======== " and re.search(
                b"No space|is full", done.stderr
            )
    folder.out.write_bytes(OLD * 9999)
    before = [*private, 'mount --bind results/out results/out && exec "$0" "$@"']
    folder.run("report before.json --json results/out", 0, before)
    assert strings_of("json", folder.out) and folder.is_tidy()


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (f"bench {KERNEL} --block 1 --csv {PTX}", "overwrite the kernel"),
        (f"tune {KERNEL} --block 1 --json {PTX}", "overwrite the kernel"),
        ("tune --list --store store.db --json ./store.db", "overwrite the store"),
        ("tune gemm m=2 n=2 k=2 -d cpu --store store.db --json store.db", "overwrite the store"),
        ("bench --config config.json --list --json config.json", "overwrite the config"),
        ("bench spin us=1 --json a.json --csv ./a.json", "cannot both"),
        ("bench spin us=1 --json - --csv /dev/stdout", "cannot both"),
        ("report before.json --json /proc/self/fd/1 --csv -", "cannot both"),
    ],
    ids=range(8),
)
def test_an_output_costs_no_input_and_no_other_output(folder, line, words):
    def contents():
        return {path: path.read_bytes() for path in folder.path.iterdir() if path.is_file()}

    before = contents()
    assert words in folder.run(line, 2).stderr.decode()
    assert contents() == before


@pytest.mark.parametrize("command", ["profile", "nvprof", "nsys profile"])
def test_a_recording_that_the_disk_refuses_is_an_error(folder, command):
    program = f"sh -c 'ulimit -f 1; exec \"$0\" init launch=2000 sync' {PROGRAM}"
    done = folder.run(f"{command} -o run.tkn {program}", 2)
    assert b"cannot write all of the recording: File too large" in done.stderr
