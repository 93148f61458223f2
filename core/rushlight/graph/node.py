"""One step of a graph, and the nested arguments through which steps refer to each other."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

if TYPE_CHECKING:
    from rushlight.graph.graph import Graph

Target = Callable[..., Any] | str
Argument = Any

#: The functions that are called for what they do, and not for what they return.
_side_effectful: set[Any] = set()
_WRITING = frozenset(
    f"__{name}__"
    for name in "setitem delitem iadd isub imul itruediv ifloordiv imod ipow imatmul "  # noqa: SIM905
    "iand ior ixor ilshift irshift".split()
)
_EFFECTS = frozenset({"backward", "register_hook", "retain_grad", "print", "setattr"})
_EFFECT_PREFIXES = ("_assert", "_check", "_record_function")


def has_side_effect(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a function whose calls dead-code elimination must keep."""
    _side_effectful.add(fn)
    return fn


def _refuse(self: object, *args: Any, **kwargs: Any) -> NoReturn:
    raise TypeError("a node's arguments cannot be changed in place; assign to its args or kwargs")


class immutable_list(list[Any]):
    """A list among a node's arguments. Changing it would leave ``users`` out of date."""

    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (list(self),)


class immutable_dict(dict[Any, Any]):
    """As ``immutable_list``, for keyword arguments and other dictionaries."""

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self),)


_NO_KEYWORDS = immutable_dict()
_CONTAINERS = (tuple, list, dict, slice)


def _rebuilt(like: Any, items: list[Any]) -> Any:
    """A tuple of the same class."""
    return tuple(items) if like.__class__ is tuple else getattr(like, "_make", type(like))(items)


def _frozen(value: Any, nodes: dict[Node, None]) -> Any:
    """A container whose lists and dicts cannot be changed. ``nodes`` gains those that are in it."""
    if isinstance(value, dict):
        return immutable_dict(zip(value, _frozen(tuple(value.values()), nodes), strict=True))
    if isinstance(value, slice):
        return slice(*_frozen((value.start, value.stop, value.step), nodes))
    items = list(value)
    for index, item in enumerate(items):
        if isinstance(item, Node):
            nodes[item] = None
        elif isinstance(item, _CONTAINERS):
            items[index] = _frozen(item, nodes)
    return immutable_list(items) if isinstance(value, list) else _rebuilt(value, items)


def map_aggregate(a: Any, fn: Callable[[Any], Any]) -> Any:
    """Apply a function to each leaf in a structure of tuples, lists, dicts and slices."""
    if not isinstance(a, _CONTAINERS):
        return fn(a)
    if isinstance(a, dict):
        return {key: map_aggregate(item, fn) for key, item in a.items()}
    if isinstance(a, slice):
        return slice(*map_aggregate((a.start, a.stop, a.step), fn))
    items = [map_aggregate(item, fn) for item in a]
    return items if isinstance(a, list) else _rebuilt(a, items)


def map_arg(a: Any, fn: Callable[[Node], Any]) -> Any:
    """Apply a function to each node in a structure of tuples, lists, dicts and slices."""
    return map_aggregate(a, lambda leaf: fn(leaf) if isinstance(leaf, Node) else leaf)


def leaves_of(value: Any) -> list[Any]:
    """What ``map_aggregate`` would apply its function to."""
    if not isinstance(value, _CONTAINERS):
        return [value]
    if isinstance(value, slice):
        value = value.start, value.stop, value.step
    items = value.values() if isinstance(value, dict) else value
    return [leaf for item in items for leaf in leaves_of(item)]


