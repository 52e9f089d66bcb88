"""tests/cli needs no GPU and tests/gpu a real one. tests/either runs on the fake, or with --gpu
on the real one, which keeps the fake honest."""

import pytest
from programs import FAKE_GPU, Machine, Profiler
from trace_events import Reader


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="use the real GPU, not the fake")


@pytest.fixture(scope="session")
def cpu():
    return Machine(TRUEKERN_DRIVER="none", OPENBLAS_NUM_THREADS="1")


@pytest.fixture(scope="session")
def fake():
    return Machine(**FAKE_GPU)


@pytest.fixture(scope="session")
def gpu(request, fake):
    if not request.config.getoption("--gpu"):
        return fake
    machine = Machine()
    problem = machine.json("env")["environment"]["cuda_error"]
    if problem:
        pytest.exit(f"these tests need a GPU: {problem}", 3)
    return machine


@pytest.fixture
def fake_profiler(tmp_path):
    """Without the scripted clock, since the recorder's threads sleep."""
    variables = {name: value for name, value in FAKE_GPU.items() if name != "LD_PRELOAD"}
    return Profiler(Machine(**variables), tmp_path)


@pytest.fixture
def profiler(request, gpu, fake_profiler, tmp_path):
    return Profiler(gpu, tmp_path) if request.config.getoption("--gpu") else fake_profiler


@pytest.fixture
def reader(cpu, tmp_path):
    return Reader(cpu, tmp_path)
