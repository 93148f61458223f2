"""The Quantized layer: run an operator on a tensor's integers, or on the numbers that they mean.

Each rule calls operators on plain tensors, so no operator and no device knows of quantization.
Scales are in no plan's key, and are read on every call.
"""

from __future__ import annotations

import functools
from typing import Any, NoReturn

from rushlight.dispatch.keys import Plan
from rushlight.dispatch.operator import Operator, map_tensors, tensors_in
from rushlight.dispatch.state import below_layers
from rushlight.ops._rule_table import RuleTable
from rushlight.ops.quantization import checked, integers_of, rounded, values_of, wrap
from rushlight.tensors import dtypes
from rushlight.tensors.quantizers import Quantizer
from rushlight.tensors.tensor import Tensor

_RULES = RuleTable()
_rule = _RULES.rule


def plan(op: Operator, args: tuple[Any, ...]) -> Plan:
    rule = _RULES.get(op.name) if op.namespace in ("aten", "prims") else None
    if op.generic and op.schema.returns_view and op.schema.overload != "dtype":
        rule = _view
    if rule is None:
        _refuse(op)
    return below_layers(functools.partial(rule, op))


def _refuse(op: Operator, what: str = "quantized tensors") -> NoReturn:
    raise NotImplementedError(f"{op.name}: not implemented for {what}; call dequantize() first")


def _only_quantizer(op: Operator, self: Tensor, *rest: Any) -> Quantizer:
    """For the rules that need one scale, and no other quantized operand."""
    if not self.is_quantized or any(x.is_quantized for x in tensors_in(rest)):
        _refuse(op, "a quantized tensor as any operand but the first")
    quantizer: Quantizer = self._storage.quantizer
    if quantizer.axis is not None:
        _refuse(op, "a tensor with a scale for each channel")
    return quantizer


def _view(op: Operator, self: Tensor, *rest: Any) -> Any:
    shown, quantizer = op.apply((integers_of(self), *rest)), self._storage.quantizer
    views = shown if isinstance(shown, tuple) else (shown,)
    results = [wrap(view, self.dtype, quantizer) for view in views]
    if quantizer.axis is None or op.name in ("alias", "detach"):
        for result in results:  # so that all see the scale that a copy_ brings
            result._storage = self._storage
    else:
        for result, own in zip(results, _viewed_channels(op, self, rest), strict=True):
            result._storage.quantizer, result._storage.is_borrowed = own, True
    return tuple(results) if shown is views else results[0]


def _viewed_channels(op: Operator, self: Tensor, rest: tuple[Any, ...]) -> list[Quantizer]:
    """Spread the scales over the tensor, take the same view of them, and see where they vary."""
    *vectors, axis = self._storage.quantizer
    steps = [int(dim == axis) for dim in range(self.ndim)]
    spread = [vector.contiguous().as_strided(self.shape, steps) for vector in vectors]
    mixing = "a view that mixes the channels of a quantized tensor"
    if op.name == "_as_strided":
        _refuse(op, mixing)
    try:
        shown = [op.apply((each, *rest)) for each in spread]
    except RuntimeError:
        _refuse(op, mixing)
    found = []
    for pair in zip(*shown, strict=True) if isinstance(shown[0], tuple) else [shown]:
        shape, strides = pair[0].shape, pair[0].stride()
        varying = [dim for dim, step in enumerate(strides) if step]
        varying = [dim for dim in varying if shape[dim] != 1] or varying[:1]
        if varying[1:] or (not varying and pair[1].is_floating_point()):
            _refuse(op, mixing)
        if varying:
            line = [shape[varying[0]]], [strides[varying[0]]]
            scales, zero_points = (each.as_strided(*line) for each in pair)
            found.append(Quantizer(scales, zero_points, varying[0]))
        else:
            found.append(Quantizer(*[each.as_strided((), ()).item() for each in pair]))
    return found


@_rule("clone empty_like _to_copy _convert")
def _copied(op: Operator, self: Tensor, *rest: Any) -> Tensor:
    """Every element keeps its place, so any scheme will do."""
    if any(isinstance(x, dtypes.dtype) and x is not self.dtype for x in rest):
        raise RuntimeError(f"to: cannot convert a tensor of {self.dtype}; call dequantize() first")
    integers = integers_of(self)
    copy = op.apply((integers, *[integers.dtype if x is self.dtype else x for x in rest]))
    quantizer = self._storage.quantizer
    if self.is_meta:  # it has no scales to give either
        ones = map_tensors(lambda x: x.new_ones(x.shape, device=copy.device), tuple(quantizer))
        quantizer = Quantizer(*ones)
    return wrap(copy, self.dtype, checked(op.name, copy, self.dtype, quantizer))


