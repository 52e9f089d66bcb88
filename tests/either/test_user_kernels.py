import pytest
from support.programs import DATA, ROOT, topics

SAXPY = "--grid 4 --block 256 --arg f32=2 --arg f32[1024] --arg f32[1024]:inout --no-ceilings"
ASSORTED = DATA / "kernels/assorted.cu"
SCALE = "--grid 2x3 --block 32 --arg f32[100]:inout --arg f32=1 --arg i32=100"
READS = f"{ASSORTED} --kernel reads_at --grid 1 --block 32 --arg f32[64] --arg f32[32]:out"


@pytest.fixture(scope="module")
def cubin(gpu, tmp_path_factory):
    card = gpu.json("env")["environment"]["gpus"][0]["compute_capability"].replace(".", " ")
    path = tmp_path_factory.mktemp("kernels") / "assorted.cubin"
    path.write_bytes(gpu.run(f"{ASSORTED} {card}", program="tests/compile", text=False).stdout)
    return path


def test_source(gpu):
    result = gpu.one(f"examples/saxpy.cu --kernel saxpy {SAXPY}")
    (kernel,) = result["kernels"]
    assert kernel["name"] == "saxpy(float, float const*, float*)"
    assert (kernel["grid"], kernel["block"]) == ([4, 1, 1], [256, 1, 1])
    assert kernel["registers"] > 0
    assert 0 < kernel["occupancy"] <= 1
    assert kernel["local_bytes"] == 0
    assert (result["bytes"], result["peak_bytes"], result["check"]) == (3 * 4096, 2 * 4096, "none")


def test_the_result_says_what_was_launched(gpu):
    result = gpu.one(f"examples/saxpy.cu {SAXPY} --no-cupti --seed 5")
    assert (result["launch"]["block"], result["seed"]) == ([256, 1, 1], 5)
    assert result["launch"]["arguments"] == ["f32=2", "f32[1024]", "f32[1024]:inout"]


def test_data_that_overflows_as_the_calls_go_on_is_named(gpu):
    line = f"{ASSORTED} --kernel demo::scale<float> {SCALE}"
    assert "overflowed" not in topics(gpu.one(line))
    result = gpu.one(line.replace("f32=1", "f32=1e9"))
    assert "overflowed" in topics(result)
    assert result["check_detail"].endswith("after the first call")


def test_a_kernel_that_does_less_than_is_counted_gets_no_excuse(gpu):
    size = 4 * gpu.json("env")["environment"]["gpus"][0]["l2_bytes"]
    result = gpu.one(f"{ASSORTED} --kernel writes_nothing --grid 1 --block 1 --arg u32[{size}]:out")
    assert topics(result) >= {"unwritten", "impossible-rate"}
    assert not any("stays in the cache" in line for line in result["explanation"])


def test_ptx(gpu):
    line = f"{DATA}/kernels/store.ptx --grid 1 --block 1 --arg f32[1]:inout --arg f32=3"
    assert gpu.one(line)["kernels"][0]["name"] == "store"


def test_a_template_from_source_and_from_a_cubin(gpu, cubin):
    for path in (ASSORTED, cubin):
        (kernel,) = gpu.one(f"{path} --kernel demo::scale<float> {SCALE}")["kernels"]
        assert kernel["name"] == "void demo::scale<float>(float*, float, int)"
        assert kernel["grid"] == [2, 3, 1]


def test_a_cut_cubin_never_reaches_the_driver(gpu, cubin, tmp_path):
    (tmp_path / "cut.cubin").write_bytes(cubin.read_bytes()[:-100])
    assert "truncated or damaged" in gpu.refusal(f"bench {tmp_path}/cut.cubin {SCALE}")


@pytest.mark.parametrize("encoding, newline", [("utf-8-sig", "\r\n"), ("utf-16", "\r")])
def test_source_as_other_systems_save_it(gpu, tmp_path, encoding, newline):
    text = "// first line\n" + (ROOT / "examples/saxpy.cu").read_text()
    (tmp_path / "saxpy.txt").write_text(text, encoding=encoding, newline=newline)
    assert gpu.one(f"{tmp_path}/saxpy.txt {SAXPY}")["kernels"][0]["name"].startswith("saxpy")


