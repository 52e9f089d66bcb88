"""Measures the GPU memory that thousands of measurements and regions leave in use, and the error
of wall times while CUPTI is attached. The figures are in docs/vendors.md and performance.md."""

import argparse
import statistics
import time

import torch
import truekern


def used_mib() -> float:
    free, total = torch.cuda.mem_get_info()
    return float(total - free) / 2**20


def endure(x: torch.Tensor, measurements: int, regions: int) -> None:
    before, start = used_mib(), time.monotonic()
    for _ in range(measurements):
        truekern.bench(x.relu_, samples=6, warmup=0)
    for _ in range(regions):
        with truekern.profile():
            x.relu_()
    kept, seconds = used_mib() - before, time.monotonic() - start
    print(f"{measurements:,} measurements and {regions:,} regions: {kept:.0f} MiB, {seconds:.0f} s")


def compare_host_times(x: torch.Tensor, rounds: int) -> None:
    """Each pair is a measurement after a detach, whose wall time is free of CUPTI, and one with
    CUPTI still attached."""
    layer = torch.nn.TransformerEncoderLayer(256, 4).cuda()
    tokens = torch.randn(64, 4, 256, device="cuda")
    for name, call in {"one launch": x.relu_, "a transformer layer": lambda: layer(tokens)}.items():
        ratios, raw = [], []
        truekern.bench(call, detach=True)
        for _ in range(rounds):
            bare, idle = (
                truekern.bench(call, samples=6, detach=last)[0].to_dict() for last in (False, True)
            )
            ratios.append(idle["wall_ns"] / bare["wall_ns"])
            raw.append((idle["wall_ns"] + idle["cupti_idle_ns"]) / bare["wall_ns"])
        low, median, high = statistics.quantiles(ratios)
        print(
            f"{name}: wall time over that without CUPTI {median:.3f} (middle half {low:.3f} to "
            f"{high:.3f}); uncorrected {statistics.median(raw):.3f}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--measurements", type=int, default=5000)
    parser.add_argument("--regions", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=30)
    options = parser.parse_args()
    x = torch.randn(256, device="cuda").relu_()
    print(torch.cuda.get_device_name())
    endure(x, options.measurements, options.regions)
    compare_host_times(x, options.rounds)


if __name__ == "__main__":
    main()
