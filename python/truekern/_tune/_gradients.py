"""Whether a configuration gives PyTorch's autograd the gradients that the reference gives."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from .._bench._backward import parameters_of
from .._frameworks import _arrays
from .._frameworks._call import Call, Inputs, apply
from .._native import InputError
from .._verify._verifier import Verifier
from ._tuner import vote_winner

if TYPE_CHECKING:
    from ._trial import Trial

Function = Callable[..., Any]
_SEEDS = "output gradients"


class _Alias(torch.autograd.Function):  # type: ignore[misc]
    """The same memory, between its guard zones, as a tensor that may be changed in place."""

    @staticmethod
    def forward(ctx: Any, tensor: Any) -> Any:
        return tensor.detach()

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        return gradient


class _Graph(NamedTuple):
    """What a call leaves to autograd."""

    outputs: list[Any]  # the shape, type and device of each
    tracked: set[int]  # the places of those that require a gradient
    leaves: set[int]  # the ids of the arguments and weights that they depend on


def _floats(tree: Any) -> list[Any]:
    return [a for a in _arrays.arrays(tree) if _arrays.kind(a) == "torch" and _arrays.is_float(a)]


def _trainable(tree: Any) -> list[Any]:
    return [tensor for tensor in _floats(tree) if tensor.requires_grad]


def _forward(function: Function, inputs: Inputs) -> list[Any]:
    """The tensors that it returns, or else the arguments that PyTorch changes."""
    alias: Any = _Alias.apply

    def of_its_own(array: Any) -> Any:
        if _arrays.kind(array) != "torch":
            return array
        return alias(array) if array.requires_grad else array.detach()

    inputs = _arrays.convert(inputs, of_its_own)
    versions = [(tensor, tensor._version) for tensor in _floats(inputs)]
    return _floats(apply(function, inputs)) or [t for t, old in versions if t._version != old]


class Gradients:
    def __init__(self, trial: Trial) -> None:
        # A cycle would keep the trial's memory until the next collection.
        self.trial: Trial = weakref.proxy(trial)
        self.inputs: Inputs = _arrays.convert(
            trial.inputs, lambda a: a.detach().requires_grad_() if id(a) in trial.trainable else a
        )
        self.arguments = _trainable(self.inputs)
        outside = _trainable([saved.array for saved in trial.outside.arrays])
        self.weights = [tensor for tensor in outside if tensor.is_leaf]
        # The caller's own backward pass may still need the graph behind such a tensor.
        self.keeps_graph = len(self.weights) < len(outside)
        self.graphs: dict[Function, _Graph] = {}
        self.standards: dict[Function | None, Function | None] = {}

    def _graph(self, function: Function) -> _Graph:
        if function not in self.graphs:
            self.trial.restore()
            try:
                outputs = _forward(function, self.inputs)
            finally:
                self.trial.outside.restore()
            reached = set(map(id, parameters_of(outputs, [])))
            self.graphs[function] = _Graph(
                [(y.shape, y.dtype, y.device) for y in outputs],
                {place for place, y in enumerate(outputs) if y.requires_grad},
                reached & set(map(id, self.arguments + self.weights)),
            )
        return self.graphs[function]

    def _backward(self, function: Function, places: list[int], weights: list[Any]) -> Function:
        def gradients(*positional: Any, **keywords: Any) -> list[Any]:
            seeds = keywords.pop(_SEEDS)
            inputs: Inputs = dict([*enumerate(positional), *keywords.items()])
            leaves, every = _trainable(inputs) + weights, _forward(function, inputs)
            outputs = [every[place] for place in places]
            seeds = [seed.to(y) for seed, y in zip(seeds, outputs, strict=True)]
            found = torch.autograd.grad(
                outputs, leaves, seeds, retain_graph=self.keeps_graph, allow_unused=True
            )
            pairs = zip(found, leaves, strict=True)
            return [torch.zeros_like(leaf) if one is None else one for one, leaf in pairs]

        return self.trial.isolated(gradients)

    def _differs(self, function: Function, standard: Function) -> str | None:
        got, want = self._graph(function), self._graph(standard)
        # A reference may have copies of the weights.
        due = want.leaves if got.leaves <= want.leaves else want.leaves & got.leaves
        if want.tracked - got.tracked or (self.trial.capturing and due - got.leaves):
            return (
                "it detaches from autograd, so gradients would be lost; if none are needed, call "
                "it under torch.no_grad()"
            )
        weights, places = [w for w in self.weights if id(w) in due], sorted(want.tracked)
        # Autograd would make the trial's stream wait for the one that is being captured.
        if self.trial.capturing or not self.arguments + weights:
            return None
        draws = torch.Generator().manual_seed(0)
        seeds = [
            torch.randn(shape, generator=draws).to(device, dtype)
            for shape, dtype, device in (want.outputs[place] for place in places)
        ]
        ours, right = (self._backward(one, places, weights) for one in (function, standard))
        call, checks = Call(ours, self.inputs | {_SEEDS: seeds}), self.trial.checks
        verifier = Verifier(call, right, checks["rtol"], checks["atol"], [], False)
        self.trial.restore()
        verifier.remember()
        try:
            apply(right, _arrays.duplicate(call.inputs))
        except RuntimeError:  # it has no backward pass, or has run that itself
            return None
        call.once()
        verifier.verify_first(is_restored=True)
        return verifier.fault and f"its gradients are wrong: {verifier.fault}"

    def _rank(self, function: Function) -> int:
        """How much of it is differentiable."""
        try:
            graph = self._graph(function)
        except Exception:  # it cannot take tensors that require a gradient
            return 0
        return len(graph.tracked) + len(graph.leaves) if graph.leaves else 0

    def _elect(self, reference: Function | None) -> Function | None:
        """Of the right configurations that are the most differentiable, one whose gradients most
        of them share."""
        votes: dict[Function, int] = {}
        best = 1
        for function in self.trial.functions:
            try:
                rank = self._rank(function)
                if rank < best or self.trial.output_fault(function, reference):
                    continue
                votes, best = votes if rank == best else {}, rank
                like = next((one for one in votes if not self._differs(function, one)), function)
            except Exception:  # its own check will say why it cannot run
                continue
            votes[like] = votes.get(like, 0) + 1
            if votes[like] >= 3 and self.graphs[like].leaves >= set(map(id, self.arguments)):
                break
        winner = vote_winner([*votes.values()])
        if votes and winner < 0:
            raise InputError(
                "the configurations' gradients disagree, and none is the most common; give a "
                "reference= that is differentiable, or a wider rtol="
            )
        return [*votes][winner] if votes else None

    def fault(self, function: Function, reference: Function | None) -> str | None:
        # A bare kernel, which fills an argument behind PyTorch's back, is no part of autograd.
        if not self.arguments + self.weights or not self._graph(function).outputs:
            return None
        given = None if reference in self.trial.functions else reference
        if given not in self.standards:
            self.standards[given] = given if given and self._rank(given) else self._elect(reference)
        standard = self.standards[given]
        return self._differs(function, standard) if standard else None
