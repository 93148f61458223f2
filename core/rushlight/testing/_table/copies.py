"""Rows for copies of views, and for copies in which a view's elements are replaced."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from rushlight.testing._table import reshaping, views
from rushlight.testing._table.row import ONCE, Array, Make, Row, Samples, call

_VIEWS = {row.name: row for row in (*views.ROWS, *reshaping.ROWS)}
_COPIED = (
    *("alias", "as_strided", "detach", "diagonal", "expand", "narrow", "permute", "select"),
    *("slice", "split", "split_with_sizes", "squeeze", "t", "transpose", "unbind", "unfold"),
    *("unsqueeze", "view"),
)


def _copying(view: Row) -> Row:
    """The view's first sample is enough, since its own row tries the rest."""

    def samples(make: Make) -> Samples:
        yield next(view.samples(make)).plainly()

    return Row(f"{view.name}_copy", view.reference, samples, dtypes=ONCE)


def _scattering(name: str, shape: tuple[int, ...], *args: Any) -> Row:
    show = _VIEWS[name].reference

    def reference(x: Array, src: Array, *args: Any) -> Array:
        result = x.copy()
        result.flat[show(np.arange(x.size).reshape(x.shape), *args)] = src
        return result

    def samples(make: Make) -> Samples:
        x = make(*shape)
        fitting = call(x, make(*show(x, *args).shape), *args)
        yield replace(fitting, is_plain=name == "as_strided")
        yield call(x, make(1), *args).raises(RuntimeError)

    return Row(f"{name}_scatter", reference, samples, dtypes=ONCE)


ROWS = [
    *[_copying(_VIEWS[name]) for name in _COPIED],
    _scattering("select", (3, 4), 1, -2),
    _scattering("slice", (3, 4), 1, 1, None, 2),
    _scattering("diagonal", (3, 4), 1),
    _scattering("as_strided", (3, 4), (2, 2), (1, 4), 2),
]
