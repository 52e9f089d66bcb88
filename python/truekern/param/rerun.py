"""Runs a batch of cases untimed, for the profiler that started this process."""

from __future__ import annotations

import contextlib
import signal
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch

from . import arguments, cases

# src/bench/config/batch.c tells the profilers to record this range.
_MEASURED = "param_bench:measure"


def _range(name: str) -> contextlib.AbstractContextManager[Any]:
    nvtx: Any = torch.cuda.nvtx
    # A PyTorch without CUDA has no NVTX.
    return nvtx.range(name) if torch.version.cuda else contextlib.nullcontext()


def _step(call: cases.Call, backward: bool) -> Callable[[], Any]:
    seeds = [torch.ones_like(output) for output in call.outputs_with_grad()] if backward else []
    if not seeds:
        return lambda: call.operator(*call.args, **call.kwargs)
    leaves = arguments.tensors([call.args, list(call.kwargs.values())])
    if isinstance(call.operator, torch.nn.Module):
        leaves += call.operator.parameters()
    leaves = [leaf for leaf in leaves if leaf.requires_grad]

    def both_passes() -> None:
        # As in the timed pass, no gradient is added to an earlier one.
        for leaf in leaves:
            leaf.grad = None
        torch.autograd.backward(call.outputs_with_grad(), seeds)

    return both_passes


def _repeat(step: Callable[[], Any], count: int, device: str) -> None:
    for _ in range(count):
        step()
    if device != "cpu":
        torch.cuda.synchronize()


def _run_case(case: dict[str, Any], options: dict[str, Any]) -> None:
    device = cases.enter_device(case["device"])
    step = _step(cases.prepare(case, options, device), options["backward"])
    _repeat(step, options["rerun"]["warmup"], device)
    with _range(_MEASURED), _range(cases.run_id(case)):
        _repeat(step, options["rerun"]["iterations"], device)


def run(options: dict[str, Any], lines: Iterator[dict[str, Any]]) -> int:
    """Returns the exit status."""
    status = 0
    # A range belongs to its thread, so the backward pass must stay on this one.
    torch.autograd.set_multithreading_enabled(False)
    try:
        for case in lines:
            try:
                _run_case(case, options)
            except Exception as error:
                print(f"truekern: {cases.run_id(case)}: {error}", file=sys.stderr)
                status = 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return status
