"""The handle that registering any hook returns."""

from rushlight.autograd._hooks import RemovableHandle

__all__ = ["RemovableHandle"]
