"""The fuzzers' seeds, and the inputs that once showed a fault, still pass through their targets."""

import gzip
import re

import pytest
from fuzz import seeds
from support.programs import DATA, ROOT

TARGETS = re.findall(r'{"(\w+)", fuzz_', (ROOT / "tests/fuzz/targets.c").read_text())
FOUND = sorted((DATA / "fuzz").glob("*.gz"))


@pytest.fixture(scope="module")
def seed_folder(tmp_path_factory):
    seeds.write(folder := tmp_path_factory.mktemp("seeds"))
    return folder


@pytest.fixture
def replay(cpu, tmp_path):
    """How many of the target's steps accepted each input."""

    def run(target, paths):
        line = " ".join([target, *map(str, paths)])
        said = cpu.but(TMPDIR=tmp_path).run(line, program="tests/fuzz_replay").stdout
        return dict(zip((path.name for path in paths), map(int, said.split()), strict=True))

    return run


@pytest.mark.parametrize("target", TARGETS)
def test_every_seed_gets_past_its_parser(replay, seed_folder, target):
    accepted = replay(target, sorted((seed_folder / target).iterdir()))
    assert accepted and [name for name, steps in accepted.items() if steps == 0] == []


@pytest.mark.parametrize("packed", FOUND, ids=lambda path: path.stem)
def test_what_was_found_stays_mended(replay, tmp_path, packed):
    (path := tmp_path / packed.stem).write_bytes(gzip.decompress(packed.read_bytes()))
    assert list(replay(packed.name.split("-")[0], [path])) == [path.name]
