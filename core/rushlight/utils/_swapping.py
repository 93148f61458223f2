"""Exchanging all that two tensor objects hold."""

from __future__ import annotations

import weakref
from typing import Any

from rushlight.tensors.tensor import Tensor, settle


def _slots(tensor: Tensor) -> dict[str, Any]:
    return dict(object.__getstate__(tensor)[1])  # type: ignore[index]


def swap_tensors(t1: Tensor, t2: Tensor) -> None:
    """Exchange two leaves' data, gradients, classes and attributes. Each keeps its identity."""
    settle(t1)
    settle(t2)
    if not (t1.is_leaf and t2.is_leaf):
        raise RuntimeError("swap_tensors: a tensor has a history; detach() it first")
    if t1.is_inference() != t2.is_inference():
        raise RuntimeError("swap_tensors: only one is an inference tensor; clone it first")
    held = [(_slots(each), vars(each)) for each in (t2, t1)]
    version = max(t1._version, t2._version) + 1
    try:
        t1.__class__, t2.__class__ = type(t2), type(t1)
    except TypeError:
        raise RuntimeError("swap_tensors: the two classes have different slots") from None
    for tensor, (slots, attributes) in zip((t1, t2), held, strict=True):
        for name in _slots(tensor):
            delattr(tensor, name)
        for name, value in slots.items():
            setattr(tensor, name, value)
        tensor.__dict__, tensor._view = attributes, None
        if not tensor.is_inference():
            tensor._counter = [version]  # a graph that saved this object must not use its new data
        if node := tensor._edge[0] if tensor._edge else attributes.get("_frozen_node"):
            node._leaf = weakref.ref(tensor)
