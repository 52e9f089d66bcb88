"""Installs truekern, and runs its main jobs with nothing of the checkout on any path."""

import json
import os
import shlex
import subprocess
import sys

from support.configs import call, operator, tensor
from support.programs import DATA, FAKE_GPU, PROGRAM, kernels

CLEAN = {
    name: value
    for name, value in os.environ.items()
    if not name.startswith(("PYTHON", "TRUEKERN", "CONDA", "VIRTUAL_ENV"))
    and name != "LD_LIBRARY_PATH"
}
NO_GPU = {"TRUEKERN_DRIVER": "none", "OPENBLAS_NUM_THREADS": "1", "TRUEKERN_STORE": "none"}
QUICK = "--samples 6 --no-ceilings"

MODULE_JOBS = """
import truekern
assert truekern.bench(sorted, range(99), device="cpu", samples=6, ceilings=False).median_ns > 0
print(truekern.explain("run.tkn"))
truekern.Tuner("cpu").close()
"""


def run(*command, status=0, cwd=None, **variables):
    done = subprocess.run(command, env=CLEAN | variables, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout if status == 0 else done.stderr


def new_venv(folder, *install, **variables):
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    pip = sys.executable, "-m", "pip", "--python", folder / "bin/python"
    run(*pip, "install", *install, **variables)
    return folder


def check_main_jobs(command, python, folder, **python_variables):
    def job(line, machine=NO_GPU, **more):
        words = shlex.split(line)
        words[1:1] = "--json", "-"
        return json.loads(run(command, *words, cwd=folder, **machine | more))

    tuned = job(f"bench gemm m=8 n=8 k=8 api=tuned -d cpu {QUICK}")
    assert tuned["results"][0]["check"] == "pass"
    spin = job(f"bench spin us=10 {QUICK}", FAKE_GPU)
    assert spin["results"][0]["median_ns"] == 10_000
    for name in "base.json", "new.json":
        (folder / name).write_text(json.dumps(spin))
    assert job("compare base.json new.json")["results"][0]["ratio"] == 1

    recorded = job(f"profile -o run.tkn {PROGRAM} init launch=3 sync", FAKE_GPU, LD_PRELOAD="")
    assert kernels(recorded) == kernels(job("report run.tkn --html run.html")) == 3
    assert "<script" in (folder / "run.html").read_text()
    assert job(f"explain {shlex.quote(str(DATA))}/recordings/scratch-1.tkn")["findings"]

    (choice,) = job("tune gemm m=8 n=8 k=8 -d cpu --budget 50ms")["results"]
    assert choice["winner"].startswith("cpu/")

    # In a Python that has PyTorch, and no truekern.
    (folder / "mean.json").write_text(json.dumps({"torch.mean": operator(call(tensor(4)))}))
    line = f"bench --config mean.json --provider torch -d cpu {QUICK}"
    assert job(line, TRUEKERN_PYTHON=sys.executable)["results"][0]["median_ns"] > 0

    run(python, "-c", MODULE_JOBS, cwd=folder, **NO_GPU, **python_variables)
