"""Runs the cases of PARAM's configs through PyTorch, for `truekern bench --config`."""
