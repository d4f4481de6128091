"""Whole TPU slices for Ray programs."""

from .decorator import remote
from .errors import SliceError

__all__ = ["SliceError", "remote"]
