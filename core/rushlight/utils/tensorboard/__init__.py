"""Logs for TensorBoard, encoded by tensorboardX."""

import sys as _sys

# tensorboardX imports PyTorch where it can, for one annotation. Keep that out of the process.
if _hidden := "torch" not in _sys.modules:
    _sys.modules["torch"] = None  # type: ignore[assignment]
try:
    from rushlight.utils.tensorboard.writer import SummaryWriter
except ModuleNotFoundError as error:
    if (error.name or "").partition(".")[0] != "tensorboardX":
        raise
    raise ModuleNotFoundError(
        "rushlight.utils.tensorboard needs tensorboardX: pip install tensorboardX", name=error.name
    ) from None
finally:
    if _hidden:
        del _sys.modules["torch"]

__all__ = ["SummaryWriter"]
