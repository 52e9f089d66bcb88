"""Runs the build on a release's own libraries, as far as they go with only the fake's driver."""

import re
import subprocess

from releases.differences import optional_functions
from releases.headers import owner
from soak.sanitizer import small, stem, words
from support.programs import DATA, FAKE_GPU, Machine

LOADED = ["cupti", "nvrtc", "cublaslt", "cublas", "cudnn"]


def machine_for(folder, release):
    return Machine(
        TRUEKERN_DRIVER=FAKE_GPU["TRUEKERN_DRIVER"],
        TRUEKERN_NVML=FAKE_GPU["TRUEKERN_NVML"],
        FAKE_DRIVER_VERSION=str(release[0] * 1000 + release[1] * 10),
        LD_LIBRARY_PATH=":".join(map(str, folder.glob("nvidia/*/lib"))),
    )


def check_loading(folder, machine, used):
    """Each is found by its soname and has every function that we bind. Returns their versions."""
    found = machine.json("env")["environment"]["libraries"]
    exported = set()
    for name in LOADED:
        # From CUDA 13.5 on, CUPTI needs a real driver even to give its version.
        assert found[name]["path" if name == "cupti" else "version"], f"{name}: {found[name]}"
        assert found[name]["path"].startswith(str(folder.resolve())), found[name]
        listed = subprocess.check_output(["nm", "-D", "--defined-only", found[name]["path"]])
        exported.update(re.findall(r" [TW] (\w+)", listed.decode()))
    wanted = {name for name in used.functions if owner(name) in LOADED} - optional_functions()
    assert wanted <= exported, f"no library exports {sorted(wanted - exported)}"
    return ", ".join(f"{name} {found[name]['version'] or ''}".strip() for name in LOADED)


def check_compiling(folder, machine, release):
    """Users' kernels, with cuda_fp16.h, for the oldest card and others; and the tuner's."""
    machine = machine.but(TRUEKERN_NVRTC=next(folder.glob("nvidia/*/lib/libnvrtc.so.*")))
    for card in ["6 0" if release < (13, 0) else "7 5", "8 0", "9 0"]:
        line = f"{DATA}/kernels/assorted.cu {card}"
        assert machine.run(line, program="tests/compile", text=False).stdout.startswith(b"\x7fELF")
    jobs = [
        small(10, 10, 10, 2001),
        small(3, 2, 5, 7, dtype="fp64", trans="tt"),
        stem(c=3, dtype="bf16"),
    ]
    machine.run(words(jobs), program="soak_kernels")
