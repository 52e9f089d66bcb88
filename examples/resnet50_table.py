"""ResNet-50's training step, tuned and graphed, against stock PyTorch's, as a Markdown table.

    python examples/resnet50_table.py

It measures alone, and then data-parallel on two ranks, which it starts itself. It needs a GPU and
torchvision. The first run tunes 69 convolutions for each batch size; later ones read the store.
"""

import argparse
import copy
import os
import subprocess
import sys
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
import torchvision
import truekern

Step = Callable[[], None]
RANK, WORLD = (int(os.environ.get(name, at)) for name, at in (("RANK", 0), ("WORLD_SIZE", 1)))


class Trainer:
    def __init__(self, model: Any, images: Any, labels: Any) -> None:
        self.model, self.images, self.labels = model, images, labels
        self.optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
        self.loss = torch.zeros((), device=images.device)

    def backward(self) -> None:
        self.optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(self.model(self.images), self.labels)
        loss.backward()
        self.loss.copy_(loss.detach())

    def step(self) -> None:
        self.backward()
        self.optimizer.step()


def captured(*parts: Step) -> list[Step]:
    """Each part as a graph, after one run of them all, in which the optimizer makes its state."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for part in parts:
            part()
    graphs = [torch.cuda.CUDAGraph() for _ in parts]
    for graph, part in zip(graphs, parts, strict=True):
        with torch.cuda.graph(graph, capture_error_mode="thread_local"):
            part()
    return [graph.replay for graph in graphs]


def eager(trainer: Trainer) -> Step:
    if WORLD > 1:
        trainer.model = torch.nn.parallel.DistributedDataParallel(trainer.model)
    trainer.step()  # as many as a graphed trainer has taken
    return trainer.step


def graphed(trainer: Trainer) -> Step:
    """Ranks average their gradients between two graphs, since gloo cannot be captured."""
    if WORLD == 1:
        return captured(trainer.step)[0]
    weights = list(trainer.model.parameters())
    sizes = [weight.numel() for weight in weights]
    flat = weights[0].new_zeros(sum(sizes))

    def gather() -> None:
        trainer.backward()
        torch.cat([weight.grad.reshape(-1) for weight in weights], out=flat).div_(WORLD)

    def update() -> None:
        if not torch.cuda.is_current_stream_capturing():
            dist.all_reduce(flat)
        for weight, part in zip(weights, flat.split(sizes), strict=True):
            weight.grad = part.view_as(weight)
        trainer.optimizer.step()

    before, after = captured(gather, update)

    def step() -> None:
        before()
        dist.all_reduce(flat)
        after()

    return step


def check(trainers: list[Trainer], steps: list[Step]) -> None:
    """All the trainers began with the same weights, so their losses must agree."""
    for step in steps * 2:
        step()
    stock, *others = (trainer.loss.item() for trainer in trainers)
    if not all(abs(loss - stock) <= 0.1 * max(stock, 1) for loss in others):
        sys.exit(f"the loss of the third step is {stock} in eager PyTorch, but {others} in graphs")


def row(*cells: object) -> None:
    if RANK == 0:
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


def speed(found: truekern.Comparison) -> str:
    """The peer's time over ours, as OneFlow reports it."""
    interval = f" ({1 / found.ci_high:.2f} to {1 / found.ci_low:.2f})" if found.ci_low else ""
    return f"{'✓' if found else '✗'} {1 / found.ratio:.2f}×{interval}, {found.verdict}"


def measure(batch: int, tuner: truekern.Tuner, pairs: int) -> bool:
    torch.manual_seed(0)
    model = torchvision.models.resnet50(zero_init_residual=True).cuda()
    torch.manual_seed(RANK + 1)
    data = torch.randn(batch, 3, 224, 224).cuda(), torch.randint(1000, (batch,)).cuda()
    trainers = [Trainer(copy.deepcopy(model), *data) for _ in range(3)]
    truekern.tune_model(trainers[2].model, tuner=tuner)
    *stock, ours = steps = [eager(trainers[0]), *map(graphed, trainers[1:])]
    check(trainers, steps)
    # A step's host time counts. Peak memory is the process's, which holds all three models.
    how: dict[str, Any] = {"mode": "continuous", "memory": False, "explain": False, "cupti": False}
    few: dict[str, Any] = {"samples": 3, "warmup": 1, "loop": 1} if WORLD > 1 else {}
    found = [truekern.compare(peer, ours, max_pairs=pairs, **how, **few) for peer in stock]
    times = (f"{ns / 1e6:.2f} ms" for ns in (found[0].base_ns, found[1].base_ns, found[1].new_ns))
    row(WORLD, batch, *times, *map(speed, found))
    return all(found)


def work(options: argparse.Namespace) -> bool:
    """What one rank does."""
    torch.cuda.set_device(RANK % torch.cuda.device_count())
    torch.backends.cudnn.benchmark = True
    if WORLD > 1:
        dist.init_process_group("nccl" if torch.cuda.device_count() >= WORLD else "gloo")
    tuner = truekern.Tuner(options.store, budget=options.budget)
    passed = [measure(batch, tuner, options.pairs) for batch in options.batch]
    if WORLD > 1:
        dist.destroy_process_group()
    return all(passed)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--batch", type=int, nargs="+", default=[16, 8, 4, 2, 1], help="of a rank")
    parser.add_argument("--world", type=int, nargs="+", default=[1, 2], help="numbers of ranks")
    parser.add_argument("--pairs", type=int, default=12, help="the most turns of each side")
    parser.add_argument("--store", help="the tuner's; by default the usual one")
    parser.add_argument("--budget", type=float, default=1, help="seconds to tune each convolution")
    options = parser.parse_args()
    if "LOCAL_RANK" in os.environ:
        return 0 if work(options) else 1
    if not torch.cuda.is_available():
        parser.exit(3, "this example needs a GPU, and PyTorch sees none\n")
    print(f"ResNet-50, fp32, SGD, on {torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n")
    row("ranks", "batch", "eager", "graphed", "tuned and graphed", "over eager", "over graphed")
    row(*["---:"] * 5, "---", "---")
    passed = True
    for world in options.world:
        launcher = "-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={world}"
        if world == 1:
            passed &= work(options)
        else:
            passed &= not subprocess.call([sys.executable, *launcher, *sys.argv])
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
