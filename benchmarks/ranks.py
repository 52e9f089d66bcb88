"""`truekern explain` and `report` on jobs of many ranks, with one straggler and skewed clocks.
It prints a table for docs/ranks.md."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from jobs import Job
from reading import MB, Command, measure, print_cells

SIZES = ["64x100", "256x100", "1024x100", "1024x300"]


def write_job(ranks: int, steps: int, folder: Path) -> int:
    """Runs in a child process, because a program inherits its parent's peak memory figure."""
    straggler = ranks * 2 // 3
    if os.fork() == 0:
        Job(ranks, steps, kernels=30, late={straggler: 1500}, skew=5e6).write(folder)
        os._exit(0)
    os.wait()
    return straggler


def check(truekern: Path, folder: Path, straggler: int) -> None:
    """It also brings the files into the page cache."""
    found = json.loads(subprocess.check_output([truekern, "explain", folder, "--json", "-"]))
    named = [(finding["rule"], finding["rank"]) for finding in found["findings"][:1]]
    if named != [("straggler", straggler)]:
        sys.exit(f"the straggler is rank {straggler}, and truekern found {named}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--sizes", nargs="+", default=SIZES, help="each is RANKSxSTEPS")
    parser.add_argument("--runs", type=int, default=3, help="runs to take the median of")
    options = parser.parse_args()
    truekern = options.build / "truekern"
    head = ["ranks", "steps", "files", "explain", "CPU per GB", "memory", "on one core"]
    print_cells(*head, "report", "its memory")
    print_cells(*["---:"] * (len(head) + 2))
    for size in options.sizes:
        ranks, steps = map(int, size.split("x"))
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            check(truekern, folder, write_job(ranks, steps, folder))
            megabytes = sum(path.stat().st_size for path in folder.iterdir()) / MB
            core = str(min(os.sched_getaffinity(0)))
            commands: dict[str, Command] = {
                "explain": [truekern, "explain", folder],
                "one core": ["taskset", "-c", core, truekern, "explain", folder],
                "report": [truekern, "report", folder],
            }
            explain, one_core, report = measure(commands, options.runs).values()
        print_cells(
            f"{ranks:,}",
            str(steps),
            f"{megabytes:,.0f} MB",
            f"{explain.wall_s:.2f} s",
            f"{explain.cpu_s / megabytes * 1000:.2f} s",
            f"{explain.peak_bytes / MB:.0f} MB",
            f"{one_core.wall_s:.2f} s",
            f"{report.wall_s:.2f} s",
            f"{report.peak_bytes / MB:.0f} MB",
        )


if __name__ == "__main__":
    main()
