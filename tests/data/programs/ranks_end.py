"""One rank of a job that ends right after it has measured, with gloo's threads lagging behind."""

import contextlib
import os
import sys
from pathlib import Path

import torch
import truekern


def bench():
    return truekern.bench(dict, device="cpu", mode="continuous", samples=3, ceilings=False)


def let_other_threads_lag():
    """They share this one's core, and give way as soon as they wake it."""
    cores = sorted(os.sched_getaffinity(0))
    for thread in [int(task.name) for task in Path("/proc/self/task").iterdir()]:
        with contextlib.suppress(OSError):
            os.sched_setaffinity(thread, {cores[int(os.environ["RANK"]) % len(cores)]})
            if thread != os.getpid():
                os.setpriority(os.PRIO_PROCESS, thread, 19)


assert bench().ranks == 2
let_other_threads_lag()
with torch.device("cpu") if sys.argv[1] == "mode" else contextlib.nullcontext():
    bench()
