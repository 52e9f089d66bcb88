"""The figures of `truekern overlap` for docs/performance.md, as Markdown. It needs a GPU, and
PyTorch with torchvision. A winner is timed again by other code: a new process for the built-in
operators, and a plain PyTorch loop on the opened streams for PyTorch's."""

import argparse
import json
import statistics
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
import truekern
from tables import row, table

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "examples/overlap"))
from pair import batch_norm, convolution
from protect import protect

Document = dict[str, Any]

CASES = {
    "conv": "conv2d n=64 c=3 h=224 w=224 k=64 r=7 stride=2 pad=3",
    "bn": "batchnorm n=32 c=64 h=112 w=112",
}
LAYERS = {"conv": convolution, "bn": batch_norm}
PAIRS = [("conv", "conv"), ("bn", "bn"), ("conv", "bn")]


class Runner:
    def __init__(self, build: Path, folder: Path | None) -> None:
        self.program, self.folder, self.kept = build / "truekern", folder, 0

    def keep(self, document: Document) -> Document:
        if self.folder:
            self.kept += 1
            self.folder.mkdir(parents=True, exist_ok=True)
            (self.folder / f"{self.kept}.json").write_text(json.dumps(document))
        return document

    def native(self, *words: str) -> Document:
        line: list[str | Path] = [
            self.program,
            "overlap",
            "--device",
            "cuda:0",
            "--json",
            "-",
            *words,
        ]
        done = subprocess.run(line, stdout=subprocess.PIPE, check=True)
        return self.keep(json.loads(done.stdout))


def placement(document: Document, name: str | None = None) -> Document:
    rows: list[Document] = document["placements"]
    return next(one for one in rows if one["name"] == (name or document["best"]))


def known_answers(runner: Runner) -> None:
    card = torch.cuda.get_device_properties(0)
    filling = card.multi_processor_count * (card.max_threads_per_multi_processor // 1024)
    table("two spin kernels of 1,024 threads a block", "plain streams", "together", "why")
    for blocks in (card.multi_processor_count, filling):
        case = f"spin us=200 blocks={blocks} threads=1024"
        found = placement(runner.native(case, case, "--placement", "streams"))
        row(
            f"{blocks} blocks",
            f"{found['speedup']:.3f}×",
            f"{found['overlap_fraction']:.0%}",
            found["why"],
        )


def classes(runner: Runner) -> None:
    matrix = torch.randn(4096, 4096, device="cuda", dtype=torch.float16)
    source, target = torch.randn(2, 1 << 27, device="cuda")
    values = torch.randn(1 << 16, device="cuda")
    cases = ["gemm m=4096 n=4096 k=4096 dtype=fp16", "copy bytes=512Mi", "spin us=100 threads=256"]
    calls: dict[str, Callable[[], object]] = {
        "a @ a": lambda: matrix @ matrix,
        "b.copy_(c)": lambda: target.copy_(source),
        "softmax of one row": lambda: values.softmax(0),
    }
    documents = [runner.native(*cases, "--placement", "streams")]
    documents.append(runner.keep(truekern.overlap(calls, placements="streams").to_dict()))
    table("workload", "bound by", "half the SMs", "memory probe")
    for one in (workload for document in documents for workload in document["workloads"]):
        slowdowns = (one["half_slowdown"], one["probe_slowdown"])
        row(one["label"], one["bound"], *(f"{value:.2f}×" if value else "-" for value in slowdowns))


def loop_ms(layers: Sequence[Callable[[], object]], streams: Sequence[Any]) -> float:
    """A kernel holds the first stream while the rounds are queued."""
    times = []
    for _ in range(7):
        torch.cuda.synchronize()
        with torch.cuda.stream(streams[0]):
            torch.cuda._sleep(20_000_000)
        start = streams[0].record_event(torch.cuda.Event(enable_timing=True))
        for stream in streams[1:]:
            stream.wait_event(start)
        for _ in range(12):
            for layer, stream in zip(layers, streams, strict=True):
                with torch.cuda.stream(stream):
                    layer()
        ends = [stream.record_event(torch.cuda.Event(enable_timing=True)) for stream in streams]
        torch.cuda.synchronize()
        times.append(max(start.elapsed_time(end) for end in ends))
    return float(statistics.median(times))


def torch_afresh(found: truekern.Overlap, layers: list[Callable[[], torch.Tensor]]) -> float:
    if "graph" in found.best:
        return float(truekern.overlap(*layers, placements=found.best).placements[0]["speedup"])
    with found.open() as opened:
        streams = [opened[place].torch for place in opened.order]
        together = loop_ms([layers[place] for place in opened.order], streams)
    return loop_ms(layers, [torch.cuda.Stream()] * 2) / together


def show_pair(name: str, document: Document, afresh: float) -> None:
    best, plain = placement(document), placement(document, "streams")
    row(
        name,
        " + ".join(f"{workload['alone_ns'] / 1000:.0f}" for workload in document["workloads"]),
        f"{document['ceiling']:.3f}×",
        f"{plain['speedup']:.3f}×",
        f"`{best['name']}` {best['speedup']:.3f}×",
        f"{best['speedup'] / document['ceiling']:.0%}",
        f"{afresh / best['speedup'] - 1:+.1%}",
        best["limit"],
    )


def pairs(runner: Runner) -> None:
    table("pair", "alone, µs", "ceiling", "streams", "best", "of ceiling", "afresh", "limit")
    for names in PAIRS:
        cases = [CASES[name] for name in names]
        document = runner.native(*cases)
        again = runner.native(*cases, "--placement", document["best"])
        show_pair(f"{' + '.join(names)}, built in", document, placement(again)["speedup"])
        layers = [LAYERS[name]() for name in names]
        found = truekern.overlap(*layers)
        document = runner.keep(found.to_dict())
        show_pair(f"{' + '.join(names)}, PyTorch", document, torch_afresh(found, layers))


def protection(runner: Runner) -> None:
    found = runner.keep(protect(2, 2000).to_dict())["protection"]
    table("placement", "p50, ms", "p99, ms", "of alone", "GEMM throughput kept")
    for one in found["placements"]:
        name = f"`{one['name']}`" + (", chosen" if one["name"] == found["best"] else "")
        if one["overloaded"]:
            row(name, "requests pile up", "-", "-", "-")
        else:
            latencies = (f"{one[key] / 1e6:.2f}" for key in ("p50_ns", "p99_ns"))
            row(name, *latencies, f"{one['slowdown']:.2f}×", f"{one['throughput']:.0%}")


def main() -> None:
    parts = {part.__name__: part for part in (known_answers, classes, pairs, protection)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; by default all")
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--folder", type=Path, help="keep each run's JSON here")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()}")
    torch.set_grad_enabled(False)
    print(torch.cuda.get_device_name(), "with PyTorch", torch.__version__)
    runner = Runner(options.build, options.folder)
    for name in options.parts or parts:
        parts[name](runner)


if __name__ == "__main__":
    main()
