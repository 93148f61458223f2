"""One call of an operator, in one form and layout, and all that must hold after it."""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import rushlight
from rushlight.tensors import devices, dtypes, host
from rushlight.tensors.runtime import device_types
from rushlight.tensors.tensor import Tensor
from rushlight.testing._table.row import SEED, Array, Plain, Row, Sample
from rushlight.testing.conformance import _oracle as oracle
from rushlight.testing.conformance._operands import (
    Layout,
    Operand,
    download,
    instances,
    substitute,
    widened,
)
from rushlight.testing.conformance._oracle import Bound, Mismatch

_Errors = type[Exception] | tuple[type[Exception], ...]


class Form(enum.Enum):
    FUNCTION = "function"
    METHOD = "method"
    IN_PLACE = "in place"
    OUT = "out="


@dataclass(frozen=True)
class Trial:
    row: Row
    sample: Sample
    device: devices.device
    layout: Layout = Layout.CONTIGUOUS
    form: Form = Form.FUNCTION

    @property
    def path(self) -> str:
        if self.form in (Form.METHOD, Form.IN_PLACE):
            return f"Tensor.{self.row.name}" + "_" * (self.form is Form.IN_PLACE)
        return self.row.path

    @property
    def holds_data(self) -> bool:
        return device_types[self.device.type].runtime.holds_data

    @property
    def writes(self) -> bool:
        return self.row.writes or self.form is Form.IN_PLACE

    def __str__(self) -> str:
        def describe(x: Array) -> Text:
            return Text(f"{x.dtype}{list(x.shape)}")

        arguments = substitute((self.sample.args, self.sample.kwargs), np.ndarray, describe)
        notes = [self.layout.value] * (self.layout is not Layout.CONTIGUOUS)
        notes += ["with out="] * (self.form is Form.OUT)
        return ", ".join([spell_call(self.path.removeprefix("ops."), *arguments), *notes])

    def operands(self) -> Any:
        """The positional and the keyword arguments, with each array made an ``Operand``."""
        made: list[Operand] = []

        def lay_out(array: Array) -> Operand:
            made.append(Operand.of(array, self.layout, is_first=not made))
            return made[-1]

        return substitute((self.sample.args, self.sample.kwargs), np.ndarray, lay_out)

    def invoke(self, args: Any, kwargs: dict[str, Any]) -> Any:
        args, kwargs = substitute((args, kwargs), Plain, lambda plain: plain.array)
        rushlight.manual_seed(SEED)
        returned = operator.attrgetter(self.path)(rushlight)(*args, **kwargs)
        # A device that queues its work reports a bad index only now.
        device_types[self.device.type].runtime.synchronize(self.device.index or 0)
        return returned.int_repr() if getattr(returned, "is_quantized", False) else returned

    def run(self) -> None:
        """Raise ``Mismatch``, or whatever the device raises, unless all is well."""
        arguments = self.operands()
        placed = {x: x.upload(self.device) for x in instances(arguments, Operand)}
        args, kwargs = substitute(arguments, Operand, lambda x: placed[x][0])
        if self.sample.error is not None:
            return _expect(self.sample.error, lambda: self.invoke(args, kwargs))
        wide = {x: x.view(widened(x.memory)) for x in placed}
        expected = oracle.evaluate(self.row, *substitute(arguments, Operand, wide.__getitem__))
        if isinstance(expected, Plain):
            if self.form is not Form.OUT:
                oracle.compare_plain(self.invoke(args, kwargs), expected.array)
            return None
        kinds = [oracle.result_dtype(self.sample, each) for each in expected]
        targets: list[Operand] = []
        if self.writes:
            targets = list(placed)[: len(expected)]
            if self.form is Form.IN_PLACE and not _can_store(targets[0], expected[0], kinds[0]):
                return _expect(RuntimeError, lambda: self.invoke(args, kwargs))
            kinds = [host.dtype_of(target.memory) for target in targets]
        elif self.form is Form.OUT:
            blanks = [np.ones(x.shape, k._numpy) for x, k in zip(expected, kinds, strict=True)]
            targets = [Operand.of(blank, self.layout) for blank in blanks]
            placed |= {target: target.upload(self.device) for target in targets}
            outs = tuple([placed[target][0] for target in targets])
            kwargs["out"] = outs if len(outs) > 1 else outs[0]

        returned = self.invoke(args, kwargs)
        written = [placed[target][0] for target in targets]
        results = written if returned is None else as_results(returned)
        if len(results) != len(expected):
            raise Mismatch(f"there are {len(results)} results, not {len(expected)}")
        if any(map(operator.is_not, results, written)):
            raise Mismatch("the result is not the tensor that was to be written")
        for slot, (result, want, kind) in enumerate(zip(results, expected, kinds, strict=True)):
            subject = f"result[{slot}]" if isinstance(returned, tuple) else "result"
            self._compare(subject, result, want, kind)
            if not targets and self.row.view is not None and want.size:
                viewed = [x for x in wide if self.row.view and np.may_share_memory(wide[x], want)]
                shared = [x for x in placed if placed[x][1]._storage is result._storage]
                if shared != viewed:
                    raise Mismatch(f"{subject} must {'' if viewed else 'not '}be a view")
        if self.holds_data:
            for position, (operand, (_, whole)) in enumerate(placed.items()):
                _compare_memory(position, operand, whole, is_target=operand in targets)
        return None

    def _compare(self, subject: str, result: Any, want: Array, dtype: dtypes.dtype) -> None:
        oracle.compare_description(subject, result, want.shape, dtype, self.device)
        if not self.holds_data:
            return
        if self.sample.test is None:
            allowed = oracle.bound(self.sample.tolerance or self.row.tolerance, dtype)
            oracle.compare_values(subject, result, want, allowed)
        elif not self.sample.test(values := download(result)):
            raise Mismatch(f"{subject} fails its test; it starts with {values.flat[:4]}")


