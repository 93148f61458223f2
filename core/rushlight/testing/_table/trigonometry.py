"""Rows for the circular and hyperbolic functions."""

from __future__ import annotations

import numpy as np

from rushlight.testing._table.families import briefly, briefly_paired, real
from rushlight.testing._table.row import CLOSE, FLOATING, Row, Tolerance, call

# Each with the range in which it is smooth.
_FUNCTIONS = {
    "tan": (np.tan, -1.2, 1.2),
    "asin": (np.arcsin, -0.9, 0.9),
    "acos": (np.arccos, -0.9, 0.9),
    "atan": (np.arctan, -3, 3),
    "sinh": (np.sinh, -3, 3),
    "cosh": (np.cosh, -3, 3),
    "asinh": (np.arcsinh, -3, 3),
    "acosh": (np.arccosh, 1.1, 5),
    "atanh": (np.arctanh, -0.9, 0.9),
    "deg2rad": (np.deg2rad, -3, 3),
    "rad2deg": (np.rad2deg, -3, 3),
}

ROWS = [
    *[
        Row(name, real(reference), briefly(low, high), tolerance=CLOSE)
        for name, (reference, low, high) in _FUNCTIONS.items()
    ],
    Row(
        "sinc",
        real(np.sinc),
        lambda make: [call(make(3, 5)), call(make.of([0, 1e-3, 0.25, 1, 100])).plainly()],
        tolerance=Tolerance(4, floor=1),
    ),
    Row("hypot", np.hypot, briefly_paired(), accepts=FLOATING, tolerance=CLOSE),
]
