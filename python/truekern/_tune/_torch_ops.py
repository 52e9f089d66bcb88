"""The tuned operators on PyTorch's tensors."""

from __future__ import annotations

import functools
import threading
from ctypes import byref, c_void_p
from typing import Any, NamedTuple

import torch
from torch.utils._device import DeviceContext

from .._frameworks._capture import outside_capture
from .._native import InputError
from .._structs import Conv2dProblem, GemmProblem, Operands
from . import _tuner
from ._tuner import Tuner

FORWARD, DATA_GRADIENT, WEIGHT_GRADIENT = range(3)
_FP32, _TF32 = 0, 1
_PRECISIONS = {torch.float32: _FP32, torch.float16: 2, torch.bfloat16: 3, torch.float64: 4}
_FORMATS = torch.contiguous_format, torch.channels_last

Pair = tuple[int, int]
Shape = tuple[int, ...]


def _is_observed() -> bool:
    """Whether a tracer, a transform or a mode expects to see PyTorch's operator called."""
    return bool(
        torch.jit.is_tracing()
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack()
        or torch.autograd.forward_ad._current_level >= 0
        or (
            torch._C._is_torch_function_mode_enabled()
            and any(
                type(mode) is not DeviceContext
                for mode in torch.overrides._get_current_function_mode_stack()
            )
        )
    )


def _is_memory(tensor: Any) -> bool:
    return bool(
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and tensor.layout == torch.strided
        and tensor.dtype in _PRECISIONS
        and (tensor.is_cuda or (tensor.is_cpu and tensor.element_size() >= 4))
        and not (tensor.is_nested or tensor.is_neg())
        and tensor.numel() > 0
        and torch._C._has_storage(tensor)
        and tensor.data_ptr()
    )


def is_plain(*tensors: Any) -> bool:
    """Whether our kernels can run on these tensors now. Otherwise PyTorch's operator runs."""
    return (
        not torch.compiler.is_compiling()
        and not _is_observed()
        and all(tensor is None or _is_memory(tensor) for tensor in tensors)
    )


def is_capturing(tensor: Any) -> bool:
    return bool(tensor.is_cuda and torch.cuda.is_current_stream_capturing())


def _launch(tuner: Tuner, name: str, problem: Any, *tensors: Any) -> None:
    """`tensors` are in the order of tkn_operands."""
    device = tensors[0].device
    on_gpu = device.type == "cuda"
    repeats = torch.backends.cudnn.deterministic or torch.are_deterministic_algorithms_enabled()
    operands = Operands(*(None if tensor is None else tensor.data_ptr() for tensor in tensors))
    stream = c_void_p(torch.cuda.current_stream(device).cuda_stream if on_gpu else None)
    handle = tuner._handle(f"cuda:{device.index}" if on_gpu else "cpu", repeats)
    _tuner.call(name, handle, byref(problem), byref(operands), stream)
    tuner._pass_on_warnings(rejections=False)


def _precision(tensor: Any, backend: Any, older: Any) -> int:
    """By PyTorch's switch for TF32, which had another form before 2.9."""
    if tensor.dtype != torch.float32 or not tensor.is_cuda:
        return _PRECISIONS[tensor.dtype]
    setting = getattr(backend, "fp32_precision", None)
    return _TF32 if (older.allow_tf32 if setting is None else setting == "tf32") else _FP32


def _arithmetic_type(tensor: Any) -> Any:
    """The type that autocast gives a convolution or a matmul."""
    kind = tensor.device.type
    casts = torch.is_autocast_enabled(kind) and tensor.dtype != torch.float64
    return torch.get_autocast_dtype(kind) if casts else tensor.dtype


def _cast(*tensors: Any) -> list[Any] | None:
    """As autocast would. None unless all are then plain, and of one type and device."""
    if not is_plain(*tensors):
        return None
    cast = [None if t is None else t.to(_arithmetic_type(t)) for t in tensors]
    kinds = {(t.dtype, t.device) for t in cast if t is not None}
    return cast if len(kinds) == 1 and _is_memory(cast[0]) else None


