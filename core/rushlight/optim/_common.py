"""What the built-in optimizers share: the frame of a step, scalars of state, checks of options."""

from __future__ import annotations

import functools
import operator
import struct
from collections.abc import Callable
from typing import Any

from rushlight.autograd import enable_grad, no_grad
from rushlight.dispatch import deferral
from rushlight.dispatch.keys import SPARSE
from rushlight.dispatch.operator import Operator
from rushlight.ops.complex_parts import real_numbers
from rushlight.ops.creation import empty_like, full
from rushlight.ops.updates import formulas
from rushlight.optim.optimizer import Optimizer
from rushlight.tensors import dtypes
from rushlight.tensors.devices import CPU
from rushlight.tensors.tensor import Tensor

Group = dict[str, Any]
State = dict[str, Any]
#: A rule of ``ops.updates``, and the scalars that follow the gradient among its arguments.
Update = tuple[Operator, tuple[Any, ...]]

_FLOAT32 = struct.Struct("f")
# What a saved group means by leaving out an option that is newer than it.
_IMPLIED = {
    **dict.fromkeys(["amsgrad", "capturable", "centered", "decoupled_weight_decay"], False),
    **dict.fromkeys(["differentiable", "maximize", "nesterov"], False),
    "foreach": None,
    "fused": None,
    "momentum": 0,
}


class Checked(Optimizer):
    """An optimizer that checks its constructor's arguments."""

    def _checked(self, arguments: dict[str, Any], *non_negative: str) -> Group:
        """The defaults, from a constructor's ``locals()``.

        ``foreach``, ``fused`` and ``capturable`` are hints, which change nothing.
        """
        options = {k: v for k, v in arguments.items() if k not in ("self", "params", "__class__")}
        for option in non_negative:
            value = self._as_float(option, options[option])
            self._require(value >= 0, f"{option} must be >= 0, got {value}")
        if "betas" in options:
            betas = [self._as_float("each of betas", beta) for beta in options["betas"]]
            valid = len(betas) == 2 and all(0 <= beta < 1 for beta in betas)
            self._require(valid, f"betas must be two numbers in [0, 1), got {betas}")
        for rival in ("foreach", "differentiable"):
            if options.get("fused") and options.get(rival):
                name = type(self).__name__
                raise RuntimeError(f"{name}: give fused=True or {rival}=True, not both")
        return options

    def _as_float(self, option: str, value: Any) -> float:
        if isinstance(value, Tensor):
            count = value.numel()
            self._require(count == 1, f"a tensor {option} must have one element, got {count}")
            return float(value.item())
        if not hasattr(value, "__float__"):
            raise TypeError(f"{type(self).__name__}: {option} must be a number, got {value!r}")
        return float(value)

    def _require(self, condition: Any, message: str) -> None:
        if not condition:
            raise ValueError(f"{type(self).__name__}: {message}")


class Builtin(Checked):
    """An optimizer whose step updates one group after another."""

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure is not None:
            with enable_grad():
                loss = closure()
        for group in self.param_groups:
            with enable_grad() if group.get("differentiable") else no_grad():
                # Each rule is one kernel already, so under compile it has nothing to wait for.
                deferral.eagerly(self._update_group, group)
        return loss

    def _update_group(self, group: Group) -> None:
        raise NotImplementedError

    def _update_sparsely(self, param: Tensor, grad: Tensor, group: Group) -> None:
        raise RuntimeError(
            f"{type(self).__name__} does not support sparse gradients, got {grad.layout}; use "
            "SparseAdam, SGD or Adagrad"
        )

    def _check_no_decay(self, group: Group) -> None:
        if group["weight_decay"]:
            raise RuntimeError(
                f"{type(self).__name__}: weight_decay would change every element, so it is not "
                "compatible with sparse gradients"
            )

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for group in self.param_groups:
            for option in _IMPLIED.keys() & self.defaults.keys():
                group.setdefault(option, _IMPLIED[option])
            for saved in filter(None, map(self.state.get, group["params"])):
                for name in saved.keys() & {"step", *self._HOST_SCALARS}:
                    # Old checkpoints hold a number, and fused optimizers' a tensor on the device.
                    if not (isinstance(saved[name], Tensor) and saved[name].is_cpu):
                        saved[name] = host_scalar(float(saved[name]))