def test_spills_show(gpu):
    line = f"{ASSORTED} --kernel spills --grid 1 --block 32 --arg i32[32] --arg f32[32]:inout"
    assert gpu.one(line)["kernels"][0]["local_bytes"] == 1024


def test_variables_reach_shapes_arguments_and_macros(gpu):
    results = gpu.bench(
        f"{ASSORTED} TILE=64,128 -D TILE --kernel tiled --grid 256/TILE --block TILE "
        "--shared 1Ki*TILE --arg f32[TILE]:inout --flops 2*TILE"
    )
    assert [r["kernels"][0]["grid"][0] for r in results] == [4, 2]
    assert [r["kernels"][0]["shared_bytes"] // 1024 for r in results] == [64, 128]
    assert [(r["params"], r["flops"]) for r in results] == [
        ({"TILE": 64}, 128),
        ({"TILE": 128}, 256),
    ]


def test_an_output_that_is_not_all_written_fails(gpu):
    line = f"{ASSORTED} --kernel skips_the_last --grid 1 --block 32 --arg f32[32]:out"
    assert "never written" in gpu.one(line, status=1)["check_detail"]


def test_a_sweep_goes_on_after_an_illegal_address(gpu):
    before, faulted, after = gpu.bench(f"{READS} --arg i64=at at=0,1Ti,1", status=1)
    assert "CUDA_ERROR_ILLEGAL_ADDRESS" in faulted["error"]
    assert (faulted["params"], faulted["median_ns"]) == ({"at": 1 << 40}, None)
    assert before["median_ns"] > 0 and after["median_ns"] > 0


def test_a_sweep_goes_on_after_a_kernel_that_never_ends(gpu):
    line = f"{ASSORTED} go=0,1 --kernel never_ends --grid 1 --block 1 --arg i32[1]=go --timeout 6s"
    stuck, after = gpu.bench(line, status=1)
    assert "had not finished after 6" in stuck["error"]
    assert after["median_ns"] > 0


@pytest.mark.parametrize(
    "line, cause",
    [
        (f"{ASSORTED} {SCALE}", "several kernels"),
        (f"{ASSORTED} --kernel absent {SCALE}", "no kernel 'absent'"),
        (READS, "takes 3 arguments, but --arg gives 2"),
        (f"{READS} --arg i32=0", "argument 3 of the kernel is 8 bytes"),
        (f"{READS} --arg f64=0", "argument 3 of the kernel is long, so give it i64=VALUE"),
        (f"{READS} --arg i64=0".replace("f32[64]", "f16[64]"), "float const*, so give it f32["),
        (f"{READS} --arg i64=0 --block 2048", "this kernel allows 1024"),
        (f"{READS} --arg i64=0 --grid 1,70000", "along y"),
        (f"{READS} --arg i64=0 --shared 1Mi", "too much"),
        (f"{READS} --arg i64=0 n=4", "nothing uses n"),
        (f"{READS} --arg f32[1Ti]", "the buffers need 4.000 TiB"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_launch_that_cannot_work_is_refused(gpu, line, cause):
    assert cause in gpu.refusal(f"bench {line}")


@pytest.mark.parametrize(
    "name, text, cause",
    [
        ("bad.cu", "__global__ void k() {\n  oops;\n}", 'bad.cu(2): error: identifier "oops"'),
        ("bad.ptx", ".version 8.0\nnonsense", "ptxas"),
        ("none.cu", "int x;", "has no kernel"),
        ("empty.cu", "", "is empty"),
        ("text.cubin", "hello", "not a cubin"),
    ],
)
def test_a_file_that_does_not_build_is_refused(gpu, tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    assert cause in gpu.refusal(f"bench {tmp_path / name} --grid 1 --block 1")
