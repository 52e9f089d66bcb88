"""Two revisions of a real repository."""

import hashlib
import json
import os
import shlex
import shutil
import subprocess

import pytest
from support.gates import Gate, verdicts
from support.programs import PYTHON

BUILD_AND_RUN = "--build 'cp time.txt built.txt' --run 'sh bench.sh >{out}'"
BENCH = """echo '{"benchmarks": [{"name": "a", "real_time": '$(cat built.txt)'}]}'"""


def git(folder, *words):
    settings = ["user.name=test", "user.email=test@example.invalid", "protocol.file.allow=always"]
    options = [word for setting in settings for word in ("-c", setting)]
    subprocess.run(["git", *options, *words], cwd=folder, check=True, capture_output=True)


def commit(folder, **files):
    for name, text in files.items():
        (folder / name.replace("_", ".")).write_text(text)
    git(folder, "add", "-A")
    git(folder.parent if folder.name == "sub dir" else folder, "commit", "-qm", "change")


def fingerprint(folder):
    return {
        path: path.is_file() and hashlib.sha1(path.read_bytes()).digest()
        for path in folder.rglob("*")
    }


@pytest.fixture
def gate(cpu, tmp_path):
    """In a folder of a repository, in which `old` takes 100 and HEAD 200."""
    top, folder = tmp_path / "the repo", tmp_path / "the repo/sub dir"
    folder.mkdir(parents=True)
    (tmp_path / "scratch").mkdir()
    git(top, "init", "-q")
    commit(folder, bench_sh=BENCH, time_txt="100")
    git(top, "tag", "old")
    commit(folder, time_txt="200")
    return Gate(cpu.but(TMPDIR=tmp_path / "scratch"), folder)


def test_two_revisions_leave_the_repository_alone(gate, tmp_path):
    gate.write("time.txt", "999")
    before = fingerprint(tmp_path)
    document = gate.json(f"--base-rev old --new-rev HEAD {BUILD_AND_RUN}", 1)
    assert document["results"][0]["ratio"] == pytest.approx(2)
    assert "(old at " in document["base"]["label"]
    assert fingerprint(tmp_path) == before


def test_the_new_side_is_the_work_tree_with_its_edits(gate, tmp_path):
    commit(gate.folder, doomed_txt="", _gitignore="*.o")
    (gate.folder / "doomed.txt").unlink()
    gate.write("time.txt", "50")
    gate.write("fresh.txt", "")
    gate.write("stale.o", "")
    before = fingerprint(tmp_path)
    check = "cp time.txt built.txt; [ $(cat time.txt) = 100 ] ||"
    check += " { [ -e fresh.txt ] && [ ! -e doomed.txt ] && [ ! -e stale.o ]; }"
    # As within a hook.
    hooked = Gate(gate.machine.but(GIT_INDEX_FILE=gate.folder.parent / ".git/index"), gate.folder)
    document = hooked.json(f"--base-rev old --build '{check}' --run 'sh bench.sh >{{out}}'")
    assert document["results"][0]["ratio"] == pytest.approx(0.5)
    assert fingerprint(tmp_path) == before


def test_submodules_come_from_the_work_tree(gate, tmp_path):
    library = tmp_path / "library"
    library.mkdir()
    git(library, "init", "-q")
    commit(library, time_txt="10")
    git(gate.folder, "submodule", "add", "-q", str(library), "lib")
    commit(gate.folder)
    commit(gate.folder / "lib", time_txt="30")
    commit(gate.folder)
    line = BUILD_AND_RUN.replace("cp time", "git describe --tags && cp lib/time")
    assert gate.json(f"--base-rev HEAD~ {line}", 1)["results"][0]["ratio"] == pytest.approx(3)


def test_a_shallow_clone(gate, tmp_path):
    git(tmp_path, "clone", "-q", "--depth", "2", gate.folder.parent.as_uri(), "shallow")
    shallow = Gate(gate.machine, tmp_path / "shallow/sub dir")
    assert verdicts(shallow.json(f"--base-rev HEAD^ {BUILD_AND_RUN}", 1)) == {"a": "slower"}


def test_aa_builds_one_revision_twice(gate):
    document = gate.json(f"--aa --repeat 2 --base-rev old {BUILD_AND_RUN}")
    assert (document["aa"]["comparisons"], document["results"][0]["new_ns"]) == (2, 100)


def test_a_build_that_fails_fails_the_gate(gate):
    document = gate.json(
        "--base-rev old --build 'cat time.txt; grep -q 100 time.txt' --run true", 1
    )
    assert document["error"] == "the new side's build exited with status 1"
    assert document["log"] == ["200"]


