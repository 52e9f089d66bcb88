"""A config's cases through PyTorch, on the CPU."""

import importlib.util
import json
import os
import shlex
import signal
import sys
from pathlib import Path

import pytest
from support.configs import (
    EMBEDDING,
    PUBLIC,
    RANGED,
    call,
    embedding,
    expanded,
    needs_expansions,
    operator,
    ranged,
    result_file,
    save,
    tensor,
    value,
)
from support.programs import PYTHON, needs_plain_build, topics

pytestmark = [
    needs_plain_build,
    pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="this Python has no PyTorch"),
]

QUICK = f"--python {PYTHON} -d cpu -w 1 -i 2 --budget 4ms --cuda-l2-cache on --no-ceilings"
SMALL = call(tensor(4, 4), tensor(4, 4))
ENDLESS = call(tensor(6000, 6000), tensor(6000, 6000))


@needs_expansions
def test_the_small_public_cases_run(cpu, tmp_path):
    names = ["aten_ops", "test_native_basic_ops", "simple_add_range", "simple_mm_range"]
    merged, expected = {}, []
    # One file, since each run waits for PyTorch to start.
    for name in names:
        for op_name, spec in json.loads((PUBLIC / f"{name}.json").read_text()).items():
            merged[op_name] = spec
            expected = [case for case in expected if case["op_name"] != op_name]
            expected += [case for case in expanded(name) if case["op_name"] == op_name]
    expected.sort(key=lambda case: list(merged).index(case["op_name"]))
    results = cpu.bench(f"{save(tmp_path, merged)} {QUICK} -o {tmp_path}/run")
    assert len(results) == 175
    assert [(r["name"], r["params"]["id"]) for r in results] == [
        (c["op_name"], c["id"]) for c in expected
    ]
    assert all(result["median_ns"] > 0 for result in results)
    assert [case["config"] for case in result_file(tmp_path)[1:-1]] == [
        c["config"] for c in expected
    ]


def test_a_long_config_is_shared_between_pythons(cpu, tmp_path):
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\necho started >> "$0.log"\nexec {PYTHON} "$@"\n')
    python.chmod(0o755)
    config = {"torch.clone": operator(*(call(tensor(n)) for n in range(1, 503)))}
    options = QUICK.replace(PYTHON, str(python))
    results = cpu.bench(f"{save(tmp_path, config)} {options}")
    assert len({r["params"]["id"] for r in results if r["median_ns"] > 0}) == len(results) == 502
    assert (tmp_path / "python.log").read_text() == "started\n" * 2


def test_every_kind_of_operator_and_argument_forward_and_backward(cpu, tmp_path):
    dtypes = [
        "float",
        "double",
        "float16",
        "bfloat16",
        "uint8",
        "int8",
        "int16",
        "int",
        "long",
        "bool",
    ]
    schema = "aten::add.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor"
    drawn = {"type": "float", "value_range": [0, 1]}
    config = {
        "torch.clone": operator(
            call(ranged(tensor(3, dtype=dtypes), "dtype")), call(tensor()), **RANGED
        ),
        "torch.add_": operator(SMALL),
        "aten::add": operator(call(*SMALL["args"], value(2)), build=[call(value(schema))]),
        "torch.cat": operator(call(value([tensor(2), tensor(3)], "genericlist"))),
        "torch.clamp": operator(call(tensor(2), {"type": "none"}, max=drawn)),
        "torch.masked_fill": operator(
            call(tensor(2), tensor(2, dtype="bool"), value(float("-inf")))
        ),
        "torch.ones": operator(
            call({"type": "long", "value_range": [1, 9]}, device=value("cpu", "device"))
        ),
        "torch.nn.functional.gelu": operator(call(tensor(2), approximate=value("tanh"))),
        "torch.nn.Linear": operator(
            call(tensor(2, 4, dtype="double")), build=[call(value(4), value(2))]
        ),
        "pytorch.model.resnet": operator(
            call(tensor(2, 3, 8, 8)), build=[call(layers=value([1] * 4, "int"))]
        ),
    }
    results = cpu.bench(f"{save(tmp_path, config)} {QUICK} -b -o {tmp_path}/run")
    head, *cases, _ = result_file(tmp_path)
    assert head["sys_info"]["threads"] == int(os.environ.get("OMP_NUM_THREADS", 1))
    forward_only = [case["op_name"] for case in cases if list(case["metric"]) == ["forward"]]
    assert forward_only == ["torch.clone"] * 6 + ["torch.add_", "torch.ones"]
    assert [r["name"] for r in results if "no-backward" in topics(r)] == forward_only
    assert [result["params"]["pass"] for result in results[-2:]] == ["forward", "backward"]
    assert cases[-1]["metric"]["backward"]["measure.time"] == [
        ns / 1e6 for ns in results[-1]["samples_ns"]
    ]


