"""Products that sum over named dimensions: ``einsum``, and what reduces to it."""

from __future__ import annotations

import functools
import math
import re
import string
from collections.abc import Sequence
from typing import Any

from rushlight.ops._declare import composite, function
from rushlight.ops._forms import write_out
from rushlight.ops.products import check_dtypes, matmul
from rushlight.tensors import dtypes
from rushlight.tensors.strides import Shape, wrap_dims
from rushlight.tensors.tensor import Tensor

#: A letter; or for a dimension under an ellipsis, its negative position there.
Label = str | int
Labels = tuple[Label, ...]

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")
_LETTERS = string.ascii_uppercase + string.ascii_lowercase


def _read_term(term: str) -> tuple[str, bool, str]:
    if (match := _TERM.fullmatch(term)) is None:
        raise RuntimeError(f"einsum: {term!r} must consist of letters and at most one ellipsis")
    return match[1], bool(match[2]), match[3]


@functools.lru_cache(maxsize=1024)
def _parse(equation: str, ranks: Shape) -> tuple[tuple[Labels, ...], Labels]:
    """A label for each dimension of each operand, and of the result."""
    given, arrow, wanted = equation.replace(" ", "").partition("->")
    terms, inputs = given.split(","), []
    if len(terms) != len(ranks):
        raise RuntimeError(f"einsum: {equation!r} takes {len(terms)} operands, got {len(ranks)}")
    for term, rank in zip(terms, ranks, strict=True):
        before, has_ellipsis, after = _read_term(term)
        spare = rank - len(before) - len(after)
        if spare < 0 or (spare and not has_ellipsis):
            raise RuntimeError(f"einsum: {term!r} does not fit an operand of {rank} dimensions")
        inputs.append((*before, *range(-spare, 0), *after))
    seen = [label for labels in inputs for label in labels]
    batch = sorted({label for label in seen if isinstance(label, int)})
    if not arrow:
        once = sorted([x for x in seen if isinstance(x, str) and seen.count(x) == 1])
        return tuple(inputs), (*batch, *once)
    before, has_ellipsis, after = _read_term(wanted)
    output = (*before, *batch * has_ellipsis, *after)
    if len(set(output)) < len(output) or not set(output) <= set(seen):
        raise RuntimeError(
            f"einsum: each letter after the arrow of {equation!r} must be there once, and in an "
            "operand"
        )
    return tuple(inputs), output


def _arranged(x: Tensor, labels: Labels, order: Sequence[Label]) -> Tensor:
    return x if labels == tuple(order) else x.permute([labels.index(label) for label in order])


def _on_diagonals(x: Tensor, labels: Labels) -> tuple[Tensor, Labels]:
    """Take the diagonal wherever a label repeats."""
    for second, label in enumerate(labels):
        if (first := labels.index(label)) != second:
            if x.shape[first] != x.shape[second]:
                raise RuntimeError(
                    f"einsum: {label!r} repeats for unequal sizes in shape {x._impl.shape}"
                )
            diagonal = x.diagonal(0, first, second).movedim(-1, first)
            return _on_diagonals(diagonal, labels[:second] + labels[second + 1 :])
    return x, labels


def _without(labels: Labels, dims: Shape) -> Labels:
    return tuple([label for dim, label in enumerate(labels) if dim not in dims])


def _summed(x: Tensor, labels: Labels, needed: Sequence[Label]) -> tuple[Tensor, Labels]:
    dims = tuple([dim for dim, label in enumerate(labels) if label not in needed])
    return (x.sum(dims), _without(labels, dims)) if dims else (x, labels)


def _squeezed(x: Tensor, labels: Labels) -> tuple[Tensor, Labels]:
    """A dimension of size 1 broadcasts, which is the same as not being there."""
    dims = tuple([dim for dim, size in enumerate(x._impl.shape) if size == 1])
    return (x.squeeze(dims), _without(labels, dims)) if dims else (x, labels)


