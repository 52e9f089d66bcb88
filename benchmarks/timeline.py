"""The page of a large trace: what it costs to write, to open and to use in headless Chromium.
It prints a table for docs/performance.md."""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from kineto import write_trace
from reading import MB, measure, print_cells
from support.browser import Browser

BYTES_PER_EVENT = 427
WIDTH, HEIGHT = 1920, 1080

# Zooms from the whole trace to 2 µs and back while panning, one step for each frame of the browser.
# It gives the times between frames, and the part of each that the page's own drawing took.
FLIGHT = """(async () => {
    const { timeline } = shown, steps = 300, gaps = [], draws = [];
    const frame = () => new Promise(requestAnimationFrame);
    timeline.element.scrollIntoView();
    const draw = timeline.draw.bind(timeline);
    timeline.draw = () => {
        const start = performance.now();
        draw();
        draws.push(performance.now() - start);
    };
    await frame();
    for (let i = 0, last = performance.now(); i <= 2 * steps; i++) {
        const span = timeline.endNs * (2000 / timeline.endNs) ** (1 - Math.abs(i - steps) / steps);
        const middle = timeline.endNs / 2 + span * Math.sin(i / 10) / 4;
        timeline.show(middle - span / 2, middle + span / 2);
        await frame();
        gaps.push(performance.now() - last);
        last = performance.now();
    }
    delete timeline.draw;
    return [gaps, draws];
})()"""
SEARCH = """{
    const start = performance.now();
    shown.timeline.searchText("add");
    shown.timeline.draw();
    performance.now() - start;
}"""


def use(page: Path, profile: Path) -> dict[str, float]:
    profile.mkdir()
    browser = Browser(profile)
    try:
        start = time.perf_counter()
        browser.open(page, WIDTH, HEIGHT)
        open_s = time.perf_counter() - start
        gaps, draws = browser.js(FLIGHT)
        search_ms = browser.js(SEARCH)
        browser.send("HeapProfiler.collectGarbage")
        heap = browser.send("Runtime.getHeapUsage")
        return {
            "events": browser.js("shown.timeline.about.held"),
            "open_s": open_s,
            "per_s": 1000 / statistics.mean(gaps),
            "draw_ms": statistics.median(draws),
            "slow_draw_ms": statistics.quantiles(draws, n=100)[-1],
            "search_ms": search_ms,
            "heap_bytes": heap["usedSize"] + heap["backingStorageSize"],
        }
    finally:
        browser.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--events", type=int, nargs="+", default=[10**5, 10**6, 4_900_000])
    parser.add_argument("--runs", type=int, default=3, help="runs to take the median of")
    options = parser.parse_args()
    head = ["events", "report", "with --html", "page", "opens in", "frames a second"]
    head += ["drawing, median", "p99", "search", "script's memory"]
    print_cells(*head)
    print_cells(*["---:"] * len(head))
    for events in options.events:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            trace, page = folder / "trace.json", folder / "page.html"
            write_trace(trace, events * BYTES_PER_EVENT)
            report = [options.build / "truekern", "report", trace]
            costs = measure({"bare": report, "page": [*report, "--html", page]}, options.runs)
            runs = [use(page, folder / f"profile{i}") for i in range(options.runs)]
            seen = {key: statistics.median(run[key] for run in runs) for key in runs[0]}
            print_cells(
                f"{seen['events']:,.0f}",
                *(f"{cost.wall_s:.2f} s" for cost in costs.values()),
                f"{page.stat().st_size / MB:.1f} MB",
                f"{seen['open_s']:.2f} s",
                f"{seen['per_s']:.0f}",
                *(f"{seen[key]:.1f} ms" for key in ("draw_ms", "slow_draw_ms", "search_ms")),
                f"{seen['heap_bytes'] / MB:.0f} MB",
            )


if __name__ == "__main__":
    main()
