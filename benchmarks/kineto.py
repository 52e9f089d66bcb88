"""Writes a synthetic training run as Kineto would, with the same layout, arguments, order and mix
of events as in real files, about 300 bytes an event."""

import random
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

PID = 40312
STREAM = 7
OPERATORS_PER_STEP = 900
VERBS = ["add", "mul", "addmm", "copy_", "sum", "gelu", "softmax", "layer_norm", "cat", "bmm"]
VIEWS = ["empty", "as_strided", "view", "t", "expand", "resize_", "empty_strided", "detach"]
TYPES = ["float", "c10::BFloat16", "long int", "Scalar", "ScalarList", ""]

HEAD = """
{
  "schemaVersion": 1,
  "deviceProperties": [
    {
      "id": 0, "name": "Made-up GPU", "totalGlobalMem": 85000000000,
      "computeMajor": 9, "computeMinor": 0, "numSms": 132
    }
  ],
  "distributedInfo": {"backend": "nccl", "rank": 0, "world_size": 1},
  "traceEvents": ["""
TAIL = """
  {
    "name": "Record Window End", "ph": "i", "s": "g",
    "pid": "", "tid": "", "ts": %s
  }
  ],
  "displayTimeUnit": "ms",
  "baseTimeNanoseconds": 1751410836000000000
}"""


@dataclass
class Truth:
    """What a reader must find."""

    events: int = 0  # not counting flow events
    kernels: int = 0
    kernel_ns: int = 0


@dataclass
class Operator:
    name: str
    inputs: str
    views: list[str]
    kernel: str
    launch: str
    kernel_ns: int


def make_operator(dice: random.Random) -> Operator:
    count = dice.randint(1, 4)
    dims = [[2 ** dice.randint(3, 11) for _ in range(dice.randint(0, 3))] for _ in range(count)]
    types = ", ".join(f'"{dice.choice(TYPES)}"' for _ in dims)
    concrete = ", ".join('""' for _ in dims)
    verb = dice.choice(VERBS)
    functor = f"made_up::(anonymous namespace)::{verb}_functor<float, {dice.randint(1, 12)}>"
    parameters = ", ".join([functor] * dice.randint(1, 4))
    blocks = dice.randint(1, 9000)
    return Operator(
        name=f"aten::{verb}",
        inputs=f'"Concrete Inputs": [{concrete}], "Input type": [{types}], "Input Dims": {dims}, ',
        views=[f"aten::{dice.choice(VIEWS)}" for _ in range(dice.randint(0, 5))],
        kernel=f"void made_up::elementwise_kernel<128, {functor}>(int, {parameters})",
        launch=f"""
      "registers per thread": {dice.randint(16, 168)},
      "shared memory": {dice.choice([0, 0, 400, 49152])},
      "blocks per SM": {blocks / 132:.6f},
      "warps per SM": {blocks / 33:.6f},
      "grid": [{blocks}, 1, 1],
      "block": [128, 1, 1],
      "est. achieved occupancy %": {dice.randint(1, 100)}""",
        kernel_ns=int(dice.lognormvariate(9.5, 1.2)),
    )


def us(ns: int) -> str:
    return f"{ns // 1000}.{ns % 1000:03}"


def span(category: str, name: str, row: str, start_ns: int, ns: int, args: str) -> str:
    return f"""
  {{
    "ph": "X", "cat": "{category}", "name": "{name}", {row},
    "ts": {us(start_ns)}, "dur": {us(ns)},
    "args": {{
      {args}
    }}
  }},"""


def arrow(phase: str, number: int, row: str, time_ns: int) -> str:
    binding = ', "bp": "e"' if phase == "f" else ""
    return f"""
  {{
    "ph": "{phase}", "id": {number}, {row}, "ts": {us(time_ns)},
    "cat": "ac2g", "name": "ac2g"{binding}
  }},"""


class Run:
    """Kineto writes all that PyTorch recorded, and then all that CUPTI did."""

    def __init__(self, host: TextIO, cupti: TextIO) -> None:
        self.host, self.cupti = host, cupti
        self.dice = random.Random(1)
        self.model = [make_operator(self.dice) for _ in range(OPERATORS_PER_STEP)]
        self.truth = Truth()
        self.now_ns = self.gpu_free_ns = 4_458_676_000_000_000
        self.external = self.correlation = 0

    def annotate(self, category: str, name: str, row: str, start_ns: int, inputs: str) -> None:
        self.external += 1
        self.truth.events += 1
        args = f'"External id": {self.external},"Record function id": 0, {inputs}'
        args += f'"Ev Idx": {self.external - 1}'
        self.host.write(span(category, name, row, start_ns, self.now_ns - start_ns, args))

    def call(self, name: str, row: str, external: int, phase: str) -> str:
        self.correlation += self.dice.randint(1, 9)
        self.truth.events += 1
        start_ns, ns = self.now_ns + 300, self.dice.randint(900, 9000)
        self.now_ns = start_ns + ns + 300
        args = f'"External id": {external},\n      "cbid": 211, "correlation": {self.correlation}'
        text = span("cuda_runtime", name, row, start_ns, ns, args)
        return text + arrow(phase, self.correlation, row, start_ns)

    def operate(self, operator: Operator, row: str) -> None:
        start_ns = self.now_ns = self.now_ns + self.dice.randint(500, 4000)
        for view in operator.views:
            view_ns = self.now_ns + 100
            self.now_ns = view_ns + self.dice.randint(300, 3000)
            self.annotate("cpu_op", view, row, view_ns, operator.inputs)
        external = self.external + 1
        for _ in range(len(operator.views) // 2):
            self.cupti.write(self.call("cudaStreamIsCapturing", row, external, "f"))
        launch = self.call("cudaLaunchKernel", row, external, "s")
        self.annotate("cpu_op", operator.name, row, start_ns, operator.inputs)

        ns = operator.kernel_ns + self.dice.randint(1000, 1400)
        kernel_ns = max(self.gpu_free_ns + 900, self.now_ns + 2000)
        self.gpu_free_ns = kernel_ns + ns
        args = f"""\"External id": {external},
      "queued": 0, "device": 0, "context": 1,
      "stream": {STREAM}, "correlation": {self.correlation},{operator.launch}"""
        gpu = f'"pid": 0, "tid": {STREAM}'
        self.cupti.write(span("kernel", operator.kernel, gpu, kernel_ns, ns, args))
        self.cupti.write(arrow("f", self.correlation, gpu, kernel_ns) + launch)
        self.truth.events += 1
        self.truth.kernels += 1
        self.truth.kernel_ns += ns

    def step(self, number: int) -> None:
        start_ns = self.now_ns
        forward, backward = (f'"pid": {PID}, "tid": {tid}' for tid in (PID, PID + 160))
        for place, operator in enumerate(self.model):
            self.operate(operator, forward if place < len(self.model) // 3 else backward)
        self.now_ns = max(self.now_ns, self.gpu_free_ns)
        self.annotate("user_annotation", f"ProfilerStep#{number}", forward, start_ns, "")


def write_trace(path: Path, least_bytes: int) -> Truth:
    with path.open("w") as host, tempfile.TemporaryFile("w+", dir=path.parent) as cupti:
        run = Run(host, cupti)
        host.write(HEAD)
        number = 0
        while host.tell() + cupti.tell() < least_bytes:
            run.step(number := number + 1)
        cupti.seek(0)
        shutil.copyfileobj(cupti, host)
        host.write(TAIL % us(run.now_ns))
    return run.truth