def _multiply(
    left: tuple[Tensor, Labels], right: tuple[Tensor, Labels], kept: Labels
) -> tuple[Tensor, Labels]:
    """Sum the product over all labels but those ``kept``, as a batch of matrix products."""
    (x, xs), (y, ys) = _summed(*left, kept + right[1]), _summed(*right, kept + left[1])
    sizes = dict(zip(xs + ys, x._impl.shape + y._impl.shape, strict=True))
    inner = [label for label in xs if label in ys and label not in kept]
    if not inner:
        order = tuple([label for label in kept if label in sizes])
        return _aligned(x, xs, order) * _aligned(y, ys, order), order
    batch = [label for label in kept if label in xs and label in ys]
    rows = [label for label in kept if label in xs and label not in ys]
    columns = [label for label in kept if label in ys and label not in xs]
    if rows and columns and kept.index(columns[0]) < kept.index(rows[0]):
        x, xs, rows, y, ys, columns = y, ys, columns, x, xs, rows  # spares a transposed result

    def matrices(z: Tensor, labels: Labels, *groups: list[Label]) -> Tensor:
        shape = [sizes[label] for label in batch]
        shape += [math.prod([sizes[label] for label in group]) for group in groups]
        return _arranged(z, labels, batch + groups[0] + groups[1]).reshape(shape)

    order = (*batch, *rows, *columns)
    product = matmul(matrices(x, xs, rows, inner), matrices(y, ys, inner, columns))
    return product.view([sizes[label] for label in order]), order


def _aligned(x: Tensor, labels: Labels, order: Labels) -> Tensor:
    """View with the dimensions in this order, of size 1 where ``x`` lacks one."""
    x = _arranged(x, labels, [label for label in order if label in labels])
    for dim, label in enumerate(order):
        if label not in labels:
            x = x.unsqueeze(dim)
    return x


def _contract(
    name: str, operands: Sequence[Tensor], inputs: Sequence[Labels], output: Labels
) -> Tensor:
    terms = [_on_diagonals(x, labels) for x, labels in zip(operands, inputs, strict=True)]
    if len(terms) == 1:
        return _aligned(*_summed(*terms[0], output), output)
    terms = [_squeezed(*term) for term in terms]
    sizes: dict[Label, int] = {}
    for x, labels in terms:
        for label, size in zip(labels, x._impl.shape, strict=True):
            if sizes.setdefault(label, size) != size:
                shapes = ", ".join([str(each._impl.shape) for each in operands])
                raise RuntimeError(
                    f"{name}: cannot multiply shapes {shapes}: {sizes[label]} and {size} must be "
                    "equal, or 1"
                )

    def needed_after(pair: tuple[int, int]) -> Labels:
        others = [label for n, term in enumerate(terms) if n not in pair for label in term[1]]
        return tuple(dict.fromkeys([*output, *others]))

    def result_size(pair: tuple[int, int]) -> int:
        present = terms[pair[0]][1] + terms[pair[1]][1]
        return math.prod([sizes[label] for label in needed_after(pair) if label in present])

    while len(terms) > 1:
        pairs = [(i, j) for j in range(len(terms)) for i in range(j)]
        i, j = pair = min(pairs, key=result_size) if len(pairs) > 1 else pairs[0]
        terms[i] = _multiply(terms[i], terms[j], needed_after(pair))
        del terms[j]
    return _aligned(*terms[0], output)


def _spelled(sublist: Sequence[Any]) -> str:
    if not all(x is ... or (isinstance(x, int) and 0 <= x < len(_LETTERS)) for x in sublist):
        raise ValueError(f"einsum: subscripts must be ... or from 0 to 51, got {sublist}")
    return "".join(["..." if x is ... else _LETTERS[x] for x in sublist])


