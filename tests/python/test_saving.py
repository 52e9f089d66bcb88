"""Python's save methods follow the commands' rule, and store no secret."""

import numpy as np
import pytest
import truekern


@pytest.fixture(scope="module")
def results():
    params = {"api_key": "swordfish42", "eos_token": "END"}
    return truekern.bench(lambda: sum(range(99)), device="cpu", samples=5, params=params)


@pytest.mark.parametrize("name", ["a.json", "a.csv", "a.md", "a.txt", "a.html"])
def test_results_replace_only_earlier_results(results, tmp_path, name):
    path = tmp_path / name
    results.save(path)
    results.save(path)
    assert "swordfish42" not in path.read_text() + str(results) and "END" in str(results)
    path.write_text("precious")
    with pytest.raises(truekern.InputError, match="would overwrite"):
        results.save(path)
    assert path.read_text() == "precious"


@pytest.mark.parametrize("name", ["c.json", "c.md", "c.xml", "c.txt"])
def test_a_comparison_does_not_replace_its_input(results, tmp_path, name):
    results.save(base := tmp_path / "base.json")
    before = base.read_bytes()
    comparison = truekern.compare(base, base)
    comparison.save(tmp_path / name)
    comparison.save(tmp_path / name)
    with pytest.raises(truekern.InputError, match="would overwrite"):
        comparison.save(base)
    assert base.read_bytes() == before


def test_the_tuning_store_keeps_no_secret(tmp_path):
    def scale(x, address, block):
        return x * 2

    store = tmp_path / "store.db"
    tuned = truekern.tune(scale, [{"block": 1}, {"block": 2}], store=store, budget=0.2)
    tuned(np.ones(8), "https://me:swordfish42@db")
    assert b"https://me:***" in store.read_bytes() and b"swordfish42" not in store.read_bytes()
