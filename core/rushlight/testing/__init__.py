"""Helpers for testing code that uses tensors."""

from rushlight.testing._comparison import assert_close

__all__ = ["assert_close"]
