"""Small conversions that layers share: of sizes to tuples, and of a saved state's keys."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

__all__ = ["consume_prefix_in_state_dict_if_present"]


def _ntuple(n: int, name: str = "parse") -> Callable[[Any], tuple[Any, ...]]:
    """A function that repeats a lone value ``n`` times, and makes a tuple of anything iterable."""

    def parse(x: Any) -> tuple[Any, ...]:
        return tuple(x) if isinstance(x, Iterable) else (x,) * n

    parse.__name__ = parse.__qualname__ = name
    return parse


_single = _ntuple(1, "_single")
_pair = _ntuple(2, "_pair")
_triple = _ntuple(3, "_triple")
_quadruple = _ntuple(4, "_quadruple")


def _reverse_repeat_tuple(t: Sequence[Any], n: int) -> tuple[Any, ...]:
    """Each item ``n`` times, last first: a convolution's padding, as ``pad`` takes it."""
    return tuple(item for item in reversed(t) for _ in range(n))


def _list_with_default(out_size: int | Sequence[int | None], defaults: Sequence[int]) -> Any:
    """``out_size``, with each None replaced from the end of the shape ``defaults``."""
    if isinstance(out_size, int):
        return out_size
    if len(defaults) <= len(out_size):
        raise ValueError(
            f"the size {tuple(out_size)} needs an input of more than {len(out_size)} dimensions, "
            f"got shape {tuple(defaults)}"
        )
    rank = len(out_size)
    return [defaults[at - rank] if size is None else size for at, size in enumerate(out_size)]


def consume_prefix_in_state_dict_if_present(state_dict: dict[str, Any], prefix: str) -> None:
    """Take a prefix, such as the "module." of a wrapper, off the keys that have it, in place."""
    for table, dot in ((state_dict, ""), (getattr(state_dict, "_metadata", {}), ".")):
        found = [key for key in table if (key + dot).startswith(prefix)]
        table.update({key[len(prefix) :]: table.pop(key) for key in found})
