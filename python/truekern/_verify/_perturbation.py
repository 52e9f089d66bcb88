"""Estimates a computation's sensitivity to rounding, by running it on inputs perturbed in their
last bit. Cancelling sums and deep models change a lot; a simple kernel hardly does."""

from __future__ import annotations

import contextlib
import copy
import importlib
import math
import sys
from collections.abc import Callable, Iterator
from typing import Any

from .._frameworks import _arrays
from .._frameworks._call import Inputs
from ._rounding import Noise, precision

_MOST_GAIN = 4


class Perturbation:
    """One probe, of a computation that is judged at the precision `name`. It draws from generators
    of its own, so the user's random numbers stay as they were."""

    def __init__(self, name: str, seed: int) -> None:
        self.name, self.seed = name, seed << 20
        self.squares = 0.0  # of all changes
        self.finer_steps, self.finer_by = 0, 1.0

    def noise(self, probes: list[Any]) -> Noise:
        """The errors of the steps that a kernel may round add up as a random walk."""
        gain = min(_MOST_GAIN, math.sqrt(max(1, self.finer_steps / 2)))
        return Noise(probes, gain, self.finer_by, math.sqrt(self.squares))

    def _perturbed(self, array: Any, share: float) -> Any:
        """The array keeps its range, which a reference may assert, as for probabilities. An array
        of integers is exact, and may hold indices."""
        self.seed += 1
        if _arrays.kind(array) == "torch":
            xp = sys.modules["torch"]
            if array.layout != xp.strided:
                return array
            wide = array.detach().float() if array.element_size() < 4 else array.detach()
            steps = xp.empty(array.shape, dtype=xp.float32, device=array.device)
            steps.uniform_(
                -share, share, generator=xp.Generator(array.device).manual_seed(self.seed)
            )
        else:
            xp, wide = importlib.import_module("numpy"), _arrays.to_host(array)
            wide = wide.astype("float32") if wide.itemsize < 4 else wide
            steps = xp.random.default_rng(self.seed).uniform(-share, share, wide.shape)
        sizes = abs(wide)
        if bool((sizes == sizes.round()).all()):
            return array
        largest = xp.where(xp.isfinite(sizes), sizes, 0).max()
        change = xp.where(sizes * (1 + steps) <= largest, wide * steps, 0)
        # A mask's huge values do not cancel.
        self.squares += float((xp.where(abs(change) < 1e4, abs(change), 0) ** 2).sum())
        if _arrays.kind(array) != "torch":
            return _arrays.from_host(wide + change, array)
        perturbed = _arrays.clone(array)
        perturbed.detach().copy_(wide + change)
        return perturbed

    @staticmethod
    def _share(name: str) -> float:
        """Most changes are rounded away, and the rest add up to about one rounding of the array."""
        return 0.9 * float(precision(name).jitter)

    def inputs(self, inputs: Inputs) -> Inputs:
        """Beside arrays of the judged type, finer ones are meant to be exact, as positions are.
        Without any, the computation rounds its inputs itself, as under autocast."""
        has_type = self.name in map(_arrays.float_name, _arrays.arrays(inputs))

        def perturb(array: Any) -> Any:
            own = _arrays.float_name(array)
            if not own or math.prod(array.shape) < 2:
                return array
            share = self._share(self.name)
            return self._perturbed(array, min(share, self._share(own)) if has_type else share)

        def perturb_module(module: Any) -> Any:
            module = copy.deepcopy(module)
            for weight in module.parameters():
                weight.detach().copy_(perturb(weight).detach())
            return module

        perturbed: Inputs = _arrays.convert(inputs, perturb, perturb_module)
        return perturbed

    def _step(self, function: Callable[..., Any], arguments: Any, result: Any) -> Any:
        own = _arrays.float_name(result) if _arrays.kind(result) == "torch" else None
        if not own:
            return result
        if function is sys.modules["torch"].nn.functional.embedding:
            # Token ids cannot be perturbed, so their embeddings are.
            exact = result.detach()
            return result + (self._perturbed(exact, self._share(self.name)) - exact)
        first = next(iter(_arrays.arrays(arguments)), None)
        computes = first is not None and first.dtype == result.dtype and result is not first
        if computes and result._base is None and precision(own).unit < precision(self.name).unit:
            self.finer_steps += 1
            roundoff = sys.modules["torch"].finfo(result.dtype).eps / 2
            self.finer_by = max(self.finer_by, precision(self.name).jitter / roundoff)
        return result

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Counts the steps that a reference in PyTorch takes at a finer precision."""
        if "torch" not in sys.modules:
            yield
            return
        base: Any = sys.modules["torch"].overrides.TorchFunctionMode
        step = self._step

        class Watch(base):  # type: ignore[misc]
            def __torch_function__(
                self, function: Any, types: Any, args: Any = (), kwargs: Any = None
            ) -> Any:
                return step(function, args, function(*args, **(kwargs or {})))

        with Watch():
            yield
