"""Checking a call's outputs against a reference."""