def as_results(returned: Any) -> list[Any]:
    return list(returned) if isinstance(returned, tuple) else [returned]


def _can_store(target: Operand, result: Array, dtype: dtypes.dtype) -> bool:
    fits = dtype._category <= host.dtype_of(target.memory)._category
    return fits and target.shape == result.shape and not target.is_expanded


def _expect(errors: _Errors, action: Callable[[], Any]) -> None:
    try:
        action()
    except errors as error:
        if is_missing_kernel(error):
            raise
    else:
        kind = errors[0] if isinstance(errors, tuple) else errors
        raise Mismatch(f"the call must raise {kind.__name__}, but returned")


def is_missing_kernel(error: BaseException) -> bool:
    return isinstance(error, NotImplementedError) and "device has no kernel" in str(error)


def _compare_memory(position: int, operand: Operand, whole: Tensor, is_target: bool) -> None:
    """An input must be as it was, and so must the gaps between the elements of an output."""
    written = np.zeros(operand.memory.shape, bool)
    operand.view(written)[...] = is_target
    if not is_target and download(whole).tobytes() == operand.memory.tobytes():
        return
    try:
        unchanged = np.ma.array(widened(operand.memory), mask=written)
        oracle.compare_values(f"memory{position}", whole, unchanged, Bound())
    except Mismatch as change:
        what = "wrote outside its output" if is_target else "changed an input"
        raise Mismatch(f"it {what}: {change}", change.assertion) from None


class Text(str):
    """Source code, which appears in a list of arguments without quotes."""

    def __repr__(self) -> str:
        return str(self)


def spell_call(function: str, args: Any, kwargs: dict[str, Any]) -> str:
    arguments = substitute((args, kwargs), dtypes.dtype, lambda x: Text(f"rushlight.{x._name}"))
    args, kwargs = substitute(arguments, devices.device, lambda x: Text(f'"{x}"'))
    listed = [*map(repr, args), *[f"{name}={value!r}" for name, value in kwargs.items()]]
    return f"{function}({', '.join(listed)})"
