"""FBGEMM's table-batched embedding bags, with PARAM's settings and inputs."""

from __future__ import annotations

import importlib
from typing import Any

import torch

from .._native import InputError
from . import arguments

NAME = "SplitTableBatchedEmbeddingBagsCodegen"


class Absent(Exception):
    """The case cannot run in this Python, through no fault of the config."""


def _library() -> Any:
    try:
        return importlib.import_module("fbgemm_gpu.split_table_batched_embeddings_ops_training")
    except Exception as error:  # one built for another PyTorch raises all sorts
        raise Absent(f"it needs fbgemm_gpu ({error}); install the one for this PyTorch") from None


def _for_each_table(value: int | list[int], tables: int, what: str) -> list[int]:
    values = [value] * tables if isinstance(value, int) else list(value)
    if len(values) != tables:
        raise InputError(f"{what} has {len(values)} values, but there are {tables} tables")
    return values


def build(
    device: str,
    /,
    num_tables: int,
    rows: int | list[int],
    dims: int | list[int],
    pooling: int,
    weighted: bool,
    weights_precision: str,
    optimizer: str,
    lr: float = 0.01,
    eps: float = 1e-8,
    weight_decay: float = 0.0,
    weight_decay_mode: int = 0,
) -> Any:
    fbgemm = _library()
    place = (fbgemm.EmbeddingLocation.DEVICE, fbgemm.ComputeDevice.CUDA)
    if device == "cpu":
        place = (fbgemm.EmbeddingLocation.HOST, fbgemm.ComputeDevice.CPU)
    heights = _for_each_table(rows, num_tables, "rows")
    widths = _for_each_table(dims, num_tables, "dim")
    return getattr(fbgemm, NAME)(
        [(height, width, *place) for height, width in zip(heights, widths, strict=True)],
        optimizer=fbgemm.OptimType(optimizer),
        pooling_mode=fbgemm.PoolingMode(pooling),
        weights_precision=fbgemm.SparseType(weights_precision),
        stochastic_rounding=True,
        device=torch.device(device),
        learning_rate=lr,
        eps=eps,
        weight_decay=weight_decay,
        weight_decay_mode=fbgemm.WeightDecayMode(weight_decay_mode),
    )


def make_inputs(variant: dict[str, Any], device: str) -> list[Any]:
    """The indices, the offsets of the bags, and a weight for each index or None."""
    values = arguments.make(variant, device)[0]
    if len(values) != 7:
        raise InputError(f"the input_iterator must be {NAME}InputIterator")
    tables, rows, _, batch, pooling_factor, weighted, _ = values
    files = variant["args"][4]
    if "indices_tensor" in files or "offsets_tensor" in files:
        keys = ["indices_tensor", "offsets_tensor", *["weights_tensor"] * bool(weighted)]
        if any(key not in files for key in keys):
            raise InputError(f"pooling_factor must name a file in each of {', '.join(keys)}")
        # Unpickling anything but tensors would run the file's code.
        return [torch.load(files[key], map_location=device, weights_only=True) for key in keys]
    lengths = _for_each_table(pooling_factor, tables, "pooling_factor")
    heights = _for_each_table(rows, tables, "rows")
    pairs = zip(heights, lengths, strict=True)
    indices = torch.cat([torch.randint(height, (batch * length,)) for height, length in pairs])
    offsets = torch.tensor([0] + [length for length in lengths for _ in range(batch)]).cumsum(0)
    weights = torch.randn(len(indices), device=device) if weighted else None
    return [indices.to(device), offsets.to(device), weights]
