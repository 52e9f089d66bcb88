"""Programs on a terminal of their own."""

import os
import select
import shutil
import subprocess
import termios
from contextlib import suppress
from fcntl import ioctl

import pytest


def needs(program):
    """CI installs them all, so there a missing one is a failure."""
    missing = not shutil.which(program) and not os.environ.get("CI")
    return pytest.mark.skipif(missing, reason=f"{program} is not installed")


class Terminal:
    def __init__(self, command, **options):
        self.keyboard, theirs = os.openpty()
        self.process = subprocess.Popen(
            command,
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            start_new_session=True,
            preexec_fn=lambda: ioctl(0, termios.TIOCSCTTY, 0),
            **options,
        )
        os.close(theirs)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.keyboard)

    def type(self, keys):
        os.write(self.keyboard, keys.encode())

    def read(self, until=None):
        """What it shows, up to some text or else to its end."""
        shown = b""
        with suppress(OSError):  # which is how a terminal ends
            while until is None or until.encode() not in shown:
                assert select.select([self.keyboard], [], [], 120)[0], shown
                shown += (more := os.read(self.keyboard, 65536))
                if not more:
                    break
        return shown.decode()
