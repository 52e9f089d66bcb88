"""Timing callables: bench, compare and do_bench."""