class Node:
    """One step. ``op`` says what ``target`` is:

    ``placeholder``, an input's name; ``get_attr`` and ``call_module``, a dotted path from the
    module; ``call_function``, a function; ``call_method``, the name of a method of the first
    argument; ``output``, nothing: it returns its one argument.
    """

    def __init__(
        self,
        graph: Graph,
        name: str,
        op: str,
        target: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        return_type: Any = None,
    ) -> None:
        self.graph, self.name, self.op, self.target = graph, name, op, target
        self.type = return_type
        self.meta: dict[str, Any] = {}
        #: The nodes that take this one as an argument, as an ordered set.
        self.users: dict[Node, None] = {}
        self._inputs: dict[Node, None] = {}
        self._prev = self._next = self
        self._erased = False
        self._assign(args, kwargs)

    def _assign(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        inputs: dict[Node, None] = {}
        self._args: tuple[Any, ...] = _frozen(tuple(args), inputs)
        self._kwargs: dict[str, Any] = _frozen(kwargs, inputs) if kwargs else _NO_KEYWORDS
        for node in self._inputs:
            if node not in inputs:
                del node.users[self]
        for node in inputs:
            node.users[self] = None
        self._inputs = inputs

    @property
    def args(self) -> tuple[Any, ...]:
        return self._args

    @args.setter
    def args(self, args: tuple[Any, ...]) -> None:
        self._assign(args, self._kwargs)

    @property
    def kwargs(self) -> dict[str, Any]:
        return self._kwargs

    @kwargs.setter
    def kwargs(self, kwargs: dict[str, Any]) -> None:
        self._assign(self._args, kwargs)

    @property
    def all_input_nodes(self) -> list[Node]:
        return list(self._inputs)

    @property
    def stack_trace(self) -> str | None:
        """The lines of the program that made this node, if they were recorded."""
        return self.meta.get("stack_trace")

    @stack_trace.setter
    def stack_trace(self, trace: str | None) -> None:
        self.meta["stack_trace"] = trace

    def update_arg(self, idx: int, arg: Any) -> None:
        args = list(self._args)
        args[idx] = arg
        self.args = tuple(args)

    def insert_arg(self, idx: int, arg: Any) -> None:
        self.args = (*self._args[:idx], arg, *self._args[idx:])

    def update_kwarg(self, key: str, arg: Any) -> None:
        self.kwargs = {**self._kwargs, key: arg}

    def replace_input_with(self, old_input: Node, new_input: Any) -> None:
        both = self._args, self._kwargs
        self._assign(*map_arg(both, lambda node: new_input if node is old_input else node))

    def replace_all_uses_with(
        self,
        replace_with: Node,
        delete_user_cb: Callable[[Node], bool] | None = None,
        *,
        propagate_meta: bool = False,
    ) -> list[Node]:
        """Give the users another argument in this node's place, and list those that changed.

        A user for which ``delete_user_cb`` is false stays as it is.
        """
        if propagate_meta:
            replace_with.meta.update(self.meta)
        changed = [user for user in self.users if delete_user_cb is None or delete_user_cb(user)]
        for user in changed:
            user.replace_input_with(self, replace_with)
        return changed

    # The order

    @property
    def next(self) -> Node:
        return self._next

    @property
    def prev(self) -> Node:
        return self._prev

    def _unlink(self) -> None:
        """It keeps its own links, so that a loop which stands on it can go on."""
        self._prev._next, self._next._prev = self._next, self._prev

    def prepend(self, x: Node) -> None:
        """Move a node to just before this one."""
        if x.graph is not self.graph:
            raise RuntimeError(f"{x} cannot be moved next to {self}, which is in another graph")
        if self._erased or x._erased:
            raise RuntimeError(f"{x} cannot be put next to {self}: one of them has been erased")
        if x is not self:
            x._unlink()
            x._prev, x._next = self._prev, self
            self._prev._next = self._prev = x

    def append(self, x: Node) -> None:
        """Move a node to just after this one."""
        self._next.prepend(x)

    def is_impure(self, impure_random: bool = True) -> bool:
        """Whether it matters even if its result is not used: it writes, raises or draws."""
        target = self.target
        if self.op == "call_module":
            owner = self.graph.owning_module
            module = None if owner is None else owner.get_submodule(target)
            return bool(getattr(module, "_is_impure", getattr(module, "inplace", False)))
        if self.op not in ("call_function", "call_method"):
            return self.op != "get_attr"
        if (declared := getattr(target, "has_effects", None)) is not None:
            draws = impure_random and "generator" in target.schema.positions
            return bool(declared or draws) or target in _side_effectful
        name = target if isinstance(target, str) else getattr(target, "__name__", "")
        if getattr(target, "__module__", None) == "_operator":
            return f"__{name}__" in _WRITING
        return (
            (name.endswith("_") and not name.endswith("__"))
            or name in _WRITING
            or name in _EFFECTS
            or name.startswith(_EFFECT_PREFIXES)
            or (impure_random and name.startswith("rand"))
            or self._kwargs.get("out") is not None
            or self._kwargs.get("inplace") is True
            or target in _side_effectful
        )

    def __repr__(self) -> str:
        return self.name

    def format_node(self) -> str:
        if self.op == "output":
            return f"return {self._args[0]}"
        result = f"{self.name}: {self.meta['impl']}" if "impl" in self.meta else self.name
        if self.op == "placeholder":
            return result
        if self.op == "get_attr":
            return f"{result} = self.{self.target}"
        shown = [*map(repr, self._args), *(f"{k}={v!r}" for k, v in self._kwargs.items())]
        if self.op == "call_method":
            callee = f"{shown.pop(0)}.{self.target}"
        elif self.op == "call_module":
            callee = f"self.{self.target}"
        else:
            callee = getattr(self.target, "__qualname__", None) or str(self.target)
        return f"{result} = {callee}({', '.join(shown)})"
