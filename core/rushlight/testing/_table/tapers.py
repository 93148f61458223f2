"""Rows for the window functions."""

from __future__ import annotations

import numpy as np

from rushlight.testing._table.families import cast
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


ROWS = [
    _row("hann", np.hanning),
    _row("hamming", np.hamming),
    _row("blackman", np.blackman),
    _row("bartlett", np.bartlett),
    _row("kaiser", np.kaiser, 5.0),
]
