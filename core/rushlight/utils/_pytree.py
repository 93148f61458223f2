"""Trees of tuples, lists, dicts and registered classes, taken apart and put together again."""

from __future__ import annotations

from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

Context = Any
PyTree = Any
IsLeaf = Callable[[Any], bool] | None


class NodeDef(NamedTuple):
    flatten_fn: Callable[[Any], tuple[Iterable[Any], Context]]
    unflatten_fn: Callable[[Iterable[Any], Context], Any]


@dataclass(frozen=True)
class MappingKey:
    key: Any


def _dict_flatten(tree: dict[Any, Any]) -> tuple[list[Any], Context]:
    return list(tree.values()), list(tree)


def _dict_flatten_with_keys(tree: dict[Any, Any]) -> tuple[list[tuple[MappingKey, Any]], Context]:
    return [(MappingKey(key), value) for key, value in tree.items()], list(tree)


def _dict_unflatten(values: Iterable[Any], context: Context) -> dict[Any, Any]:
    return dict(zip(context, values, strict=True))


def _remake(values: Iterable[Any], kind: Any) -> Any:
    return getattr(kind, "_make", kind)(list(values))


_SEQUENCE = NodeDef(lambda tree: (tree, type(tree)), _remake)
SUPPORTED_NODES: dict[Any, NodeDef] = {
    tuple: _SEQUENCE,
    list: _SEQUENCE,
    deque: NodeDef(lambda tree: (tree, tree.maxlen), deque),
    dict: NodeDef(_dict_flatten, _dict_unflatten),
    OrderedDict: NodeDef(_dict_flatten, lambda *parts: OrderedDict(_dict_unflatten(*parts))),
    defaultdict: NodeDef(
        lambda tree: (tree.values(), (tree.default_factory, list(tree))),
        lambda values, context: defaultdict(context[0], _dict_unflatten(values, context[1])),
    ),
}


def register_pytree_node(
    cls: type, flatten_fn: Any, unflatten_fn: Any, **for_serialization: Any
) -> None:
    """Make a class a branch. ``flatten_fn`` gives its children and a context to rebuild it from."""
    if cls in SUPPORTED_NODES:
        raise ValueError(f"register_pytree_node: {cls.__name__} is registered already")
    SUPPORTED_NODES[cls] = NodeDef(flatten_fn, unflatten_fn)


def _branch_type(tree: Any) -> type | None:
    """The class whose entry takes it apart: its own, or the built-in that it inherits from."""
    if type(tree) in SUPPORTED_NODES:
        return type(tree)
    return next((base for base in (tuple, list, dict) if isinstance(tree, base)), None)


@dataclass
class TreeSpec:
    """A tree without its leaves. A leaf's ``type`` is None."""

    type: Any
    context: Context
    children_specs: list[TreeSpec]

    @property
    def num_leaves(self) -> int:
        return 1 if self.is_leaf() else sum(child.num_leaves for child in self.children_specs)

    def is_leaf(self) -> bool:
        return self.type is None

    def _fill(self, leaves: Iterator[Any]) -> Any:
        if self.is_leaf():
            return next(leaves)
        children = [child._fill(leaves) for child in self.children_specs]
        return SUPPORTED_NODES[self.type].unflatten_fn(children, self.context)

    def unflatten(self, leaves: Iterable[Any]) -> Any:
        if len(leaves := list(leaves)) != self.num_leaves:
            raise ValueError(f"the tree has {self.num_leaves} leaves, and got {len(leaves)}")
        return self._fill(iter(leaves))


def _take_apart(tree: Any, leaves: list[Any], is_leaf: IsLeaf) -> TreeSpec:
    kind = None if is_leaf is not None and is_leaf(tree) else _branch_type(tree)
    if kind is None:
        leaves.append(tree)
        return TreeSpec(None, None, [])
    children, context = SUPPORTED_NODES[kind].flatten_fn(tree)
    return TreeSpec(kind, context, [_take_apart(child, leaves, is_leaf) for child in children])


def tree_flatten(tree: Any, is_leaf: IsLeaf = None) -> tuple[list[Any], TreeSpec]:
    leaves: list[Any] = []
    return leaves, _take_apart(tree, leaves, is_leaf)


def tree_unflatten(leaves: Iterable[Any], treespec: TreeSpec) -> Any:
    return treespec.unflatten(leaves)


def tree_leaves(tree: Any, is_leaf: IsLeaf = None) -> list[Any]:
    return tree_flatten(tree, is_leaf)[0]


def tree_structure(tree: Any, is_leaf: IsLeaf = None) -> TreeSpec:
    return tree_flatten(tree, is_leaf)[1]


def tree_map(function: Callable[..., Any], tree: Any, *rests: Any, is_leaf: IsLeaf = None) -> Any:
    """The tree with ``function`` of each leaf, and of the matching leaves of any other trees."""
    (leaves, spec), others = tree_flatten(tree, is_leaf), [tree_flatten(x, is_leaf) for x in rests]
    if any(other != spec for _, other in others):
        raise ValueError("tree_map: the trees differ in their structure")
    return spec._fill(iter(list(map(function, leaves, *[more for more, _ in others]))))


def tree_map_only(kind: type | tuple[type, ...], function: Callable[[Any], Any], tree: Any) -> Any:
    """``tree_map`` over the leaves of that class, leaving the others as they are."""
    return tree_map(lambda leaf: function(leaf) if isinstance(leaf, kind) else leaf, tree)
