"""PARAM's configs through PyTorch on a real GPU."""

import importlib.util

import pytest
from support.configs import call, operator, result_file, save, tensor, value
from support.programs import PYTHON, row, topics

pytestmark = pytest.mark.skipif(
    not importlib.util.find_spec("torch"), reason="this Python has no PyTorch"
)

QUICK = f"--python {PYTHON} -i 10 --budget 100ms --no-ceilings"
PRODUCT = {"torch.mm": operator(call(*[tensor(4096, 4096, dtype="bfloat16")] * 2))}


def test_pytorch_beside_its_twin_and_then_under_the_profiler(gpu, tmp_path):
    config = PRODUCT | {"torch.reshape": operator(call(tensor(4, 4), value([16], "int")))}
    forward, backward, native, view, _ = gpu.bench(
        f"{save(tmp_path, config)} {QUICK} -b --provider torch,native --profile -o {tmp_path}/run"
    )
    assert forward["median_ns"] == pytest.approx(native["median_ns"], rel=0.15)
    assert backward["median_ns"] == pytest.approx(2 * forward["median_ns"], rel=0.25)
    assert (view["median_ns"], "no-gpu-work" in topics(view)) == (None, True)

    head, product, _, batch, _ = result_file(tmp_path)
    assert head["sys_info"]["cuda_device_name"]
    assert min(product["metric"]["forward"]["measure.gpu.memory"]) >= 3 * 32
    summary = gpu.json(f"report {batch['profile_file']}")
    assert row(summary, "ranges", "torch.mm|0|0|0")["calls"] == 1
    # Ten iterations of three products, and nothing from the warm-up.
    assert summary["devices"][0]["kernels"] == 30


def test_a_pass_with_no_gpu_work_does_not_fail_a_graph(gpu, tmp_path):
    config = {"torch.add": operator(call(tensor(64), tensor(64)))}
    forward, backward = gpu.bench(f"{save(tmp_path, config)} {QUICK} -b --cuda-graph")
    assert (forward["mode"], forward["median_ns"] > 0) == ("graph", True)
    assert (backward["median_ns"], "no-gpu-work" in topics(backward)) == (None, True)
