"""Rows for padding."""

from __future__ import annotations

import numpy as np

from rushlight.tensors import dtypes
from rushlight.tensors.strides import Shape
from rushlight.testing._table.row import Array, Row
from rushlight.testing._table.views import cases

_MODES = {"replicate": "edge", "circular": "wrap"}


def _pad(x: Array, pad: Shape, mode: str = "constant", value: float = 0) -> Array:
    pairs = np.reshape([*pad, *[0] * (2 * x.ndim - len(pad))], (-1, 2))[::-1]
    options = {"constant_values": value} if mode == "constant" else {}
    grown = np.pad(x, pairs.clip(0), _MODES.get(mode, mode), **options)  # type: ignore[call-overload]
    return grown[tuple([slice(max(-before, 0), min(after, 0) or None) for before, after in pairs])]


ROWS = [
    Row(
        "constant_pad_nd",
        lambda x, pad, value=0: _pad(x, pad, "constant", value),
        cases(
            ((2, 3), (1, 2), 1),
            ((3, 3), (-1, 2, 1, -2)),
            ((3,), (-1, 0)),
            ((3,), (1,), RuntimeError),
            ((3,), (-2, -2), RuntimeError),
        ),
    ),
    Row(
        "nn.functional.pad",
        _pad,
        cases(
            ((2, 3), (1, 2)),
            ((1, 3, 4), (3, -1, 1, 2), "reflect"),
            ((2, 3), (4, 1), "replicate"),
            ((1, 2, 3), (3, 1, 0, 1), "circular"),
            ((2, 3), (3, 0), "reflect", RuntimeError),
            ((2, 3), (4, 0), "circular", RuntimeError),
            ((3,), (1, 1), "replicate", NotImplementedError),
        ),
        dtypes=(dtypes.uint8, dtypes.float32, dtypes.float64),
    ),
]
