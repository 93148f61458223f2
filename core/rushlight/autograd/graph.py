"""The backward graph as users see it: its nodes, what they save, and a drawing."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from rushlight.autograd._engine import Tensors, as_list, edges_of, reachable
from rushlight.autograd._node import AccumulateGrad, Node
from rushlight.autograd._saved import saved_tensors_hooks
from rushlight.tensors.tensor import Tensor

__all__ = ["Node", "save_on_cpu", "saved_tensors_hooks", "to_dot"]


class save_on_cpu(saved_tensors_hooks):
    """A context manager, within which tensors wait for the backward pass in the host's memory.

    ``pin_memory`` and ``device_type`` are hints about speed, and change nothing.
    """

    def __init__(self, pin_memory: bool = False, device_type: str = "cuda") -> None:
        super().__init__(_to_host, _from_host)


def _to_host(tensor: Tensor) -> tuple[Any, Tensor]:
    return tensor.device, tensor if tensor.is_meta else tensor.cpu()


def _from_host(packed: tuple[Any, Tensor]) -> Tensor:
    return packed[1].to(packed[0])


def to_dot(
    outputs: Tensors, names: Mapping[str, Tensor] | Iterable[tuple[str, Tensor]] = ()
) -> str:
    """The graph behind ``outputs`` in Graphviz's DOT language, with arrows as the data flowed.

    ``names`` labels leaves and outputs; ``model.named_parameters()`` will do.
    """
    tensors = as_list("to_dot", "outputs", outputs)
    roots = edges_of("to_dot", "outputs", tensors)
    named = dict(names)
    titles = {id(tensor): name for name, tensor in named.items()}
    nodes = sorted(reachable(roots), key=lambda node: node._order)
    ids = {node: f"n{index}" for index, node in enumerate(nodes)}
    lines = ["node [shape=box, fontname=monospace]"]

    def box(name: str, title: str, descriptions: Iterable[Any], color: str = "") -> None:
        rows = [title, *[str(each) for each in descriptions if each is not None]]
        label = r"\n".join(row.replace("\\", r"\\").replace('"', r"\"") for row in rows)
        fill = f", style=filled, fillcolor={color}" if color else ""
        lines.append(f'{name} [label="{label}"{fill}]')

    def arrow(source: Node, slot: int, target: str) -> None:
        label = f" [label={slot}]" if len(source._results) > 1 else ""
        lines.append(f"{ids[source]} -> {target}{label}")

    for node in nodes:
        if isinstance(node, AccumulateGrad):
            box(ids[node], titles.get(id(node.variable), "leaf"), node._results, "lightblue")
        else:
            box(ids[node], type(node).__name__, node._results)
        for edge in filter(None, node._edges):
            arrow(*edge, ids[node])
    for index, (tensor, root) in enumerate(zip(tensors, roots, strict=True)):
        box(f"out{index}", titles.get(id(tensor), "output"), [tensor._impl], "palegreen")
        arrow(*root, f"out{index}")
    return "digraph {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"
