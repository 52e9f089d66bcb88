"""Builds PARAM configs."""

import json
import shlex

from support.programs import ROOT, needs_shared

PUBLIC = ROOT.parent / "shared/data/param"
needs_expansions = needs_shared(PUBLIC / "expanded")

EMBEDDING = "SplitTableBatchedEmbeddingBagsCodegen"
RANGED = {"input_iterator": "RangeConfigIterator", "build_iterator": "RangeConfigIterator"}


def tensor(*shape, dtype="float", **more):
    return {"type": "tensor", "dtype": dtype, "shape": list(shape), **more}


def value(of, kind=None, **more):
    return {"type": kind or type(of).__name__, "value": of, **more}


def ranged(arg, *keys):
    return arg | {"__range__": list(keys or ["shape" if arg["type"] == "tensor" else "value"])}


def call(*args, **kwargs):
    return {"args": list(args)} | ({"kwargs": kwargs} if kwargs else {})


def operator(*inputs, build=None, **spec):
    entry = ({"build": build} if build is not None else {}) | {"input": list(inputs)}
    return {"input_data_generator": "PyTorch:DefaultDataGenerator", **spec, "config": [entry]}


def embedding(*inputs, tables=1, rows=None, weighted=False):
    sizes = [value(tables), rows or value(100), value(8), value(0)]
    return operator(
        *inputs,
        build=[call(*sizes, value(weighted), value("fp32"), optimizer=value("exact_sgd"))],
        build_iterator="RangeConfigIterator",
        input_iterator=f"{EMBEDDING}InputIterator",
        input_data_generator=f"{EMBEDDING}InputDataGenerator",
    )


def save(folder, config):
    """Returns the option that names the file."""
    path = folder / "config.json"
    path.write_text(config if isinstance(config, str) else json.dumps(config))
    return f"--config {shlex.quote(str(path))}"


def expanded(name):
    lines = (PUBLIC / f"expanded/{name}.jsonl").read_text().splitlines()
    return [json.loads(line) for line in lines]


def result_file(folder):
    (path,) = folder.glob("run_*.json")
    return [json.loads(line) for line in path.read_text().splitlines()]
