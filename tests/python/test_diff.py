"""truekern.diff."""

import pytest
import truekern
from support.simulation import Simulation, model


@pytest.fixture
def traces(tmp_path):
    return [
        Simulation().loop(lambda sim, us=us: model(sim, us)).write(tmp_path / f"{us}.json")
        for us in (200, 100)
    ]


def test_it_is_what_the_command_gives(cpu, traces):
    found = truekern.diff(*traces)
    line = f"diff {traces[0]} {traces[1]}"
    assert found.to_dict() == cpu.json(line)
    assert found.speedup == pytest.approx(2, rel=0.03) and "faster" in repr(found)
    assert found.text(top=2, width=100) + "\n" == cpu.run(f"{line} --top 2").stdout
    assert set(found.to_pandas()["status"]) == {"changed"}
    assert truekern.diff(*traces, whole=True).unit == "span"


def test_a_bad_argument_is_named(traces):
    for after, options, words in [
        (7, {}, "a path or a profile"),
        ("nowhere.tkn", {}, "nowhere.tkn"),
        (traces[1], {"rank": 4}, "no GPU work on that rank"),
    ]:
        with pytest.raises(truekern.InputError, match=words):
            truekern.diff(traces[0], after, **options)
