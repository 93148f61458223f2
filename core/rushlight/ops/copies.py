"""The views' counterparts that share no memory: a copy of the view, or a copy with it replaced."""

from __future__ import annotations

import re
from typing import Any

from rushlight.dispatch.operator import Operator
from rushlight.loops.indexing import OutOfRangeError
from rushlight.ops import reshaping, views
from rushlight.ops._declare import composite
from rushlight.tensors.strides import Shape, contiguous_format, span
from rushlight.tensors.tensor import Tensor


def _copy(view: Tensor) -> Tensor:
    return view.clone(memory_format=contiguous_format)


def _copying_form(op: Operator) -> None:
    def copied(*args: Any) -> Any:
        try:
            shown = op.apply(args)
        except IndexError as error:
            if op is views.narrow:  # PyTorch's narrow_copy raises either kind, by device
                raise OutOfRangeError(f"narrow_copy: {error}") from None
            raise
        return tuple(map(_copy, shown)) if isinstance(shown, tuple) else _copy(shown)

    copied.__doc__ = f"``{op.name}`` as a contiguous copy, and not a view."
    schema = re.sub(r"\(a( -> \*)?\)", "", str(op.schema)).replace(op.name, f"{op.name}_copy", 1)
    composite(schema, variants="function method" if op is views.narrow else "function")(copied)


for _op in (
    *(views.alias, views.as_strided, views.detach, views.expand, views.narrow, views.permute),
    *(views.select, views.slice, views.split_with_sizes, views.squeeze, views.t, views.transpose),
    *(views.unbind, views.unsqueeze, reshaping.diagonal, reshaping.unfold),
):
    _copying_form(_op)


@composite("view_copy(Tensor self, int[] size) -> Tensor", variants="function")
def view_copy(self: Tensor, size: Shape) -> Tensor:
    """A contiguous copy with another shape, whatever the strides are."""
    return _copy(self).view(size)


_copying_form(reshaping.view_dtype)


@composite(
    "split_copy.Tensor(Tensor self, int split_size, int dim=0) -> Tensor[]", variants="function"
)
def split_copy(self: Tensor, split_size: int, dim: int) -> tuple[Tensor, ...]:
    """``split`` as contiguous copies, and not views."""
    return tuple(map(_copy, self.split(split_size, dim)))


def _replace(name: str, part: Tensor, src: Tensor) -> None:
    if part.shape != src.shape:
        raise RuntimeError(
            f"{name}: src must have the shape {part._impl.shape} of the part that it replaces, "
            f"got {src._impl.shape}"
        )
    part.copy_(src)


def _scattering_form(op: Operator, parameters: str) -> None:
    name = f"{op.name}_scatter"

    def replaced(self: Tensor, src: Tensor, *rest: Any) -> Tensor:
        result = self.clone()
        _replace(name, op.apply((result, *rest)), src)
        return result

    replaced.__doc__ = f"A copy, with ``src`` in place of the part that ``{op.name}`` shows."
    composite(f"{name}(Tensor self, Tensor src, {parameters}) -> Tensor")(replaced)


_scattering_form(views.select, "int dim, SymInt index")
_scattering_form(views.slice, "int dim=0, SymInt? start=None, SymInt? end=None, SymInt step=1")
_scattering_form(reshaping.diagonal, "int offset=0, int dim1=0, int dim2=1")


@composite(
    "as_strided_scatter(Tensor self, Tensor src, int[] size, int[] stride,"
    " SymInt? storage_offset=None) -> Tensor"
)
def as_strided_scatter(
    self: Tensor, src: Tensor, size: Shape, stride: Shape, storage_offset: int | None
) -> Tensor:
    """A copy, with ``src`` in place of the part of the storage that ``as_strided`` shows."""
    if self._impl.is_expanded:
        self = self.clone()
    impl, start = self._impl, self.as_strided(size, stride, storage_offset)._offset
    extents = (self._offset, impl.span), (start, span(size, stride))
    length = max([offset + extent for offset, extent in extents if extent], default=0)
    memory = self.as_strided((length,), (1,), 0).clone()
    _replace("as_strided_scatter", memory.as_strided(size, stride, start), src)
    return memory.as_strided(impl.shape, impl.strides, self._offset)
