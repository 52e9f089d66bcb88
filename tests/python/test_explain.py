"""truekern.explain."""

import pickle

import pytest
import truekern
from support.simulation import Simulation, model


@pytest.fixture
def trace(tmp_path):
    return Simulation().loop(lambda sim: model(sim, 3, before=30)).write(tmp_path / "a b.json")


def test_it_is_what_the_command_gives(cpu, trace):
    found = truekern.explain(trace, what_if="graphs")
    line = f"explain '{trace}' --what-if graphs"
    assert found.to_dict() == cpu.json(line)
    assert (found.verdict, found.findings[0]["rule"]) == ("host-bound", "launch-bound")
    assert found.text(width=100) + "\n" == cpu.run(line).stdout
    assert found.text(all=True, width=100) + "\n" == cpu.run(f"{line} --all").stdout
    assert "launch-bound" in repr(found) and "step_ns" in dir(found)
    assert pickle.loads(pickle.dumps(found)).to_dict() == found.to_dict()
    assert list(found.to_pandas()["rule"]) == ["launch-bound"]
    assert truekern.explain(trace, whole=True, server=False, device=0).steps is None


def test_it_writes_the_page_that_the_command_does(cpu, trace, tmp_path):
    truekern.explain(trace, html=tmp_path / "ours.html")
    cpu.run(f"explain '{trace}' --html {tmp_path}/theirs.html")
    assert (tmp_path / "ours.html").read_text() == (tmp_path / "theirs.html").read_text()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"what_if": "sooner"}, "no-syncs"),
        ({"what_if": [2]}, "takes text"),
        ({"rank": -1}, "whole number"),
        ({"server": "no"}, "True, False or None"),
        ({"rank": 4}, "no GPU work on that rank"),
        ({"html": "/nowhere/page.html"}, "nowhere"),
    ],
)
def test_a_bad_argument_is_named(trace, options, words):
    with pytest.raises(truekern.InputError, match=words):
        truekern.explain(trace, **options)


def test_it_needs_a_trace_and_spares_it(trace):
    with pytest.raises(truekern.InputError, match="name a trace"):
        truekern.explain()
    with pytest.raises(truekern.InputError, match="would overwrite"):
        truekern.explain(trace, html=trace)
    assert not hasattr(truekern.explain(trace), "no_such_field")
