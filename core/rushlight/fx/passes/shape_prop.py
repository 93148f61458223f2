"""Noting on each node the shape and dtype of its result."""

from __future__ import annotations

from typing import Any, NamedTuple

from rushlight.fx.interpreter import Interpreter
from rushlight.graph.node import Node, leaves_of, map_aggregate
from rushlight.tensors import dtypes, strides
from rushlight.tensors.tensor import Tensor

__all__ = ["ShapeProp", "TensorMetadata"]

_FORMATS = strides.contiguous_format, strides.channels_last, strides.channels_last_3d


class TensorMetadata(NamedTuple):
    shape: strides.Size
    dtype: dtypes.dtype
    requires_grad: bool
    stride: tuple[int, ...]
    memory_format: strides.memory_format | None
    is_quantized: bool
    qparams: dict[str, Any]


def _extract_tensor_metadata(x: Tensor) -> TensorMetadata:
    format = next((each for each in _FORMATS if x.is_contiguous(each)), None)
    qparams = {}
    if x.is_quantized:
        qparams["qscheme"] = x.qscheme()
        for name, value in x._storage.quantizer._asdict().items():
            if value is not None:
                qparams[name] = value.tolist() if isinstance(value, Tensor) else value
    described = x.shape, x.dtype, x.requires_grad, x.stride(), format
    return TensorMetadata(*described, x.is_quantized, qparams)


def note(node: Node, result: Any) -> None:
    """Describe the tensors of a node's result in its ``meta["tensor_meta"]``, if there are any."""
    if any(isinstance(leaf, Tensor) for leaf in leaves_of(result)):
        node.meta["tensor_meta"] = map_aggregate(
            result, lambda x: _extract_tensor_metadata(x) if isinstance(x, Tensor) else x
        )


class ShapeProp(Interpreter):
    """``propagate`` runs the graph, and fills in each node's ``tensor_meta`` and ``type``."""

    def run_node(self, n: Node) -> Any:
        result = super().run_node(n)
        note(n, result)
        n.meta["type"] = type(result)
        return result

    def propagate(self, *args: Any) -> Any:
        return self.run(*args)
