"""PyTorch's switches for the libraries under its devices. Those of absent libraries are hints."""

from rushlight.backends import cpu, cuda, cudnn
from rushlight.compat import _placeholders

__all__ = ["cpu", "cuda", "cudnn"]


def __getattr__(name: str) -> object:
    return _placeholders.submodule(__name__, name)
