"""A quantized Linear's weight and bias, held and saved as PyTorch's files expect."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

import rushlight
from rushlight._utils import _when_loaded
from rushlight.nn.modules.module import Module
from rushlight.ops.quantization import integers_of, wrap
from rushlight.tensors import dtypes
from rushlight.tensors.quantizers import Quantizer
from rushlight.tensors.tensor import Tensor

__all__ = ["LinearPackedParams"]

_SAVED_CLASS = "__torch__.torch.classes.quantized.LinearPackedParamsBase"


class ScriptObject:
    """A quantized weight and a bias, with the plain operands that the product takes.

    Saved models have it under this name, which PyTorch gives to all objects of its C++ classes.
    """

    __module__ = "rushlight"

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        if getattr(weight, "dtype", None) is not dtypes.qint8 or weight.ndim != 2:
            raise RuntimeError(f"the weight must be a qint8 matrix, got {_described(weight)}")
        count, (scale, zero_point, axis) = len(weight), weight._storage.quantizer
        if axis:
            raise RuntimeError(f"the weight's channels must be along axis 0, not {axis}")
        if bias is not None and getattr(bias, "shape", None) != (count,):
            raise RuntimeError(f"the bias must have shape ({count},), got {_described(bias)}")

        def vector(values: Any) -> Tensor:
            made = rushlight.empty(count, dtype=dtypes.float32, device=weight.device)
            return made.copy_(values.detach() if isinstance(values, Tensor) else values)

        self.weight = weight.clone(memory_format=rushlight.contiguous_format)
        self.bias = None if bias is None else vector(bias)
        is_shifted = zero_point if axis is None else weight.is_meta or zero_point.any()
        zero_points = vector(zero_point) if is_shifted else None
        self.operands = integers_of(self.weight), vector(scale), zero_points, self.bias

    def __getstate__(self) -> tuple[Any, ...]:
        return (self.weight, self.bias), _SAVED_CLASS

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        if state[1] != _SAVED_CLASS:
            raise NotImplementedError(f"load: the checkpoint holds a C++ object, a {state[1]}")
        _when_loaded(lambda: ScriptObject.__init__(self, *state[0]))


def _described(value: Any) -> str:
    return str(value._impl) if isinstance(value, Tensor) else type(value).__name__


def check_dtype(name: str, dtype: Any) -> None:
    if dtype is not dtypes.qint8:
        raise NotImplementedError(f"{name}: weights can only be quantized to qint8, not {dtype}")


class LinearPackedParams(Module):
    """The child of a quantized Linear that holds its weight and bias. They are not parameters."""

    _version = 3

    def __init__(self, dtype: dtypes.dtype = dtypes.qint8) -> None:
        super().__init__()
        check_dtype(type(self).__name__, dtype)
        self.dtype = dtype
        self.set_weight_bias(zeros(1, 1), None)

    def set_weight_bias(self, weight: Tensor, bias: Tensor | None) -> None:
        self._packed_params = ScriptObject(weight, bias)

    def _weight_bias(self) -> tuple[Tensor, Tensor | None]:
        """Copies, since a write to the weight would not reach the operands made from its scales."""
        weight, bias = self._packed_params.weight, self._packed_params.bias
        return weight.clone(), None if bias is None else bias.clone()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Follow the model to another device. A change of dtype leaves these as they are."""
        packed = self._packed_params
        if (moved := fn(packed.weight)) is not packed.weight:
            bias = packed.bias  # on meta it cannot be copied, and to_empty must make another
            self.set_weight_bias(moved, fn(bias) if bias is not None and bias.is_meta else bias)
        return self

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        destination[f"{prefix}dtype"] = self.dtype
        destination[f"{prefix}_packed_params"] = self._weight_bias()

    def _load_from_state_dict(
        self, state: dict[str, Any], prefix: str, notes: dict[str, Any], *lists: Any
    ) -> None:
        dtype, pair = take(state, prefix, ("dtype", "_packed_params"), missing_keys=lists[1])
        try:
            check_dtype("load_state_dict", dtype or self.dtype)
            if pair is not None:
                weight, bias = pair
                self._load(weight, bias, notes.get("assign_to_params_buffers", False))
        except (RuntimeError, TypeError, ValueError) as error:
            lists[-1].append(f"{prefix}_packed_params could not be loaded: {error}")
        super()._load_from_state_dict(state, prefix, notes, *lists)

    def _load(self, weight: Tensor, bias: Tensor | None, assign: bool) -> None:
        old = self._packed_params.weight
        if getattr(weight, "shape", None) != old.shape:
            raise RuntimeError(
                f"the state has a weight {_described(weight)}, and the module {old._impl}"
            )
        self.set_weight_bias(weight if assign or old.is_meta else weight.to(old.device), bias)


def zeros(*shape: int) -> Tensor:
    return wrap(rushlight.zeros(shape, dtype=dtypes.int8), dtypes.qint8, Quantizer(1.0, 0))


def take(
    state: dict[str, Any], prefix: str, names: tuple[str, ...], missing_keys: list[str]
) -> list[Any]:
    """Remove entries that are not parameters or buffers, which Module would call unexpected."""
    missing_keys += [prefix + name for name in names if prefix + name not in state]
    return [state.pop(prefix + name, None) for name in names]
