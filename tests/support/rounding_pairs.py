"""Honest and faulty kernels, each with its reference and arguments, for any device of PyTorch's."""

import copy
import math

import torch
from torch import nn
from torch.nn import functional
from truekern._frameworks._call import Call
from truekern._verify._verifier import Verifier

BF16, FP16, FP32 = torch.bfloat16, torch.float16, torch.float32


def fault_of(function, reference, *arguments):
    """What bench's check says of one call."""
    call = Call(function, dict(enumerate(arguments)))
    verifier = Verifier(call, reference, None, None, [], False)
    verifier.remember()
    call.once()
    verifier.verify_first(is_restored=False)
    return verifier.fault


def wide(function, dtype=torch.float64):
    def widen(x):
        if isinstance(x, nn.Module):
            return copy.deepcopy(x).to(dtype)
        return x.to(dtype) if x.is_floating_point() else x

    return lambda *arguments: function(*map(widen, arguments))


def fused(function, dtype, change=lambda y: y):
    """It computes in fp32 and rounds once."""
    return lambda *arguments: change(wide(function, FP32)(*arguments)).to(dtype)


def rms_norm(x, w, eps=1e-5):
    return x * (x.square().mean(-1, keepdim=True) + eps).rsqrt() * w


def layer_norm(x, w, correction=0):
    centred = x - x.mean(-1, keepdim=True)
    return centred / (centred.var(-1, keepdim=True, correction=correction) + 1e-5).sqrt() * w


def softmax(x):
    powers = (x - x.amax(-1, keepdim=True)).exp()
    return powers / powers.sum(-1, keepdim=True)


def gelu(x):
    return 0.5 * x * (1 + torch.tanh(0.7978845608 * (x + 0.044715 * x**3)))


def attention(q, k, v):
    scores = q @ k.mT / math.sqrt(q.shape[-1])
    future = torch.ones_like(scores, dtype=torch.bool).triu(1)
    return scores.masked_fill(future, -math.inf).softmax(-1) @ v


def flash(q, k, v):
    return functional.scaled_dot_product_attention(q, k, v, is_causal=True)


def flash_query_gradient(q, k, v):
    """As the GPU's kernels compute it: from the rounded output, so a row's terms do not cancel."""
    dtype, scale = q.dtype, q.shape[-1] ** -0.5
    seed = torch.randn(q.shape, generator=torch.Generator().manual_seed(99)).bfloat16().to(q)
    q, k, v, seed = (x.float() for x in (q, k, v, seed))
    scores = q @ k.mT * scale
    p = scores.masked_fill(torch.ones_like(scores, dtype=torch.bool).triu(1), -math.inf).softmax(-1)
    output = (p.to(dtype).float() @ v).to(dtype)
    slopes = p * (seed @ v.mT - (seed * output).sum(-1, keepdim=True))
    return (slopes.to(dtype).float() @ k * scale).to(dtype)


def sum_in_order(x):
    """On a GPU, cumsum alone would hold the sum in the narrow type."""
    return x.cumsum(-1, dtype=torch.promote_types(x.dtype, FP32))[:, -1].to(x.dtype)


def split_k(a, b, parts, held_in):
    total = torch.zeros(len(a), b.shape[1], dtype=held_in, device=a.device)
    for left, right in zip(a.chunk(parts, 1), b.chunk(parts), strict=True):
        total = (total.float() + left.float() @ right.float()).to(held_in)
    return total.to(a.dtype)


def gradient(function, place=0):
    def of(*arguments):
        arguments = [x.detach().requires_grad_() for x in arguments]
        y = function(*arguments)
        seed = torch.randn(y.shape, generator=torch.Generator().manual_seed(99)).bfloat16()
        return torch.autograd.grad(y, arguments[place], seed.to(y))[0]

    return of


def scaled(where, factor):
    def change(y):
        y = y.clone()
        y[where] *= factor
        return y

    return change


