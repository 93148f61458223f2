"""Rows for the kinds of dropout, whose masks follow the stream of plain dropout."""

from __future__ import annotations

import numpy as np

from rushlight.testing._table.losses import layer
from rushlight.testing._table.random import dropout
from rushlight.testing._table.row import ONCE, SUMMED, Array, Make, Reference, Row, Samples, call

_SELU_LIMIT = -1.0507009873554805 * 1.6732632423543772


def _kept(x: Array, p: float, dims: int) -> Array:
    """A mask that varies over the first ``dims`` dimensions."""
    return dropout(np.ones(x.shape[:dims] + (1,) * (x.ndim - dims)), p, True) != 0


def _zeroing(dims: int) -> Reference:
    return lambda x, p, train: x * _kept(x, p, dims) / (1 - p) if train else x


def _saturating(dims: int) -> Reference:
    def reference(x: Array, p: float, train: bool) -> Array:
        mean = p * _SELU_LIMIT
        variance = 1 - p + p * _SELU_LIMIT**2 - mean**2
        return (np.where(_kept(x, p, dims), x, _SELU_LIMIT) - mean) / variance**0.5 if train else x

    return reference


def _row(name: str, reference: Reference, *shape: int) -> Row:
    def samples(make: Make) -> Samples:
        yield from [call(make(*shape), 0.5, train).plainly() for train in (True, False)]
        yield call(make(*shape), 1.5, True).raises(ValueError if "." in name else RuntimeError)

    return layer(name, reference, samples, view=True)


def _in_place_row(name: str, reference: Reference) -> Row:
    def samples(make: Make) -> Samples:
        yield from [call(make(2, 4, 3), 0.5, train).plainly() for train in (True, False)]

    return Row(name, reference, samples, dtypes=ONCE, tolerance=SUMMED)


ROWS = [
    _in_place_row("dropout_", _zeroing(3)),
    _in_place_row("feature_dropout_", _zeroing(2)),
    _in_place_row("alpha_dropout_", _saturating(3)),
    _in_place_row("feature_alpha_dropout_", _saturating(2)),
    _row("feature_dropout", _zeroing(2), 2, 4, 3),
    _row("alpha_dropout", _saturating(3), 2, 4, 3),
    _row("feature_alpha_dropout", _saturating(2), 2, 4, 3),
    _row("nn.functional.dropout1d", _zeroing(1), 8, 3),
    _row("nn.functional.dropout2d", _zeroing(2), 2, 4, 1, 3),
    _row("nn.functional.dropout3d", _zeroing(1), 8, 1, 1, 3),
    _row("nn.functional.alpha_dropout", _saturating(3), 2, 4, 3),
    _row("nn.functional.feature_alpha_dropout", _saturating(2), 2, 4, 3),
]
