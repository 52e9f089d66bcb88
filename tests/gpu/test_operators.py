"""The vendor libraries and our own kernels, against the references. Sizes are odd on purpose."""

import pytest
from pytest import approx
from support.programs import DATA, MODES, topics

ALL = "dtype=fp64,fp32,tf32,fp16,bf16"
STORED = "dtype=fp64,fp32,fp16,bf16"
QUICK = "--samples 6 --warmup 1 --no-ceilings"


@pytest.mark.parametrize(
    "cases, count",
    [
        (f"gemm m=33 n=70 k=1,129 trans=nn,nt,tn,tt {ALL}", 40),
        (f"gemm m=16 n=16 k=50000 {ALL}", 5),
        (f"bmm batch=7 m=10 n=11 k=12 api=strided,pointers,pointers-rebuilt,loop {ALL}", 20),
        (f"conv2d n=2 c=8 h=13 w=17 k=16 r=3 s=2 pad=1 layout=nchw,nhwc {ALL}", 10),
        ("conv2d n=2 c=8 h=19 k=16 r=3 stride=1,2 dilation=1,2 groups=1,4", 8),
        (f"batchnorm n=3 c=8 h=9 w=5 phase=training,inference layout=nchw,nhwc {STORED}", 16),
        (f"add n=1,4099 {STORED}", 8),
        (f"addcdiv n=1,4099 {STORED}", 8),
    ],
)
def test_operators_match_their_references(gpu, cases, count):
    results = gpu.bench(f"{cases} {QUICK}")
    assert [(result["check"], result["timer"]) for result in results] == [("pass", "cupti")] * count


@pytest.mark.parametrize(
    "case",
    [
        "gemm m=256 n=256 k=256 dtype=bf16",
        "bmm batch=50 m=10 n=10 k=10 api=pointers",
        "conv2d n=2 c=16 h=28 k=16 r=3",
        "batchnorm n=4 c=16 h=28",
    ],
)
def test_operators_run_in_every_mode(gpu, case):
    results = gpu.bench(f"{case} --mode all {QUICK}")
    assert [(result["mode"], result["check"]) for result in results] == [(m, "pass") for m in MODES]
    assert all(kernel["local_bytes"] is not None for kernel in results[0]["kernels"][-1:])


def test_the_check_sees_tf32_passed_off_as_fp32(gpu):
    forced = gpu.but(NVIDIA_TF32_OVERRIDE=1)
    result = forced.bench(f"gemm m=1024 n=1024 k=1024 {QUICK}", status=1)[0]
    assert result["check"] == "fail"


def test_more_than_two_billion_elements(gpu):
    assert gpu.one(f"add n=2.2G dtype=fp16 {QUICK}")["check"] == "pass"


def test_large_work_is_near_its_ceiling(gpu):
    # A case that beats its ceiling becomes it, so the ceilings are those of small cases.
    small, large = gpu.bench("gemm m=64,4096 n=4096 k=4096 dtype=fp16")
    assert 0.5 < large["flops_per_s"] / small["ceiling_flops_per_s"] < 1.15
    small, large = gpu.bench("add n=1Ki,256Mi")
    assert 0.5 < large["bytes_per_s"] / small["ceiling_bytes_per_s"] < 1.15


def test_scalars_arrive_whole(gpu):
    line = f"{DATA}/kernels/assorted.cu --kernel takes_scalars --grid 1 --block 1 --arg f32[1]:out"
    scalars = "--arg i8=-3 --arg u16=65535 --arg i64=-1Ti --arg f64=0.1 --arg f16="
    assert gpu.one(f"{line} {scalars}1.5")["check"] == "none"
    assert gpu.one(f"{line} {scalars}1.25", status=1)["check"] == "fail"


def test_sustain(gpu):
    result = gpu.one("spin us=500 --sustain-for 200ms")
    assert result["burst_ns"] == approx(500_000, rel=0.05)
    assert result["sustained_ns"] == approx(500_000, rel=0.05)


def test_another_user_of_the_card_is_named(gpu):
    with gpu.start("bench spin us=100 blocks=1,2 --sustain-for 60s") as other:
        try:
            other.stderr.readline()
            seen = (topics(gpu.one(f"spin us=10 {QUICK}")) for _ in range(10))
            assert any("shared-card" in found for found in seen)
        finally:
            other.terminate()


def test_hidden_gpus_are_refused(gpu):
    assert "CUDA_VISIBLE_DEVICES" in gpu.but(CUDA_VISIBLE_DEVICES="").refusal("bench spin us=1", 3)


def test_the_example_answers_its_question(gpu):
    said = gpu.run("", program="examples/small_gemms").stdout
    assert said.count("Why the timings of strided disagree") == 2
    assert "nan" not in said
