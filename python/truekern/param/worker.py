"""Takes a job from the command, and answers as src/bench/sweep.c describes."""

from __future__ import annotations

import json
import os
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from .._native import Error, FaultError, InputError, MeasurementWarning, UnavailableError

# The values of tkn_status.
_FINE, _FAILED, _INPUT, _UNAVAILABLE, _FAULT = range(5)


def _report(reports: TextIO, status: int, error: str | None = None, **document: Any) -> None:
    line = {"schema": 1, "results": [], **document, "status": status, "error": error}
    # An error can quote a path that is not Unicode, which JSON cannot carry.
    text = json.dumps(line, ensure_ascii=False).encode(errors="replace").decode()
    print(text, file=reports, flush=True)


def _greet(reports: TextIO, op_names: list[str]) -> bool:
    try:
        import torch
    except Exception as error:  # a broken installation raises all sorts
        advice = "install it there, name another Python with --python, or use --provider native"
        _report(
            reports, _UNAVAILABLE, f"{sys.executable} cannot import PyTorch ({error}); {advice}"
        )
        return False
    from . import cases

    unknown = [name for name in op_names if not cases.is_operator(name)]
    if unknown:
        where = f"among the tensor operations of PyTorch {torch.__version__}"
        _report(reports, _INPUT, f"unknown operator '{unknown[0]}': it is not {where}")
    else:
        _report(reports, _FINE, environment={"pytorch": cases.describe_pytorch()})
    return not unknown


def _status_of(error: Exception) -> int:
    from . import cases

    if isinstance(error, FaultError) or not cases.gpu_works():
        return _FAULT
    if isinstance(error, UnavailableError):
        return _UNAVAILABLE
    # What PyTorch raises is about the config's arguments.
    return _FAILED if isinstance(error, Error) and not isinstance(error, InputError) else _INPUT


def _serve(reports: TextIO, options: dict[str, Any], lines: Iterator[dict[str, Any]]) -> None:
    from . import cases

    turns = os.environ.get("TRUEKERN_TURNS")  # among ranks; see src/bench/ranks/relay.h
    for case in lines:
        if turns:
            os.eventfd_read(int(turns))
        try:
            document = cases.measure(case, options)
        except Exception as error:
            status, cause = _status_of(error), " ".join(str(error).split()) or repr(error)
            where = "" if status == _UNAVAILABLE else f"{cases.run_id(case)}: "
            _report(
                reports,
                status,
                where + cause,
                error_code=error.code if isinstance(error, Error) else None,
            )
            if status != _INPUT:
                return
        else:
            _report(reports, _FINE, **document)


def main(job_path: str) -> None:
    # They are in the results, which the command prints.
    warnings.simplefilter("ignore", MeasurementWarning)
    # PyTorch says this, and then recovers, when a matmul starts its first backward pass.
    warnings.filterwarnings("ignore", "Attempting to run cuBLAS, but there was no current CUDA")
    with sys.stdin.buffer if job_path == "-" else Path(job_path).open("rb") as job:
        lines = (json.loads(line) for line in job)
        options = next(lines)
        if "rerun" in options:
            from . import rerun

            sys.exit(rerun.run(options, lines))
        # Else a program that PyTorch starts would hide our end from the command.
        os.set_inheritable(options["reports"], False)
        with os.fdopen(options["reports"], "w", encoding="utf-8") as reports:
            if _greet(reports, list(options["operators"])):
                _serve(reports, options, lines)