def operators(dtype, device, size):
    """Each as PyTorch computes it, rounding after every step."""

    def normal(*shape):
        return torch.randn(shape, device=device).to(dtype)

    n = 128 * size
    x, w = normal(n, 8 * n), 1 + normal(8 * n) / 8
    a, b = normal(n, 2048), normal(2048, n)
    qkv = [normal(1, 2, n, 48) for _ in range(3)]
    layer = nn.TransformerEncoderLayer(128, 4, 256, 0.0, "gelu", batch_first=True)
    encoder = nn.Sequential(*(copy.deepcopy(layer) for _ in range(6)))
    mlp = nn.Sequential(
        *(m for _ in range(8) for m in (nn.Linear(128, 128), nn.LayerNorm(128), nn.SiLU()))
    )
    tokens = torch.randint(99, (2, n), device=device)
    language = nn.Sequential(nn.Embedding(99, 128), encoder)
    for model in (mlp, language):
        model.to(device, dtype).requires_grad_(False)
    rows = torch.logspace(-2, 2, n, device=device)[:, None].to(dtype)
    return {
        "rms norm": (rms_norm, x, w),
        "rms norm of one row": (rms_norm, x[:1] * 1.37, w),
        "layer norm": (layer_norm, x, w),
        "layer norm off centre": (layer_norm, x + 3, w),
        "softmax": (softmax, x),
        "peaked softmax": (softmax, x * 4),
        "log softmax": (lambda x: x - x.logsumexp(-1, keepdim=True), x),
        "gelu": (gelu, x),
        "swiglu": (lambda x, y: x * x.sigmoid() * y, x, x.flip(0)),
        "gemm": (torch.matmul, a, b),
        "gemm of positives": (torch.matmul, a.abs(), b.abs()),
        "gemm of uneven rows": (torch.matmul, a * rows, b),
        "gemm, bias and relu": (lambda a, b, c: (a @ b + c).relu(), a, b, normal(n)),
        "convolution": (functional.conv2d, normal(2, 16, 20, 20), normal(32, 16, 3, 3)),
        "attention": (attention, *qkv),
        "attention's query gradient": (gradient(attention), *qkv),
        "attention's key gradient": (gradient(attention, 1), *qkv),
        "layer norm's gradient": (gradient(layer_norm), x, w),
        "a weight's gradient": (gradient(rms_norm, 1), x, w),
        "a gradient that is zero": (gradient(lambda x, c: softmax(x + c), 1), x, normal(n, 1)),
        "sums of rows": (lambda x: x.sum(-1), x),
        "dot product": (lambda x, y: (x * y).sum(), x[0], x[1]),
        "a sum that cancels": (lambda x: sum_in_order(x * 1.1 - x.flip(-1) * 1.1), x),
        "mean square": (lambda x: x.square().mean(), x),
        "constant": (lambda x: x / 3 * 1.7, torch.ones_like(x)),
        "tiny": (lambda x: x * 1e-3 * 1e-3, x),
        "mask": (lambda x: (x * 0.3 + 1).masked_fill(x > 0, -6e4), x),
        "mlp": (lambda m, x: m(x), mlp, normal(n, 128)),
        "encoder": (lambda m, x: m(x), encoder, normal(2, n, 128)),
        "language model": (lambda m, x: m(x), language, tokens),
    }


