"""Runs the built programs as a user would."""

import json
import os
import shlex
import subprocess
from pathlib import Path

ROOT = Path(__file__).parent.parent
BUILD = ROOT / os.environ.get("TRUEKERN_BUILD", "build")
DATA = ROOT / "tests/data"
MODES = ["kernel", "discrete", "continuous", "continuous-events", "graph"]

_FAKE = str(BUILD / "tests/libfake_gpu.so")
FAKE_GPU = {
    "LD_PRELOAD": _FAKE,  # for its clock
    "ASAN_OPTIONS": "verify_asan_link_order=0",
    "TRUEKERN_DRIVER": _FAKE,
    "TRUEKERN_CUPTI": _FAKE,
    "TRUEKERN_NVML": _FAKE,
    "TRUEKERN_CUBLASLT": "none",
    "TRUEKERN_CUBLAS": "none",
    "TRUEKERN_CUDNN": "none",
}


def topics(result):
    return {warning.split(":")[0] for warning in result["warnings"]}


class Machine:
    """The programs under some environment variables."""

    def __init__(self, **variables):
        self.variables = variables

    def but(self, **variables):
        return Machine(**self.variables | {key: str(value) for key, value in variables.items()})

    def start(self, line, program="truekern", **options):
        return subprocess.Popen(
            [BUILD / program, *shlex.split(line)],
            env=os.environ | self.variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            **{"cwd": ROOT, "text": True} | options,
        )

    def run(self, line, status=0, **options):
        with self.start(line, **options) as process:
            try:
                out, err = process.communicate(timeout=300)
            finally:
                process.kill()
        assert process.returncode == status, f"{line}\n{err}\n{out[:2000]}"
        # A sweep's worker can fail a sanitizer after its last report.
        assert not any(mark in str(err) for mark in ("Sanitizer", "runtime error", "fake:")), err
        return subprocess.CompletedProcess(line, status, out, err)

    def json(self, line, status=0):
        return json.loads(self.run(f"{line} --json -", status).stdout)

    def bench(self, line, status=0):
        return self.json(f"bench {line}", status)["results"]

    def one(self, line, status=0):
        (result,) = self.bench(line, status)
        return result

    def callback(self, line):
        return json.loads(self.run(line, program="tests/callbacks").stdout)["results"]

    def refusal(self, line, status=2):
        """The one line that a refused command prints."""
        done = self.run(line, status)
        assert done.stdout == ""
        (message,) = done.stderr.splitlines()
        assert message.startswith("truekern: ")
        return message
