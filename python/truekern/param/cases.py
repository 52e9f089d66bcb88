"""From one expanded case to a call, and to its results."""

from __future__ import annotations

import inspect
import platform
import random
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch

from .._bench._bench import bench
from .._native import Error, FaultError, UnavailableError
from . import arguments, embedding, operators


@dataclass
class Call:
    operator: operators.Operator
    args: list[Any]
    kwargs: dict[str, Any]

    def outputs_with_grad(self) -> list[torch.Tensor]:
        outputs = arguments.tensors(self.operator(*self.args, **self.kwargs))
        return [output for output in outputs if output.requires_grad]


def run_id(case: dict[str, Any]) -> str:
    return f"{case['op_name']}|{case['id']}"


def is_operator(op_name: str) -> bool:
    return op_name == embedding.NAME or operators.find(op_name) is not None


def describe_pytorch() -> dict[str, Any]:
    """Under the names of PARAM's sys_info."""
    return {
        "python_version": platform.python_version(),
        "pytorch_version": str(torch.__version__),
        "pytorch_debug_build": torch.version.debug,
        "pytorch_build_config": torch._C._show_config(),
        "cuda": torch.version.cuda,
        "threads": torch.get_num_threads(),
    }


def _describe_gpu(device: str) -> dict[str, Any]:
    backend: Any = torch.backends.cudnn
    return {
        "cuda_device_id": torch.device(device).index,
        "cuda_device_name": torch.cuda.get_device_name(device),
        "cuda_device_property": str(torch.cuda.get_device_properties(device)),
        "cuda_gencode": torch.cuda.get_gencode_flags(),
        "cudnn": backend.version(),
        "cudnn_enabled": backend.enabled,
    }


def gpu_works() -> bool:
    """False once a fault has ended CUDA for this process."""
    cuda: Any = torch.cuda
    try:
        if cuda.is_initialized():
            cuda.synchronize()
    except RuntimeError:
        return False
    return True


def enter_device(name: str) -> str:
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return "cpu"
    ordinal, count = int(name.partition(":")[2] or 0), torch.cuda.device_count()
    if count == 0:
        error = UnavailableError(f"no CUDA device is open to PyTorch {torch.__version__}")
        error.code = "no-cuda"
        raise error
    if ordinal >= count:
        raise UnavailableError(f"there is no {name}; PyTorch's last is cuda:{count - 1}")
    torch.cuda.set_device(ordinal)
    # The case before may have left its memory in PyTorch's cache.
    torch.cuda.empty_cache()
    return f"cuda:{ordinal}"


def _works_in_place(op_name: str, operator: Any, given: dict[str, Any]) -> bool:
    """Autograd refuses to change a leaf in place, and refuses `out=`."""
    if op_name.endswith("_") or getattr(operator, "inplace", False):
        return True
    named = given.get("kwargs") or {}
    with suppress(TypeError, ValueError):
        named = (
            dict(zip(inspect.signature(operator).parameters, given.get("args") or [], strict=False))
            | named
        )
    return "out" in named or bool(named.get("inplace", {}).get("value"))


def _prepare_operator(op_name: str, config: dict[str, Any], device: str) -> Call:
    operator = operators.build(op_name, *arguments.make(config["build"], device))
    in_place = _works_in_place(op_name, operator, config["input"])
    args, kwargs = arguments.make(config["input"], device, with_grad=not in_place)
    operators.name_trailing(operator, args, kwargs)
    if isinstance(operator, torch.nn.Module):
        floats = (
            t.dtype for t in arguments.tensors([*args, *kwargs.values()]) if t.is_floating_point()
        )
        operator.to(device=device, dtype=next(floats, None))
    return Call(operator, args, kwargs)


def prepare(case: dict[str, Any], options: dict[str, Any], device: str) -> Call:
    # Seeded for each case, so that a resumed run and a profiler's rerun get the same values.
    random.seed(options["seed"])
    torch.manual_seed(options["seed"])
    config = case["config"]
    if case["op_name"] == embedding.NAME:
        args, kwargs = arguments.make(config["build"], device)
        operator = embedding.build(device, *args, **kwargs)
        call = Call(operator, embedding.make_inputs(config["input"], device), {})
    else:
        call = _prepare_operator(case["op_name"], config, device)
    if options["compile"]:
        torch.compiler.reset()
        call.operator = torch.compile(call.operator)
    return call


def _time(call: Call, how: dict[str, Any]) -> dict[str, Any]:
    def run(**changes: Any) -> dict[str, Any]:
        return bench(call.operator, *call.args, kwargs=call.kwargs, **how | changes).to_dict()

    try:
        return run()
    except Error as error:
        if how["mode"] != "graph" or isinstance(error, FaultError):
            raise
        # A pass with no GPU work, such as add's backward, makes no graph. That is no failure.
        document = run(mode="kernel", loop=None, sustain=None)
        if document["results"][-1]["device_ns"] is not None:
            raise
    if document["results"][0]["device_ns"] is not None:
        document["results"][0] = run(backward=False)["results"][0]
    return document


def measure(case: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    """A results document. The command puts in the case's name and parameters."""
    device = enter_device(case["device"])
    try:
        call = prepare(case, options, device)
    except embedding.Absent as absent:
        skipped = {"name": case["op_name"], "device": device, "warnings": [f"skipped: {absent}."]}
        return {"results": [skipped]}
    backward = options["backward"] and bool(call.outputs_with_grad())
    how = options["bench"] | case.get("work", {})
    if device == "cpu" and how.get("dtype") == "tf32":
        how["dtype"] = "fp32"
    # The command's default, which the native operators use too, is not bench()'s on the CPU.
    how["mode"] = how["mode"] or ("discrete" if device == "cpu" else "kernel")
    document = _time(call, how | {"name": run_id(case), "device": device, "backward": backward})
    if options["backward"] and not backward:
        for result in document["results"]:
            result["warnings"].append(
                "no-backward: no output has a gradient, as the operator works in place or no "
                "input requires one, so only the forward pass was timed."
            )
    document["environment"]["pytorch"] = {"cuda_available": torch.cuda.is_available()}
    if device != "cpu":
        document["environment"]["pytorch"] |= _describe_gpu(device)
    return document
