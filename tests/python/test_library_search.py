"""The search for NVIDIA's libraries, among copies of the fake under their names."""

import json
import shutil
import sys

import pytest
from support.installs import run
from support.programs import BUILD, FAKE_GPU, ROOT

CUDA_12 = {"TRUEKERN_DRIVER": FAKE_GPU["TRUEKERN_DRIVER"], "FAKE_DRIVER_VERSION": "12060"}
FILES = {
    "cupti": "cuda_cupti/lib/libcupti.so.12",
    "cublaslt": "cublas/lib/libcublasLt.so.12",
    "cudnn": "cudnn/lib/libcudnn.so.9",
}


def place(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(FAKE_GPU["TRUEKERN_DRIVER"], path)
    return str(path)


def libraries(*command, **variables):
    printed = run(*command, "env", "--json", "-", TRUEKERN_NVML="none", **CUDA_12, **variables)
    return json.loads(printed)["environment"]["libraries"]


@pytest.fixture(autouse=True)
def no_real_cuda_12():
    found = libraries(BUILD / "truekern", TRUEKERN_CUDNN="none")
    if found["cupti"]["path"] or found["cublaslt"]["path"]:
        pytest.skip("this machine's own CUDA 12 comes first")


def test_wheels_anywhere_on_pythons_path_and_the_cudnn_among_them(tmp_path):
    packages = tmp_path / "some [other] place"
    wanted = {name: place(packages / "nvidia" / file) for name, file in FILES.items()}
    place(tmp_path / "toolkit/lib64/libcudnn.so.9")
    found = libraries(
        *(sys.executable, "-m", "truekern"),
        PYTHONPATH=f"{ROOT / 'python'}:{packages}",
        TRUEKERN_BUILD=str(BUILD),
        TRUEKERN_WHEELS=f":{tmp_path}/nothing",
        CUDA_HOME=str(tmp_path / "toolkit"),
    )
    assert {name: found[name]["path"] for name in FILES} == wanted


def test_a_library_that_is_too_new_for_the_driver_is_passed_over_and_why_is_said(tmp_path):
    place(tmp_path / "lib64/libcupti.so.13")
    found = libraries(BUILD / "truekern", CUDA_HOME=str(tmp_path))["cupti"]
    assert found["path"] is None and "driver or card is too old for CUDA 13" in found["error"]