@function
def einsum(*args: Any) -> Tensor:
    """Multiply the operands, and sum over the letters that the result of the equation lacks.

    ``einsum("ij,jk->ik", a, b)`` is ``a @ b``, and so is ``einsum(a, [0, 1], b, [1, 2], [0, 2])``.
    Of three operands or more, the pair with the smallest product goes first.
    """
    if len(args) < 2:
        raise ValueError("einsum: expected an equation and at least one operand")
    equation, *operands = args
    if isinstance(equation, Tensor):
        equation = ",".join(map(_spelled, args[1::2]))
        equation += f"->{_spelled(args[-1])}" if len(args) % 2 else ""
        operands = list(args[:-1:2])
    elif len(operands) == 1 and isinstance(operands[0], (list, tuple)):
        operands = list(operands[0])
    if not isinstance(equation, str) or not all(isinstance(x, Tensor) for x in operands):
        kinds = ", ".join([type(x).__name__ for x in args])
        raise TypeError(f"einsum: expected an equation and tensors, got ({kinds})")
    return _contract("einsum", operands, *_parse(equation, tuple([x.ndim for x in operands])))


def _pair_off(name: str, a: Tensor, b: Tensor, left: Sequence[int], right: Sequence[int]) -> Tensor:
    if len(left) != len(right):
        raise RuntimeError(f"{name}: cannot pair the dimensions {left} with {right}")
    if left and not (a.ndim and b.ndim):
        raise IndexError(f"{name}: a 0-dim tensor has no dimension to sum over")
    check_dtypes(name, a, b)
    paired = dict(zip(wrap_dims(name, right, b.ndim), wrap_dims(name, left, a.ndim), strict=True))
    xs, ys = tuple(range(a.ndim)), tuple([paired.get(d, a.ndim + d) for d in range(b.ndim)])
    output = tuple([label for label in xs + ys if label not in paired.values()])
    return _contract(name, (a, b), (xs, ys), output).to(a.dtype).contiguous()


@function
def tensordot(a: Tensor, b: Tensor, dims: Any = 2, out: Tensor | None = None) -> Tensor:
    """Sum the product over the last ``dims`` dimensions of ``a`` and the first of ``b``.

    ``dims`` may also list the dimensions of each.
    """
    if out is not None:
        return write_out("tensordot", out, tensordot, a, b, dims)
    if isinstance(dims, Tensor):
        dims = dims.item() if dims.numel() == 1 else dims.tolist()
    if isinstance(dims, int) and 0 <= dims <= min(a.ndim, b.ndim):
        dims = range(-dims, 0), range(dims)
    if not isinstance(dims, (tuple, list)) or len(dims) != 2:
        raise RuntimeError(
            f"tensordot: dims={dims} does not suit shapes {a._impl.shape} and {b._impl.shape}"
        )
    return _pair_off("tensordot", a, b, *dims)


@composite("inner(Tensor self, Tensor other) -> Tensor")
def inner(self: Tensor, other: Tensor) -> Tensor:
    """The dot product of each row of ``self`` with each of ``other``. A 0-dim tensor scales."""
    if not (self.ndim and other.ndim):
        return self * other
    if self.shape[-1] != other.shape[-1]:
        raise RuntimeError(
            f"inner: shapes {self._impl.shape} and {other._impl.shape} must end in the same size"
        )
    return _pair_off("inner", self, other, [-1], [-1])


@composite("bilinear(Tensor input1, Tensor input2, Tensor weight, Tensor? bias=None) -> Tensor")
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """``input1 @ weight[k] @ input2 + bias[k]`` for each output feature ``k``, in batches."""
    left, right, weights = input1._impl.shape, input2._impl.shape, weight._impl.shape
    fits = left[:-1] == right[:-1] and len(weights) == 3 and weights[1:] == left[-1:] + right[-1:]
    if not fits or (bias is not None and bias._impl.shape != weights[:1]):
        shapes = [x._impl.shape for x in (input1, input2, weight, bias) if x is not None]
        raise RuntimeError(
            f"bilinear: expected shapes (*, i), (*, j), (k, i, j) and (k,), got {shapes}"
        )
    check_dtypes("bilinear", input1, input2, weight, bias)
    wide = [x.to(dtypes.widened(x.dtype)) for x in (input1, weight, input2)]
    product = einsum("...i,kij,...j->...k", *wide)
    return (product if bias is None else product + bias).to(weight.dtype).contiguous()