def test_a_case_that_fails_hangs_or_crashes_loses_no_other(cpu, tmp_path):
    misfit = call(tensor(2, 3), tensor(2, 3))
    config = {"torch.mm": operator(misfit, ENDLESS, SMALL, ENDLESS, SMALL, ENDLESS)}
    line = f"bench {save(tmp_path, config)} {QUICK} --timeout 3s --json {tmp_path}/out.json"
    with cpu.start(line) as process:

        def await_case(number):
            while not process.stderr.readline().startswith(f"[{number}/6]"):
                assert process.poll() is None

        await_case(4)
        worker = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text()
        os.kill(int(worker), signal.SIGKILL)
        await_case(6)
        process.send_signal(signal.SIGINT)
        _, err = process.communicate(timeout=60)
    assert (process.returncode, "stopped after 5 of 6" in err) == (130, True)
    results = json.loads((tmp_path / "out.json").read_text())["results"]
    assert [result["median_ns"] is not None for result in results] == [
        False,
        False,
        True,
        False,
        True,
    ]
    assert "torch.mm|0|0|0: mat1 and mat2" in results[0]["error"]
    assert "had not finished" in results[1]["error"]
    assert "signal 9" in results[3]["error"]


def test_both_providers_stand_side_by_side(cpu, tmp_path):
    config = {"torch.add": operator(SMALL, call(tensor(4), value(1)), call(tensor(9), tensor(9)))}
    results = cpu.bench(f"{save(tmp_path, config)} {QUICK} --provider torch,native")
    assert [(r["params"]["id"][-1], r["params"]["provider"], r["flops"]) for r in results] == [
        ("0", "torch", 16),
        ("0", "native", 16),
        ("1", "torch", None),
        ("2", "torch", 9),
        ("2", "native", 9),
    ]
    assert {result["mode"] for result in results} == {"discrete"}
    assert any(
        note.startswith("framework: in 0|0|2 PyTorch takes") for note in results[3]["explanation"]
    )


def test_the_embedding_operator_runs_or_says_what_it_needs(cpu, tmp_path):
    lengths = value([value(2), value(3)], "genericlist")
    config = {EMBEDDING: embedding(call(value(4), lengths), tables=2, weighted=True)}
    results = cpu.bench(f"{save(tmp_path, config)} {QUICK} -b")
    if importlib.util.find_spec("fbgemm_gpu"):
        assert [result["median_ns"] > 0 for result in results] == [True, True]
    else:
        assert results[0]["median_ns"] is None
        assert results[0]["warnings"][0].startswith("skipped: it needs fbgemm_gpu")


def test_what_python_lacks_is_said_once(cpu, tmp_path):
    line = f"bench {save(tmp_path, {'torch.mm': operator(SMALL, SMALL)})} {QUICK} -q"
    assert "--device cpu" in cpu.but(CUDA_VISIBLE_DEVICES="").refusal(f"{line} -d cuda", 3)
    (tmp_path / "torch.py").write_text("raise ImportError('broken')")
    assert "cannot import PyTorch (broken)" in cpu.but(PYTHONPATH=tmp_path).refusal(line, 3)
    config = {"torch.mm": operator(SMALL), "torch.set_num_threads": operator(call(value(1)))}
    done = cpu.run(f"bench {save(tmp_path, config)} {QUICK}", 2)
    assert (done.stdout, "unknown operator 'torch.set_num_threads'" in done.stderr) == ("", True)


