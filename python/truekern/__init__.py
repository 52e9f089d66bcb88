"""The true time of GPU work. docs/python.md is the guide."""

from ._native import Error, FaultError, InputError, MeasurementWarning, UnavailableError

__all__ = ["Error", "FaultError", "InputError", "MeasurementWarning", "UnavailableError"]
