"""Checks the build against other releases of CUDA, from NVIDIA's wheels, with no GPU."""

import argparse
import re
import subprocess
import sys
from pathlib import Path

from releases import headers, libraries
from releases.differences import Comparison
from support.programs import BUILD, ROOT

SMALL = {"cuda": "cuda-runtime", "cupti": "cuda-cupti", "nvml": "nvml-dev"}
LARGE = {"nvrtc": "cuda-nvrtc", "cublas": "cublas", "cudnn": "cudnn"}


def wheels(release, wanted):
    """The latest that fit. 12.0 gets the oldest cuDNN that we take, and the others the latest."""
    major = release.partition(".")[0]
    # For crt/host_defines.h and nv/target.
    more = ["cuda-nvcc", "cuda-cccl"] if major == "12" else ["cuda-crt", "cuda-cccl"]
    for name in [*wanted.values(), *more]:
        ending = f"-cu{major}" if major == "12" or name == "cudnn" else ""
        version = release if name != "cudnn" else "9.0" if release == "12.0" else "9"
        yield f"nvidia-{name}{ending}=={version}.*"


def fetch(folder, names):
    if not folder.exists():
        print(f"unpacking into {folder}: {' '.join(names)}", file=sys.stderr, flush=True)
        pip = "-m pip install --quiet --disable-pip-version-check --no-deps --no-compile --upgrade"
        partial = folder.with_name(f"{folder.name}.partial")
        subprocess.run([sys.executable, *pip.split(), "--target", partial, *names], check=True)
        partial.rename(folder)


def check(folder, wanted, used, ours):
    theirs = headers.declarations(folder.glob("nvidia/*/include"), wanted)
    cuda = int(re.match(r"\d+", theirs.macros["CUDA_VERSION"])[0])
    release = cuda // 1000, cuda % 1000 // 10
    compared = Comparison(used, ours, theirs, wanted, release)
    lines = [", ".join(f"{count} {sort}" for sort, count in compared.counts.items())]
    if compared.lacking:
        lines.append(f"it lacks, and we do without: {', '.join(compared.lacking)}")
    if "cudnn" in wanted:
        machine = libraries.machine_for(folder, release)
        try:
            lines.append(f"loaded {libraries.check_loading(folder, machine, used)}")
            libraries.check_compiling(folder, machine, release)
            lines.append("its NVRTC compiles the tests' kernels and the tuner's")
        except AssertionError as error:
            compared.problems.append(str(error))
    lines += [f"problem: {problem}" for problem in compared.problems]
    verdict = "FAILED" if compared.problems else "passed"
    print(f"CUDA {release[0]}.{release[1]}: {verdict}", *lines, sep="\n  ", flush=True)
    return not compared.problems


def main():
    parser = argparse.ArgumentParser("make test-releases ARGS=", description=__doc__)
    parser.add_argument(
        "releases", nargs="*", default=["12.0", "12", "13"], help="12.4, or 12 for its latest"
    )
    parser.add_argument(
        "--small", action="store_true", help="only the headers of the driver, CUPTI and NVML"
    )
    parser.add_argument("--folder", type=Path, default=ROOT / ".deps/releases", help="for wheels")
    options = parser.parse_args()
    wanted = SMALL if options.small else SMALL | LARGE
    listed = subprocess.check_output([ROOT / "scripts/cuda-headers.sh", "folders"], text=True)
    used, ours = headers.uses(BUILD), headers.declarations(listed.splitlines(), headers.HEADERS)
    passed = []
    for release in options.releases:
        folder = options.folder.resolve() / (release + "-small" * options.small)
        fetch(folder, list(wheels(release, wanted)))
        passed.append(check(folder, wanted, used, ours))
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
