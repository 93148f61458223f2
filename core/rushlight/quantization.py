"""The older name of ``ao.quantization``."""

from rushlight.ao.quantization import *  # noqa: F403
from rushlight.ao.quantization import __getattr__ as __getattr__
