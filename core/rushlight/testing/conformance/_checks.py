"""Turning the operator table into a list of checks for one device."""

from __future__ import annotations

import abc
import contextlib
import difflib
import functools
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

import rushlight
from rushlight.dispatch.backend import OmittedOperatorError
from rushlight.dispatch.fallback import FallbackWarning
from rushlight.ops import _declare
from rushlight.tensors import devices, host
from rushlight.tensors.dtypes import QUANTIZED, float32, float64
from rushlight.tensors.runtime import Runtime, device_types, resolve
from rushlight.testing._table import ROWS
from rushlight.testing._table.row import DType, Make, Row, Sample
from rushlight.testing.conformance import _gradients, _reproduction, _runtime
from rushlight.testing.conformance._operands import Layout, instances
from rushlight.testing.conformance._oracle import Mismatch
from rushlight.testing.conformance._trial import Form, Trial

# Enough to show that each kind of kernel runs on, and allocates on, the index that it is given.
_ON_EVERY_INDEX = ("prims.copy_", "prims.full", "prims.add", "prims.sum", "prims.matmul")


@contextlib.contextmanager
def isolated() -> Iterator[None]:
    """Run in the default modes, without the expected warnings, and put the generator back."""
    state, dtype = dict(vars(rushlight.default_generator)), rushlight.get_default_dtype()
    with warnings.catch_warnings(), np.errstate(all="ignore"), rushlight.enable_grad():
        warnings.simplefilter("ignore", FallbackWarning)
        warnings.filterwarnings("ignore", category=RuntimeWarning, module=r"numpy|.*\._table")
        try:
            if dtype is not float32:
                rushlight.set_default_dtype(float32)
            yield
        finally:
            vars(rushlight.default_generator).update(state)
            if dtype is not rushlight.get_default_dtype():
                rushlight.set_default_dtype(dtype)


@dataclass(frozen=True)
class Failure:
    check: Check
    error: Exception
    trial: Trial | None = None
    is_gradient: bool = False

    def __str__(self) -> str:
        text = str(self.error)
        if not isinstance(self.error, Mismatch):
            text = f"{type(self.error).__name__}: {text}"
        return text if self.trial is None else f"{self.trial}: {text}"

    def explain(self) -> str:
        """What is wrong, for the smallest input that shows it, and then code that shows it."""
        failure, code = self, None
        if self.trial is not None and not self.is_gradient:
            with isolated():
                trial, error = _reproduction.shrink(self.trial, self.error)
                failure, code = (
                    replace(self, trial=trial, error=error),
                    _reproduction.script(trial, error),
                )
        lines = code or self.check.script()
        return "\n".join([str(failure), "", *[f"    {line}" for line in lines]])


@dataclass(frozen=True)
class Check(abc.ABC):
    """One test. Calling it raises ``AssertionError`` if it fails; ``str`` gives its name.

    A call that needs a library operator which the device omits is passed over, and ``omitted``
    then has that operator's name.
    """

    device: devices.device
    omitted: set[str] = field(default_factory=set, init=False, compare=False)

    def __call__(self) -> None:
        if (failure := self.run()) is not None:
            raise AssertionError(failure.explain()) from failure.error

    @abc.abstractmethod
    def run(self) -> Failure | None:
        """The first thing that goes wrong."""

    @abc.abstractmethod
    def _selection(self) -> str:
        """The arguments of ``checks``, after the device, that include this check."""

    def script(self) -> list[str]:
        return [
            "import rushlight",
            "from rushlight.testing import conformance",
            f'for check in conformance.checks("{self.device}", {self._selection()}):',
            "    check()",
        ]


@dataclass(frozen=True)
class RuntimeCheck(Check):
    test: Callable[[Runtime, int], None]

    def __str__(self) -> str:
        return f"runtime.{self.test.__name__}{_suffix(self.device)}"

    def _selection(self) -> str:
        return '["runtime"]'

    def run(self) -> Failure | None:
        try:
            self.test(device_types[self.device.type].runtime, self.device.index or 0)
        except Exception as error:
            return Failure(self, error)
        return None


