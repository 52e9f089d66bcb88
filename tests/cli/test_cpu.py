import pytest
from pytest import approx

QUICK = "--device cpu --l2 warm --samples 6 --warmup 1 --budget 5ms --no-ceilings"
BOTH = "dtype=fp32,fp64"


@pytest.mark.parametrize(
    "cases, count",
    [
        (f"gemm m=33 n=70 k=1,129 trans=nn,nt,tn,tt {BOTH}", 16),
        (f"bmm batch=7 m=10 n=11 k=12 api=strided,loop {BOTH}", 4),
        (f"conv2d n=2 c=4 h=9 w=7 k=6 r=3 s=2 pad=0,2 layout=nchw,nhwc {BOTH}", 8),
        ("conv2d n=2 c=4 h=11 k=6 r=3 stride=1,2 dilation=1,2 groups=1,2 layout=nchw,nhwc", 16),
        (f"batchnorm n=3 c=4 h=9 w=5 phase=training,inference layout=nchw,nhwc {BOTH}", 8),
        (f"add n=1,4099 {BOTH}", 4),
        (f"addcdiv n=1,4099 {BOTH}", 4),
        ("copy bytes=1,5Mi", 2),
    ],
)
def test_operators_match_their_references(cpu, cases, count):
    assert [result["check"] for result in cpu.bench(f"{cases} {QUICK}")] == ["pass"] * count


@pytest.mark.parametrize(
    "case, flops, moved",
    [
        ("gemm m=2 n=3 k=5", 60, 4 * (10 + 15 + 6)),
        ("bmm batch=4 m=2 n=3 k=5 dtype=fp64", 240, 8 * 4 * (10 + 15 + 6)),
        ("conv2d n=1 c=4 h=5 k=6 r=3 groups=2", 2 * 18 * 54, 4 * (100 + 108 + 54)),
        ("conv2d n=1 c=1 h=4 k=1 r=1 stride=2", 8, 4 * (4 + 1 + 4)),
        ("addcdiv n=10", 30, 160),
    ],
)
def test_work_is_counted(cpu, case, flops, moved):
    result = cpu.one(f"{case} {QUICK}")
    assert (result["flops"], result["bytes"]) == (flops, moved)
    assert result["flops_per_s"] == approx(flops / result["median_ns"] * 1e9)


def test_the_cpu_has_two_modes_and_no_gpu_figures(cpu):
    results = cpu.bench("spin us=200 --device auto --mode all --budget 100ms")
    assert [(r["device"], r["mode"], r["l2"]) for r in results] == [
        ("cpu", "discrete", "cold"),
        ("cpu", "continuous", "warm"),
    ]
    for result in results:
        assert result["min_ns"] >= 200_000
        assert result["device_ns"] is result["kernels"] is result["sm_clock_mhz"] is None


def test_the_seed_chooses_the_inputs(cpu):
    def errors(seed):
        return [r["check_detail"] for r in cpu.bench(f"gemm m=8 n=8 k=2K..9K+1K {QUICK} {seed}")]

    assert errors("--seed 1") == errors("--seed 1") != errors("--seed 2")


def test_the_examples_run(cpu):
    assert "pass" in cpu.run("", program="examples/callback").stdout
    assert cpu.run("", program="examples/small_gemms").stdout.count("a loop on the CPU") == 2