@_rule("index index_select gather flip roll repeat max min amax amin sort topk")
@_rule("max_pool1d max_pool2d max_pool3d")
def _picked(op: Operator, self: Tensor, *rest: Any) -> Any:
    """The first result is some of the elements, chosen by their places or by their order."""
    quantizer = _only_quantizer(op, self, *rest)
    if op.schema.overload == "other":  # the greater of two tensors
        _refuse(op)
    result = op.apply((integers_of(self), *rest))
    if isinstance(result, Tensor):
        return wrap(result, self.dtype, quantizer)
    return type(result)([wrap(result[0], self.dtype, quantizer), *result[1:]])


@_rule("relu relu6 clamp hardtanh mean")
@_rule("avg_pool2d avg_pool3d adaptive_avg_pool2d adaptive_avg_pool3d")
def _requantized(op: Operator, self: Tensor, *rest: Any) -> Tensor:
    """The result lies within the input's range, and so keeps its scale."""
    quantizer = _only_quantizer(op, self, *rest)
    if any(isinstance(x, dtypes.dtype) for x in rest):
        _refuse(op, "a quantized tensor and a dtype")
    values = op.apply((values_of(self), *rest)).float()
    return wrap(rounded(values, self.dtype, quantizer), self.dtype, quantizer)


@_rule("relu_ clamp_ hardtanh_ fill_")
def _requantized_in_place(op: Operator, self: Tensor, *rest: Any) -> Tensor:
    if not self.is_quantized:
        _refuse(op, "a quantized value")
    return self.copy_(op.apply((values_of(self), *map_tensors(_as_floats, rest))))


@_rule("cat stack")
def _joined(op: Operator, tensors: tuple[Tensor, ...], dim: int) -> Tensor:
    """The result has the first tensor's scale."""
    dtype = tensors[0].dtype
    if any(x.dtype is not dtype for x in tensors):
        raise RuntimeError(f"{op.name}: expected one dtype, got {[x.dtype for x in tensors]}")
    quantizers = [_only_quantizer(op, x) for x in tensors]
    parts = [
        integers_of(x) if own == quantizers[0] else rounded(values_of(x), dtype, quantizers[0])
        for x, own in zip(tensors, quantizers, strict=True)
    ]
    return wrap(op.call(parts, dim), dtype, quantizers[0])


def _as_floats(tensor: Tensor) -> Tensor:
    return values_of(tensor) if tensor.is_quantized else tensor


@_rule("eq ne lt le gt ge item")
def _on_values(op: Operator, *args: Any) -> Any:
    return op.apply(map_tensors(_as_floats, args))


@_rule("dequantize")
def _dequantized(op: Operator, self: Tensor) -> Tensor:
    return values_of(self)


@_rule("int_repr")
def _integers(op: Operator, self: Tensor) -> Tensor:
    return integers_of(self).clone()


@_rule("equal")
def _equal(op: Operator, self: Tensor, other: Tensor) -> bool:
    """The same integers, with the same meaning."""
    if self.dtype is not other.dtype:
        return False
    ours, theirs = ((*x._storage.quantizer[::-1], integers_of(x)) for x in (self, other))
    pairs = zip(ours, theirs, strict=True)
    return all(x.equal(y) if isinstance(x, Tensor) else x == y for x, y in pairs)


@_rule("copy_")
def _copy(op: Operator, self: Tensor, src: Any, non_blocking: bool) -> Tensor:
    """A whole tensor takes the scale of a quantized source. A part of one must keep its own."""
    if not self.is_quantized:
        raise RuntimeError(f"copy_: cannot copy {src.dtype} to {self.dtype}; dequantize() it first")
    target, storage = integers_of(self), self._storage
    if not isinstance(src, Tensor):
        src = target.new_full((), src, dtype=dtypes.float32)
    is_whole = self._impl.is_dense and self.nbytes == storage.memory.nbytes()
    if is_whole and not storage.is_borrowed and (src.dtype, src.shape) == (self.dtype, self.shape):
        if storage.quantizer.axis is None and src._storage.quantizer.axis is not None:
            # All its views share the quantizer, and an axis would mean another thing in each.
            raise RuntimeError(
                "copy_: a tensor with one scale cannot take a scale for each channel; dequantize() "
                "the source first"
            )
        target.copy_(integers_of(src), non_blocking)
        storage.quantizer = checked(op.name, target, self.dtype, src._storage.quantizer)
    else:
        values = target.new_empty(self.shape, dtype=dtypes.float32).copy_(_as_floats(src))
        target.copy_(rounded(values, self.dtype, storage.quantizer))
    return self
