"""Importing the package costs next to nothing."""

import subprocess
import sys


def after_import(module, expression):
    code = f"import sys, time, {module}; print({expression})"
    return subprocess.check_output([sys.executable, "-c", code], text=True)


def test_it_loads_no_framework_and_no_library():
    modules = set(after_import("truekern", "*sys.modules").split())
    assert "truekern" in modules
    assert not modules & {"cupy", "jax", "numba", "numpy", "pandas", "pytest", "torch", "triton"}
    assert "libtruekern" not in after_import("truekern", "open('/proc/self/maps').read()")


def test_it_takes_under_a_tenth_of_the_time_of_torch():
    def cpu_seconds(module):
        return float(after_import(module, "time.thread_time()"))

    start_up = cpu_seconds("sys")
    ours = min(cpu_seconds("truekern") for _ in range(3))
    assert ours - start_up < (cpu_seconds("torch") - start_up) / 10
