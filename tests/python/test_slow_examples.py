"""What can be held of examples/slow with no GPU."""

import re
import runpy
import shutil
import subprocess
import sys

import pytest
from slow_programs import ROUND, SOURCES, build, find_examples

EXAMPLES = find_examples()


def each(suffix):
    chosen = [example for example in EXAMPLES if example.source.endswith(suffix)]
    return pytest.mark.parametrize("example", chosen, ids=lambda example: example.source)


def test_the_readme_lists_each_fault():
    rows = re.findall(r"^\| `(\S+)` \| `(\S+)` \|", (SOURCES / "README.md").read_text(), re.M)
    assert dict(rows) == {example.source: example.rule for example in EXAMPLES if example.rule}


def test_only_the_stopwatch_has_annotations():
    sources = [*SOURCES.glob("*.py"), *SOURCES.glob("*.cu*")]
    annotated = [s.name for s in sources if re.search("nvtx|record_function", s.read_text(), re.I)]
    assert annotated == ["stopwatch.cu"]


@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not installed")
@each(".cu")
def test_it_compiles(example, tmp_path):
    build(example, tmp_path, "sm_90")
    if re.search(r"cublas_v2\.h: No such file|cannot find -lcublas", example.error or ""):
        pytest.skip("cuBLAS is not installed")
    assert example.error is None and (tmp_path / example.name).exists()


@pytest.fixture
def run_here(monkeypatch, capsys):
    """In this process, which saves importing PyTorch for each."""
    torch = pytest.importorskip("torch")
    monkeypatch.syspath_prepend(SOURCES)
    threads, tunes = torch.get_num_threads(), torch.backends.cudnn.benchmark

    def run(example, *options):
        monkeypatch.setattr(sys, "argv", [example.source, "--cpu", *options])
        with torch.enable_grad(), torch.random.fork_rng(devices=[]):
            runpy.run_path(str(SOURCES / example.source), run_name="__main__")
        (line,) = capsys.readouterr().out.splitlines()
        return float(ROUND.match(line)[2])

    yield run
    torch.set_num_threads(threads)
    torch.backends.cudnn.benchmark = tunes


@each(".py")
def test_the_twins_agree(example, run_here):
    slow = run_here(example)
    assert slow > 0 and run_here(example, "--fixed") == pytest.approx(slow, rel=1e-4)


def test_a_program_takes_its_turns():
    pytest.importorskip("torch")
    line = [sys.executable, SOURCES / "gelu.py", "--cpu", "--wait", "--turns", "3"]
    done = subprocess.run(line, input="\n" * 3, capture_output=True, text=True)
    printed = ["round" if ROUND.match(line) else line for line in done.stdout.splitlines()]
    assert printed == ["ready", "ready", "round", "round"]
    assert done.returncode == 1 and "input ended before" in done.stderr
