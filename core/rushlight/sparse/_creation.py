"""Making sparse tensors from indices and values, which are checked and not copied."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from contextlib import ContextDecorator
from typing import Any

from rushlight.ops._sparse import is_sparse
from rushlight.ops.creation import as_tensor, empty, full
from rushlight.sparse._entries import check_shape, join
from rushlight.sparse._pattern import ARRAY_NAMES, Pattern, constant, plainly
from rushlight.tensors import dtypes
from rushlight.tensors.strides import (
    Shape,
    preserve_format,
    sparse_coo,
    sparse_csc,
    sparse_csr,
    strided,
)
from rushlight.tensors.strides import layout as Layout
from rushlight.tensors.tensor import Tensor

Size = Sequence[int] | None


def check_layout(name: str, layout: Any, rank: int = 2) -> None:
    """``rank`` is the number of sparse dimensions."""
    if not isinstance(layout, Layout):
        raise TypeError(f"{name}: expected a layout, got {layout!r}")
    if layout not in ARRAY_NAMES:
        raise NotImplementedError(
            f"{name}: the sparse layouts are {', '.join(map(str, ARRAY_NAMES))}; got {layout}"
        )
    if layout is not sparse_coo and rank != 2:
        raise (NotImplementedError if rank > 2 else RuntimeError)(
            f"{name}: {layout} has 2 sparse dimensions and no batches, got {rank} dimensions"
        )


def _shape(size: Sequence[int]) -> Shape:
    check_shape(shape := tuple(map(operator.index, size)))
    return shape


def pattern_over(
    name: str, layout: Layout, arrays: Sequence[Tensor], values: Tensor, size: Size, is_sorted: bool
) -> Pattern:
    """Check all that the descriptions show. The indices themselves are left for later."""
    given = [*arrays, values]
    described = ", ".join(
        f"{label} {x._impl}"
        for label, x in zip((*ARRAY_NAMES[layout], "values"), given, strict=True)
    )
    if any(map(is_sparse, given)) or len({x.device for x in given}) > 1:
        raise RuntimeError(f"{name}: the indices and values must be strided, and on one device")
    is_coo = layout is sparse_coo
    allowed = [{dtypes.int64}, {dtypes.int32}][: 1 if is_coo else 2]
    if {x.dtype for x in arrays} not in allowed:
        raise RuntimeError(f"{name}: the indices must all be int64 or int32, got {described}")
    if not is_coo:
        check_layout(name, layout, max(arrays[0].ndim + 1, 2))
    has_rank = all(x.ndim == 1 + is_coo for x in arrays)
    if not has_rank or values.shape[:1] != arrays[-1].shape[-1:]:
        raise RuntimeError(
            f"{name}: expected {'a matrix' if is_coo else 'vectors'} of indices, and as many "
            f"values as {ARRAY_NAMES[layout][-1]} has {'columns' if is_coo else 'elements'}; got "
            f"{described}"
        )
    rank = len(arrays[0]) if is_coo else 2
    shape = _shape((*_least_shape(layout, arrays), *values.shape[1:]) if size is None else size)
    fits = len(shape) == rank + values.ndim - 1 and shape[rank:] == values.shape[1:]
    if not fits or not (is_coo or len(arrays[0]) == shape[layout is sparse_csc] + 1):
        raise RuntimeError(f"{name}: size {shape} does not match {described}")
    pattern = Pattern(layout, shape[:rank], arrays, is_sorted)
    pattern.distrust()
    return pattern


def _least_shape(layout: Layout, arrays: Sequence[Tensor]) -> list[int]:
    with plainly():
        rows = arrays[0] if layout is sparse_coo else arrays[1:]
        sizes = [max(row.amax().item() + 1, 0) if len(row) else 0 for row in rows]
    if layout is not sparse_coo:
        sizes.insert(layout is sparse_csc, max(len(arrays[0]) - 1, 0))
    return sizes


def _as_indices(name: str, data: Any, layout: Layout, values: Tensor) -> Tensor:
    indices = constant(as_tensor(data, device=values.device))
    if indices.dtype is dtypes.int32 and layout is not sparse_coo:
        return indices
    whole = indices.detach().long()
    is_integer = indices.dtype._category is dtypes.Category.INTEGER
    if not is_integer and not (whole == indices).all():
        raise RuntimeError(
            f"{name}: the indices must be whole numbers, got some of {indices.dtype}"
        )
    return whole


def _as_values(data: Any, dtype: dtypes.dtype | None, device: Any) -> Tensor:
    values = as_tensor(data, dtype, device)
    return values if values.ndim else values.unsqueeze(0)


def _made(
    name: str,
    layout: Layout,
    indices: Sequence[Any],
    values: Tensor,
    size: Size,
    requires_grad: bool,
    pin_memory: bool,
    must_be_sorted: bool | None,
) -> Tensor:
    arrays = [_as_indices(name, each, layout, values) for each in indices]
    if pin_memory:
        *arrays, values = [x.pin_memory() for x in (*arrays, values)]
    pattern = pattern_over(name, layout, arrays, values, size, bool(must_be_sorted)).checked()
    if must_be_sorted and not pattern.is_coalesced:
        claim = "is_coalesced" if layout is sparse_coo else "check_invariants"
        raise RuntimeError(f"{name}: with {claim}=True, the indices must be sorted and distinct")
    result = join(pattern, values)
    return result.requires_grad_() if requires_grad else result


def nothing(
    layout: Layout,
    shape: Shape,
    rank: int,
    dtype: dtypes.dtype | None,
    device: Any,
    index_dtype: dtypes.dtype = dtypes.int64,
) -> Tensor:
    """Zeros, with ``rank`` sparse dimensions."""
    check_layout("zeros", layout, rank)
    values = empty((0, *_shape(shape)[rank:]), dtype=dtype, device=device)
    sizes = [(rank, 0)] if layout is sparse_coo else [(shape[layout is sparse_csc] + 1,), (0,)]
    with plainly():
        arrays = [values.new_zeros(size, dtype=index_dtype) for size in sizes]
    return join(Pattern(layout, shape[:rank], arrays, True), values)


def from_factory(name: str, layout: Layout, *args: Any, **options: Any) -> Tensor:
    """A factory's result for ``layout=``, where that or the layout of its model is sparse."""
    if name not in ("zeros", "empty", "zeros_like", "empty_like", "new_zeros", "new_empty"):
        raise NotImplementedError(f"{name}: cannot make a tensor of layout {layout}")
    given = [*args, *[options.pop(key) for key in ("input", "size") if key in options]]
    model: Any = given.pop(0) if "_" in name else None
    dtype = options.pop("dtype", None) or (None if model is None else model.dtype)
    device = options.pop("device", None) or (None if model is None else model.device)
    is_like = name.endswith("_like")
    if options.pop("memory_format", None) not in (None, preserve_format) or options:
        raise TypeError(f"{name}: with a sparse layout, only dtype and device can be chosen")
    if is_like and given:
        raise TypeError(f"{name}: expected one tensor, got {len(given) + 1} arguments")
    if is_like:
        given = [model.shape]
    shape = _shape(given[0] if len(given) == 1 and isinstance(given[0], Sequence) else given)
    if layout is strided:
        return full(shape, 0, dtype=dtype, device=device)
    rank = model.sparse_dim() if is_like and is_sparse(model) else len(shape)
    return nothing(layout, shape, rank, dtype, device)


