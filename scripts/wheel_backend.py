"""scikit-build-core, which here also asks pip for the NVIDIA headers that this machine lacks."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from scikit_build_core import build
from scikit_build_core.build import *  # noqa: F403 (the hooks that need no change)

# The installer puts the wheels on this path, where cuda-headers.sh then looks.
_FOLDERS = [os.environ.get("TRUEKERN_WHEELS", ""), *sys.path]
os.environ["TRUEKERN_WHEELS"] = ":".join(filter(None, _FOLDERS))


def _missing_wheels() -> list[str]:
    script = Path(__file__).with_name("cuda-headers.sh")
    return subprocess.check_output(["sh", script, "missing"], text=True).split()


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:
    return [*build.get_requires_for_build_wheel(config_settings), *_missing_wheels()]


def get_requires_for_build_editable(config_settings: Any = None) -> list[str]:
    return [*build.get_requires_for_build_editable(config_settings), *_missing_wheels()]
