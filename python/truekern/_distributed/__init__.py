"""Keeping the ranks of a distributed job in step while they measure."""
