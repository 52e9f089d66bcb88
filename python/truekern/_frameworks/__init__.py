"""Arrays, streams and calls, handled alike in PyTorch, CuPy, JAX, Numba and NumPy."""
