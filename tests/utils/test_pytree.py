"""Trees come apart and go together again, with their classes."""

import collections

import pytest

from rushlight.utils import _pytree as pytree

Point = collections.namedtuple("Point", "x y")


class Box:
    def __init__(self, item):
        self.item = item


pytree.register_pytree_node(Box, lambda box: ([box.item], None), lambda items, _: Box(*items))


def test_a_round_trip_keeps_the_structure():
    tree = {"a": [1, Point(2, None)], "b": collections.OrderedDict(c=collections.deque([3], 5))}
    leaves, spec = pytree.tree_flatten(tree)
    assert leaves == [1, 2, None, 3] and repr(pytree.tree_unflatten(leaves, spec)) == repr(tree)
    with pytest.raises(ValueError, match="4 leaves"):
        pytree.tree_unflatten([1], spec)


def test_mapping_enters_registered_classes_and_pairs_up_trees():
    assert pytree.tree_map(max, [Box(1)], [Box(2)])[0].item == 2
    with pytest.raises(ValueError, match="differ"):
        pytree.tree_map(max, [1], (1,))
