"""Buffer planning: when each value's memory is dropped, and which results can take it over."""

from __future__ import annotations

from collections.abc import Sequence

from rushlight.compiler._fusion import Group, results_of
from rushlight.compiler._kernels import Fused
from rushlight.compiler._passes import base_of
from rushlight.graph.graph import Graph, Node


class Buffers:
    """``updates`` maps the last value of each written input to that input."""

    def __init__(
        self,
        graph: Graph,
        schedule: Sequence[tuple[Group, Fused | None]],
        updates: dict[Node, Node],
    ) -> None:
        self._last_read: dict[Node, int] = {}
        for time, (group, fused) in enumerate(schedule):
            if fused is None:
                read = [*map(base_of, group.nodes[0].all_input_nodes)]
                made = [each for each in results_of(group.nodes[0]) if each is not None]
            else:
                read, made = [x.base for x in fused.reads], [x.base for x in fused.results]
                read += [] if fused.head is None else map(base_of, fused.head.all_input_nodes)
            self._last_read |= dict.fromkeys(read + made, time)
        self._last_read |= dict.fromkeys(
            map(base_of, graph.nodes[-1].all_input_nodes), len(schedule)
        )
        self._dropped: list[list[Node]] = [[] for _ in range(len(schedule) + 1)]
        for node, time in self._last_read.items():
            if node.op == "call_function":
                self._dropped[time].append(node)
        self._updates = updates
        # After an error the segment runs again eagerly, so until then no input may change.
        self._safe = max([time + 1 for time, (x, _) in enumerate(schedule) if x.raises], default=0)
        self.in_place: set[Node] = set()

    def dropped(self, time: int) -> list[Node]:
        """The values that nothing needs after the group at that place in the schedule."""
        return self._dropped[time]

    def for_kernel(self, time: int, fused: Fused) -> list[Node | None]:
        """For each result, the value whose memory it is written to, or None for new memory."""
        busy = [] if fused.head is None else list(map(base_of, fused.head.all_input_nodes))
        spare, chosen = [x for x in self._dropped[time] if x not in busy], list[Node | None]()
        for result, array in zip(fused.results, fused.kernel.arrays, strict=False):
            impl, input = result.base.meta["impl"], self._updates.get(result.base)
            candidates = [each.base for each in fused.reads if each.base in spare]
            if input is not None and time >= max(self._safe, self._last_read.get(input, 0)):
                candidates.insert(0, input)
            for each in () if array.swept else candidates:  # a later sweep might read it again
                other = each.meta["impl"]
                reads = {read[1:] for read in fused.reads if read.base is each}
                is_alike = (other.shape, other.strides) == (impl.shape, impl.strides)
                if is_alike and other.dtype is impl.dtype and reads <= {result[1:]}:
                    chosen.append(each)
                    spare = [x for x in spare if x is not each]
                    if each is input:
                        self.in_place.add(result.base)
                    break
            else:
                chosen.append(None)
        return chosen

    def can_write(self, time: int, node: Node) -> bool:
        """Whether a pure twin can be run as the operator itself, on the memory of its target."""
        written = node.target.mutating.schema.written
        used: list[Node] = []
        for value in node.args:
            used += [
                base_of(x)
                for x in (value if isinstance(value, tuple) else [value])
                if isinstance(x, Node)
            ]
        if len(written) > 1 or (target := node.args[written[0]]) not in self._dropped[time]:
            return False
        return used.count(target) == 1 and target.meta["impl"].strides == node.meta["impl"].strides
