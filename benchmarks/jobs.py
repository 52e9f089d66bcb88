"""Writes synthetic PyTorch traces of a data-parallel job, one file for each rank.

Every step computes, and then all ranks reduce. Times are microseconds.
"""

import random
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevComm*)"
KERNELS = ["sm90_xmma_gemm_f32f32_nn", "cunn_SoftMaxForward<4, float>", "bn_fw_tr_1C11_kernel"]
KERNEL_US, TRANSFER_US, START_US = 200.0, 300.0, 1e9


def span(category: str, name: str, start: float, end: float, correlation: int = 0) -> str:
    gpu = category == "kernel"
    more = ',"device":0,"stream":7,"grid":[528,1,1],"block":[256,1,1]' if gpu else ""
    row = '"pid":0,"tid":7' if gpu else '"pid":500,"tid":500'
    return (
        f'{{"ph":"X","cat":"{category}","name":"{name}",{row},"ts":{start:.3f},'
        f'"dur":{end - start:.3f},"args":{{"correlation":{correlation}{more}}}}}'
    )


@dataclass
class Job:
    ranks: int
    steps: int = 10
    kernels: int = 12  # in a step
    late: dict[int, float] = field(default_factory=dict)  # how long a rank's host stalls each step
    jitter: float = 0.02  # of a rank's compute in a step
    skew: float = 0  # each clock but rank 0's is off by up to this
    drift: float = 0  # and runs faster or slower by up to this share
    windows: dict[int, range] = field(default_factory=dict)  # the steps that a rank recorded
    seed: int = 0

    def __post_init__(self) -> None:
        chance = random.Random(self.seed)
        others = range(1, self.ranks)
        self.offsets = [0, *(chance.uniform(-self.skew, self.skew) for _ in others)]
        self.rates = [1, *(1 + chance.uniform(-self.drift, self.drift) for _ in others)]
        self.paces = [
            [KERNEL_US * chance.uniform(1, 1 + self.jitter) for _ in range(self.ranks)]
            for _ in range(self.steps)
        ]
        self.edges = [0.0]
        for paces in self.paces:
            needs = (self.late.get(r, 0) + self.kernels * (us + 1) for r, us in enumerate(paces))
            self.edges.append(self.edges[-1] + 40 + max(needs) + TRANSFER_US)

    def step(self, rank: int, step: int) -> Iterator[tuple[str, str, float, float, int]]:
        now, end = self.edges[step], self.edges[step + 1]
        done = end - 10 - random.Random(step * self.ranks + rank).uniform(0, 4)
        yield "user_annotation", f"ProfilerStep#{step}", now, end - 1, 0
        if rank in self.late:
            yield "user_annotation", "load batch", now + 1, now + self.late[rank], 0
            now += self.late[rank]
        free = now + 12
        for index in range(self.kernels + 1):
            correlation, last = 1 + step * (self.kernels + 2) + index, index == self.kernels
            stop = done if last else free + self.paces[step][rank]
            yield "cuda_runtime", "cudaLaunchKernel", now + 3, now + 7, correlation
            yield "kernel", ALL_REDUCE if last else KERNELS[index % 3], free, stop, correlation
            now, free = now + 8, stop + 1
        yield "cuda_runtime", "cudaDeviceSynchronize", now, done + 4, correlation + 1

    def write_rank(self, rank: int, path: Path) -> None:
        zero, rate = START_US + self.offsets[rank], self.rates[rank]
        events = ",\n".join(
            span(category, name, zero + start * rate, zero + end * rate, correlation)
            for step in self.windows.get(rank, range(self.steps))
            for category, name, start, end, correlation in self.step(rank, step)
        )
        about = f'{{"backend":"nccl","rank":{rank},"world_size":{self.ranks}}}'
        card = '{"id":0,"name":"Paper GPU","numSms":132}'
        path.write_text(
            f'{{"schemaVersion":1,"deviceProperties":[{card}],"distributedInfo":{about},'
            f'"traceEvents":[\n{events}]}}'
        )

    def write(self, folder: Path) -> Path:
        folder.mkdir(parents=True, exist_ok=True)
        for rank in range(self.ranks):
            self.write_rank(rank, folder / f"rank{rank}.json")
        return folder