@dataclass(frozen=True)
class OperatorCheck(Check):
    row: Row
    dtype: DType

    def __str__(self) -> str:
        return f"{self.row.name}-{self.dtype._name}{_suffix(self.device)}"

    def _selection(self) -> str:
        return f'["{self.row.name}"], [rushlight.{self.dtype._name}]'

    @property
    def _is_thorough(self) -> bool:
        return self.row.is_primitive or self.dtype is float32

    def run(self) -> Failure | None:
        with isolated():
            for trial, gradients in self._steps():
                try:
                    trial.run() if gradients is None else gradients(trial)
                except OmittedOperatorError as error:
                    self.omitted.add(str(error).partition(":")[0])
                except Exception as error:
                    return Failure(self, error, trial, is_gradient=gradients is not None)
        return None

    def _steps(self) -> Iterator[tuple[Trial, Callable[[Trial], None] | None]]:
        row, make = self.row, Make(self.row.name, self.dtype, self.device, self._is_thorough)
        trials = [Trial(row, x, self.device) for x in row.samples(make) if self._can_run(x)]
        if self.dtype not in row.accepts:
            for trial in trials[:1]:
                yield replace(trial, sample=trial.sample.raises((RuntimeError, TypeError))), None
            return
        for trial in (*trials, *self._variants(trials)):
            yield trial, None
        if not row.differentiable or not self.dtype._is_inexact:
            return
        smooth = [trial for trial in trials if _gradients.suits(trial.sample)]
        # The second order needs float64 to be tested sharply.
        sharpest = float64 if float64 in device_types[self.device.type].dtypes else float32
        gradients = functools.partial(_gradients.run, second_order=self.dtype.to_real() is sharpest)
        for trial in smooth if self.dtype.to_real() in (float32, float64) else smooth[:1]:
            yield trial, gradients
        if self._is_thorough and smooth and not smooth[0].sample.is_plain:
            yield replace(smooth[0], layout=Layout.STRIDED), _gradients.run
            if Form.IN_PLACE in self._forms(smooth[0].sample):
                yield replace(smooth[0], form=Form.IN_PLACE), _gradients.run

    def _can_run(self, sample: Sample) -> bool:
        loaded, arguments = device_types[self.device.type], (sample.args, sample.kwargs)
        needed = {
            *map(host.dtype_of, instances(arguments, np.ndarray)),
            *instances(arguments, DType),
        }
        needed = {QUANTIZED.get(each, each) for each in needed}
        has_dtypes = (needed | {sample.dtype or float32}) <= loaded.dtypes
        return has_dtypes and (loaded.runtime.holds_data or not sample.needs_data)

    def _forms(self, sample: Sample) -> list[Form]:
        name, forms = self.row.name, []
        overloads = _declare.functions.get(name)
        quantizes = any(each in QUANTIZED for each in instances(sample.args, DType))
        if overloads and not (overloads[0].schema.returns_view or self.row.writes or quantizes):
            forms.append(Form.OUT)
        if sample.args and isinstance(sample.args[0], np.ndarray):
            if name in _declare.methods and self.row.path == name:
                forms.append(Form.METHOD)
            if f"{name}_" in _declare.methods:
                forms.append(Form.IN_PLACE)
        return forms

    def _variants(self, trials: list[Trial]) -> Iterator[Trial]:
        """Each new pattern of strides may cost a compilation, so the other dtypes get few."""
        varied = [x for x in trials if x.sample.error is None and not x.sample.is_plain]
        for position, trial in enumerate(varied):
            forms = self._forms(trial.sample)
            if Form.IN_PLACE in forms and (self._is_thorough or position == 0):
                yield replace(trial, form=Form.IN_PLACE)
            if self._is_thorough and instances(
                (trial.sample.args, trial.sample.kwargs), np.ndarray
            ):
                yield replace(trial, layout=Layout.TRANSPOSED)
                yield replace(trial, layout=Layout.STRIDED)
            if self._is_thorough and position == 0:
                yield from [replace(trial, layout=Layout.STRIDED, form=form) for form in forms]


def _suffix(device: devices.device) -> str:
    return f"-{device}" if device.index else ""


def checks(
    device: str, names: Sequence[str] = (), dtypes: Sequence[DType] | None = None
) -> list[Check]:
    """The kit's checks for a device: the runtime, then the primitives, then the other operators.

    ``names`` picks operators, such as ``add`` and ``prims.exp``; ``prims`` is all the primitives,
    and ``runtime`` is no operator. ``dtypes`` picks among those that the device declares. A device
    that is named without an index has its other indices checked briefly too.
    """
    named = devices.device(device)
    loaded = device_types[named.type]
    known = ["runtime", "prims", *[row.name for row in ROWS]]
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(name, known)
            raise ValueError(f"conformance: there is no operator {name!r}; the closest are {close}")
    if undeclared := [dtype for dtype in dtypes or () if dtype not in loaded.dtypes]:
        raise ValueError(f"conformance: the {named.type} device does not declare {undeclared}")

    first, others = resolve(named), []
    if named.index is None and loaded.runtime.indexed:
        every = [devices.device(named.type, index) for index in range(loaded.runtime.count())]
        others = [each for each in every if each is not first]
    found: list[Check] = [
        RuntimeCheck(each, test)
        for each in (first, *others)
        for test in _runtime.tests(loaded.runtime)
    ]
    for row in ROWS:
        is_picked = not names or row.name in names or (row.is_primitive and "prims" in names)
        if is_picked and (loaded.runtime.holds_data or not row.needs_data):
            picked = [x for x in row.dtypes if x in (loaded.dtypes if dtypes is None else dtypes)]
            found += [OperatorCheck(first, row, dtype) for dtype in picked]
            if row.name in _ON_EVERY_INDEX and float32 in picked:
                found += [OperatorCheck(each, row, float32) for each in others]
    return found
