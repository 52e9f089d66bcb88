"""`endings.py NAME` runs one memset, in a way that could lose it or break the program."""

import importlib.util
import multiprocessing
import sys
import threading
import time
from pathlib import Path

from driver import Driver


def work():
    gpu = Driver()
    gpu.fill()
    gpu.cuda.cuCtxSynchronize()


def interrupt():
    work()
    raise KeyboardInterrupt


def worker():
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join()


def thread():
    helper = threading.Thread(target=lambda: (time.sleep(0.2), work()))
    helper.start()
    helper.join()


class Delegating:
    def find_spec(self, name, path, target=None):
        others = [f for f in sys.meta_path if f is not self and hasattr(f, "find_spec")]
        return next(filter(None, (f.find_spec(name, path, target) for f in others)), None)


def imports():
    """A module that we watch for, behind a finder that asks the others."""
    Path("torch.py").write_text("loaded = True")
    sys.path.insert(0, ".")
    sys.meta_path.insert(0, Delegating())
    work()
    assert importlib.import_module("torch").loaded


globals()[sys.argv[1]]()
