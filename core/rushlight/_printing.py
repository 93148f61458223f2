"""A tensor as text, in PyTorch's format to the character, since doctests and logs rely on it."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import NDArray

from rushlight.dispatch import state
from rushlight.ops._sparse import is_sparse, package
from rushlight.tensors import dtypes, host
from rushlight.tensors.tensor import Tensor


@dataclass(frozen=True)
class _Options:
    precision: int = 4
    threshold: float = 1000
    edgeitems: int = 3
    linewidth: float = 80
    sci_mode: bool | None = None


_PROFILES = {
    "default": _Options(),
    "short": _Options(precision=2, edgeitems=2),
    "full": _Options(threshold=math.inf),
}
_options = _PROFILES["default"]


def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: float | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Change how tensors print, in every thread.

    Floats get ``precision`` digits after the point, and rows wrap at ``linewidth``. A tensor of
    more than ``threshold`` elements shows only ``edgeitems`` at either end of each dimension. Those
    four keep their values if left out, or take them from ``profile``: "default", "short" or "full".

    ``sci_mode`` turns scientific notation on or off. Leaving it out lets the values decide again.
    """
    global _options
    if profile is not None and profile not in _PROFILES:
        raise ValueError(
            f"set_printoptions: profile must be one of {list(_PROFILES)}, got {profile!r}"
        )
    for name, count in (("precision", precision), ("edgeitems", edgeitems)):
        if count is not None and count < 0:
            raise ValueError(f"set_printoptions: {name} must not be negative, got {count}")
    given: dict[str, Any] = {
        "precision": precision,
        "threshold": threshold,
        "edgeitems": edgeitems,
        "linewidth": linewidth,
    }
    changes = {name: value for name, value in given.items() if value is not None}
    _options = replace(_PROFILES[profile] if profile else _options, sci_mode=sci_mode, **changes)


def describe(tensor: Tensor) -> str:
    """The elements, and then whichever attributes they do not imply."""
    if tensor._impl.level:
        return _describe_wrapper(tensor)
    options, kind = _options, type(tensor)
    is_plain = kind is Tensor or _is_parameter(kind)
    opening = "tensor(" if is_plain else f"{kind.__name__}("
    contents = _sparse_contents if is_sparse(tensor) else _contents
    text = opening + contents(tensor, len(opening), options)
    text = _close(text, _attributes(tensor, options), len(opening), options, tensor.is_sparse)
    return f"Parameter({text})" if any(map(_is_parameter, kind.__mro__[1:])) else text


def _is_parameter(kind: type) -> bool:
    """By name, so that printing a tensor does not load ``nn``."""
    return kind.__name__ == "Parameter" and kind.__module__.startswith("rushlight.")


def _describe_wrapper(tensor: Tensor) -> str:
    """A tensor inside ``vmap`` or ``grad`` shows what it wraps: the whole batch, for ``vmap``."""
    wrapped, number = tensor._storage, tensor._impl.level
    value = f"value=\n{textwrap.indent(repr(wrapped.inner), '    ')}\n"
    if wrapped.level.is_batched:
        return f"BatchedTensor(lvl={number}, bdim=0, {value})"
    return f"GradTrackingTensor(lvl={number}, {value})"


# The attributes


def _attributes(tensor: Tensor, options: _Options) -> list[str]:
    implied_dtypes = [dtypes.get_default_dtype()]
    if is_sparse(tensor):
        shows_size = True
        implied_dtypes += [dtypes.int64, dtypes.bool_]
    elif tensor.is_meta or tensor.is_quantized:
        shows_size = True
    elif not tensor.numel():
        shows_size = tensor.ndim != 1
    else:
        shows_size = not options.edgeitems
        implied_dtypes += [dtypes.int64, dtypes.bool_, dtypes.of_python_type(complex)]
    attributes = [] if tensor.is_cpu else [f"device='{tensor.device}'"]
    if shows_size:
        attributes.append(f"size={tuple(tensor.shape)}")
    if is_sparse(tensor) and not tensor.is_meta:
        attributes.append(f"nnz={tensor._nnz()}")
    if tensor.dtype not in implied_dtypes:
        attributes.append(f"dtype={tensor.dtype}")
    if is_sparse(tensor):
        attributes.append(f"layout={tensor.layout}")
    if tensor.is_quantized:
        quantizer = tensor._storage.quantizer
        attributes.append(f"quantization_scheme={quantizer.scheme}")
        attributes += [f"{k}={v}" for k, v in quantizer._asdict().items() if v is not None]
    if tensor.grad_fn is not None:
        attributes.append(f"grad_fn=<{tensor.grad_fn.name()}>")
    elif tensor.requires_grad:
        attributes.append("requires_grad=True")
    return attributes


