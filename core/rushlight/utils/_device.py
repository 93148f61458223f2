"""PyTorch's name for a device as a context manager, which ``device`` itself is."""

from rushlight.tensors.devices import device as DeviceContext

__all__ = ["DeviceContext"]
