"""A module's state as a dictionary: saving it, loading it, and the hooks around both."""

from __future__ import annotations

import functools
import warnings
from collections import OrderedDict
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import rushlight
from rushlight.autograd._hooks import RemovableHandle, Table, register
from rushlight.nn.modules._hooks import Hook, _WrappedHook
from rushlight.nn.parameter import Parameter, is_lazy
from rushlight.tensors.tensor import Tensor

if TYPE_CHECKING:
    from rushlight.nn.modules.module import Module

_EXTRA_STATE_KEY_SUFFIX = "_extra_state"


class _IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not self.missing_keys and not self.unexpected_keys:
            return "<All keys matched successfully>"
        missing, unexpected = self
        return f"_IncompatibleKeys(missing_keys={missing}, unexpected_keys={unexpected})"


class Saving:
    """The part of Module that saves and loads."""

    _parameters: dict[str, Parameter | None]
    _buffers: dict[str, Tensor | None]
    if TYPE_CHECKING:  # libraries evaluate a module's annotations, and this name would be missing
        _modules: dict[str, Module | None]
    _non_persistent_buffers_set: set[str]
    _state_dict_pre_hooks: Table
    _state_dict_hooks: Table
    _load_state_dict_pre_hooks: Table
    _load_state_dict_post_hooks: Table
    #: Saved with the state, so that a class can tell which layout of it is being loaded.
    _version = 1

    def get_extra_state(self) -> Any:
        """A subclass defines this, and ``set_extra_state``, to save any object with its tensors."""
        raise RuntimeError(f"{type(self).__name__} does not define get_extra_state")

    def set_extra_state(self, state: Any) -> None:
        """Take back what ``get_extra_state`` gave."""
        raise RuntimeError(f"{type(self).__name__} does not define set_extra_state")

    def register_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Call ``hook(module, prefix, keep_vars)`` before this module's state is read."""
        return register("register_state_dict_pre_hook", self._state_dict_pre_hooks, hook)

    def register_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        """Call ``hook(module, state_dict, prefix, local_metadata)``, which may edit the state."""
        marked = functools.partial(hook)  # a bound method could not take the mark
        vars(marked)["_from_public_api"] = True
        return self._register_state_dict_hook(marked)

    def _register_state_dict_hook(self, hook: Hook) -> RemovableHandle:
        """Like ``register_state_dict_post_hook``, but the hook may return another dictionary."""
        return register("register_state_dict_post_hook", self._state_dict_hooks, hook)

    def register_load_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Before loading, call ``hook`` with the module and ``_load_from_state_dict``'s values."""
        return self._register_load_state_dict_pre_hook(hook, with_module=True)

    def _register_load_state_dict_pre_hook(
        self, hook: Hook, with_module: bool = False
    ) -> RemovableHandle:
        wrapped = _WrappedHook(hook, self if with_module else None) if callable(hook) else hook
        hooks = self._load_state_dict_pre_hooks
        return register("register_load_state_dict_pre_hook", hooks, wrapped)

    def register_load_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        """After loading, call ``hook(module, incompatible_keys)``, which may edit those lists."""
        hooks = self._load_state_dict_post_hooks
        return register("register_load_state_dict_post_hook", hooks, hook)

    def _own_state(self) -> dict[str, Tensor]:
        return {
            name: tensor
            for name, tensor in (self._parameters | self._buffers).items()
            if tensor is not None and name not in self._non_persistent_buffers_set
        }

    def state_dict(
        self, destination: dict[str, Any] | None = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """The parameters and persistent buffers by path, tied ones under each of their paths.

        The tensors share the module's memory. They are detached, unless ``keep_vars``.
        """
        if destination is None:
            destination = OrderedDict()
            vars(destination)["_metadata"] = OrderedDict()
        metadata = {"version": self._version}
        if hasattr(destination, "_metadata"):
            destination._metadata[prefix[:-1]] = metadata
        for hook in list(self._state_dict_pre_hooks.values()):
            hook(self, prefix, keep_vars)
        self._save_to_state_dict(destination, prefix, keep_vars)
        for name, child in self._modules.items():
            if child is not None:
                path = f"{prefix}{name}."
                child.state_dict(destination=destination, prefix=path, keep_vars=keep_vars)
        for hook in list(self._state_dict_hooks.values()):
            if (returned := hook(self, destination, prefix, metadata)) is not None:
                if getattr(hook, "_from_public_api", False):
                    raise RuntimeError("a state_dict post-hook must edit in place, and return None")
                destination = returned
        return destination

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        """Add this module's own tensors. A subclass may override it to save something else."""
        for name, tensor in self._own_state().items():
            destination[prefix + name] = tensor if keep_vars or is_lazy(tensor) else tensor.detach()
        if _defines(self, "get_extra_state"):
            destination[prefix + _EXTRA_STATE_KEY_SUFFIX] = self.get_extra_state()

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> _IncompatibleKeys:
        """Copy tensors into the parameters and buffers, and return the keys that did not match.

        With ``strict``, such keys are an error. With ``assign``, the module takes the given tensors
        themselves, with their devices and dtypes, in place of its own.
        """
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"load_state_dict: expected a mapping, got {type(state_dict).__name__}")
        metadata = getattr(state_dict, "_metadata", None) or {}
        keys = _IncompatibleKeys([], [])
        errors: list[str] = []

        def load(module: Saving, state: dict[str, Any], prefix: str) -> None:
            notes = {**metadata.get(prefix[:-1], {}), "assign_to_params_buffers": assign}
            module._load_from_state_dict(state, prefix, notes, True, *keys, errors)
            for name, child in module._modules.items():
                if child is not None:
                    path = f"{prefix}{name}."
                    load(child, {k: v for k, v in state.items() if k.startswith(path)}, path)
            for hook in list(module._load_state_dict_post_hooks.values()):
                if hook(module, keys) is not None:
                    raise AssertionError("a load_state_dict post-hook must return None")

        editable = OrderedDict(state_dict)
        vars(editable)["_metadata"] = metadata
        load(self, editable, "")
        mismatches = [
            f"{kind} key(s): {', '.join(map(repr, found))}"
            for kind, found in zip(("Missing", "Unexpected"), keys, strict=True)
            if strict and found
        ]
        if problems := mismatches + errors:
            heading = f"load_state_dict: the state does not fit {type(self).__name__}:"
            raise RuntimeError("\n  ".join([heading, *problems]))
        return keys

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Load this module's own tensors. A subclass may override it to read an older layout."""
        for hook in list(self._load_state_dict_pre_hooks.values()):
            hook(
                state_dict,
                prefix,
                local_metadata,
                strict,
                missing_keys,
                unexpected_keys,
                error_msgs,
            )
        own: dict[str, Any] = self._own_state()
        if _defines(self, "set_extra_state"):
            own[_EXTRA_STATE_KEY_SUFFIX] = None
        assign = local_metadata.get("assign_to_params_buffers", False)
        for name, tensor in own.items():
            if (key := prefix + name) not in state_dict:
                missing_keys += [key] if strict else []
            elif tensor is None:
                self.set_extra_state(state_dict[key])
            elif problem := _load_tensor(self, name, key, tensor, state_dict[key], assign):
                error_msgs.append(problem)
        for key in state_dict if strict else ():
            name, dot, _ = key.removeprefix(prefix).partition(".")
            if key.startswith(prefix) and name not in (self._modules if dot else own):
                unexpected_keys.append(key)


