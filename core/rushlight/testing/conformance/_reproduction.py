"""Reducing a failing call to a small one, and writing it out as a script."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from rushlight.tensors.strides import dense_strides
from rushlight.testing._table.row import SEED, Array, Plain
from rushlight.testing.conformance import _oracle as oracle
from rushlight.testing.conformance._operands import Operand, instances, substitute, widened
from rushlight.testing.conformance._oracle import Mismatch
from rushlight.testing.conformance._trial import Form, Text, Trial, spell_call

_MOST_LITERALS = 40


def _halved(trial: Trial) -> Iterator[Trial]:
    """Trials in which every dimension of one size is cut to its first or its second half."""
    sample = trial.sample
    arrays = instances((sample.args, sample.kwargs), np.ndarray)
    for size in sorted({n for x in arrays for n in x.shape if n > 1}, reverse=True):
        for half in (slice(size // 2), slice(size // 2, None)):

            def cut(x: Array, size: int = size, half: slice = half) -> Array:
                return x[(*[half if n == size else slice(None) for n in x.shape], ...)]

            args, kwargs = substitute((sample.args, sample.kwargs), np.ndarray, cut)
            try:
                oracle.evaluate(trial.row, *substitute((args, kwargs), np.ndarray, widened))
            except (ValueError, IndexError):  # the arguments no longer suit each other
                continue
            yield replace(trial, sample=replace(sample, args=args, kwargs=kwargs))


def shrink(trial: Trial, error: Exception) -> tuple[Trial, Exception]:
    """Halve the inputs for as long as the call fails in the same way."""
    if trial.sample.error is None and trial.sample.test is None:
        for smaller in _halved(trial):
            try:
                smaller.run()
            except Exception as again:
                if type(again) is type(error):
                    return shrink(smaller, again)
    return trial, error


def _literal(memory: Array) -> str | None:
    values = memory.tolist()
    if memory.dtype == np.float32:
        values = [float(str(value)) for value in memory]  # the fewest digits that give it back
    if len(values) > 4 and len(set(map(repr, values))) == 1:
        return f"[{values[0]}] * {len(values)}"
    return str(values) if len(values) <= _MOST_LITERALS else None


def script(trial: Trial, error: Exception) -> list[str] | None:
    """Lines that fail as the trial did, unless that cannot be spelled out briefly."""
    arguments = trial.operands()
    assertion = error.assertion if isinstance(error, Mismatch) else None
    if (
        assertion == ""
        or trial.sample.error
        or trial.form is Form.OUT
        or instances(arguments, Plain)
    ):
        return None
    lines = []
    names: dict[Any, Text] = {}
    for position, x in enumerate(instances(arguments, Operand)):
        if (literal := _literal(x.memory)) is None:
            return None
        names[x] = Text(f"x{position}")
        options = f'dtype=rushlight.{x.memory.dtype}, device="{trial.device}"'
        made = f"rushlight.tensor({literal}, {options})"
        if assertion and f"memory{position}" in assertion:
            lines.append(f"memory{position} = {made}")
            made = f"memory{position}"
        if x.strides != dense_strides(x.shape) or len(x.memory) != math.prod(x.shape):
            made += f".as_strided({x.shape}, {x.strides}, {x.offset})"
        elif len(x.shape) != 1:
            made += f".view({x.shape})"
        lines.append(f"{names[x]} = {made}")
    if not trial.row.is_primitive:
        lines.append(f"rushlight.manual_seed({SEED})")
    spelled = spell_call(f"rushlight.{trial.path}", *substitute(arguments, Operand, names.get))
    lines += [f"result = {spelled}", *filter(None, [assertion])]
    imports = ["import numpy as np, rushlight" if assertion else "import rushlight"]
    if any(word in line for line in lines for word in ("nan", "inf")):
        imports.append("from math import inf, nan")
    return imports + lines
