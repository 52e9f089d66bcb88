"""Hashes each batch's words in the process that drives the GPU, which waits meanwhile. The fix
gives the loader workers."""

from hashlib import sha256

import harness
import numpy
import torch

run = harness.start(__doc__)
WORDS, VOCABULARY, width = 128, 256, run.size(1024, 16)


class Documents:
    def __len__(self) -> int:
        return 1 << 20

    def __getitem__(self, index: int) -> numpy.ndarray:
        words = range(index * WORDS, (index + 1) * WORDS)
        tokens = [sha256(f"word {w}".encode() * 64).digest()[0] for w in words]  # slow: host-gap
        return numpy.array(tokens, dtype=numpy.int32)


workers = run.size(8, 2) if run.fixed else 0
batches = iter(
    torch.utils.data.DataLoader(
        Documents(),
        batch_size=64,
        collate_fn=numpy.stack,
        num_workers=workers,
        multiprocessing_context="fork" if workers else None,  # others would run this file again
    )
)
embedding = torch.nn.Embedding(VOCABULARY, width, device=run.device)
# Deep enough that the workers keep ahead of the GPU on a busy host too.
model = harness.perceptron(run, width, layers=16)


def step(number: int) -> list[torch.Tensor]:
    tokens = torch.from_numpy(next(batches))  # slow: host-gap
    return [model(embedding(tokens.to(run.device, non_blocking=True)))]


run.measure(step, steps=40)
