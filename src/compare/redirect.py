"""The sitecustomize of a side's Python processes. It makes packages that are installed from the
work tree, or from the other side's checkout, come from this side's checkout."""

# Importing pathlib would slow the start of the program that is timed.
# ruff: noqa: PTH110, PTH112, PTH118, PTH120, PTH123
from __future__ import annotations

import atexit
import os
import sys

TYPE_CHECKING = False  # So would importing typing.
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any

HERE = os.path.dirname(__file__)
OWN, OTHER, WORK_TREE = (
    os.environ["TRUEKERN_" + name] for name in ("CHECKOUT", "OTHER_CHECKOUT", "WORK_TREE")
)


def is_within(path: str, folder: str) -> bool:
    return (path + os.sep).startswith(folder + os.sep)


def counterpart(path: str) -> str | None:
    """The same place in our checkout, for a path in another tree."""
    real = os.path.realpath(path)
    for tree in (OTHER, WORK_TREE):
        if is_within(real, tree) and not is_within(real, OWN):
            return OWN + real[len(tree) :]
    return None


def move(path: str) -> str:
    """What only the work tree has, such as a virtual environment, stays where it is."""
    ours = counterpart(path)
    return ours if ours and os.path.exists(ours) else path


class MovingFinder:
    """Wraps an import hook, such as setuptools and Hatch add for an editable install."""

    def __init__(self, finder: Any) -> None:
        self.finder = finder

    def __getattr__(self, name: str) -> Any:
        return getattr(self.finder, name)

    def find_spec(self, name: str, *args: Any, **keywords: Any) -> ModuleSpec | None:
        spec: ModuleSpec | None = self.finder.find_spec(name, *args, **keywords)
        if spec is None or not spec.origin or not spec.has_location:
            return spec
        origin = move(spec.origin)
        if origin == spec.origin:
            return spec
        from importlib.util import spec_from_file_location

        return spec_from_file_location(name, origin)


def report_installed_copies() -> None:
    """`pip install .` leaves a copy, which is one revision's whichever side imports it."""
    files = [getattr(module, "__dict__", {}).get("__file__") for module in [*sys.modules.values()]]
    import csv
    import json
    from pathlib import Path
    from urllib.parse import unquote, urlparse

    for folder in sys.path:
        for note in Path(folder).glob("*.dist-info/direct_url.json"):
            origin = json.loads(note.read_bytes())
            url = urlparse(origin["url"])
            ours = url.scheme == "file" and counterpart(unquote(url.path))
            if not ours or origin.get("dir_info", {}).get("editable"):
                continue
            # A wheel or a folder that git ignores is someone else's, unless a build made it.
            if not os.path.isdir(ours) and not is_within(unquote(url.path), OTHER):
                continue
            with open(note.with_name("RECORD"), encoding="utf-8", newline="") as record:
                copied = [os.path.join(folder, row[0]) for row in csv.reader(record) if row]
            for path in set(copied).intersection(filter(None, files)):
                Path(HERE, "copy").write_bytes(os.fsencode(path))


sys.path[:] = [move(path) for path in sys.path if path != HERE]
sys.meta_path[:] = [
    MovingFinder(finder)
    if hasattr(finder, "find_spec") and "editable" in str(finder.__module__).lower()
    else finder
    for finder in sys.meta_path
]
if os.path.exists(os.path.join(HERE, "checking")):
    atexit.register(report_installed_copies)

# This module hides any other of its name, which must still run.
this = sys.modules.pop(__name__)
try:
    __import__(__name__)
except ModuleNotFoundError as error:
    if error.name != __name__:
        raise
    sys.modules[__name__] = this
