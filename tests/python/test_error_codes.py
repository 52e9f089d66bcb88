import pickle

import pytest
import truekern
from support.programs import DATA


def code_of(function, *arguments, **options):
    with pytest.raises(truekern.Error) as caught:
        function(*arguments, **options)
    return pickle.loads(pickle.dumps(caught.value)).code


def test_an_error_has_its_own_code_or_its_statuss_name(tmp_path):
    assert code_of(truekern.bench, int, device="cuda") == "no-cuda"
    # The earlier failure's code does not stay.
    assert code_of(truekern.Results.load, tmp_path / "absent.json") == "input"
    assert code_of(truekern.bench, int, samples=0) == "input"


@pytest.mark.parametrize(
    "warning, code, sound",
    [("late-work: a.", "late-work", False), ("drift: a.", "drift", True), ("a.", "other", True)],
)
def test_a_stored_result_gets_its_codes(warning, code, sound):
    document = truekern.Results.load(DATA / "results-1.json")[:1].to_dict()
    del document["results"][0]["warning_codes"]
    document["results"][0]["warnings"] = [warning]
    (result,) = truekern.Results.from_dict(document)
    assert (result.warning_codes, result.topics, result.sound) == ([code], {code}, sound)