def test_a_wrong_revision_or_place_is_named(gate, tmp_path):
    assert "knows no commit '--nope'" in gate.refusal("--base-rev=--nope --run true")
    outside = Gate(gate.machine.but(LC_ALL="C"), tmp_path)
    assert "not a git repository" in outside.refusal("--base-rev old --run true")
    git(gate.folder, "init", "-q", "nested")
    gate.machine = gate.machine.but(LC_ALL="C")
    assert "nested/" in gate.refusal("--base-rev old --run true")


def ratio(gate, run, options=""):
    return gate.json(f"--base-rev old {options} --run {shlex.quote(run)}", 1)["results"][0]["ratio"]


def test_paths_into_the_work_tree_lead_into_the_checkout(gate, tmp_path):
    script = gate.folder / "bench"
    script.write_text("#!/bin/sh\n" + BENCH.replace("built.txt", '"${0%/*}/time.txt"'))
    script.chmod(0o755)
    commit(gate.folder, time_txt="100")
    git(gate.folder, "tag", "-f", "old")
    gate.write("time.txt", "200")
    assert ratio(gate, f"'{script}' >{{out}}") == pytest.approx(2)
    (tmp_path / "link").symlink_to(gate.folder.parent)
    for folder in gate.folder, tmp_path / "link/sub dir":
        machine = gate.machine.but(PATH=f"{folder}:{os.environ['PATH']}")
        assert ratio(Gate(machine, folder), "bench >{out}") == pytest.approx(2)


def test_any_other_way_into_the_work_tree_is_refused(gate):
    gate.machine = gate.machine.but(ROOT=gate.folder)
    commit(gate.folder, _gitignore="*.bin")
    shutil.copy("/bin/true", gate.folder / "built.bin")
    gate.write("data.bin", "shared")
    both = "--base-rev old --build 'cp time.txt built.txt' --run 'sh bench.sh >{out}; %s'"
    assert "uses sub dir/time.txt of your work tree" in gate.refusal(both % 'cat "$ROOT/time.txt"')
    assert "uses sub dir/built.bin of your" in gate.refusal(both % '"$ROOT/built.bin"')
    assert "the other side's checkout" in gate.refusal(both % "cat ../../new/*/time.txt")
    assert "opens no file of its checkout" in gate.refusal("--base-rev old --run true")
    assert verdicts(gate.json(both % 'cat "$ROOT/data.bin" "$ROOT/bench.sh"', 1)) == {"a": "slower"}
    linked = both.replace("built.txt'", """built.txt; ln -s "$ROOT/built.bin"'""")
    assert verdicts(gate.json(linked % "./built.bin", 1)) == {"a": "slower"}


FINDER = """import sys, importlib.util
class Finder:
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        return importlib.util.spec_from_file_location(name, %r) if name == "lib" else None
sys.meta_path.append(Finder)
"""


@pytest.mark.parametrize("install", ["pth", "finder", "PYTHONPATH", "copy"])
def test_an_installed_package_is_each_side_s_own(gate, install):
    source = gate.folder / "src"
    source.mkdir()
    show = "import lib, os, json; assert os.environ['CUSTOMIZED']\n"
    show += "print(json.dumps({'benchmarks': [{'name': 'a', 'real_time': lib.TIME}]}))"
    commit(gate.folder, **{"src/lib_py": "TIME = 100"}, bench_py=show, _gitignore="venv")
    git(gate.folder, "tag", "-f", "old")
    gate.write("src/lib.py", "TIME = 500")
    venv = gate.folder / "venv"
    subprocess.run([*shlex.split(str(PYTHON)), "-m", "venv", "--without-pip", venv], check=True)
    (site,) = venv.glob("lib/*/site-packages")
    (custom := gate.folder.parent.parent / "custom").mkdir()
    (custom / "sitecustomize.py").write_text("import os; os.environ['CUSTOMIZED'] = '1'")
    paths = [custom, source] if install == "PYTHONPATH" else [custom]
    gate.machine = gate.machine.but(
        PATH=f"{venv}/bin:{os.environ['PATH']}", PYTHONPATH=":".join(map(str, paths))
    )
    if install == "pth":
        (site / "__editable__.lib.pth").write_text(str(source))
    if install == "finder":
        (site / "__editable___lib_finder.py").write_text(FINDER % str(source / "lib.py"))
        (site / "__editable__.lib.pth").write_text("import __editable___lib_finder")
    if install == "copy":
        shutil.copy(source / "lib.py", site)
        (about := site / "lib-1.dist-info").mkdir()
        (about / "RECORD").write_text("lib.py,,\n")
        (about / "direct_url.json").write_text(json.dumps({"url": gate.folder.as_uri()}))
        assert "an installed copy" in gate.refusal("--base-rev old --run 'python bench.py >{out}'")
        return
    assert ratio(gate, "python bench.py >{out}") == pytest.approx(5)
    if install == "pth":
        assert "uses sub dir/src/lib.py of your work tree" in gate.refusal(
            "--base-rev old --run 'CUSTOMIZED=1 python -I bench.py >{out}'"
        )