class _Convolution(NamedTuple):
    """The forward convolution, whose sizes all three passes share."""

    x: Shape
    weight: Shape
    stride: Pair
    pad: Pair
    dilation: Pair
    groups: int
    precision: int
    channels_last: bool

    @property
    def y(self) -> Shape:
        axes = zip(self.x[2:], self.weight[2:], self.stride, self.pad, self.dilation, strict=True)
        sides = ((x + 2 * pad - gap * (w - 1) - 1) // step + 1 for x, w, step, pad, gap in axes)
        return (self.x[0], self.weight[0], *sides)


@functools.lru_cache(4096)
def _describe(conv: _Convolution, which: int, epilogue: int) -> tuple[Any, Shape]:
    """The problem, and the shape of its output."""
    problem = Conv2dProblem(
        *(*conv.x, conv.weight[0], *conv.weight[2:]),
        *(conv.stride, conv.pad, conv.dilation, conv.groups),
        *(conv.precision, conv.channels_last, which, epilogue),
    )
    return problem, (conv.y, conv.x, conv.weight)[which]


def _convolve(
    tuner: Tuner, conv: _Convolution, which: int, a: Any, b: Any, *epilogue: Any, relu: bool = False
) -> Any:
    """`epilogue` is the bias, and then the residual; either may be None."""
    layout = _FORMATS[conv.channels_last]
    flags = sum(1 << i for i, tensor in enumerate(epilogue) if tensor is not None) | relu << 2
    problem, shape = _describe(conv, which, flags)
    out = torch.empty(shape, dtype=a.dtype, device=a.device, memory_format=layout)
    a, b, *rest = (
        t if t is None else t.contiguous(memory_format=layout) if t.dim() == 4 else t.contiguous()
        for t in (a, b, *epilogue)
    )
    _launch(tuner, "tkn_conv2d", problem, a, b, out, *rest)
    return out


def _pytorchs_pass(a: Any, b: Any, bias: Any, _: Tuner, conv: _Convolution, which: int) -> Any:
    """For a backward pass that is batched or observed, though its forward pass was not."""
    shape = conv.stride, conv.pad, conv.dilation, conv.groups
    if which == DATA_GRADIENT:
        return torch.nn.grad.conv2d_input(conv.x, b, a, *shape)
    if which == WEIGHT_GRADIENT:
        return torch.nn.grad.conv2d_weight(b, conv.weight, a, *shape)
    return torch.nn.functional.conv2d(a, b, bias, *shape)


class _Pass(torch.autograd.Function):  # type: ignore[misc]
    """The gradients of each pass are the other two passes, so any order of derivative works."""

    @staticmethod
    def forward(ctx: Any, a: Any, b: Any, bias: Any, tuner: Tuner, conv: Any, which: int) -> Any:
        ctx.save_for_backward(a, b)
        ctx.tuner, ctx.conv, ctx.which = tuner, conv, which
        return _convolve(tuner, conv, which, a, b, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        a, b = ctx.saved_tensors
        plain = is_plain(gradient)
        layout = _FORMATS[ctx.conv.channels_last]
        g = gradient.contiguous(memory_format=layout) if plain else gradient
        run = _Pass.apply if plain else _pytorchs_pass
        passes = {
            FORWARD: [(DATA_GRADIENT, g, b), (WEIGHT_GRADIENT, g, a)],
            DATA_GRADIENT: [(FORWARD, g, b), (WEIGHT_GRADIENT, a, g)],
            WEIGHT_GRADIENT: [(FORWARD, b, g), (DATA_GRADIENT, a, g)],
        }[ctx.which]
        found = [
            run(first, second, None, ctx.tuner, ctx.conv, which) if wanted else None
            for wanted, (which, first, second) in zip(ctx.needs_input_grad, passes, strict=False)
        ]
        return *found, g.sum((0, 2, 3)) if ctx.needs_input_grad[2] else None, None, None, None


@functools.lru_cache(4096)
def _is_channels_last(shape: Shape, strides: Shape) -> bool:
    """As PyTorch decides it, so that the output has the strides that its own would have."""
    spans = [shape[axis] * strides[axis] for axis in (1, 3, 2)]
    ascends = all(strides[axis] >= span for axis, span in zip((3, 2, 0), spans, strict=True))
    return ascends and 0 < strides[1] != spans[-1]


def _pair(value: Any) -> Pair:
    sides = (value,) if isinstance(value, int) else tuple(value)
    return sides[0], sides[-1]


def _fit(x: Any, weight: Any, bias: Any, groups: int, *pairs: Any) -> _Convolution | None:
    """None for invalid arguments, so that PyTorch raises its own error."""
    stride, pad, dilation = map(_pair, pairs)
    if x.dim() != 4 or weight.dim() != 4 or min(*stride, *dilation, groups) < 1 or min(pad) < 0:
        return None
    cudnn = torch.backends.cudnn
    conv = _Convolution(
        *(tuple(x.shape), tuple(weight.shape), stride, pad, dilation, groups),
        _precision(x, getattr(cudnn, "conv", None), cudnn),
        not (x.is_cuda and x.dtype == torch.float64)
        and any(_is_channels_last(t.shape, t.stride()) for t in (x, weight)),
    )
    matches = x.shape[1] == weight.shape[1] * groups and weight.shape[0] % groups == 0
    has_bias = bias is None or bias.shape == weight.shape[:1]
    return conv if matches and has_bias and min(conv.y) > 0 else None


def conv2d(
    tuner: Tuner,
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    *,
    residual: Any = None,
    relu: bool = False,
) -> Any:
    cast = None if isinstance(padding, str) else _cast(x, weight, bias)
    conv = cast and _fit(cast[0], cast[1], cast[2], groups, stride, padding, dilation)
    if not cast or not conv:
        y = torch.nn.functional.conv2d(x, weight, bias, stride, padding, dilation, groups)
    else:
        x, weight, bias = cast
        if is_capturing(x):
            make_handles(x.device)
        learns = torch.is_grad_enabled() and any(
            getattr(t, "requires_grad", False) for t in (*cast, residual)
        )
        fuses = residual is None or (
            _is_memory(residual)
            and (residual.shape, residual.dtype, residual.device) == (conv.y, x.dtype, x.device)
        )
        if fuses and not learns:
            return _convolve(tuner, conv, FORWARD, x, weight, bias, residual, relu=relu)
        # Here, so that the backward pass does not convert them again.
        x, weight = (t.contiguous(memory_format=_FORMATS[conv.channels_last]) for t in (x, weight))
        y = _Pass.apply(x, weight, bias, tuner, conv, FORWARD)
    y = y if residual is None else y + residual
    return y.relu() if relu else y


_gemm_problem = functools.lru_cache(4096)(GemmProblem)


class _Matmul(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, a: Any, b: Any, tuner: Tuner) -> Any:
        ctx.save_for_backward(a, b)
        ctx.tuner = tuner
        (m, k), n, batch = a.shape[-2:], b.shape[-1], a.shape[:-2]
        flipped = [not t.is_contiguous() and t.mT.is_contiguous() for t in (a, b)]
        a, b = (t if flip else t.contiguous() for t, flip in zip((a, b), flipped, strict=True))
        precision = _precision(a, torch.backends.cuda.matmul, torch.backends.cuda.matmul)
        out = a.new_empty((*batch, m, n))
        problem = _gemm_problem(m, n, k, batch.numel(), *flipped, precision)
        _launch(tuner, "tkn_gemm", problem, a, b, out)
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        a, b = ctx.saved_tensors
        plain = is_plain(gradient)
        found = [
            (_Matmul.apply(*pair, ctx.tuner) if plain else torch.matmul(*pair)) if wanted else None
            for wanted, pair in zip(
                ctx.needs_input_grad, [(gradient, b.mT), (a.mT, gradient)], strict=False
            )
        ]
        return *found, None


def matmul(tuner: Tuner, a: Any, b: Any) -> Any:
    if min(a.dim(), b.dim()) < 2 or (a.shape[:-2], a.shape[-1]) != (b.shape[:-2], b.shape[-2]):
        raise InputError(
            f"matmul takes two matrices or two equal batches that fit, not {tuple(a.shape)} and "
            f"{tuple(b.shape)}"
        )
    cast = _cast(a, b)
    return _Matmul.apply(*cast, tuner) if cast else a @ b


_prepared = threading.local()


def _use_libraries(device: Any) -> None:
    with outside_capture(device), torch.no_grad():
        ones = torch.ones(8, 8, device=device)
        torch.nn.functional.linear(ones @ ones, ones, ones[0])
        torch.nn.functional.batch_norm(ones.view(2, 8, 2, 2), None, None, ones[0], ones[1], True)


def make_handles(device: Any) -> None:
    """PyTorch cannot make its cuBLAS and cuDNN handles inside a capture, where the rest of a model
    would first need them. Each thread has its own, and backward passes run in another."""
    done, key = vars(_prepared).setdefault("done", set()), (device, torch.is_grad_enabled())
    if key in done:
        return
    done.add(key)
    _use_libraries(device)
    if torch.is_grad_enabled():
        with outside_capture(device), torch.inference_mode(False):
            leaf = torch.ones(1, device=device, requires_grad=True)
            out = leaf.view(1)
            out.register_hook(lambda _: _use_libraries(device))
            torch.autograd.grad(out, leaf, leaf.detach())
