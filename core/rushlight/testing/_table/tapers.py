"""Rows for the window functions."""

from __future__ import annotations

from typing import Any

import numpy as np

from rushlight.testing._table.families import cast, from_scipy
from rushlight.testing._table.row import (
    ONCE,
    SUMMED,
    Array,
    DType,
    Make,
    Reference,
    Row,
    Samples,
    call,
)


def _row(name: str, symmetric: Reference, *options: float) -> Row:
    def samples(make: Make) -> Samples:
        where = {"dtype": make.dtype, "device": make.device}
        for length, periodic in ((6, True), (5, False), (1, True), (0, False)):
            yield call(length, periodic, *options, **where)
        yield call(-1, **where).raises(RuntimeError)

    def reference(length: int, periodic: bool, *options: float, dtype: DType) -> Array:
        return cast(symmetric(length + (periodic and length > 1), *options)[:length], dtype)

    return Row(f"{name}_window", reference, samples, dtypes=ONCE, tolerance=SUMMED)


def _signal(name: str, **parameters: Any) -> Row:
    def samples(make: Make) -> Samples:
        where = {"dtype": make.dtype, "device": make.device}
        for length, sym in ((6, False), (5, True), (1, False), (0, True)):
            yield call(length, sym=sym, **parameters, **where)
        yield call(-1, **parameters, **where).raises(ValueError)

    def reference(length: int, dtype: DType, **given: Any) -> Array:
        return cast(from_scipy("signal.windows", name)(length, **given), dtype)

    return Row(f"signal.windows.{name}", reference, samples, dtypes=ONCE, tolerance=SUMMED)


ROWS = [
    _row("hann", np.hanning),
    _row("hamming", np.hamming),
    _row("blackman", np.blackman),
    _row("bartlett", np.bartlett),
    _row("kaiser", np.kaiser, 5.0),
    *map(_signal, ("bartlett", "blackman", "cosine", "hamming", "hann", "nuttall")),
    _signal("exponential", tau=2.5),
    _signal("gaussian", std=1.5),
    _signal("general_cosine", a=[0.5, 0.3, 0.2]),
    _signal("general_hamming", alpha=0.7),
    _signal("kaiser", beta=5.0),
]
