"""Older, later and failing versions of NVIDIA's libraries, as the fake plays them."""

import re
from pathlib import Path

import pytest
from support.programs import DATA, FAKE_GPU, ROOT, Machine, Profiler, kernels, topics, warned

FAKE = Path(FAKE_GPU["TRUEKERN_DRIVER"])
KERNEL = "--grid 1 --block 32 --arg 'f32[32]:inout' --arg f32=1 --arg i32=32"


def lacking(folder, names, **more):
    """A copy of the fake in which these functions cannot be found."""
    image = FAKE.read_bytes()
    for name in names:
        assert f"{name}\0".encode() in image
        image = image.replace(f"{name}\0".encode(), f"x{name[1:]}\0".encode())
    copy = folder / "libolder.so"
    copy.write_bytes(image)
    variables = {name: str(copy) if v == str(FAKE) else v for name, v in FAKE_GPU.items()}
    return Machine(**variables).but(**more)


@pytest.fixture(scope="module")
def cuda_12_0(tmp_path_factory):
    """It keeps the build's NVRTC, which a driver of CUDA 12 would put out of reach."""
    header = (ROOT / "src/device/driver.h").read_text()
    later = re.findall(r"X\((\w+)\)", header.partition("TKN_DRIVER_OPTIONAL_FUNCTIONS")[2])
    nvrtc = Machine(**FAKE_GPU).json("env")["environment"]["libraries"]["nvrtc"]["path"]
    return lacking(
        tmp_path_factory.mktemp("older"),
        [*later, "nvmlDeviceGetCurrentClocksEventReasons"],
        FAKE_DRIVER_VERSION=12000,
        FAKE_CUPTI_VERSION=18,
        TRUEKERN_NVRTC=nvrtc,
    )


def test_cuda_12_0_benchmarks_and_never_detaches(cuda_12_0):
    results = cuda_12_0.bench("spin us=10,20 --mode all")
    assert len(results) == 10 and (results[5]["timer"], results[5]["median_ns"]) == ("cupti", 20000)


def test_cuda_12_0_needs_a_kernels_name(cuda_12_0):
    line = f"{DATA}/kernels/assorted.cu {KERNEL}"
    assert "--kernel" in cuda_12_0.refusal(f"bench {line}")
    assert cuda_12_0.one(f"{line} --kernel 'demo::scale<float>'")["median_ns"] == 5000


def test_cuda_12_0_overlaps_with_no_partitions(cuda_12_0, fake):
    def placements(machine):
        return {p["name"] for p in machine.json("overlap 'spin us=50' 'spin us=60'")["placements"]}

    assert set() < placements(cuda_12_0) < placements(fake)


def test_cuda_12_0_profiles(cuda_12_0, tmp_path):
    summary = Profiler(cuda_12_0.but(LD_PRELOAD=""), tmp_path).steps("init launch=7 event sync")
    assert (kernels(summary), summary["warnings"]) == (7, [])


@pytest.mark.parametrize(
    "cards, capability, takes_13", [(1, 70, False), (1, 75, True), (2, 61, True)]
)
def test_cards_before_turing_get_no_library_of_cuda_13(fake, cards, capability, takes_13):
    machine = fake.but(FAKE_CARDS=cards, FAKE_FIRST_CAPABILITY=capability)
    path = machine.json("env")["environment"]["libraries"]["nvrtc"]["path"]
    assert (".so.13" in str(path)) == takes_13


def test_an_nvrtc_that_does_not_know_the_card_is_blamed(fake):
    line = f"bench {DATA}/kernels/assorted.cu {KERNEL}"
    said = fake.but(FAKE_FIRST_CAPABILITY=990).run(line, 3).stderr
    assert "cannot compile for compute capability 99.0; TRUEKERN_NVRTC" in said
    assert "does not compile" in fake.run(f"{line} --nvrtc=-arch=sm_990", 2).stderr


@pytest.mark.parametrize(
    "variables, words",
    [
        ({"FAKE_CUPTI_VERSION": 17}, "is older than CUDA 12.0"),
        ({"FAKE_CUPTI_VERSION": 0}, "cannot start with this driver"),
        ({"FAKE_CUPTI": "misfit"}, "may not support this driver or GPU"),
    ],
)
def test_an_unfit_cupti_says_why(fake, variables, words):
    result = fake.but(**variables).one("spin us=10")
    assert result["timer"] == "gated-events" and warned(result, words)


def test_a_later_cupti_is_not_called_old(tmp_path):
    result = lacking(tmp_path, ["cuptiSetThreadIdType"]).one("spin us=10")
    assert warned(result, "this CUPTI has no cuptiSetThreadIdType")


@pytest.mark.parametrize("trouble", ["unfinished", "starved"])
def test_records_that_cupti_never_hands_over_are_counted(fake_profiler, trouble):
    summary = fake_profiler.but(FAKE_CUPTI=trouble).steps("init launch=100 sync")
    assert kernels(summary) < 100 and summary["lost_events"] > 0


def test_an_nvml_without_its_deprecated_functions(tmp_path):
    gone = ["nvmlDeviceGetTemperature", "nvmlDeviceGetCurrentClocksThrottleReasons"]
    machine = lacking(tmp_path, gone, FAKE_THROTTLE="thermal", FAKE_NVLINKS=36)
    (gpu,) = machine.json("env")["environment"]["gpus"]
    assert (gpu["temperature_c"], gpu["power_w"], gpu["nvlinks"]) == (None, 120, 36)
    assert "throttled" in topics(machine.one("spin us=10"))


@pytest.mark.parametrize(
    "variables, words",
    [
        ({"FAKE_CUDNN_VERSION": 8907}, "is not cuDNN 9"),
        ({"FAKE_DRIVER_VERSION": 12080}, "is for CUDA 13, and the driver for 12"),
    ],
)
def test_an_unfit_cudnn_is_refused(fake, variables, words):
    machine = fake.but(TRUEKERN_CUDNN=FAKE, **variables)
    assert words in machine.refusal("bench conv2d n=1 c=1 h=3 k=1 r=1 --quiet", 3)
