"""The named tuples that operators with several results return."""

from __future__ import annotations

import inspect
import operator
from typing import Any

from rushlight.tensors.tensor import Tensor

__all__ = [
    "aminmax",
    "cummax",
    "cummin",
    "frexp",
    "geqrf",
    "histogram",
    "histogramdd",
    "kthvalue",
    "linalg_cholesky_ex",
    "linalg_eig",
    "linalg_eigh",
    "linalg_inv_ex",
    "linalg_ldl_factor",
    "linalg_ldl_factor_ex",
    "linalg_lstsq",
    "linalg_lu",
    "linalg_lu_factor",
    "linalg_lu_factor_ex",
    "linalg_qr",
    "linalg_slogdet",
    "linalg_solve_ex",
    "linalg_svd",
    "lu_unpack",
    "max",
    "median",
    "min",
    "mode",
    "nanmedian",
    "qr",
    "slogdet",
    "sort",
    "svd",
    "topk",
    "triangular_solve",
]


class _Named(tuple[Tensor | Any, ...]):
    """Made from one sequence, as a tuple is. A subclass's annotations are its fields."""

    _fields: tuple[str, ...]

    def __init_subclass__(cls) -> None:
        if fields := tuple(inspect.get_annotations(cls)):
            cls._fields = fields
            for slot, field in enumerate(fields):
                setattr(cls, field, property(operator.itemgetter(slot)))

    def __repr__(self) -> str:
        fields = ",\n".join(
            f"{name}={value!r}" for name, value in zip(self._fields, self, strict=True)
        )
        return f"torch.return_types.{type(self).__name__}(\n{fields})"


class _ValuesAndIndices(_Named):
    values: Tensor
    indices: Tensor


class aminmax(_Named):
    min: Tensor
    max: Tensor


class frexp(_Named):
    mantissa: Tensor
    exponent: Tensor


class histogram(_Named):
    hist: Tensor
    bin_edges: Tensor


class histogramdd(_Named):
    hist: Tensor
    bin_edges: tuple[Tensor, ...]


class cummax(_ValuesAndIndices): ...


class cummin(_ValuesAndIndices): ...


class kthvalue(_ValuesAndIndices): ...


class max(_ValuesAndIndices): ...


class median(_ValuesAndIndices): ...


class min(_ValuesAndIndices): ...


class mode(_ValuesAndIndices): ...


class nanmedian(_ValuesAndIndices): ...


class sort(_ValuesAndIndices): ...


class topk(_ValuesAndIndices): ...


class geqrf(_Named):
    a: Tensor
    tau: Tensor


class lu_unpack(_Named):
    P: Tensor
    L: Tensor
    U: Tensor


class qr(_Named):
    Q: Tensor
    R: Tensor


class slogdet(_Named):
    sign: Tensor
    logabsdet: Tensor


class svd(_Named):
    U: Tensor
    S: Tensor
    V: Tensor


class triangular_solve(_Named):
    solution: Tensor
    cloned_coefficient: Tensor


class linalg_cholesky_ex(_Named):
    L: Tensor
    info: Tensor


class linalg_eig(_Named):
    eigenvalues: Tensor
    eigenvectors: Tensor


class linalg_eigh(_Named):
    eigenvalues: Tensor
    eigenvectors: Tensor


class linalg_inv_ex(_Named):
    inverse: Tensor
    info: Tensor


class linalg_ldl_factor(_Named):
    LD: Tensor
    pivots: Tensor


class linalg_ldl_factor_ex(_Named):
    LD: Tensor
    pivots: Tensor
    info: Tensor


class linalg_lstsq(_Named):
    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


class linalg_lu(_Named):
    P: Tensor
    L: Tensor
    U: Tensor


class linalg_lu_factor(_Named):
    LU: Tensor
    pivots: Tensor


class linalg_lu_factor_ex(_Named):
    LU: Tensor
    pivots: Tensor
    info: Tensor


class linalg_qr(_Named):
    Q: Tensor
    R: Tensor


class linalg_slogdet(_Named):
    sign: Tensor
    logabsdet: Tensor


class linalg_solve_ex(_Named):
    result: Tensor
    info: Tensor


class linalg_svd(_Named):
    U: Tensor
    S: Tensor
    Vh: Tensor
