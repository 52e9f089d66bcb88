"""The recorder under sixteen threads, and under SIGKILL."""

import json
import os
import random
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor

from support.programs import PROGRAM, calls, kernels

from soak import Finding, ending


def progress(log):
    """Launches begun, syncs ended, and the time in ms."""
    return [tuple(map(int, line)) for line in re.findall(r"^(\d+) (\d+) (\d+)$", log, re.M)]


def threads(trial, seconds):
    """Each launch and sync is in the trace, or is counted as lost."""
    steps = f"init crowd={seconds * 1000:.0f}"
    status, log = trial.run(
        "threads", f"profile -o threads.tkn --json threads.json {PROGRAM} {steps}"
    )
    if status != 0:
        return Finding(problems=[f"the profile {ending(status, log)}"])
    summary = json.loads((trial.folder / "threads.json").read_text())
    launches, syncs, _ = progress(log)[-1]
    api, lost = calls(summary, "api"), summary["lost_events"]
    missing = {
        "kernels": launches - kernels(summary),
        "launch calls": launches - api.get("cuLaunchKernel", 0),
        "syncs": syncs - api.get("cuStreamSynchronize", 0),
    }
    megabytes = (trial.folder / "threads.tkn").stat().st_size / 1e6
    finding = Finding(
        [
            f"{launches:,} launches on {len(summary['streams'])} streams in {seconds:g} s made "
            f"{summary['events']:,} events in {megabytes:.0f} MB",
            f"{sum(missing.values()):,} records are missing, and {lost:,} were counted as lost",
            *summary["warnings"],
        ]
    )
    finding.expect(launches >= 1600, "the threads hardly launched")
    finding.expect(min(missing.values()) >= 0, f"records came twice; missing are {missing}")
    finding.expect(sum(missing.values()) <= lost, f"lost uncounted: {missing}, against {lost}")
    finding.expect(not summary["processes"][0]["cut"], "the recording was cut")
    return finding


def kill_once(trial, name, delay, with_launcher):
    """The delay counts from the file's first bytes, which are written while CUDA starts."""
    folder = trial.folder / name
    line = f"profile -o {name}/ {PROGRAM} init crowd=1000000000"
    with trial.started(name, line) as launcher:
        while not (files := [file for file in folder.glob("*.tkn") if file.stat().st_size]):
            if launcher.poll() is not None or not trial.seconds_left():
                raise RuntimeError(
                    f"it wrote nothing, and {ending(launcher.poll(), trial.log(name))}"
                )
            time.sleep(0.002)
        time.sleep(delay)
        if with_launcher:
            os.killpg(launcher.pid, signal.SIGKILL)
        else:
            os.kill(int(files[0].stem), signal.SIGKILL)
        killed_ms = time.monotonic() * 1000
        status = trial.wait(launcher)
    if status != (-signal.SIGKILL if with_launcher else 128 + signal.SIGKILL):
        raise RuntimeError(f"the launcher {ending(status, trial.log(name))}")
    return files[0], killed_ms


def read_cut(trial, name, file, killed_ms):
    """Its kernels, and how long before the kill the first of the missing ones was launched."""
    status, log = trial.run(f"{name}-report", f"report {file} --json {name}.json")
    if status != 0:
        raise RuntimeError(f"the report {ending(status, log)}")
    report = json.loads((trial.folder / f"{name}.json").read_text())
    if not report["processes"][0]["cut"]:
        raise RuntimeError("the report does not say that the recording was cut")
    kept = kernels(report)
    later = [ms for launches, _, ms in progress(trial.log(name)) if launches > kept]
    return kept, max(0, killed_ms - min(later, default=killed_ms)) / 1000


def kills(trial, count, longest_seconds, seed, at_once=4):
    """Every other kill also ends the launcher, which then cannot finish the file."""
    chance = random.Random(seed)
    delays = [chance.uniform(0, longest_seconds) for _ in range(count)]
    finding = Finding()

    def attempt(number):
        name = f"kill-{number}"
        try:
            return read_cut(trial, name, *kill_once(trial, name, delays[number], number % 2))
        except (RuntimeError, ProcessLookupError) as error:
            finding.problems.append(f"{name}, after {delays[number]:.3f} s: {error}")
            return None

    with ThreadPoolExecutor(at_once) as pool:
        read = [outcome for outcome in pool.map(attempt, range(count)) if outcome]
    kept, behind = zip(*read, strict=True) if read else ([0], [0])
    finding.figures = [
        f"{len(read)} of {count} traces are readable (seed {seed}), with {min(kept):,} to "
        f"{max(kept):,} kernels; the worst lacks its last {max(behind):.2f} s"
    ]
    return finding