def test_a_name_reaches_only_operations_on_tensors():
    from truekern.param import operators

    refused = [
        "torch.load",
        "torch.save",
        "torch.compile",
        "torch.from_file",
        "torch.os",
        "torch.hub.load",
        "torch.nn.functional.torch",
        "torch.nn.Parameter",
        "torch.Tensor.__class__",
        "torch.Tensor.register_hook",
        "aten::save",
        "aten::from_file",
        "aten::manual_seed",
    ]
    assert [name for name in refused if operators.find(name)] == []
    assert all(
        map(operators.find, ["torch.linalg.qr", "torch.einsum", "torch.Tensor.view", "aten::cat"])
    )


def test_the_command_knows_every_operator_of_this_pytorch(cpu, tmp_path):
    from truekern.param.names import every_name

    config = dict.fromkeys(every_name(), operator(call()))
    assert len(cpu.json(f"bench {save(tmp_path, config)} --list")["cases"]) == len(config) > 2000


def test_the_models_have_torchvisions_parameters():
    import torch
    from truekern.param import models

    with torch.device("meta"):
        made = [models.alex_net(), models.resnet(), models.resnet(groups=32, width_per_group=4)]
        assert {model(torch.empty(2, 3, 224, 224)).shape for model in made} == {(2, 1000)}
    sizes = [sum(weight.numel() for weight in model.parameters()) for model in made]
    assert sizes == [61_100_840, 25_557_032, 25_028_904]


def test_batches_run_under_each_profiler(cpu, tmp_path):
    tool = tmp_path / "a tool"
    tool.write_text(
        f"#!{sys.executable}\nimport json, subprocess, sys\n"
        "ids = [json.loads(line).get('id') for line in open(sys.argv[-1])][1:]\n"
        f"print(json.dumps([sys.argv[1:-3], ids]), file=open({str(tmp_path / 'log')!r}, 'a'))\n"
        "sys.exit(subprocess.call(sys.argv[-3:]) if len(ids) == 1 else 0)\n"
    )
    tool.chmod(0o755)
    (tmp_path / "args").write_text('--set \'a b\'\r\n$HOME;x "\\""\n')
    config = {"torch.mm": operator(SMALL, call(tensor(1)), SMALL, SMALL)}
    named = shlex.quote(str(tool))
    cpu.bench(
        f"{save(tmp_path, config)} {QUICK} -b -o {tmp_path}/run --run-batch-size 2 --nsys --ncu "
        f"--nsys-bin {named} --ncu-bin {named} --ncu-args-file {tmp_path}/args",
        status=1,
    )
    calls = [json.loads(line) for line in (tmp_path / "log").read_text().splitlines()]
    assert [ids for _, ids in calls] == [["0|0|0", "0|0|2"], ["0|0|3"]] * 2
    assert calls[0][0][:3] == ["profile", "-t", "cuda,nvtx"]
    assert calls[2][0][-4:] == ["--set", "a b", "$HOME;x", '"']
    lines = result_file(tmp_path)[5:-1]
    assert [(line["start_run_id"], line["end_run_id"]) for line in lines[:2]] == [
        ("0|0|0", "0|0|2"),
        ("0|0|3", "0|0|3"),
    ]
    assert lines[0]["nsys_file"] == calls[0][0][-1]
    assert shlex.split(lines[2]["ncu_cmd_str"])[:-3] == [str(tool), *calls[2][0]]


def test_arguments_that_work_in_place_or_come_by_name(cpu, tmp_path):
    config = {
        "torch.nn.functional.relu": operator(
            call(tensor(4), value(True)), call(tensor(4), inplace=value(True))
        ),
        "torch.add": operator(call(tensor(4), tensor(4), out=tensor(4))),
        "torch.nn.LayerNorm": operator(
            call(input=tensor(2, 4, dtype="double")), build=[call(value(4))]
        ),
    }
    results = cpu.bench(f"{save(tmp_path, config)} {QUICK}")
    assert [result["median_ns"] > 0 for result in results] == [True] * 4