def _close(text: str, attributes: list[str], indent: int, options: _Options, breaks: bool) -> str:
    """Add the attributes, each on a new line if it does not fit on the last, and the bracket."""
    used = len(text.rpartition("\n")[2]) + 2  # PyTorch keeps two columns spare on this line alone
    for number, attribute in enumerate(attributes):
        used += len(", ") + len(attribute)
        if used <= options.linewidth and (number or not breaks):
            text += f", {attribute}"
        else:
            text += f",\n{' ' * indent}{attribute}"
            used = indent + len(attribute)
    return text + ")"


# The elements


def _sparse_contents(tensor: Tensor, indent: int, options: _Options) -> str:
    lines = []
    for name, part in package()._exchange.named_parts(tensor).items():
        opening = f"{name}=tensor("
        size = "" if part.numel() and not part.is_meta else f", size={tuple(part.shape)}"
        lines.append(f"{opening}{_contents(part, indent + len(opening), options)}{size})")
    return f",\n{' ' * indent}".join(lines)


def _contents(tensor: Tensor, indent: int, options: _Options) -> str:
    if tensor.is_meta:
        return "..."
    if not tensor.numel():
        return "[]"
    if tensor.is_quantized:
        with state.using(state.DEFAULT):
            tensor = tensor.data.dequantize()
    edge, is_large = options.edgeitems, tensor.numel() > options.threshold
    if is_large and tensor.ndim and not edge:
        return "[...]"
    elided = [is_large and size > 2 * edge for size in tensor.shape]
    shown = _read(tensor, elided, edge)
    write, width = _element_notation(shown.ravel(), tensor.dtype, options)

    def nest(values: Any, dim: int) -> str:
        """The text of one block of ``shown``, whose opening bracket is in column indent + dim."""
        if dim == shown.ndim:
            return write(values)
        items, is_row = [nest(value, dim + 1) for value in values], dim == shown.ndim - 1
        if elided[dim]:
            items.insert(edge, " ..." if is_row else "...")
        if is_row:
            fit = int(max(1, min(len(items), (options.linewidth - indent - dim) / (width + 2))))
            items = [", ".join(items[start : start + fit]) for start in range(0, len(items), fit)]
        separator = "," + "\n" * max(1, shown.ndim - dim - 1) + " " * (indent + dim + 1)
        return f"[{separator.join(items)}]"

    return nest(shown.tolist(), 0)


def _read(tensor: Tensor, elided: list[bool], edge: int) -> NDArray[Any]:
    """The elements to show, on the host. No others are read or downloaded.

    The two ends of an elided dimension are themselves a view: two runs of ``edge`` elements.
    """
    sizes: list[int] = []
    steps: list[int] = []
    for size, step, is_elided in zip(tensor.shape, tensor.stride(), elided, strict=True):
        sizes += [2, edge] if is_elided else [size]
        steps += [(size - edge) * step, step] if is_elided else [step]
    with state.using(state.DEFAULT):  # no mode or trace is to see these operators
        view = tensor.data.as_strided(sizes, steps) if any(elided) else tensor.data
        array = host.to_array(view if view.is_cpu else view.contiguous())
    pairs = zip(tensor.shape, elided, strict=True)
    return array.reshape([2 * edge if is_elided else size for size, is_elided in pairs])


def _element_notation(
    values: NDArray[Any], dtype: dtypes.dtype, options: _Options
) -> tuple[Callable[[Any], str], int]:
    """The same with padding. The two parts of complex numbers each get a notation."""
    write, width = _notation(values.real.tolist(), dtype._is_inexact, options)
    if not dtype.is_complex:
        return lambda x: write(x).rjust(width), width
    write_imag, imag_width = _notation(values.imag.tolist(), True, options)

    def write_both(z: complex) -> str:
        imag = write_imag(z.imag)
        return f"{write(z.real).rjust(width)}{'' if imag[0] == '-' else '+'}{imag}j"

    return write_both, width + imag_width + 1


def _notation(
    values: list[Any], is_floating: bool, options: _Options
) -> tuple[Callable[[Any], str], int]:
    """One way to write all the values, and their width. Zeros, NaN and inf affect neither."""
    write: Callable[[Any], str] = str
    if is_floating:
        values = [value for value in values if value and math.isfinite(value)]
        if values and _is_scientific(values, options):
            write = f"{{:.{options.precision}e}}".format
        elif all(value.is_integer() for value in values):
            write = _write_whole
        else:
            write = f"{{:.{options.precision}f}}".format
    return write, max((len(write(value)) for value in values), default=1)


def _is_scientific(values: list[float], options: _Options) -> bool:
    if options.sci_mode is not None:
        return options.sci_mode
    least, greatest = min(map(abs, values)), max(map(abs, values))
    return least < 1e-4 or greatest > 1e8 or greatest / least > 1000


def _write_whole(value: float) -> str:
    return f"{value:#.0f}"  # "3.", but "nan"
