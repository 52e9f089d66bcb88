"""The `truekern_bench` fixture. pytest finds it through the package's entry point."""

from __future__ import annotations

import contextlib
import fcntl
import json
from collections import Counter
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

import pytest

import truekern

_DEFAULT_OUTPUT = "truekern-results.json"
# Each test's results, until they are reported. Every pytest on the machine loads this module, so
# it leaves alone what old ones lack, such as the stash.
_unreported: dict[pytest.Item, list[str]] = {}


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("truekern").addoption(
        "--truekern-output",
        metavar="FILE",
        help=f"where truekern_bench's results go (default: {_DEFAULT_OUTPUT}); they are JSON "
        "unless the name ends in .csv, .md or .txt",
    )


def _output(config: pytest.Config) -> Path:
    chosen: str | None = config.getoption("truekern_output")
    return config.invocation_params.dir / (_DEFAULT_OUTPUT if chosen is None else chosen)


def _check_output(config: pytest.Config) -> None:
    from truekern._bench._results import check_output

    try:
        check_output(_output(config))
    except truekern.InputError as error:
        raise pytest.UsageError(f"--truekern-output: {error}") from None


def pytest_configure(config: pytest.Config) -> None:
    # Under xdist the workers only measure.
    if hasattr(config, "workerinput"):
        return
    if config.getoption("truekern_output") is not None:
        _check_output(config)
    config.pluginmanager.register(_Collector(_output(config)), "truekern-collector")


@contextlib.contextmanager
def _turn(request: pytest.FixtureRequest) -> Generator[None, None, None]:
    """Under xdist one worker measures at a time, or each would time the others' work too."""
    if not hasattr(request.config, "workerinput"):
        yield
        return
    shared = request.getfixturevalue("tmp_path_factory").getbasetemp().parent
    with (shared / "truekern.lock").open("w") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        yield


@pytest.fixture
def truekern_bench(request: pytest.FixtureRequest) -> Callable[..., truekern.Results]:
    """`truekern.bench`, with its results named after the test, shown at the end and saved.
    A wrong output fails the test."""
    documents = _unreported.setdefault(request.node, [])
    uses: Counter[str] = Counter()

    def bench(fn: Any, /, *args: Any, name: str | None = None, **options: Any) -> truekern.Results:
        __tracebackhide__ = True
        title = request.node.nodeid + (f" {name}" if name else "")
        # Cases are matched by name and parameters, so no two may share both.
        case = repr((title, options.get("params")))
        uses[case] += 1
        title += f" #{uses[case]}" if uses[case] > 1 else ""
        with _turn(request):
            results = truekern.bench(fn, *args, name=title, **options)
        documents.append(json.dumps(results.to_dict()))
        if any(result.check == "fail" for result in results):
            pytest.fail(f"the output is wrong:\n{results}")
        return results

    return bench


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, None]:
    """A report's attributes are what reaches xdist's controller."""
    report = (yield).get_result()
    if documents := _unreported.get(item):
        report.truekern = [item.session.items.index(item), documents.copy()]
        documents.clear()


class _Collector:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.found: list[tuple[int, str]] = []
        self.lines: list[str] = []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        place, documents = getattr(report, "truekern", (0, []))
        self.found += [(place, document) for document in documents]

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        # A test that was interrupted has no report.
        self.found += [
            (session.items.index(item), document)
            for item, documents in _unreported.items()
            for document in documents
        ]
        _unreported.clear()
        if not self.found:
            return
        in_order = sorted(self.found, key=lambda found: found[0])
        results = truekern.Results.join(
            truekern.Results.from_dict(json.loads(document)) for _, document in in_order
        )
        self.lines = [str(results), ""]
        if getattr(session.config.option, "numprocesses", 0) not in (None, 0, 1):
            self.lines.append(
                "Tests ran side by side, and their untimed work may have slowed others; try -n 0."
            )
        try:
            results.save(self.path)
            self.lines.append(f"Saved in {self.path}")
        except truekern.InputError as error:
            self.lines.append(f"Not saved: {error}")
            session.exitstatus = session.exitstatus or pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self.lines:
            terminalreporter.section("truekern")
            terminalreporter.line("\n".join(self.lines))
