"""`make test-install`: each way to install with pip, and NVIDIA's real wheels. It needs PyPI."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support.installs import NO_GPU, check_main_jobs, new_venv, run
from support.interfaces import symbols
from support.programs import FAKE_GPU, ROOT

TOOLKIT = Path("/usr/local/cuda").resolve()
NEEDED = ["cupti", "nvrtc", "cublaslt", "cublas", "cudnn"]
# What PyTorch's builds for CUDA 12.8 and 13.0 bring, and the oldest libraries that we support.
WHEELS = {
    "12.0": "cuda-cupti-cu12==12.0.90 cuda-nvrtc-cu12==12.0.76 cublas-cu12==12.0.1.189 "
    "cudnn-cu12==9.0.0.312",
    "12.8": "cuda-cupti-cu12==12.8.90 cuda-nvrtc-cu12==12.8.93 cublas-cu12==12.8.4.1 "
    "cudnn-cu12==9.10.2.21",
    "13.0": "cuda-cupti==13.0.85 cuda-nvrtc==13.0.88 cublas==13.1.0.3 cudnn-cu13==9.19.0.56",
}


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--sdist", "--outdir", folder, ROOT)
    run(sys.executable, "-m", "pip", "wheel", "--wheel-dir", folder, ROOT)
    return folder


@pytest.mark.parametrize("source", ["*.whl", "*.tar.gz", "git"])
def test_the_main_jobs(dist, tmp_path, source):
    (named,) = [f"git+{ROOT.as_uri()}"] if source == "git" else dist.glob(source)
    venv = new_venv(tmp_path / "venv", "--no-cache-dir", named)
    check_main_jobs(venv / "bin/truekern", venv / "bin/python", tmp_path)


@pytest.fixture(scope="module", params=WHEELS)
def cuda(request, dist, tmp_path_factory):
    """An environment with our wheel and NVIDIA's, and the CUDA version of those."""
    wheels = [f"nvidia-{name}" for name in WHEELS[request.param].split()]
    folder = tmp_path_factory.mktemp("cuda")
    yield new_venv(folder, "--no-deps", *dist.glob("*.whl"), *wheels), request.param
    run("rm", "-rf", folder)


def on_driver(version):
    """The fake driver of a CUDA version; every other library is searched for."""
    major, minor = map(int, version.split("."))
    number = str(1000 * major + 10 * minor)
    return {"TRUEKERN_DRIVER": FAKE_GPU["TRUEKERN_DRIVER"], "FAKE_DRIVER_VERSION": number}


def without_toolkit():
    """Words that run a command with an empty folder over the toolkit, for that command alone."""
    if not TOOLKIT.exists():
        return []
    script = 'mount -t tmpfs none "$0" && exec "$@"'
    words = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, TOOLKIT]
    if subprocess.run([*words, "true"]).returncode:
        pytest.skip("hiding the toolkit needs a mount namespace")
    return words


def assert_libraries_are_in(folder, *command, **variables):
    found = json.loads(run(*command, "env", "--json", "-", **variables))["environment"]["libraries"]
    for name in NEEDED:
        # But for CUPTI, a version is read only once every function that we need is bound.
        assert found[name]["version"] and Path(found[name]["path"]).is_relative_to(folder), found


def test_only_nvidias_wheels(cuda):
    venv, version = cuda
    assert_libraries_are_in(venv, *without_toolkit(), venv / "bin/truekern", **on_driver(version))


def test_a_toolkit_comes_first_unless_the_driver_is_too_old_for_it(cuda):
    venv, version = cuda
    if not (TOOLKIT / "lib64/libcudnn.so.9").exists() or not any(TOOLKIT.glob("lib64/*.so.13")):
        pytest.skip("this needs a CUDA 13 toolkit with cuDNN in it")
    folder = TOOLKIT if version.startswith("13") else venv
    assert_libraries_are_in(folder, venv / "bin/truekern", **on_driver(version))


def test_the_wheels_cupti_has_what_the_recorder_needs(cuda):
    (cupti,) = cuda[0].glob("lib/*/site-packages/nvidia/*/lib/libcupti.so.1?")
    header = (ROOT / "src/recorder/cupti.h").read_text().replace("\\\n", "")
    needed = re.findall(r"X\((\w+)\)", re.search(r"define TKN_CUPTI_FUNCTIONS.*", header)[0])
    assert needed and set(needed) <= symbols(cupti).keys()


def test_the_wheels_nvrtc_compiles_a_kernel(cuda):
    venv, version = cuda
    line = "--grid 1 --block 8 --arg f32=2 --arg f32[8] --arg f32[8]:inout --samples 6 --json -"
    command = *without_toolkit(), venv / "bin/truekern", "bench", ROOT / "examples/saxpy.cu"
    printed = run(*command, *line.split(), **NO_GPU | FAKE_GPU | on_driver(version))
    found = json.loads(printed)
    assert found["results"][0]["median_ns"] > 0
    assert found["environment"]["libraries"]["nvrtc"]["version"] == version
