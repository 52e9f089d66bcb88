"""The script that `truekern bench` runs, in a Python where we may not be installed.

The package is loaded from this file's place. Its parent folder stays off the path, since that may
be another Python's site-packages.
"""

import importlib
import importlib.util
import sys
from pathlib import Path

if __name__ == "__main__":
    if tuple(sys.version_info) < (3, 10):
        sys.exit("truekern: this Python is older than 3.10; name another with --python")
    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
    spec = importlib.util.spec_from_file_location("truekern", here.parent / "__init__.py")
    assert spec and spec.loader
    sys.modules["truekern"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["truekern"])
    if sys.argv[1] == "--relay":
        importlib.import_module("truekern._distributed._relay").main()
    else:
        importlib.import_module("truekern.param.worker").main(sys.argv[1])
