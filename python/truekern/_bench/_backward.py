"""The backward pass of a call, as a callable of its own."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from typing import Any

from .._frameworks import _arrays
from .._frameworks._call import Inputs, apply
from .._native import InputError


def _differentiable(tree: Any) -> list[Any]:
    found = [a for a in _arrays.arrays(tree) if _arrays.kind(a) == "torch" and a.requires_grad]
    return list({id(array): array for array in found}.values())


def parameters_of(outputs: list[Any], arguments: list[Any]) -> list[Any]:
    """Whatever else the outputs depend on, such as a module's weights."""
    found, waiting = [], [output.grad_fn for output in outputs]
    seen = {None, *(argument.grad_fn for argument in arguments)}
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
            found += [node.variable] if hasattr(node, "variable") else []
    return [leaf for leaf in found if not any(leaf is argument for argument in arguments)]


class TorchBackward:
    """Computes gradients from one retained forward pass, without accumulating into .grad."""

    def __init__(self, function: Callable[..., Any], inputs: Inputs) -> None:
        self.torch, self.function, self.inputs = sys.modules["torch"], function, inputs
        self.arguments = _differentiable(inputs)
        self.keeps_graph = True
        self.compared: int | None = None  # how many gradients the reference has too
        self.forward()
        if not self.outputs:
            raise InputError("backward=True needs an output that requires a gradient")
        draws = self.torch.Generator().manual_seed(0)
        self.seeds = [self.torch.randn(o.shape, generator=draws).to(o) for o in self.outputs]
        try:
            self()
            self()
        except RuntimeError:
            # Compiled functions may donate their saved tensors, which rules out retain_graph.
            self.keeps_graph = False
            self.forward()
            try:
                self()
            except RuntimeError as error:
                raise InputError(
                    f"torch.autograd.grad refuses this backward pass: {error}"
                ) from None

    def forward(self) -> None:
        # An older graph would tie the new one to the stream that it was made on.
        self.outputs: list[Any] = []
        with self.torch.enable_grad():
            self.outputs = _differentiable(apply(self.function, self.inputs))
        self.leaves = self.arguments + parameters_of(self.outputs, self.arguments)

    def __call__(self, *unused: Any, **also_unused: Any) -> Any:
        gradients = self.torch.autograd.grad(
            self.outputs, self.leaves, self.seeds, retain_graph=self.keeps_graph, allow_unused=True
        )
        return gradients[: self.compared]

    def through(self, reference: Callable[..., Any] | None) -> Callable[..., Any] | None:
        """The same gradients by way of the reference: the weights' too, if it uses the same."""
        if not reference:
            return None
        with self.torch.enable_grad():
            outputs = _differentiable(apply(reference, _arrays.duplicate(self.inputs)))
        weights = self.leaves[len(self.arguments) :]
        if not set(map(id, weights)) <= set(map(id, parameters_of(outputs, []))):
            weights = []
        if not outputs or not self.arguments + weights:
            return None
        self.compared = len(self.arguments + weights)

        def gradients(*positional: Any, **keywords: Any) -> Any:
            with self.torch.enable_grad():
                outputs = _differentiable(reference(*positional, **keywords))
            seeds = [seed.to(output) for seed, output in zip(self.seeds, outputs, strict=False)]
            arguments = _differentiable({**dict(enumerate(positional)), **keywords})
            return self.torch.autograd.grad(outputs, arguments + weights, seeds, allow_unused=True)

        return gradients


class JaxBackward:
    """The compiled pullback, with respect to the floating-point arrays among the arguments."""

    def __init__(self, function: Callable[..., Any], inputs: Inputs) -> None:
        self.jax, self.inputs = sys.modules["jax"], inputs
        outputs, self.pullback = self._forward(function, inputs)
        draws = importlib.import_module("numpy").random.default_rng(0)
        self.seeds = [_arrays.from_host(draws.standard_normal(y.shape), y) for y in outputs]
        self.pull = self.jax.jit(lambda back, seeds: back(seeds))

    def _forward(self, function: Callable[..., Any], inputs: Inputs) -> tuple[Any, Any]:
        found = (a for a in _arrays.arrays(inputs) if _arrays.kind(a) == "jax")
        varied = {id(array): array for array in found if _arrays.is_float(array)}
        if not varied:
            raise InputError("backward=True needs floating-point arrays among the arguments")

        def of_arrays(*arrays: Any) -> list[Any]:
            stand_ins = dict(zip(varied, arrays, strict=True))
            output = apply(function, _arrays.convert(inputs, lambda a: stand_ins.get(id(a), a)))
            leaves = self.jax.tree_util.tree_leaves(output)
            return [y for y in leaves if hasattr(y, "dtype") and _arrays.is_float(y)]

        outputs, pullback = self.jax.vjp(of_arrays, *varied.values())
        return outputs, pullback

    def __call__(self, *unused: Any, **also_unused: Any) -> Any:
        return self.pull(self.pullback, self.seeds)

    def through(self, reference: Callable[..., Any] | None) -> Callable[..., Any] | None:
        """The same gradients by way of the reference, if JAX can differentiate it."""
        if not reference:
            return None

        def gradients(*positional: Any, **keywords: Any) -> Any:
            inputs: Inputs = dict(enumerate(positional))
            inputs.update(keywords.items())
            outputs, pullback = self._forward(reference, inputs)
            return pullback([s.astype(y.dtype) for s, y in zip(self.seeds, outputs, strict=True)])

        try:
            apply(gradients, self.inputs)
        except (TypeError, ValueError):  # it is written in NumPy, or its outputs are others
            return None
        return gradients
