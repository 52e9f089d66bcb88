"""A call that returns before its work is done is refused, with a cure that works."""

import asyncio
import contextlib
import functools
import itertools
import subprocess
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import truekern

FEW = {"device": "cpu", "samples": 6, "warmup": 1, "budget": 0.02, "ceilings": False}
POOL = ThreadPoolExecutor(1)


async def coroutine(*unused):
    time.sleep(0.002)


def generator(*unused):
    yield time.sleep(0.002)


async def async_generator(*unused):
    yield time.sleep(0.002)


class Service:
    async def __call__(self, *unused):
        time.sleep(0.002)


LAZY = {
    "coroutine": (coroutine, "run_until_complete"),
    "generator": (generator, "list"),
    "async generator": (async_generator, "async for"),
    "lambda": (lambda *_: coroutine(), "run_until_complete"),
    "partial": (functools.partial(generator, 1), "list"),
    "object": (Service(), "run_until_complete"),
    "context manager": (contextlib.contextmanager(generator), "with statement"),
    "set of futures": (lambda *_: {POOL.submit(time.sleep, 0.002)}, "result"),
    "map": (lambda *_: map(time.sleep, [0.002]), "list"),
    "future": (lambda *_: POOL.submit(time.sleep, 0.002), "result"),
    "PyTorch's future": (lambda *_: torch.futures.Future(), "wait"),
    "nested": (lambda *_: {"all": [coroutine(), coroutine()]}, "run_until_complete"),
}
USES = {
    "bench": lambda f: truekern.bench(f, **FEW),
    "setup": lambda f: truekern.bench(int, setup=f, **FEW),
    "reference": lambda f: truekern.bench(int, reference=f, **FEW),
    "do_bench": truekern.do_bench,
    "compare": lambda f: truekern.compare(int, f, device="cpu"),
    "overlap": lambda f: truekern.overlap(lambda: f(), lambda: 1, device="cpu"),
    "tune": lambda f: truekern.tune(f, [1, 2])(np.ones(4)),
}


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("kind", LAZY)
def test_it_is_refused(kind, use):
    function, cure = LAZY[kind]
    with pytest.raises(truekern.InputError, match=f"work is not done.*{cure}"):
        USES[use](function)


def test_the_cures_time_the_work():
    async def drain():
        return [y async for y in async_generator()]

    loop = asyncio.new_event_loop()
    cured = [
        lambda: loop.run_until_complete(coroutine()),
        lambda: loop.run_until_complete(drain()),
        lambda: list(generator()),
        lambda: POOL.submit(time.sleep, 0.002).result(),
    ]
    assert all(truekern.bench(function, **FEW).median_ns >= 2e6 for function in cured)
    loop.close()


def test_an_argument_that_runs_out_is_refused():
    with pytest.raises(truekern.InputError, match="argument 0 is an iterator that ran out"):
        truekern.bench(list, generator(), **FEW)


def test_an_endless_argument_may_be_read_and_handed_back():
    assert truekern.bench(lambda it: (next(it), it), itertools.count(), **FEW).sound


ITERATORS = {
    "generator": lambda: (i for i in range(3)),
    "list": lambda: iter([1, 2, 3]),
    "dict": lambda: iter({1: 2}.items()),
    "wrapped": lambda: enumerate(zip(map(str, range(3)), itertools.count())),
    "islice": lambda: itertools.islice(itertools.count(), 3),
    "chain": lambda: itertools.chain([1], [2]),
    "loader": lambda: iter(torch.utils.data.DataLoader(range(4), 2)),
}
STATE = SimpleNamespace()


@pytest.mark.parametrize("use", ["bench", "do_bench", "compare"])
@pytest.mark.parametrize("kind", ITERATORS)
def test_an_iterator_within_reach_that_runs_out_is_refused(kind, use):
    batches, STATE.batches = ITERATORS[kind](), ITERATORS[kind]()
    for epoch in (lambda: list(batches), lambda: list(STATE.batches)):
        with pytest.raises(truekern.InputError, match="draws from an iterator .* that ran out"):
            USES[use](epoch)


def test_iterators_that_are_renewed_endless_or_unused_are_left_alone():
    own = SimpleNamespace(unused=iter([1, 2]), old=iter([]), endless=itertools.cycle([1, 2]))

    def renew():
        own.batches = generator()

    renew()
    result = truekern.bench(lambda: (list(own.batches), next(own.endless)), setup=renew, **FEW)
    assert result.median_ns >= 2e6 and list(own.unused) == [1, 2]


def test_a_future_that_is_done_is_accepted():
    def waited(future, wait):
        getattr(future, wait)()
        return future

    def thread():
        return waited(waited(threading.Thread(target=time.sleep, args=[0.002]), "start"), "join")

    def task():
        loop.run_until_complete(made := loop.create_task(coroutine()))
        return made

    loop = asyncio.new_event_loop()
    for function in (
        lambda: [waited(POOL.submit(time.sleep, 0.002), "result")],
        lambda: waited(subprocess.Popen(["sleep", "0.002"]), "wait"),
        thread,
        task,
    ):
        assert truekern.bench(function, **FEW).median_ns >= 2e6
    loop.close()


def test_a_future_that_is_done_only_at_first_is_refused():
    first = Future()
    first.set_result(1)
    futures = [first]
    with pytest.raises(truekern.InputError, match="work is not done"):
        truekern.bench(lambda: futures.pop() if futures else Future(), **FEW)
