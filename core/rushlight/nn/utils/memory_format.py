"""Changing the layout of convolutions' weights, and of no other tensor."""

from typing import TypeVar

import rushlight
from rushlight.nn.modules.module import Module

__all__ = ["convert_conv2d_weight_memory_format", "convert_conv3d_weight_memory_format"]

_Module = TypeVar("_Module", bound=Module)


def _convert(module: _Module, format: rushlight.memory_format, *kinds: type[Module]) -> _Module:
    for layer in module.modules():
        if isinstance(layer, kinds):
            layer.weight.data = layer.weight.detach().clone(memory_format=format)
    return module


def convert_conv2d_weight_memory_format(
    module: _Module, memory_format: rushlight.memory_format
) -> _Module:
    """Lay out the weight of every Conv2d and ConvTranspose2d in the tree."""
    return _convert(module, memory_format, rushlight.nn.Conv2d, rushlight.nn.ConvTranspose2d)


def convert_conv3d_weight_memory_format(
    module: _Module, memory_format: rushlight.memory_format
) -> _Module:
    """Lay out the weight of every Conv3d and ConvTranspose3d in the tree."""
    return _convert(module, memory_format, rushlight.nn.Conv3d, rushlight.nn.ConvTranspose3d)