def _defines(module: Saving, method: str) -> bool:
    return getattr(type(module), method) is not getattr(Saving, method)


def _load_tensor(
    module: Saving, name: str, key: str, tensor: Tensor, source: Any, assign: bool
) -> str | None:
    """Load one tensor, or say why it cannot be."""
    if not isinstance(source, Tensor):
        return f"{key} must be a tensor, got {type(source).__name__}"
    if is_lazy(source):
        return None if is_lazy(tensor) else f"{key} was saved before it was initialized"
    if is_lazy(tensor):
        return f"{key} is uninitialized, and only a LazyModuleMixin takes its shape from a state"
    if (source.shape, tensor.shape) == ((1,), ()):  # how early checkpoints hold a scalar
        source = source[0]
    if source.shape != tensor.shape:
        return (
            f"size mismatch for {key}: the state has shape {tuple(source.shape)}, "
            f"and the module {tuple(tensor.shape)}"
        )
    try:
        if assign:
            setattr(module, name, _standing_for(tensor, source))
        else:
            _overwrite(key, tensor, source)
    except (RuntimeError, TypeError) as error:
        return f"{key} could not be loaded: {error}"
    return None


def _standing_for(tensor: Tensor, source: Tensor) -> Tensor:
    """``source``, as a parameter that is frozen or not if ``tensor`` is one."""
    if not isinstance(tensor, Parameter):
        return source
    parameter = source if isinstance(source, Parameter) else Parameter(source, False)
    return parameter.requires_grad_(tensor.requires_grad)


@rushlight.no_grad()
def _overwrite(key: str, tensor: Tensor, source: Tensor) -> None:
    if tensor.is_meta and not source.is_meta:
        warnings.warn(
            f"load_state_dict: {key} is on {tensor.device}, so copying to it keeps nothing; "
            "pass assign=True, or call to_empty first",
            stacklevel=1,
        )
    tensor.copy_(source)
