"""Walks over nested samples: to gather them into a batch, convert them, or pin them."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, MutableMapping, MutableSequence, Sequence
from typing import Any

import numpy as np

import rushlight
from rushlight import Tensor

__all__ = ["collate", "default_collate", "default_collate_fn_map", "default_convert"]

_Rules = dict[Any, Callable[..., Any]]
_NOT_NUMBERS = "SUO"  # NumPy's kinds for bytes, text and objects


def _is_container(data: Any) -> bool:
    return isinstance(data, Mapping | Sequence) and not isinstance(data, str | bytes)


def _refilled(container: Any, item_at: Callable[[Any], Any], tuples: type = list) -> Any:
    """A container like this one, holding ``item_at(key)`` at each key or position."""
    kind, keyed = type(container), isinstance(container, Mapping)
    keys = container if keyed else range(len(container))
    items = {key: item_at(key) for key in keys}
    plain = items if keyed else list(items.values())
    if isinstance(container, tuple):
        return kind(*plain) if hasattr(container, "_fields") else tuples(plain)
    try:
        if not isinstance(container, MutableMapping | MutableSequence):
            return kind(plain)
        result = copy.copy(container)  # it may have attributes, or need arguments
        for key, item in items.items():
            result[key] = item
        return result
    except TypeError:  # such as a range, which cannot hold tensors
        return plain


def default_convert(data: Any) -> Any:
    """Turn the NumPy arrays and scalars in a sample into tensors."""
    if isinstance(data, np.ndarray | np.generic):
        return data if data.dtype.kind in _NOT_NUMBERS else rushlight.as_tensor(data)
    if _is_container(data):
        return _refilled(data, lambda key: default_convert(data[key]))
    return data


def _pinned(data: Any) -> Any:
    """The batch after ``pin_memory()`` on each part that has that method."""
    if hasattr(data, "pin_memory"):
        return data.pin_memory()
    return _refilled(data, lambda key: _pinned(data[key]), tuple) if _is_container(data) else data


def _refusal(found: object) -> TypeError:
    return TypeError(
        f"default_collate: cannot make a batch of {found}; return tensors, arrays, numbers, "
        "strings or containers of them from the dataset, or give a collate_fn"
    )


def collate(batch: Sequence[Any], *, collate_fn_map: _Rules | None = None) -> Any:
    """Turn a list of containers into a container of batches, by a rule for each type of leaf."""
    first, rules = batch[0], collate_fn_map or {}
    matches = (rule for kind, rule in rules.items() if isinstance(first, kind))
    if rule := rules.get(type(first)) or next(matches, None):
        return rule(batch, collate_fn_map=collate_fn_map)
    if not _is_container(first):
        raise _refusal(type(first))
    gather: Callable[[list[Any]], Sequence[Any]] = list
    if isinstance(first, Sequence):
        gather = tuple  # it shows, since strings are left as they are gathered
        if len(lengths := {len(sample) for sample in batch}) > 1:
            raise RuntimeError(
                f"default_collate: the sequences in a batch have lengths {sorted(lengths)}; "
                "give a collate_fn that pads them to an equal size"
            )
    return _refilled(
        first,
        lambda key: collate(gather([each[key] for each in batch]), collate_fn_map=collate_fn_map),
    )


def collate_tensor_fn(batch: Any, *, collate_fn_map: _Rules | None = None) -> Tensor:
    return rushlight.stack(batch)


def collate_numpy_array_fn(batch: Any, *, collate_fn_map: _Rules | None = None) -> Any:
    if batch[0].dtype.kind in _NOT_NUMBERS:
        raise _refusal(f"arrays of {batch[0].dtype}")
    return collate([rushlight.as_tensor(each) for each in batch], collate_fn_map=collate_fn_map)


def collate_int_fn(batch: Any, *, collate_fn_map: _Rules | None = None) -> Tensor:
    return rushlight.tensor(batch)


collate_numpy_scalar_fn = collate_int_fn  # tensor() keeps the dtype of NumPy's scalars


def collate_float_fn(batch: Any, *, collate_fn_map: _Rules | None = None) -> Tensor:
    return rushlight.tensor(batch, dtype=rushlight.float64)


def collate_str_fn(batch: Any, *, collate_fn_map: _Rules | None = None) -> Any:
    return batch


default_collate_fn_map: _Rules = {
    Tensor: collate_tensor_fn,
    np.ndarray: collate_numpy_array_fn,
    (np.bool_, np.number, np.object_): collate_numpy_scalar_fn,
    float: collate_float_fn,
    int: collate_int_fn,
    str: collate_str_fn,
    bytes: collate_str_fn,
}


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack samples along a new first dimension, keeping the dicts and sequences around them.

    Add to ``default_collate_fn_map`` to teach it another type.
    """
    return collate(batch, collate_fn_map=default_collate_fn_map)
