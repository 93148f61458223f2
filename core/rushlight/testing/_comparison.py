"""``assert_close``. It compares in NumPy, so that it does not rely on the kernels under test."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rushlight.ops._sparse import is_sparse, package
from rushlight.tensors import dtypes, host
from rushlight.tensors.tensor import Tensor

_NUMBERS = (int, float, complex, np.bool_, np.number)

#: The default rtol and atol, by NumPy's dtypes. Integers and bools must be equal.
_TOLERANCES = {
    dtypes.float16._numpy: (1e-3, 1e-5),
    dtypes.bfloat16._numpy: (1.6e-2, 1e-5),
    dtypes.float32._numpy: (1.3e-6, 1e-5),
    dtypes.float64._numpy: (1e-7, 1e-7),
    dtypes.complex64._numpy: (1.3e-6, 1e-5),
    dtypes.complex128._numpy: (1e-7, 1e-7),
}


def assert_close(
    actual: Any,
    expected: Any,
    *,
    allow_subclasses: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    check_layout: bool = True,
    check_stride: bool = False,
    msg: str | Callable[[str], str] | None = None,
) -> None:
    """Raise AssertionError unless ``|actual - expected| <= atol + rtol * |expected|`` throughout.

    The two are tensors, NumPy arrays, numbers or None, or sequences and mappings of those. Things
    of different kinds raise TypeError, as does a subclass beside its base if ``allow_subclasses``
    is off. Shapes must be equal, and so must each attribute whose ``check_`` option is on; meta
    tensors have nothing else to compare. An infinity is close only to itself, and NaN only to NaN
    under ``equal_nan``.

    Give both tolerances or neither. By default they are the looser of the two dtypes':

    ==================  ======  ====
    dtype               rtol    atol
    ==================  ======  ====
    bfloat16            1.6e-2  1e-5
    float16             1e-3    1e-5
    float32             1.3e-6  1e-5
    float64, ``float``  1e-7    1e-7
    integers and bools  0       0
    ==================  ======  ====

    ``msg`` replaces the message, or is a function that rewrites it.
    """
    __tracebackhide__ = True  # pytest then reports the failure at the caller
    tolerances = None if rtol is None or atol is None else (rtol, atol)
    if tolerances is None and (rtol is not None or atol is not None):
        raise ValueError(f"assert_close: give both rtol and atol or neither, got {rtol=}, {atol=}")
    if tolerances is not None and min(tolerances) < 0:
        raise RuntimeError(f"assert_close: tolerances must not be negative, got {rtol=}, {atol=}")
    checked = {
        "shape": True,
        "layout": check_layout,
        "stride": check_stride,
        "device": check_device,
        "dtype": check_dtype,
    }
    attributes = tuple(name for name, is_checked in checked.items() if is_checked)
    comparison = _Comparison(attributes, tolerances, equal_nan, allow_subclasses)
    # Going on past the first difference lets a TypeError in a later item take precedence.
    if differences := list(comparison.differences(actual, expected, "")):
        message = differences[0]
        if len(differences) > 1:
            message += f"\n{len(differences)} items differ in all"
        raise AssertionError(msg(message) if callable(msg) else message if msg is None else msg)


class _Operand(NamedTuple):
    """A tensor, an array or a number, in one form."""

    attributes: dict[str, Any]
    values: NDArray[Any] | None  # None on a device that holds no data


@dataclass(frozen=True)
class _Comparison:
    attributes: tuple[str, ...]
    tolerances: tuple[float, float] | None
    equal_nan: bool
    allow_subclasses: bool

    def differences(self, actual: Any, expected: Any, path: str) -> Iterator[str]:
        """A message for each item that differs. ``path`` is the subscripts that lead here."""
        both, problem = (actual, expected), None
        heading = _heading(path)
        if all(isinstance(x, Sequence) and not isinstance(x, str) for x in both):
            if len(actual) != len(expected):
                problem = f"the length is {len(actual)}, expected {len(expected)}"
            else:
                for index, pair in enumerate(zip(actual, expected, strict=True)):
                    yield from self.differences(*pair, f"{path}[{index}]")
        elif all(isinstance(x, Mapping) for x in both):
            missing = [key for key in expected if key not in actual]
            extra = [key for key in actual if key not in expected]
            if missing or extra:
                problem = f"the keys differ: missing {missing}, unexpected {extra}"
            else:
                for key in expected:
                    yield from self.differences(actual[key], expected[key], f"{path}[{key!r}]")
        elif actual is None or expected is None:
            problem = None if actual is expected else f"got {actual}, expected {expected}"
        elif self._are_comparable(actual, expected) and any(map(is_sparse, both)):
            yield from self._sparse_differences(actual, expected, path)
        elif self._are_comparable(actual, expected):
            problem = self._compare(_operand(actual), _operand(expected))
        else:
            raise TypeError(f"{heading}cannot compare {_kind(actual)} with {_kind(expected)}")
        if problem is not None:
            yield heading + problem

    def _sparse_differences(self, actual: Tensor, expected: Tensor, path: str) -> Iterator[str]:
        """Tensors of one layout are compared as they are stored, and others as dense ones."""
        both = actual, expected
        if actual.layout is not expected.layout and "layout" not in self.attributes:
            return self.differences(actual.to_dense(), expected.to_dense(), path)
        names = [name for name in self.attributes if name != "stride"]
        described = [{name: getattr(x, name) for name in names} for x in both]
        if problem := self._compare(*[_Operand(each, None) for each in described]):
            return iter([_heading(path) + problem])
        parts = [package()._exchange.named_parts(x) for x in both]
        values = [{"values": each.pop("values")} for each in parts]
        exactly = _Comparison(("shape",), (0, 0), False, True)
        moved = list(exactly.differences(parts[0], parts[1], path))
        stored = replace(self, attributes=tuple(names))
        return iter(moved[:1]) if moved else stored.differences(values[0], values[1], path)

    def _are_comparable(self, actual: Any, expected: Any) -> bool:
        both = actual, expected
        if all(isinstance(x, _NUMBERS) for x in both):
            return True
        if not all(isinstance(x, Tensor) or _is_numeric_array(x) for x in both):
            return False
        if self.allow_subclasses:
            return isinstance(actual, type(expected)) or isinstance(expected, type(actual))
        return type(actual) is type(expected)

    def _compare(self, actual: _Operand, expected: _Operand) -> str | None:
        for name in self.attributes:
            got, wanted = actual.attributes.get(name), expected.attributes.get(name)
            if got != wanted:
                return f"the {name} is {got}, expected {wanted}"
        if actual.values is None or expected.values is None:
            return None
        defaults = [_TOLERANCES.get(x.dtype, (0.0, 0.0)) for x in (actual.values, expected.values)]
        rtol, atol = self.tolerances or map(max, *defaults)
        with np.errstate(all="ignore"):
            return _compare_values(actual.values, expected.values, rtol, atol, self.equal_nan)


def _heading(path: str) -> str:
    return f"assert_close: at {path}, " if path else "assert_close: "


def _is_numeric_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) and (
        value.dtype.kind in "biufc" or value.dtype.name in dtypes.BY_NAME
    )


def _kind(value: Any) -> str:
    return f"an array of {value.dtype}" if isinstance(value, np.ndarray) else type(value).__name__


def _operand(value: Any) -> _Operand:
    if isinstance(value, _NUMBERS):
        number = value.item() if isinstance(value, np.generic) else value
        return _Operand({"dtype": type(number).__name__}, np.asarray(number))
    attributes = {"shape": tuple(value.shape), "dtype": value.dtype}
    if isinstance(value, np.ndarray):
        attributes["stride"] = tuple(step // value.itemsize for step in value.strides)
        return _Operand(attributes, np.asarray(value))
    attributes |= {"layout": value.layout, "stride": value.stride(), "device": value.device}
    while value._impl.level:  # inside vmap or grad
        if value._storage.level.is_batched:
            raise RuntimeError("assert_close: cannot read one sample inside vmap; return it first")
        value = value._storage.inner
    value = value.dequantize() if value.is_quantized else value
    return _Operand(attributes, None if value.is_meta else host.to_array(value))


def _compare_values(
    actual: NDArray[Any], expected: NDArray[Any], rtol: float, atol: float, equal_nan: bool
) -> str | None:
    """None if all elements are close; else how many are not, and which are the furthest apart."""
    shape, both = actual.shape, (actual, expected)
    if any(x.dtype.kind == "c" for x in both):
        wide: type[Any] = complex
    elif any(x.dtype.kind == "f" or x.dtype in _TOLERANCES for x in both):
        wide = float
    else:
        wide = object  # Python's integers, whose differences are exact
    unequal = np.flatnonzero(actual != expected)
    got: NDArray[Any] = actual.reshape(-1)[unequal].astype(wide)
    wanted: NDArray[Any] = expected.reshape(-1)[unequal].astype(wide)
    error, scale = np.abs(got - wanted).astype(float), np.abs(wanted).astype(float)
    is_close = np.isfinite(error) & (error <= atol + rtol * scale)
    if equal_nan:
        is_close |= (got != got) & (wanted != wanted)
    if is_close.all():
        return None
    far = np.flatnonzero(~is_close)
    lines = [
        f"{len(far)} of {actual.size} elements are not close" if shape else "the values differ"
    ]
    for name, measure in (("absolute", error), ("relative", error / scale)):
        worst = far[measure[far].argmax()]
        index = tuple(map(int, np.unravel_index(unequal[worst], shape)))
        values = f"got {actual[index]!s}, expected {expected[index]!s}"
        if shape:
            lines.append(f"greatest {name} error {measure[worst]:.3g} at {index}: {values}")
        else:
            lines.append(f"{name} error {measure[worst]:.3g}: {values}")
    lines[0] += f" (rtol={rtol:g}, atol={atol:g})"
    return "\n  ".join(lines)
