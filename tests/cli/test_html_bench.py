"""The page of benchmark results."""

import json
import math

import pytest
from support.pages import HOSTILE, attributes, column, is_unharmed
from support.programs import DATA

CEILINGS = {"ceiling_flops_per_s": 1e12, "ceiling_bytes_per_s": 1e11}


@pytest.fixture
def show(browser, cpu, tmp_path):
    def show(results):
        (tmp_path / "a.json").write_text(json.dumps({"schema": 1, "results": results}))
        page = cpu.run(f"{tmp_path}/a.json 5", program="tests/reformat").stdout
        (tmp_path / "a.html").write_text(page)
        browser.open(tmp_path / "a.html")

    return show


def result(ns, name="op", flops=None, size=None, **params):
    figures = {"median_ns": ns, "ci_low_ns": 0.9 * ns, "ci_high_ns": 1.2 * ns, "samples_ns": [ns]}
    work = {"flops": flops, "bytes": size, "flops_per_s": flops and flops / ns * 1e9}
    return {"name": name, "params": params, **figures, **work, **CEILINGS}


def numbers(browser, selector, name):
    return [float(value) for value in attributes(browser, selector, name)]


def test_a_sweep_gets_its_table_curves_and_warnings(browser, fake, tmp_path):
    done = fake.run(f"bench spin us=1,10,100 --html {tmp_path}/a.html")
    assert "launch-bound" in done.stdout
    browser.open(tmp_path / "a.html")
    assert column(browser, "#results", "time") == ["1.000 µs", "10.00 µs", "100.0 µs"]
    low, middle, high = numbers(browser, ".sweep .point", "cy")
    assert low - middle == pytest.approx(middle - high, rel=0.02) and high < low
    (warning,) = browser.texts(".notices li")
    assert warning.startswith("Warninglaunch-bound: ") and warning.endswith("(spin us=1)")
    browser.click("#results th button", "time")
    assert column(browser, "#results", "us") == ["100", "10", "1"]
    browser.click(".sweep .point")
    assert browser.texts(".inspector h3")[0].startswith("spin us=1")
    assert "launches" in browser.texts(".inspector pre")[0]


def test_curves_part_by_what_else_varies_and_can_be_turned(browser, show):
    show([result(m * k, flops=m, m=m, k=k) for m in (1, 2, 3) for k in (10, 20)])
    assert browser.texts(".sweep .legend > span") == ["k=10", "k=20"]
    assert len(browser.texts(".sweep .whisker")) == 6
    choose = "{{ const one = document.querySelector('[aria-label={}]'); one.selectedIndex = 1; "
    choose += "one.dispatchEvent(new Event('change')); }}"
    browser.js(choose.format("Measure"))
    assert len({round(y) for y in numbers(browser, ".sweep .point", "cy")}) == 2
    browser.js(choose.format("Parameter"))
    assert browser.texts(".sweep .legend > span") == ["m=1", "m=2", "m=3"]


def test_an_interval_is_drawn_to_scale(browser, show):
    show([result(100, n=1), result(200, n=2)])
    first, second = numbers(browser, ".sweep .point", "cy")
    height = browser.js("document.querySelector('.whisker').getBBox().height")
    assert height == pytest.approx(0.3 * (first - second), rel=0.01)


def test_parameters_that_move_together_make_one_curve(browser, show):
    show([result(side, m=side, n=side) for side in (1, 2, 4)])
    assert len(browser.texts(".sweep .curve")) == 1


def test_work_at_a_ceiling_lies_on_the_roof(browser, show):
    show([result(1000, "ridge", 1e6, 1e5), result(1000, "slope", 1e5, 1e5)])
    (roof,) = attributes(browser, ".roofline .roof", "points")
    start, ridge, end = [[float(part) for part in point.split(",")] for point in roof.split()]
    xs, ys = (numbers(browser, ".roofline .point", name) for name in ("cx", "cy"))
    at_ridge, on_slope = zip(xs, ys, strict=True)
    assert at_ridge == pytest.approx(ridge) and end[1] == ridge[1]
    by_the_point = math.dist(start, on_slope) + math.dist(on_slope, ridge)
    assert by_the_point == pytest.approx(math.dist(start, ridge))


def test_a_histogram_accounts_for_every_sample(browser, show):
    show([result(100) | {"samples_ns": [*[99] * 10, *[100] * 30, *[101] * 10, 5000]}])
    assert numbers(browser, ".bin", "data-count") == [10, 30, 10]
    assert "51 samples, 1 off the scale (99 ns to 5.000 µs)" in browser.texts("figure p")[0]


def test_stored_results_show_their_failure_and_machine(browser, cpu, tmp_path):
    page = cpu.run(f"{DATA}/results-1.json 5", program="tests/reformat").stdout
    (tmp_path / "a.html").write_text(page)
    browser.open(tmp_path / "a.html")
    assert column(browser, "#results", "notes") == ["-", "-", "FAILED"]
    assert "the buffers need 12.00 TiB" in browser.texts(".notices")[0]
    assert "NVIDIA H200" in browser.texts("#machine dd")
    browser.click("#results tbody tr", "FAILED")
    assert "Error" in browser.texts(".inspector dt")


def test_names_stay_text(browser, show):
    said = {"warnings": HOSTILE, "device": HOSTILE[1], "kernels": [{"name": HOSTILE[1]}]}
    show([result(n, name, 1, 1, **{name: n}) | said for name in HOSTILE for n in (1, 2)])
    assert column(browser, "#results", "case")[::2] == [f"{name} {name}=1" for name in HOSTILE]
    browser.click("#results tbody tr")
    assert set(HOSTILE) <= set(browser.texts(".inspector dd"))
    assert is_unharmed(browser)


@pytest.mark.parametrize(
    "results, words",
    [
        ([], "There are no results."),
        ([{"name": "bare"}], "bare"),
        ([{"name": "odd", "params": {"n": [1]}, "samples_ns": [0, 0], "median_ns": 0}], "0 ns"),
    ],
)
def test_results_with_little_in_them_have_a_page(browser, show, results, words):
    show(results)
    (text,) = browser.texts("main")
    assert words in text and "undefined" not in text and "NaN" not in text
