"""Protects the latency of graphed ResNet-50 inference while large GEMMs fill the GPU."""

import argparse

import torch
import torchvision
import truekern


def protect(slowdown: float, requests: int) -> truekern.Overlap:
    torch.set_grad_enabled(False)
    model = torchvision.models.resnet50().eval().to("cuda", torch.float16)
    model = model.to(memory_format=torch.channels_last)
    image = torch.randn(1, 3, 224, 224).to("cuda", torch.float16, memory_format=torch.channels_last)
    matrix = torch.randn(4096, 4096, device="cuda", dtype=torch.float16)
    return truekern.overlap(
        {"resnet": lambda: model(image), "gemm": lambda: matrix @ matrix},
        graph=True,
        protect="resnet",
        slowdown=slowdown,
        load=0.3,
        requests=requests,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slowdown", type=float, default=2, help="allowed at p99")
    parser.add_argument("--requests", type=int, default=2000)
    options = parser.parse_args()
    print(protect(options.slowdown, options.requests))
