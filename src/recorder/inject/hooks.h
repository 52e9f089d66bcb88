/* Hooks inside Python, for garbage collection, PyTorch's operators and other profilers. */
#pragma once

/* Has the main thread run hooks.py when it next can. It takes no lock of Python's, and does
 * nothing in other programs. */
void tkn_hooks_install(void);
