"""Schedulers, which change an optimizer's learning rates as training goes on.

A scheduler's attributes are its ``state_dict``, so their names are PyTorch's, private ones too.
"""

from rushlight.optim.lr_scheduler._base import LRScheduler, _LRScheduler
from rushlight.optim.lr_scheduler._base import _enable_get_lr_call as _enable_get_lr_call
from rushlight.optim.lr_scheduler._base import _format_param as _format_param
from rushlight.optim.lr_scheduler._base import (
    _warn_get_lr_called_within_step as _warn_get_lr_called_within_step,
)
from rushlight.optim.lr_scheduler._composite import ChainedScheduler, SequentialLR
from rushlight.optim.lr_scheduler._cycles import (
    CosineAnnealingLR,
    CosineAnnealingWarmRestarts,
    CyclicLR,
    OneCycleLR,
)
from rushlight.optim.lr_scheduler._factors import (
    ConstantLR,
    ExponentialLR,
    LambdaLR,
    LinearLR,
    MultiplicativeLR,
    MultiStepLR,
    PolynomialLR,
    StepLR,
)
from rushlight.optim.lr_scheduler._plateau import ReduceLROnPlateau
from rushlight.optim.optimizer import Optimizer as Optimizer

__all__ = [
    "ChainedScheduler",
    "ConstantLR",
    "CosineAnnealingLR",
    "CosineAnnealingWarmRestarts",
    "CyclicLR",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "MultiplicativeLR",
    "OneCycleLR",
    "PolynomialLR",
    "ReduceLROnPlateau",
    "SequentialLR",
    "StepLR",
    "_LRScheduler",
]

for _name in __all__:  # the path that pickles record
    globals()[_name].__module__ = __name__
