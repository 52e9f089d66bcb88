"""The tuner's own providers. Each candidate meets the reference in its trial, and the winners here
meet another on the host."""

import shlex

import pytest
from support.programs import ROOT
from support.tuning import call

pytestmark = pytest.mark.shares_gpu

CONV = "conv2d n=2 c=128 h=9 w=11 k=64 r=3 pad=1"
QUICK = "--budget 2s"


def ended(results, *outcomes):
    return [c for r in results for c in r["candidates"] if c["outcome"] in outcomes]


@pytest.mark.parametrize("mode", ["global", "thread-local", "relaxed", "beside"])
def test_the_libraries_first_use_comes_inside_a_capture(gpu, mode):
    words = f"capture={mode} epilogue=1 budget_us=1000000"
    result = call(gpu, "cuda:0", words, f"{CONV} dtype=fp16 layout=nhwc")
    assert (result["error"], result["unavailable"]) == (None, {})
    assert result.get("replays", [result["output"]] * 2) == ["right", "right"]


@pytest.mark.parametrize(
    ("provider", "problem"),
    [
        ("cudnn", CONV),
        ("cublaslt", f"{CONV} dtype=bf16 layout=nhwc"),
        ("cutlass", f"{CONV} dtype=fp16 layout=nhwc"),
        ("stem", "conv2d n=2 c=3 h=45 k=64 r=7 stride=2 pad=3 dtype=fp16 layout=nhwc"),
        ("small", "bmm batch=1001 m=7 n=5 k=3"),
    ],
)
def test_a_stored_winner_is_first_launched_inside_a_capture(gpu, tmp_path, provider, problem):
    words = f"providers={provider} store={tmp_path}/s.db epilogue=1 budget_us=500000"
    assert call(gpu, "cuda:0", words, problem)["output"] == "right"
    result = call(gpu, "cuda:0", f"{words} capture=global", problem)
    assert (result["from_store"], result["replays"]) == (True, ["right", "right"])
    assert result["winner"].startswith(provider)


@pytest.mark.parametrize(
    "line",
    [
        "conv2d n=3 c=256,3 h=13 w=10 k=72 r=3 s=2 stride=2 pad=1 dilation_w=2 dtype=fp16,bf16 "
        "layout=nhwc bias=0,1 residual=0,1 relu=1 --providers cutlass",
        "conv2d n=40 c=1,3 h=43 w=50 k=72 r=3 s=5 stride=2 pad=1 dilation_w=2 dtype=fp16,bf16 "
        "layout=nhwc bias=1 residual=0,1 relu=1 --providers stem",
        "conv2d n=1,3 c=32 h=9 k=40 r=1 layout=nchw,nhwc pass=forward,dgrad,wgrad dtype=fp32,fp16 "
        "--providers cublaslt,cudnn --budget 200ms",
        "conv2d n=2 c=32 h=9 w=12 k=40 r=3 s=1,2 stride=2 pad=1 layout=nhwc pass=forward,wgrad "
        "dtype=tf32,bf16 --providers cublaslt",
        "bmm batch=1,5 m=70 n=40 k=96 trans=nn,tt dtype=fp64,fp16 bias=0,1 residual=1 relu=1",
        "bmm batch=777 m=31 n=6 k=9 trans=nn,tt dtype=fp32,fp64 --providers small",
    ],
)
def test_every_candidate_that_we_lay_out_is_right(gpu, line):
    results = gpu.json(f"tune {line}")["results"]
    assert [c for c in ended(results, "rejected", "failed") if "cudnn" not in c["name"]] == []


def test_cudnn_in_every_pass_and_layout(gpu):
    line = f"{CONV} groups=2 stride=2 pass=forward,dgrad,wgrad layout=nchw,nhwc --deterministic"
    results = gpu.json(f"tune {line} --budget 500ms")["results"]
    assert [result["winner"].partition("/")[0] for result in results] == ["cudnn"] * 6


def test_cudnn_fuses_the_epilogue(gpu):
    line = f"{CONV} dtype=fp16 layout=nhwc bias=1 residual=0,1 relu=1 --providers cudnn"
    for result in gpu.json(f"tune {line} {QUICK}")["results"]:
        passed = [c["name"] for c in result["candidates"] if c["check"] == "pass"]
        assert any(not name.endswith("+epilogue") for name in passed)


def test_engines_that_compile_are_reached_and_stored(gpu, tmp_path):
    problem, words = f"{CONV} dtype=fp16 layout=nhwc", f"providers=cudnn store={tmp_path}/s.db"
    found = call(gpu, "cuda:0", f"{words} capture=global", problem)
    assert any(c["name"].endswith("_idle") and c["check"] == "pass" for c in found["candidates"])
    again = call(gpu, "cuda:0", f"{words} capture=global", problem)
    assert (again["from_store"], again["replays"]) == (True, ["right", "right"])


def test_a_workspace_limit_and_an_sm_count(gpu):
    (result,) = gpu.json(f"tune {CONV} dtype=fp16 layout=nhwc --workspace 0 --sm-count 16 {QUICK}")[
        "results"
    ]
    assert result["sm_count"] == 16
    assert {c["workspace_bytes"] for c in ended([result], "won", "finalist", "dropped")} == {0}


def test_a_batch_longer_than_a_grids_side(gpu):
    assert gpu.json("tune bmm batch=100000 m=34 n=4 k=4")["results"][0]["winner"]


def test_small_products_that_are_badly_aligned(gpu):
    words = "providers=small offset=4 capture=global budget_us=1000000"
    result = call(gpu, "cuda:0", words, "bmm batch=333 m=8 n=8 k=8")
    assert (result["alignment"], result["replays"]) == (4, ["right", "right"])
    assert ended([result], "rejected", "failed") == []


@pytest.mark.parametrize(
    "case", [f"{CONV} dtype=tf32 layout=nhwc", "bmm batch=2000 m=10 n=10 k=10"]
)
def test_bench_checks_the_tuned_operator_by_its_own_reference(gpu, case):
    results = gpu.bench(f"{case} api=tuned --mode all --budget 100ms --no-ceilings")
    assert {result["check"] for result in results} == {"pass"}
    assert results[-1]["median_ns"]


def test_the_example_of_a_kernel(gpu):
    help_text = gpu.run("tune --help").stdout.replace("\\\n", " ")
    (line,) = [line for line in help_text.splitlines() if "transpose.cu" in line]
    assert (ROOT / shlex.split(line)[2]).exists()
    (result,) = gpu.json(f"{line.partition('truekern')[2]} --budget 8s")["results"]
    assert ended([result], "rejected", "failed") == []
