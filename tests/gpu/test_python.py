"""truekern.bench with real frameworks. Each program has a process of its own."""

import subprocess
import sys

import pytest
from support.programs import ROOT


def run(*arguments):
    done = subprocess.run(
        [sys.executable, *arguments],
        capture_output=True,
        text=True,
        cwd=ROOT,
        timeout=300,
        check=False,
    )
    print(done.stdout)
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout


@pytest.mark.parametrize(
    "program",
    [
        "torch",
        "others",
        "overlap",
        "compare",
        "cupti",
        "tune",
    ],
)
def test_a_framework(gpu, program):
    run("-m", "pytest", "-p", "no:cacheprovider", f"tests/gpu/python/{program}_checks.py")


def test_the_gallery_fools_nobody_and_warns_about_no_control(gpu):
    rows = run("examples/gallery/gallery.py", "--no-peers").splitlines()[4:]
    assert len(rows) >= 12
