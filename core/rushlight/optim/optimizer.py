"""What every optimizer has: groups of parameters with their options, and state for each."""

from __future__ import annotations

import copy
import functools
import warnings
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from rushlight.autograd import set_grad_enabled
from rushlight.autograd._hooks import RemovableHandle, Table, register
from rushlight.dispatch.profiling import profiling, span
from rushlight.tensors.tensor import Tensor

__all__ = ["Optimizer", "register_optimizer_step_post_hook", "register_optimizer_step_pre_hook"]

ParamsT: TypeAlias = Iterable[Tensor] | Iterable[dict[str, Any]] | Iterable[tuple[str, Tensor]]
StateDict: TypeAlias = dict[str, Any]
Hook: TypeAlias = Callable[..., Any]

_global_optimizer_pre_hooks: Table = OrderedDict()
_global_optimizer_post_hooks: Table = OrderedDict()
_HOOK_TABLES = [
    f"_optimizer_{event}_{when}_hooks"
    for event in ("step", "state_dict", "load_state_dict")
    for when in ("pre", "post")
]


def register_optimizer_step_pre_hook(hook: Hook) -> RemovableHandle:
    """As ``Optimizer.register_step_pre_hook``, for every optimizer, and ahead of its own hooks."""
    return register("register_optimizer_step_pre_hook", _global_optimizer_pre_hooks, hook)


def register_optimizer_step_post_hook(hook: Hook) -> RemovableHandle:
    """As ``Optimizer.register_step_post_hook``, for every optimizer, and after its own hooks."""
    return register("register_optimizer_step_post_hook", _global_optimizer_post_hooks, hook)


class _Required:
    def __repr__(self) -> str:
        return "<required parameter>"


#: In ``defaults``, marks an option that every group must give for itself.
required = _Required()