class Elementwise(Builtin):
    """An optimizer that counts each parameter's steps, and updates it with one fused rule."""

    #: The entries of the state that have the parameter's shape, in the order of the rule.
    _BUFFERS: tuple[str, ...] = ()

    def _buffer_names(self, group: Group) -> tuple[str, ...]:
        return self._BUFFERS

    def _initial_values(self, group: Group) -> dict[str, Any]:
        """What the entries of the state start at, where that is not zero."""
        return {}

    def _plan_update(self, group: Group, count: float, state: State) -> Update:
        """Step number ``count``. Only a class with ``_HOST_SCALARS`` may use the state."""
        raise NotImplementedError

    def _initial_state(self, param: Tensor, group: Group) -> State:
        start = self._initial_values(group)
        state = {name: host_scalar(start.get(name, 0.0)) for name in ("step", *self._HOST_SCALARS)}
        for name in self._buffer_names(group):
            state[name] = empty_like(param)
            real_numbers(state[name]).fill_(start.get(name, 0))
        return state

    def _update_group(self, group: Group) -> None:
        states, last_count = self.state, None
        fetch = operator.itemgetter("step", *self._buffer_names(group))
        for param in group["params"]:
            if (grad := param.grad) is None:
                continue
            if SPARSE in grad._impl.keys:
                self._update_sparsely(param, grad, group)
                continue
            state = states[param]
            if not state:
                state.update(self._initial_state(param, group))
            step, *buffers = fetch(state)
            count = advance(step)
            if count != last_count:  # a parameter lags behind if it has ever lacked a gradient
                last_count = None if self._HOST_SCALARS else count
                rule, scalars = self._plan_update(group, count, state)
                run = runner(rule, group)
            run(param, *buffers, grad, *scalars)


def runner(rule: Operator, group: Group) -> Callable[..., Any]:
    return functools.partial(_recorded, rule) if group.get("differentiable") else rule.call


def update_entries(
    run: Callable[..., Any], targets: list[Tensor], grad: Tensor, *scalars: Any
) -> None:
    """Apply a rule to those elements of a parameter and its state that a sparse gradient names."""
    grad = grad.to_sparse().coalesce()
    places = tuple(grad.indices()) or (None,)
    parts = [target[places] for target in targets]
    if grad._nnz():
        run(*parts, grad.values(), *scalars)
        for target, part in zip(targets, parts, strict=True):
            target[places] = part


def _recorded(rule: Operator, *args: Any) -> None:
    """Apply a rule operator by operator, on copies, since its backward reads the old values."""
    args = tuple(map(real_numbers, args))
    targets = args[: len(rule.schema.written)]
    results = formulas[rule](*[each.clone() for each in targets], *args[len(targets) :])
    for target, result in zip(targets, results if len(targets) > 1 else [results], strict=True):
        target.copy_(result)


def numbers(group: Group, *names: str) -> list[Any]:
    """Options as floats, with pairs spread out. A differentiable group keeps tensors as such."""
    found = []
    for name in names:
        value = group[name]
        if type(value) is float:
            found.append(value)
        elif isinstance(value, (tuple, list)):
            found += [_number(each, group) for each in value]
        else:
            found.append(_number(value, group))
    return found


def _number(value: Any, group: Group) -> Any:
    if isinstance(value, Tensor) and value.requires_grad and group.get("differentiable"):
        return value.reshape(())
    return float(value)


def objective(group: Group) -> tuple[Any, bool]:
    """The ``weight_decay`` and ``maximize`` of a rule."""
    decay = _number(group["weight_decay"], group)
    return decay if decay or isinstance(decay, Tensor) else None, bool(group["maximize"])


def adam_terms(group: Group, lr: Any, beta1: Any, beta2: Any) -> tuple[Any, ...]:
    """The scalars with which the rules of Adam's family begin."""
    (decay, maximize), shrink = objective(group), 1.0
    if decay is not None and group["decoupled_weight_decay"]:
        decay, shrink = None, 1 - lr * decay
    return decay, maximize, shrink, 1 - beta1, beta2, 1 - beta2


def zero_state(param: Tensor) -> Tensor:
    """Zeros that are laid out like the parameter, so that an update reads both in one order."""
    return empty_like(param).zero_()


def host_scalar(value: float | Tensor) -> Tensor:
    """A number in a parameter's state, such as "step": a 0-dim CPU tensor, whatever its device."""
    if isinstance(value, Tensor):
        return value.clone()
    return full((), value, dtype=dtypes.widened(dtypes.get_default_dtype()), device=CPU)


def read(scalar: Tensor) -> Any:
    """The number in a host scalar; or the tensor, if a differentiable step gave it a history."""
    return scalar if scalar.requires_grad else scalar.item()


def assign(state: State, name: str, value: float | Tensor) -> Any:
    """Set a host scalar, and read it back as it was rounded."""
    if isinstance(value, Tensor) or state[name].requires_grad:
        state[name] = host_scalar(value)
    else:
        state[name].fill_(value)
    return read(state[name])


def advance(count: Tensor) -> float:
    """Add one to a step count, and return it."""
    impl = count._impl
    if impl.dtype is not dtypes.float32 or impl.device is not CPU or impl.numel != 1:
        return float(count.add_(1))
    # Straight through host memory: 0.3 µs, where the two operators take 1.5.
    buffer, start = count._storage.buffer, count._offset * _FLOAT32.size
    value: float = _FLOAT32.unpack_from(buffer, start)[0] + 1
    _FLOAT32.pack_into(buffer, start, value)
    return value