def honest(dtype, device, size=1):
    known = operators(dtype, device, size)
    for name, (function, *arguments) in known.items():
        once = fused(function, dtype)
        yield f"{name}: stepwise against fp64", function, wide(function), arguments
        if dtype != FP32:
            yield f"{name}: fused against stepwise", once, function, arguments
            yield f"{name}: stepwise against fused", function, once, arguments
    qkv, ab = known["attention"][1:], known["gemm"][1:]
    yield "flash attention", flash, attention, qkv
    yield "flash attention against fp64", flash, wide(attention), qkv
    for place in range(3):
        ours = gradient(flash, place)
        yield f"flash gradient {place}", ours, gradient(attention, place), qkv
        yield f"flash gradient {place} against fp64", ours, wide(gradient(attention, place)), qkv
    yield "flash gradient by the output", flash_query_gradient, gradient(attention), qkv
    peaked = [(size * torch.randn(4, 512, 64, device=device)).to(dtype) for size in (3, 3, 1)]
    yield "flash gradient of peaked rows", flash_query_gradient, gradient(attention), peaked
    _, x = known["a sum that cancels"]
    if dtype != FP32:
        yield (
            "a sum that cancels exactly",
            fused(lambda x: (x * 1.1 - x.flip(-1) * 1.1).sum(-1), dtype),
            lambda x: x[:, 0] * 0,
            [x],
        )
    tiny = [qkv[0] * 3e-5]
    yield "a step that underflows", fused(lambda x: x * x * 1e3, dtype), lambda x: x * x * 1e3, tiny
    yield "split-K", lambda a, b: split_k(a, b, 16, FP32), torch.matmul, ab
    yield "split-K by atomics", lambda a, b: split_k(a, b, 4, dtype), torch.matmul, ab


def faulty(dtype, device, size=1):
    known = operators(dtype, device, size)
    off = {BF16: 0.01, FP16: 0.0015, FP32: 3e-5}[dtype]
    for name in (
        "rms norm",
        "layer norm",
        "softmax",
        "gelu",
        "gemm",
        "gemm of positives",
        "attention",
        "layer norm's gradient",
        "encoder",
    ):
        function, *arguments = known[name]
        changes = {"too large": lambda y: y * (1 + off), "too small": lambda y: y * (1 - off)}
        changes["shifted"] = lambda y: y + 2 * off * y.abs().mean()
        if name in ("rms norm", "gelu", "gemm", "gemm of positives"):
            changes["one row"] = scaled(77, 1 + 2 * off)
            changes["one column"] = scaled((..., -1), 1 - 2 * off)
        for how, change in changes.items():
            yield (
                f"{name}: {how}",
                fused(function, dtype, change),
                fused(function, dtype),
                arguments,
            )
    (x, w), ab = known["rms norm"][1:], known["gemm"][1:]
    tail = fused(gelu, dtype, scaled(slice(-100, None), 1 + 2 * off))
    yield "a vector's tail", tail, fused(gelu, dtype), [x.flatten()[:-28]]
    yield "a dropped term", lambda a, b: a[:, 1:] @ b[1:], torch.matmul, ab
    yield (
        "a dropped term of a row's sum",
        lambda x: x[:, 1:].sum(-1),
        lambda x: x.sum(-1),
        [x[:, :1024]],
    )
    yield (
        "a wrong epsilon",
        fused(lambda x, w: rms_norm(x, w, 1e-6), dtype),
        fused(rms_norm, dtype),
        [x / 60, w],
    )
    few = x[:, :48].contiguous(), w[:48]
    yield "n - 1", fused(lambda x, w: layer_norm(x, w, 1), dtype), fused(layer_norm, dtype), few
    yield "a sum held in bf16", lambda a, b: split_k(a, b, 32, BF16), torch.matmul, ab
    yield (
        "a loss",
        fused(lambda x: x.square().mean() * (1 + 4 * off), dtype),
        lambda x: x.square().mean(),
        [x],
    )
    yield "not quite zeros", lambda x: x * 1e-3, torch.zeros_like, [x]
    yield "zeros for a chaotic function", torch.zeros_like, lambda x: (x * 5000).sin(), [x]
    yield "another dropout", functional.dropout, functional.dropout, [x]
    if dtype != BF16:
        yield "rounded to bf16", lambda x: gelu(x).bfloat16().to(dtype), gelu, [x]
        yield "a sum held in fp16", lambda a, b: split_k(a, b, 128, FP16), torch.matmul, ab
