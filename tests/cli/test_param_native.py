"""A config's cases through their built-in twins, with PARAM's flags and result file."""

import pytest
from support.configs import RANGED, call, operator, ranged, result_file, save, tensor, value

ADDS = {
    "torch.add": operator(
        call(ranged(tensor([8, 9])), tensor(-1, __copy__=[{"shape": [0, [0, 0]]}])), **RANGED
    )
}
IMAGE = call(tensor(1, 4, 9, 8))
NO_BIAS = {"bias": value(False)}


def test_twins_do_the_same_work_and_the_rest_are_named(cpu, tmp_path):
    pair = value([value(2), value(2)], "tuple")
    config = {
        "torch.mm": operator(call(tensor(2, 3), tensor(3, 4)), call(tensor(2, 3), tensor(4, 4))),
        "aten::matmul": operator(
            call(tensor(5, 2, 3, dtype="double"), tensor(5, 3, 4, dtype="double"))
        ),
        "torch.add": operator(
            call(tensor(2, 3), other=tensor(2, 3)), call(tensor(2, 3), tensor(3))
        ),
        "torch.nn.Linear": operator(
            IMAGE, build=[call(value(8), value(5), **NO_BIAS), call(value(8), value(5))]
        ),
        "torch.nn.Conv2d": operator(
            IMAGE,
            build=[call(value(4), value(6), value(3), stride=pair, groups=value(2), **NO_BIAS)],
        ),
        "torch.nn.BatchNorm2d": operator(
            IMAGE, build=[call(value(4)), call(value(4), affine=value(False))]
        ),
        "torch.mean": operator(IMAGE),
    }
    quick = "-d cpu -i 1 -w 0 --budget 1ms --no-ceilings"
    line = f"bench {save(tmp_path, config)} --provider native {quick}"
    results = cpu.json(line)["results"]
    assert [(r["name"], r["params"]["id"], r["check"]) for r in results] == [
        (name, "0|0|0", "pass") for name in list(config)[:-1]
    ]
    assert [result["launch"]["twin"] for result in results] == [
        "gemm m=2 n=4 k=3 dtype=fp32 trans=nn api=vendor",
        "bmm batch=5 m=2 n=4 k=3 dtype=fp64 api=strided",
        "add n=6 dtype=fp32",
        "gemm m=36 n=5 k=8 dtype=fp32 trans=nt api=vendor",
        "conv2d n=1 c=4 h=9 w=8 k=6 r=3 s=3 stride=2 pad=0 dilation=1 groups=2 "
        "dtype=fp32 layout=nchw api=vendor",
        "batchnorm n=1 c=4 h=9 w=8 phase=training dtype=fp32 layout=nchw",
    ]
    done = cpu.run(f"{line} --list")
    assert "skips 5 of 11 cases" in done.stderr
    assert len(done.stdout.splitlines()) == 6
    assert "torch.mean" in cpu.refusal(f"{line} --case torch.mean")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", {"mode": "kernel", "l2": "cold"}),
        ("--exec-mode discrete --cuda-l2-cache on", {"mode": "discrete", "l2": "warm"}),
        (
            "--exec-mode continuous_events --cuda-l2-cache off",
            {"mode": "continuous-events", "l2": "cold"},
        ),
        ("--exec-mode continuous --iteration 7", {"mode": "continuous", "loop_calls": 7}),
        ("--cuda-graph -w 3 -d cuda", {"mode": "graph", "device": "cuda:0"}),
    ],
)
def test_params_flags(fake, tmp_path, flags, expected):
    result = fake.bench(f"{save(tmp_path, ADDS)} --provider native {flags}")[0]
    assert {key: result[key] for key in expected} == expected


def test_the_result_file(fake, tmp_path):
    option = save(tmp_path, ADDS)
    results = fake.bench(f"{option} --provider native -i 3 -w 2 -o {tmp_path}/run")
    head, *cases, tail = result_file(tmp_path)
    assert (
        head["run_options"].items()
        >= {"iteration": 3, "warmup": 2, "time_unit": "millisecond"}.items()
    )
    assert head["sys_info"]["pid"] > 0
    assert tail["finish_time"] >= head["start_time"]
    listed = fake.json(f"bench {option} --list")["cases"]
    assert [{key: case[key] for key in listed[0]} for case in cases] == listed
    for case, result in zip(cases, results, strict=True):
        metric = case["metric"]["forward"]
        assert metric["measure.time"] == [ns / 1e6 for ns in result["samples_ns"]]
        assert metric["measure.gpu.memory"] == pytest.approx([result["peak_bytes"] / 2**20] * 3)


def test_a_missing_python_or_profiler_is_found_before_anything_runs(cpu, tmp_path):
    line = f"bench {save(tmp_path, ADDS)} -q -d cpu -o {tmp_path}/run"
    assert "--python" in cpu.refusal(f"{line} --python {tmp_path}/none", 3)
    assert "'chosen'" in cpu.but(TRUEKERN_PYTHON="chosen").refusal(line, 3)
    assert "'python3'" in cpu.but(PATH=tmp_path, TRUEKERN_PYTHON="").refusal(line, 3)
    assert "exited with status 1" in cpu.refusal(f"{line} --python false", 3)
    assert "--nsys-bin" in cpu.refusal(f"{line} --nsys --nsys-bin {tmp_path}/none", 3)
    (tmp_path / "args").write_text("--set 'full")
    assert "quote" in cpu.refusal(f"{line} --ncu --ncu-bin true --ncu-args-file {tmp_path}/args")
    assert not list(tmp_path.glob("run*"))


def test_a_twin_follows_the_schema_and_the_cpus_cache_stays_warm(cpu, tmp_path):
    builds = [call(value(schema)) for schema in ("aten::add.Tensor(...)", "aten::addmm(...)", 3)]
    config = {"aten::add": operator(call(tensor(4), tensor(4)), build=builds)}
    result = cpu.one(f"{save(tmp_path, config)} --provider native -d cpu -i 1 --no-ceilings")
    assert (result["params"]["id"], result["l2"]) == ("0|0|0", "warm")


def test_functional_forms_have_built_in_operators(cpu, tmp_path):
    image, weight = tensor(1, 4, 9, 8), tensor(5, 8)
    config = {
        "aten::linear": operator(call(image, weight), call(image, weight, tensor(5))),
        "torch.nn.functional.conv2d": operator(call(image, tensor(6, 4, 3, 3), padding=value(1))),
        "torch.addcdiv": operator(call(*[tensor(2, 3)] * 3)),
    }
    quick = "-d cpu -i 1 -w 0 --budget 1ms --no-ceilings"
    results = cpu.json(f"bench {save(tmp_path, config)} --provider native {quick}")["results"]
    assert [result["launch"]["twin"] for result in results] == [
        "gemm m=36 n=5 k=8 dtype=fp32 trans=nt api=vendor",
        "conv2d n=1 c=4 h=9 w=8 k=6 r=3 s=3 stride=1 pad=1 dilation=1 groups=1 "
        "dtype=fp32 layout=nchw api=vendor",
        "addcdiv n=6 dtype=fp32",
    ]