def sparse_coo_tensor(
    indices: Any = None,
    values: Any = None,
    size: Size = None,
    *,
    dtype: dtypes.dtype | None = None,
    device: Any = None,
    pin_memory: bool = False,
    requires_grad: bool = False,
    check_invariants: bool | None = None,
    is_coalesced: bool | None = None,
) -> Tensor:
    """A tensor with ``values[k]`` at the coordinates ``indices[:, k]``, summed where those repeat.

    ``size`` is by default the least that fits; given alone, it makes zeros. The indices are checked
    whatever ``check_invariants`` is, and so is a claim of ``is_coalesced``.
    """
    name = "sparse_coo_tensor"
    if values is None and (indices is None) != (size is None):
        size = _shape(indices if size is None else size)
        indices, values = empty((len(size), 0), dtype=dtypes.int64), []
    elif values is None or indices is None:
        raise TypeError(f"{name}: give indices and values, or a size alone")
    options = requires_grad, pin_memory, is_coalesced
    return _made(name, sparse_coo, [indices], _as_values(values, dtype, device), size, *options)


def sparse_compressed_tensor(
    compressed_indices: Any,
    plain_indices: Any,
    values: Any,
    size: Size = None,
    *,
    dtype: dtypes.dtype | None = None,
    layout: Layout | None = None,
    device: Any = None,
    pin_memory: bool = False,
    requires_grad: bool = False,
    check_invariants: bool | None = None,
) -> Tensor:
    """A CSR or CSC tensor, as ``layout`` says.

    The indices are always checked. They need be sorted within a row only if ``check_invariants``.
    """
    if layout is None or layout is sparse_coo:
        raise RuntimeError(f"sparse_compressed_tensor: expected a compressed layout, got {layout}")
    check_layout("sparse_compressed_tensor", layout)
    if check_invariants is None:
        check_invariants = check_sparse_tensor_invariants.is_enabled()
    indices, values = [compressed_indices, plain_indices], _as_values(values, dtype, device)
    options = requires_grad, pin_memory, check_invariants
    return _made(f"{layout._name}_tensor", layout, indices, values, size, *options)


def _fixed(layout: Layout, options: dict[str, Any]) -> dict[str, Any]:
    if options.get("layout") not in (None, layout):
        raise RuntimeError(f"{layout._name}_tensor: the layout cannot be {options['layout']}")
    return options | {"layout": layout}


def sparse_csr_tensor(
    crow_indices: Any, col_indices: Any, values: Any, size: Size = None, **options: Any
) -> Tensor:
    """A matrix whose row ``i`` has the entries from ``crow_indices[i]`` up to the next row's.

    The options are those of ``sparse_compressed_tensor``.
    """
    given = crow_indices, col_indices, values, size
    return sparse_compressed_tensor(*given, **_fixed(sparse_csr, options))


def sparse_csc_tensor(
    ccol_indices: Any, row_indices: Any, values: Any, size: Size = None, **options: Any
) -> Tensor:
    """``sparse_csr_tensor``, with rows and columns exchanged."""
    given = ccol_indices, row_indices, values, size
    return sparse_compressed_tensor(*given, **_fixed(sparse_csc, options))


class check_sparse_tensor_invariants(ContextDecorator):
    """Sets the default of ``check_invariants``, for a block or a function, or else for good."""

    _is_enabled = False

    def __init__(self, enable: bool = True) -> None:
        self._enables, self._before = enable, list[bool]()

    @staticmethod
    def is_enabled() -> bool:
        return check_sparse_tensor_invariants._is_enabled

    @staticmethod
    def enable() -> None:
        check_sparse_tensor_invariants._is_enabled = True

    @staticmethod
    def disable() -> None:
        check_sparse_tensor_invariants._is_enabled = False

    def __enter__(self) -> None:
        self._before.append(self.is_enabled())
        check_sparse_tensor_invariants._is_enabled = self._enables

    def __exit__(self, *exception: object) -> None:
        check_sparse_tensor_invariants._is_enabled = self._before.pop()
