"""Module: a function, with the tree of parameters, buffers and submodules that it uses."""

from __future__ import annotations

import textwrap
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Self, TypeVar

import rushlight
from rushlight.nn.modules._members import Members, drop_copies
from rushlight.nn.parameter import Parameter
from rushlight.ops.conversion import parse_to
from rushlight.tensors.tensor import Tensor

__all__ = ["Module"]

_Module = TypeVar("_Module", bound="Module")

#: The dictionaries that hold a module's members, and what each may hold besides None.
#: ``_modules`` joins them below, once its class exists.
_TABLES: dict[str, type] = {"_parameters": Parameter, "_buffers": Tensor}


class _IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not self.missing_keys and not self.unexpected_keys:
            return "<All keys matched successfully>"
        missing, unexpected = self
        return f"_IncompatibleKeys(missing_keys={missing}, unexpected_keys={unexpected})"


def _join(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


class Module:
    """The base of every layer and model.

    A subclass calls ``super().__init__()``, assigns its parameters and submodules to attributes,
    and defines ``forward``. Calling the module runs ``forward``.
    """

    training: bool
    _parameters: dict[str, Parameter | None]
    _buffers: dict[str, Tensor | None]
    _modules: dict[str, Module | None]
    _non_persistent_buffers_set: set[str]
    #: Saved with the state, so that a class can tell which layout of it is being loaded.
    _version = 1

    def __init__(self) -> None:
        for table in _TABLES:
            Members.install(self, table)
        vars(self).update(training=True, _non_persistent_buffers_set=set())

    def _forward_unimplemented(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define forward")

    forward: Callable[..., Any] = _forward_unimplemented

    def __call__(self, /, *args: Any, **kwargs: Any) -> Tensor | Any:
        return self.forward(*args, **kwargs)

    # Members

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Add a parameter. None reserves the name, and is left out of every listing."""
        self._check_member("_parameters", name, param)
        if param is not None and not param.is_leaf:
            raise ValueError(f"the parameter {name!r} has a history; compute it in forward instead")
        self._parameters[name] = param

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add a tensor that moves with the module but is not trained; saved, if ``persistent``."""
        self._check_member("_buffers", name, tensor)
        self._buffers[name] = tensor
        if persistent:
            self._non_persistent_buffers_set.discard(name)
        else:
            self._non_persistent_buffers_set.add(name)

    def add_module(self, name: str, module: Module | None) -> None:
        """Add a child."""
        self._check_member("_modules", name, module)
        self._modules[name] = module

    def register_module(self, name: str, module: Module | None) -> None:
        """The same as ``add_module``."""
        self.add_module(name, module)

    def _check_member(self, table: str, name: str, value: object) -> None:
        if not isinstance(name, str):
            raise TypeError(f"a member's name must be a string, got {type(name).__name__}")
        self._check_assignable(table, name, value)
        if not name or "." in name:
            raise KeyError(f"a member's name cannot be empty or contain a dot, got {name!r}")
        if name not in vars(self)[table] and hasattr(self, name):
            raise KeyError(f"attribute {name!r} already exists in {type(self).__name__}")

    def _check_assignable(self, table: str, name: str, value: object) -> None:
        owner, kind = type(self).__name__, _TABLES[table]
        if table not in vars(self):
            raise AttributeError(f"{owner} must call super().__init__() before it assigns {name!r}")
        if value is not None and not isinstance(value, kind):
            raise TypeError(
                f"{owner}.{name} must be a {kind.__name__} or None, got {type(value).__name__}"
            )

    def _table_of(self, name: str) -> str | None:
        for table in _TABLES:
            if name in vars(self).get(table, ()):
                return table
        return None

    def __getattr__(self, name: str) -> Any:
        if table := self._table_of(name):
            return vars(self)[table][name]
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        """A parameter or a module becomes a member. Any other value keeps the name's kind."""
        table = held_in = self._table_of(name)
        if isinstance(value, Parameter):
            table = "_parameters"
        elif isinstance(value, Module) and held_in != "_parameters":
            table = "_modules"
        if table is None:
            if name in _TABLES:
                drop_copies(vars(self), name)
            elif name == "__dict__":  # another module's, whose copies nothing would update here
                drop_copies(value, *_TABLES)
            super().__setattr__(name, value)
            return
        self._check_assignable(table, name, value)
        if held_in not in (None, table):
            Module.__delattr__(self, name)
        vars(self).pop(name, None)
        if table == "_parameters":
            self.register_parameter(name, value)
        else:
            vars(self)[table][name] = value

    def __delattr__(self, name: str) -> None:
        if table := self._table_of(name):
            del vars(self)[table][name]
            self._non_persistent_buffers_set.discard(name)
        else:
            super().__delattr__(name)

    def __dir__(self) -> list[str]:
        members = [name for table in _TABLES for name in vars(self).get(table, ())]
        return sorted(name for name in {*super().__dir__(), *members} if not name[:1].isdigit())

    def __getstate__(self) -> dict[str, Any]:
        state = dict(vars(self))
        drop_copies(state, *_TABLES)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        drop_copies(vars(self), *_TABLES)
        vars(self).update(state)
        for table in _TABLES:
            if type(state.get(table)) is dict:  # a shallow copy goes on sharing the original's
                Members.install(self, table, state[table])

    # Walking the tree

    def get_submodule(self, target: str) -> Module:
        """The module at a dotted path such as "blocks.0.norm". The empty path is this one."""
        module = self
        for name in target.split(".") if target else ():
            child = getattr(module, name, None)
            if not isinstance(child, Module):
                raise AttributeError(
                    f"get_submodule({target!r}): {module._get_name()} has no submodule {name!r}"
                )
            module = child
        return module

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """The direct submodules with their names, each once."""
        return _distinct(self._modules.items())

    def children(self) -> Iterator[Module]:
        """The direct submodules, each once."""
        return (child for _, child in self.named_children())

    def named_modules(
        self, memo: set[Module] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """This module and all below it, parents first, with their paths; but none in ``memo``."""
        memo = set() if memo is None else memo
        if self in memo:
            return
        if remove_duplicate:
            memo.add(self)
        yield prefix, self
        for name, child in self._modules.items():
            if child is not None:
                yield from child.named_modules(memo, _join(prefix, name), remove_duplicate)

    def modules(self, remove_duplicate: bool = True) -> Iterator[Module]:
        """This module and all below it, parents first."""
        return (module for _, module in self.named_modules(remove_duplicate=remove_duplicate))

    def _named_tensors(
        self, table: str, prefix: str, recurse: bool, remove_duplicate: bool
    ) -> Iterator[tuple[str, Any]]:
        owners = self.named_modules(None, prefix, remove_duplicate) if recurse else [(prefix, self)]
        found = (
            (_join(path, name), tensor)
            for path, module in owners
            for name, tensor in getattr(module, table).items()
            if tensor is not None
        )
        return _distinct(found) if remove_duplicate else found

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """The parameters with their paths. By default a tied one comes once, under its first."""
        return self._named_tensors("_parameters", prefix, recurse, remove_duplicate)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """Each parameter once: what an optimizer is given."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """The buffers with their paths. By default a tied one comes once, under its first."""
        return self._named_tensors("_buffers", prefix, recurse, remove_duplicate)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """Each buffer once."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Call ``fn`` on every module of the tree, children first."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    # Training

    def train(self, mode: bool = True) -> Self:
        """Set ``training`` throughout the tree, which layers such as dropout act on."""
        if not isinstance(mode, bool):
            raise ValueError(f"train: mode must be a bool, got {mode!r}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """``train(False)``."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Thaw or freeze every parameter."""
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop every parameter's gradient, or else fill it with zeros."""
        for parameter in self.parameters():
            gradient = parameter.grad
            if gradient is None:
                continue
            if set_to_none:
                parameter.grad = None
            else:
                (gradient.detach_() if gradient.requires_grad else gradient).zero_()

    # Devices and dtypes

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Put ``fn`` of each tensor in its place.

        A parameter stays the same object, so that ties and optimizers still refer to it.
        """
        if recurse:
            for child in self.children():
                child._apply(fn)
        with rushlight.no_grad():
            for _, parameter in _distinct(self._parameters.items()):
                data = fn(parameter)
                gradient = parameter.grad
                if gradient is not None:
                    gradient.data = fn(gradient)
                parameter.data = data
        for name, buffer in self._buffers.items():
            if buffer is not None:
                vars(self).pop(name, None)  # a copy that came with another module's __dict__
                self._buffers[name] = fn(buffer)
        return self

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Move or convert the parameters and buffers in place, given arguments as ``Tensor.to``.

        A dtype applies to floating-point tensors only, and a memory format to 4-D and 5-D ones.
        """
        device, dtype, copy, format = parse_to(*args, **kwargs)
        if copy:
            raise RuntimeError("Module.to: copy is not accepted; use copy.deepcopy on the module")
        if dtype is not None and not (dtype.is_floating_point or dtype.is_complex):
            raise TypeError(f"Module.to: the dtype must be floating point or complex, got {dtype}")

        def convert(tensor: Tensor) -> Tensor:
            try:
                return tensor.to(
                    device,
                    dtype if tensor.is_floating_point() or tensor.is_complex() else None,
                    memory_format=format if tensor.ndim in (4, 5) else None,
                )
            except NotImplementedError as error:
                if tensor.is_meta:
                    raise NotImplementedError(f"Module.to: {error}; use to_empty") from None
                raise

        return _convert(self, convert)

    def to_empty(self, *, device: rushlight.device | str | None, recurse: bool = True) -> Self:
        """Give the parameters and buffers new, unset memory on a device: the way off meta."""
        return _convert(self, lambda tensor: rushlight.empty_like(tensor, device=device), recurse)

    def cpu(self) -> Self:
        """Move the parameters and buffers to the CPU."""
        return Module.to(self, "cpu")

    def float(self) -> Self:
        """Convert the floating-point parameters and buffers to float32."""
        return _cast(self, rushlight.float32)

    def double(self) -> Self:
        """Convert the floating-point parameters and buffers to float64."""
        return _cast(self, rushlight.float64)

    def half(self) -> Self:
        """Convert the floating-point parameters and buffers to float16."""
        return _cast(self, rushlight.float16)

    def bfloat16(self) -> Self:
        """Convert the floating-point parameters and buffers to bfloat16."""
        return _cast(self, rushlight.bfloat16)

    # Saving and loading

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
        if hasattr(destination, "_metadata"):
            destination._metadata[prefix[:-1]] = {"version": self._version}
        self._save_to_state_dict(destination, prefix, keep_vars)
        for name, child in self._modules.items():
            if child is not None:
                path = f"{prefix}{name}."
                child.state_dict(destination=destination, prefix=path, keep_vars=keep_vars)
        return destination

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        """Add this module's own tensors. A subclass may override it to save something else."""
        for name, tensor in self._own_state().items():
            destination[prefix + name] = tensor if keep_vars else tensor.detach()

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> _IncompatibleKeys:
        """Copy tensors into the parameters and buffers, and return the keys that did not match.

        With ``strict``, such keys are an error. With ``assign``, the module takes the given tensors
        themselves, with their devices and dtypes, in place of its own.
        """
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"load_state_dict: expected a mapping, got {type(state_dict).__name__}")
        metadata = getattr(state_dict, "_metadata", {})
        keys = _IncompatibleKeys([], [])
        errors: list[str] = []

        def load(module: Module, state: Mapping[str, Any], prefix: str) -> None:
            own = {key: value for key, value in state.items() if key.startswith(prefix)}
            notes = {**metadata.get(prefix[:-1], {}), "assign_to_params_buffers": assign}
            module._load_from_state_dict(own, prefix, notes, True, *keys, errors)
            for name, child in module._modules.items():
                if child is not None:
                    load(child, own, f"{prefix}{name}.")

        load(self, state_dict, "")
        mismatches = [
            f"{kind} key(s): {', '.join(map(repr, found))}"
            for kind, found in zip(("Missing", "Unexpected"), keys, strict=True)
            if strict and found
        ]
        if problems := mismatches + errors:
            heading = f"load_state_dict: the state does not fit {self._get_name()}:"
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
        own, assign = self._own_state(), local_metadata.get("assign_to_params_buffers", False)
        for name, tensor in own.items():
            key = prefix + name
            if key not in state_dict:
                missing_keys += [key] if strict else []
                continue
            source = state_dict[key]
            if not isinstance(source, Tensor):
                error_msgs.append(f"{key} must be a tensor, got {type(source).__name__}")
            elif source.shape != tensor.shape:
                error_msgs.append(
                    f"size mismatch for {key}: the state has shape {tuple(source.shape)}, "
                    f"and the module {tuple(tensor.shape)}"
                )
            else:
                try:
                    if assign:
                        setattr(self, name, _standing_for(tensor, source))
                    else:
                        _overwrite(key, tensor, source)
                except (RuntimeError, TypeError) as error:
                    error_msgs.append(f"{key} could not be loaded: {error}")
        for key in state_dict if strict else ():
            name, dot, _ = key.removeprefix(prefix).partition(".")
            if key.startswith(prefix) and name not in (self._modules if dot else own):
                unexpected_keys.append(key)

    # Printing

    def _get_name(self) -> str:
        return type(self).__name__

    def extra_repr(self) -> str:
        """The settings to print between the parentheses. A subclass overrides it."""
        return ""

    def _child_reprs(self) -> list[str]:
        return [f"({name}): {child!r}" for name, child in self._modules.items()]

    def __repr__(self) -> str:
        settings, children = self.extra_repr(), self._child_reprs()
        if not children and "\n" not in settings:
            return f"{self._get_name()}({settings})"
        body = "\n".join([settings, *children] if settings else children)
        return f"{self._get_name()}(\n{textwrap.indent(body, '  ')}\n)"


_TABLES["_modules"] = Module


def _distinct(named: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    """The pairs whose member is not None and has not come before."""
    seen: dict[int, object] = {id(None): None}  # holding the members keeps their ids their own
    for name, member in named:
        if id(member) not in seen:
            seen[id(member)] = member
            yield name, member


def _convert(module: _Module, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> _Module:
    """``_apply``, converting each buffer only once so that tied ones stay tied."""
    done = {id(buffer): (buffer, fn(buffer)) for buffer in module.buffers(recurse)}

    def convert(tensor: Tensor) -> Tensor:
        return done[id(tensor)][1] if id(tensor) in done else fn(tensor)

    # Many overrides of _apply take only the function.
    return module._apply(convert) if recurse else module._apply(convert, recurse=False)


def _cast(module: _Module, dtype: rushlight.dtype) -> _Module:
    return _convert(module, lambda x: x.to(dtype) if x.is_floating_point() else x)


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
