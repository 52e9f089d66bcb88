"""What the PyTorch examples share: their options, their clock and two small models."""

import argparse
import itertools
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

CHECKED = 1 << 16  # values at the end of each output


@dataclass
class Run:
    fixed: bool
    device: str
    turns: int

    def size(self, real: int, tiny: int) -> int:
        return real if self.device == "cuda" else tiny

    def sync(self) -> None:
        torch.get_device_module(self.device).synchronize()

    def measure(self, step: Callable[[int], Sequence[torch.Tensor]], steps: int) -> None:
        """Warms up, then prints the time a step and a checksum of the last step's outputs."""
        numbers = itertools.count()

        def time_steps(count: int) -> tuple[float, Sequence[torch.Tensor]]:
            self.sync()
            began = time.perf_counter()
            for number in itertools.islice(numbers, count):
                outputs = step(number)
            self.sync()
            return (time.perf_counter() - began) / count, outputs

        steps = self.size(steps, 3)
        time_steps(steps // 10 + 2)
        if self.turns:
            print("ready", flush=True)
        for _ in range(self.turns or 1):
            if self.turns:
                wait_for_a_line()
            seconds, outputs = time_steps(steps)
            result = sum(map(checksum, outputs))
            print(f"{seconds * 1e6:.2f} us a step, result {result:.9g}", flush=True)
        if self.turns:
            sys.stdin.read()  # ending now would disturb whoever has the next turn


def wait_for_a_line() -> None:
    if not sys.stdin.readline():
        sys.exit("standard input ended before this program's turn")


def checksum(output: torch.Tensor) -> float:
    """Weighted by place, so that values in the wrong order show. harness.cuh has the same."""
    values = output.reshape(-1)[-CHECKED:].cpu().double()
    return float((values.abs() * (1 + torch.arange(len(values)) % 7)).mean())


def start(description: str) -> Run:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--fixed", action="store_true", help="run the version without the fault")
    parser.add_argument("--cpu", action="store_true", help="run on the CPU, with tiny sizes")
    parser.add_argument("--wait", action="store_true", help="start CUDA after a line of input")
    parser.add_argument("--turns", type=int, default=0, help="time so many rounds, one a line")
    options = parser.parse_args()
    if options.turns < 0:
        parser.error("--turns cannot be negative")
    if options.wait:
        print("ready", flush=True)
        wait_for_a_line()
    if not options.cpu and not torch.cuda.is_available():
        parser.exit(3, "PyTorch finds no GPU; --cpu runs this example with tiny sizes\n")
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)  # a pool's spinning threads would add noise
    return Run(options.fixed, "cpu" if options.cpu else "cuda", options.turns)


def perceptron(run: Run, width: int, layers: int) -> torch.nn.Module:
    model = torch.nn.Sequential()
    for _ in range(layers):
        linear = torch.nn.Linear(width, width, bias=False, device=run.device)
        model.extend([linear, torch.nn.ReLU(inplace=True)])
    return model


def convolutions(run: Run, channels: int, layers: int) -> torch.nn.Module:
    """In fp16, with weights that keep the values in its range."""
    model = torch.nn.Sequential()
    for _ in range(layers):
        conv = torch.nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        torch.nn.init.kaiming_normal_(conv.weight)
        model.extend([conv, torch.nn.ReLU(inplace=True)])
    return model.to(run.device, torch.float16)