class Optimizer:
    """The base of all optimizers. A subclass passes its options as ``defaults``, and adds ``step``.

    ``params`` yields tensors, ``(name, tensor)`` pairs, or groups. A group is a dict that holds
    either of those under "params", beside any options in which it departs from ``defaults``.
    """

    _optimizer_step_pre_hooks: Table
    _optimizer_step_post_hooks: Table
    _optimizer_state_dict_pre_hooks: Table
    _optimizer_state_dict_post_hooks: Table
    _optimizer_load_state_dict_pre_hooks: Table
    _optimizer_load_state_dict_post_hooks: Table

    #: The entries of a parameter's state, beside "step", that loading leaves as they were saved.
    _HOST_SCALARS: tuple[str, ...] = ()
    _in_hooked_step = False

    def __init__(self, params: ParamsT, defaults: dict[str, Any]) -> None:
        if isinstance(params, Tensor):
            raise TypeError(
                f"{type(self).__name__}: params must be an iterable of tensors or of dicts; "
                "put a lone tensor in a list"
            )
        self.defaults = defaults
        self._opt_called = False  # a scheduler warns if it is stepped first
        self._patch_step_function()
        self.state: defaultdict[Tensor, Any] = defaultdict(dict)
        self.param_groups: list[dict[str, Any]] = []
        given: list[Any] = list(params)
        if not given:
            raise ValueError(f"{type(self).__name__}: got an empty parameter list")
        for group in given if isinstance(given[0], dict) else [{"params": given}]:
            self.add_param_group(group)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Optimize more parameters. The dict is completed from ``defaults``, and kept."""
        if not isinstance(param_group, dict):
            raise TypeError(f"add_param_group: expected a dict, got {type(param_group).__name__}")
        params, names = _split_names(param_group["params"])
        for param in params:
            if not isinstance(param, Tensor):
                raise TypeError(f"only tensors can be optimized, got {type(param).__name__}")
            if not (param.is_leaf or self.defaults.get("differentiable") or _retains_grad(param)):
                raise ValueError(
                    "a non-leaf tensor cannot be optimized, since it gets no grad; "
                    "use tensor.detach().requires_grad_()"
                )
        for option, default in self.defaults.items():
            if default is required and option not in param_group:
                raise ValueError(f"the parameter group lacks the required option {option!r}")
        is_named = bool(names) or "param_names" in param_group
        if any(("param_names" in group) != is_named for group in self.param_groups):
            raise ValueError("either every parameter group must have names, or none")
        if not set(params).isdisjoint(_parameters(self)):
            raise ValueError("a parameter cannot be in more than one parameter group")
        if len(set(params)) < len(params):
            message = "the group has duplicate parameters, and each step will update them twice"
            warnings.warn(message, stacklevel=3)
        param_group["params"] = params
        if names:
            param_group["param_names"] = names
        for option, default in self.defaults.items():
            param_group.setdefault(option, default)
        self.param_groups.append(param_group)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update each parameter that has a gradient.

        ``closure`` is called first, to compute the loss and the gradients; its result is returned.
        """
        raise NotImplementedError(f"{type(self).__name__} does not define step")

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop the parameters' gradients, or else fill those that exist with zeros."""
        for param in _parameters(self):
            if set_to_none:
                param.grad = None
            elif (grad := param.grad) is not None:
                (grad.requires_grad_(False) if grad.is_leaf else grad.detach_()).zero_()

    def state_dict(self) -> StateDict:
        """The "state" and the "param_groups", with each parameter replaced by its number.

        The state is not copied, so later steps change it.
        """
        for hook in tuple(self._optimizer_state_dict_pre_hooks.values()):
            hook(self)
        numbers = {param: number for number, param in enumerate(_parameters(self))}
        packed = {
            "state": {
                numbers[key] if isinstance(key, Tensor) else key: value
                for key, value in self.state.items()
            },
            "param_groups": [
                _options(group) | {"params": [numbers[param] for param in group["params"]]}
                for group in self.param_groups
            ],
        }
        return _filtered(self, packed, self._optimizer_state_dict_post_hooks)

    def load_state_dict(self, state_dict: StateDict) -> None:
        """Take the options and the state from what ``state_dict`` returned.

        Parameters are matched by their order. Their state moves to their device and dtype.
        """
        state_dict = _filtered(self, state_dict.copy(), self._optimizer_load_state_dict_pre_hooks)
        groups = copy.deepcopy(state_dict["param_groups"])
        saved, own = ([len(x["params"]) for x in each] for each in (groups, self.param_groups))
        if saved != own:
            raise ValueError(
                f"load_state_dict: the saved parameter groups have the sizes {saved}, "
                f"but this optimizer's have {own}"
            )
        params: dict[Any, Tensor] = {}
        for group, current in zip(groups, self.param_groups, strict=True):
            params.update(zip(group["params"], current["params"], strict=True))
            group["params"] = current["params"]
            if "param_names" in current:
                group.setdefault("param_names", current["param_names"])
        state: defaultdict[Any, Any] = defaultdict(dict)
        for key, value in state_dict["state"].items():
            if key in params:
                state[params[key]] = _moved(value, params[key], ("step", *self._HOST_SCALARS))
            else:
                state[key] = value
        self.__setstate__({"state": state, "param_groups": groups})
        for hook in tuple(self._optimizer_load_state_dict_post_hooks.values()):
            hook(self)

    def register_step_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Call ``hook(optimizer, args, kwargs)`` before a step. It may return a new such pair."""
        return _register(self, "step_pre", hook)

    def register_step_post_hook(self, hook: Hook) -> RemovableHandle:
        """Call ``hook(optimizer, args, kwargs)`` after each step."""
        return _register(self, "step_post", hook)

    def register_state_dict_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call ``hook(optimizer)`` as ``state_dict`` begins."""
        return _register(self, "state_dict_pre", hook, prepend)

    def register_state_dict_post_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Let ``hook(optimizer, state_dict)`` edit what is saved, or return a replacement."""
        return _register(self, "state_dict_post", hook, prepend)

    def register_load_state_dict_pre_hook(
        self, hook: Hook, prepend: bool = False
    ) -> RemovableHandle:
        """Let ``hook(optimizer, state_dict)`` edit what is loaded, or return a replacement."""
        return _register(self, "load_state_dict_pre", hook, prepend)

    def register_load_state_dict_post_hook(
        self, hook: Hook, prepend: bool = False
    ) -> RemovableHandle:
        """Call ``hook(optimizer)`` as ``load_state_dict`` ends."""
        return _register(self, "load_state_dict_post", hook, prepend)

    @staticmethod
    def profile_hook_step(func: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap a ``step`` in the hooks. They run once, even if it calls a base class's ``step``."""

        @functools.wraps(func)
        def step(self: Optimizer, *args: Any, **kwargs: Any) -> Any:
            self._opt_called = True
            if (
                profiling.listener is not None
                or self._optimizer_step_pre_hooks
                or self._optimizer_step_post_hooks
                or _global_optimizer_pre_hooks
                or _global_optimizer_post_hooks
            ) and not self._in_hooked_step:
                with span(f"Optimizer.step#{type(self).__name__}.step"):
                    return _hooked_step(self, func, (self, *args), kwargs)
            return func(self, *args, **kwargs)

        return step

    def _patch_step_function(self) -> None:
        # Not in __init_subclass__: wrappers of other optimizers inherit without calling __init__.
        for table in _HOOK_TABLES:
            vars(self).setdefault(table, OrderedDict())
        kind: Any = type(self)
        if not getattr(kind.step, "hooked", False):
            kind.step = self.profile_hook_step(kind.step)
            kind.step.hooked = True

    def _accelerator_graph_capture_health_check(self) -> None:
        """Subclasses call this before a step. No device captures graphs, so nothing is amiss."""

    _cuda_graph_capture_health_check = _accelerator_graph_capture_health_check

    def __getstate__(self) -> dict[str, Any]:
        return {"defaults": self.defaults, "state": self.state, "param_groups": self.param_groups}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._patch_step_function()

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__} ("]
        for number, group in enumerate(self.param_groups):
            lines.append("\n" * bool(number) + f"Parameter Group {number}")
            lines += [f"    {option}: {group[option]}" for option in sorted(_options(group))]
        return "\n".join([*lines, ")"])


def _parameters(optimizer: Optimizer) -> list[Tensor]:
    return [param for group in optimizer.param_groups for param in group["params"]]


def _use_grad_for_differentiable(step: Callable[..., Any]) -> Callable[..., Any]:
    """For a subclass's ``step``: grad mode is on only if the optimizer is ``differentiable``."""

    @functools.wraps(step)
    def wrapped(self: Optimizer, *args: Any, **kwargs: Any) -> Any:
        with set_grad_enabled(bool(self.defaults.get("differentiable"))):
            return step(self, *args, **kwargs)

    return wrapped


def _register(optimizer: Optimizer, event: str, hook: Hook, first: bool = False) -> RemovableHandle:
    table = getattr(optimizer, f"_optimizer_{event}_hooks")
    handle = register(f"register_{event}_hook", table, hook)
    table.move_to_end(handle.id, last=not first)
    return handle


def _hooked_step(optimizer: Optimizer, step: Hook, args: Any, kwargs: dict[str, Any]) -> Any:
    for hook in (
        *_global_optimizer_pre_hooks.values(),
        *optimizer._optimizer_step_pre_hooks.values(),
    ):
        if (changed := hook(optimizer, args, kwargs)) is not None:
            if not isinstance(changed, tuple) or len(changed) != 2:
                raise RuntimeError(
                    f"a step pre-hook must return None or (args, kwargs), got {changed!r}"
                )
            args, kwargs = changed
    optimizer._in_hooked_step = True
    try:
        result = step(*args, **kwargs)
    finally:
        optimizer._in_hooked_step = False
    for hook in (
        *optimizer._optimizer_step_post_hooks.values(),
        *_global_optimizer_post_hooks.values(),
    ):
        hook(optimizer, args, kwargs)
    return result


def _filtered(optimizer: Optimizer, state_dict: StateDict, hooks: Table) -> StateDict:
    for hook in tuple(hooks.values()):
        if (replacement := hook(optimizer, state_dict)) is not None:
            state_dict = replacement
    return state_dict


def _options(group: dict[str, Any]) -> dict[str, Any]:
    return {option: value for option, value in group.items() if option != "params"}


def _retains_grad(tensor: Tensor) -> bool:
    return bool(getattr(tensor, "retains_grad", False))


def _split_names(given: Any) -> tuple[list[Any], list[str]]:
    """A group's parameters, and their names if they came with any."""
    if isinstance(given, set):
        raise TypeError("parameters must come in a fixed order, which a set lacks; use a list")
    entries = [given] if isinstance(given, Tensor) else list(given)
    names = [entry[0] for entry in entries if isinstance(entry, tuple)]
    if names and len(names) < len(entries):
        raise ValueError("either every parameter must have a name, or none")
    return [entry[1] for entry in entries] if names else entries, names


def _moved(value: Any, param: Tensor, kept: tuple[str, ...]) -> Any:
    """Saved state, with its tensors made to suit the parameter, save those that are ``kept``."""
    if isinstance(value, Tensor):
        dtype = param.dtype if param.is_floating_point() else value.dtype
        return value.to(device=param.device, dtype=dtype)
    if isinstance(value, dict):
        return {key: x if key in kept else _moved(x, param, kept) for key, x in value.items()}
    if type(value) in (list, tuple, set, deque):
        items = [_moved(item, param, kept) for item in value]
        return deque(items, value.maxlen) if isinstance(value, deque) else type(value)(items)
    return value
