"""Moving a module's tensors to another device or dtype."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Self, TypeVar

import rushlight
from rushlight.dispatch.keys import PYTHON
from rushlight.nn.modules._members import distinct
from rushlight.nn.parameter import Parameter
from rushlight.ops.conversion import parse_to
from rushlight.tensors.tensor import Tensor

if TYPE_CHECKING:
    from rushlight.nn.modules.module import Module

_Module = TypeVar("_Module", bound="Converting")


class Converting:
    """The part of Module that converts its parameters and buffers, in place."""

    _parameters: dict[str, Parameter | None]
    _buffers: dict[str, Tensor | None]

    if TYPE_CHECKING:

        def children(self) -> Iterator[Module]: ...
        def buffers(self, recurse: bool = True) -> Iterator[Tensor]: ...

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Put ``fn`` of each tensor in its place.

        A parameter stays the same object, so that ties and optimizers still refer to it.
        """
        if recurse:
            for child in self.children():
                child._apply(fn)
        with rushlight.no_grad():
            done = {id(x): _converted(x, fn) for _, x in distinct(self._parameters.items())}
        self._parameters.update({name: done.get(id(x)) for name, x in self._parameters.items()})
        for name, buffer in self._buffers.items():
            if buffer is not None:
                vars(self).pop(name, None)  # a copy that came with another module's __dict__
                self._buffers[name] = fn(buffer)
        return self

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Move or convert the parameters and buffers in place, given arguments as ``Tensor.to``.

        A dtype applies to floating-point tensors only, and a memory format to 4-D and 5-D ones.
        """
        device, dtype, copy, format = parse_to(*args, **kwargs)
        if copy:
            raise RuntimeError("Module.to: copy is not accepted; use copy.deepcopy on the module")
        if dtype is not None and not (dtype.is_floating_point or dtype.is_complex):
            raise TypeError(f"Module.to: the dtype must be floating point or complex, got {dtype}")

        def convert(tensor: Tensor) -> Tensor:
            try:
                return tensor.to(
                    device,
                    dtype if tensor.is_floating_point() or tensor.is_complex() else None,
                    memory_format=format if tensor.ndim in (4, 5) else None,
                )
            except NotImplementedError as error:
                if tensor.is_meta:
                    raise NotImplementedError(f"Module.to: {error}; use to_empty") from None
                raise

        return _convert(self, convert)

    def to_empty(self, *, device: rushlight.device | str | None, recurse: bool = True) -> Self:
        """Give the parameters and buffers new, unset memory on a device: the way off meta."""
        return _convert(self, lambda tensor: rushlight.empty_like(tensor, device=device), recurse)

    def cpu(self) -> Self:
        """Move the parameters and buffers to the CPU."""
        return Converting.to(self, "cpu")

    def cuda(self, device: int | str | rushlight.device | None = None) -> Self:
        """Move the parameters and buffers to a CUDA device: by default, the current one."""
        return _convert(self, lambda tensor: tensor.cuda(device))

    def xpu(self, device: int | str | rushlight.device | None = None) -> Self:
        """Move the parameters and buffers to an XPU device: by default, the current one."""
        from rushlight.accelerator._choice import indexed

        return Converting.to(self, indexed("xpu", device))

    def share_memory(self) -> Self:
        """Move the parameters and buffers to memory that other processes can share."""
        return self._apply(lambda tensor: tensor.share_memory_())

    def type(self, dst_type: Any) -> Self:
        """Convert all the parameters and buffers, the integer ones too, as ``Tensor.type`` does."""
        return _convert(self, lambda tensor: tensor.type(dst_type))

    def float(self) -> Self:
        """Convert the floating-point parameters and buffers to float32."""
        return _cast(self, rushlight.float32)

    def double(self) -> Self:
        """Convert the floating-point parameters and buffers to float64."""
        return _cast(self, rushlight.float64)

    def half(self) -> Self:
        """Convert the floating-point parameters and buffers to float16."""
        return _cast(self, rushlight.float16)

    def bfloat16(self) -> Self:
        """Convert the floating-point parameters and buffers to bfloat16."""
        return _cast(self, rushlight.bfloat16)


def _convert(module: _Module, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> _Module:
    """``_apply``, converting each buffer only once so that tied ones stay tied."""
    done = {id(buffer): (buffer, fn(buffer)) for buffer in module.buffers(recurse)}

    def convert(tensor: Tensor) -> Tensor:
        return done[id(tensor)][1] if id(tensor) in done else fn(tensor)

    # Many overrides of _apply take only the function.
    return module._apply(convert) if recurse else module._apply(convert, recurse=False)


def _cast(module: _Module, dtype: rushlight.dtype) -> _Module:
    return _convert(module, lambda x: x.to(dtype) if x.is_floating_point() else x)


def _converted(parameter: Parameter, fn: Callable[[Tensor], Tensor]) -> Parameter:
    """The parameter, holding ``fn`` of its data and of its gradient."""
    data, gradient = fn(parameter), parameter.grad
    if not _can_hold(parameter, data):
        parameter = Parameter(data, parameter.requires_grad)
    elif data is not parameter:
        parameter.data = data
    if gradient is not None and (new := fn(gradient)) is not gradient:
        if _can_hold(gradient, new):
            gradient.data = new
        else:
            gradient = new
    parameter._grad = gradient
    return parameter


def _can_hold(tensor: Tensor, data: Tensor) -> bool:
    """The value of a subclass with ``__torch_dispatch__`` means something to that class alone."""
    return type(tensor) is type(data) or PYTHON not in tensor._impl.keys | data._impl.keys
