"""`make test-gpu PART=name`, as far as it can be seen with no GPU."""

import re
import subprocess

from support.programs import ROOT


def dry_run(part):
    command = ["make", "-n", "-C", ROOT, "test-gpu", "PREBUILT=1", f"PART={part}"]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def files_of(part):
    return set(re.findall(r"tests/\w+/\w+\.py", dry_run(part).stdout))


def test_an_unknown_part_lists_the_parts_and_those_hold_every_gpu_test():
    refused = dry_run("bnch")
    assert refused.returncode != 0 and "pytest" not in refused.stdout
    parts = re.search(r"unknown PART 'bnch'; choose from ([a-z ]+)", refused.stderr)[1].split()
    assert {"bench", "profile", "explain", "overlap", "tune", "compare", "python"} <= set(parts)
    files = [*ROOT.glob("tests/gpu/test_*.py"), *ROOT.glob("tests/either/test_*.py")]
    assert set().union(*map(files_of, parts)) == {str(one.relative_to(ROOT)) for one in files}


def test_a_part_runs_only_its_own_files():
    assert files_of("ranks") == {"tests/gpu/test_ranks.py"}
