"""What a model costs, measured by running a copy of it on the meta device."""

from __future__ import annotations

import copy
import dataclasses
import math
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from rushlight import autograd
from rushlight.dispatch.modes import TorchDispatchMode
from rushlight.nn import Module
from rushlight.ops._sparse import is_sparse, package
from rushlight.random import fork_rng
from rushlight.tensors.devices import device
from rushlight.tensors.tensor import Tensor
from rushlight.utils._pytree import tree_leaves, tree_map_only

_META = device("meta")


def _product_flops(args: Any, result: Tensor) -> int:
    return 2 * result.numel() * int(args[0].shape[-1])


def _filtering(filtered: Tensor, weight: Tensor) -> int:
    """Each element of a plain convolution's result meets one filter."""
    return 2 * filtered.numel() * math.prod(weight.shape[1:])


def _convolution_flops(args: Any, result: Tensor) -> int:
    input, weight, transposed = args[0], args[1], args[6]
    return _filtering(input if transposed else result, weight)


#: As is usual, only the multiplications and additions of products and convolutions are counted.
FLOPS: dict[str, Callable[[Any, Any], int]] = {
    **dict.fromkeys(("aten.mm", "aten.bmm", "aten._matrix_product", "aten.linear"), _product_flops),
    "aten.int8_linear": _product_flops,
    "aten.convolution": _convolution_flops,
    "aten._convolution_input_backward": lambda args, result: _filtering(args[0], args[1]),
    "aten._convolution_weight_backward": lambda args, result: _filtering(args[0], result),
}


def _tensors(result: Any) -> list[Tensor]:
    """Those in a forward's result: in containers, or in the fields of a dataclass."""
    found = []
    for leaf in tree_leaves(result):
        if isinstance(leaf, Tensor):
            found.append(leaf)
        elif dataclasses.is_dataclass(leaf):
            found += _tensors([getattr(leaf, each.name) for each in dataclasses.fields(leaf)])
    return found


@dataclass
class Layer:
    """One call of one module. Its parameters and FLOPs include those of its children."""

    name: str
    kind: str
    depth: int
    parameters: int
    output_shapes: list[tuple[int, ...]] = field(default_factory=list)
    flops: int = 0


@dataclass(repr=False)
class Summary:
    """The result of ``summary``. It prints as a table."""

    layers: list[Layer]
    parameters: int
    trainable_parameters: int
    forward_flops: int
    step_flops: int
    peak_bytes: int

    def __repr__(self) -> str:
        rows = [("Layer", "Output shape", "Parameters", "FLOPs")]
        for layer in self.layers:
            own_name = layer.name.rpartition(".")[2]
            label = "  " * layer.depth + (f"{own_name}: " if own_name else "") + layer.kind
            shapes = ", ".join(str(list(shape)) for shape in layer.output_shapes)
            rows.append((label, shapes, f"{layer.parameters:,}", f"{layer.flops:,}"))
        a, b, c, d = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = [f"{w:<{a}}  {x:<{b}}  {y:>{c}}  {z:>{d}}" for w, x, y, z in rows]
        lines += [
            "",
            f"Parameters: {self.parameters:,} ({self.trainable_parameters:,} trainable)",
            f"FLOPs: {self.forward_flops:,} forward, {self.step_flops:,} in a training step",
            f"Peak memory of a training step: {_in_units(self.peak_bytes)}",
        ]
        return "\n".join(lines)


def _in_units(nbytes: int) -> str:
    power = min(max(nbytes.bit_length() - 1, 0) // 10, 4)
    return f"{nbytes / 1024**power:,.1f} {' KMGT'[power]}iB" if power else f"{nbytes} bytes"


class _Meter(TorchDispatchMode):
    """Counts FLOPs, and the bytes of the storages that are alive."""

    def __init__(self) -> None:
        self.flops = self.live_bytes = self.peak_bytes = 0
        self._seen: weakref.WeakSet[Any] = weakref.WeakSet()

    def track(self, tensors: Iterable[Any]) -> None:
        for tensor in tensors:
            if is_sparse(tensor):
                self.track(package()._exchange.named_parts(tensor).values())
            elif (
                isinstance(tensor, Tensor)
                and (storage := tensor.untyped_storage()) not in self._seen
            ):
                self._seen.add(storage)
                self._add(storage.nbytes())
                weakref.finalize(storage, self._add, -storage.nbytes())

    def _add(self, nbytes: int) -> None:
        self.live_bytes += nbytes
        self.peak_bytes = max(self.peak_bytes, self.live_bytes)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func.qualified_name in FLOPS:
            self.flops += FLOPS[func.qualified_name](args, result)
        self.track(tree_leaves(result))
        return result


def _on_meta(tensor: Tensor) -> Tensor:
    if is_sparse(tensor) or tensor.is_quantized:
        twin = tensor.detach().to(_META)
    else:
        twin = tensor.detach().new_empty_strided(tensor.shape, tensor.stride(), device=_META)
    return Tensor._make_subclass(type(tensor), twin, tensor.requires_grad)


def _copy_to_meta(model: Module) -> Module:
    """A deep copy that reads no attribute's memory, and keeps the ties between them."""
    attributes = tree_leaves([dict(vars(module)) for module in model.modules()])
    memo = {id(value): _on_meta(value) for value in attributes if isinstance(value, Tensor)}
    twin = copy.deepcopy(model, memo)
    return twin._apply(lambda x: x.to(_META))  # what is held out of sight, as packed weights are


def _count(parameters: Iterable[Tensor]) -> int:
    return sum(parameter.numel() for parameter in parameters)


def _watch(
    name: str, module: Module, meter: _Meter, layers: list[Layer], running: list[Layer]
) -> None:
    forward, parameters = module.forward, _count(module.parameters())

    def watched(*args: Any, **kwargs: Any) -> Any:
        layer, before = Layer(name, type(module).__name__, len(running), parameters), meter.flops
        layers.append(layer)
        running.append(layer)
        try:
            result = forward(*args, **kwargs)
        except Exception as error:
            if running[-1] is layer:
                error.add_note(
                    f"summary: in the layer {name or 'at the top'} ({layer.kind}), on meta"
                )
            raise
        running.pop()
        layer.flops = meter.flops - before
        layer.output_shapes = [tuple(x.shape) for x in _tensors(result)]
        return result

    module.forward = watched


def summary(
    model: Module, /, *inputs: Any, optimizer: Callable[..., Any] | None = None, **keywords: Any
) -> Summary:
    """Each layer's output shape, parameters and FLOPs, and the peak memory of a training step.

    The model and the inputs may be on any device, ``meta`` included, and are left as they are. The
    step is a forward with these inputs and keywords, and a backward from all its results. The peak
    counts the inputs, weights, activations and gradients, but no operator's own temporaries; and,
    given an ``optimizer`` such as ``optim.AdamW``, its state as well.
    """
    if not isinstance(model, Module):
        raise TypeError(f"summary: expected a Module, got {type(model).__name__}")
    twin, meter = _copy_to_meta(model), _Meter()
    inputs, keywords = tree_map_only(Tensor, _on_meta, (inputs, keywords))
    meter.track([*twin.parameters(), *twin.buffers(), *tree_leaves((inputs, keywords))])
    layers: list[Layer] = []
    running: list[Layer] = []
    for name, module in twin.named_modules():
        _watch(name, module, meter, layers, running)
    trainable = [parameter for parameter in twin.parameters() if parameter.requires_grad]
    updater = optimizer(trainable) if optimizer and trainable else None
    with _META, meter, fork_rng(), autograd.enable_grad():
        for _ in range(2 if updater else 1):  # the optimizer's state is there from the second on
            layers.clear()
            meter.flops = 0
            twin.zero_grad()
            roots = _tensors(twin(*inputs, **keywords))
            if not roots:
                raise TypeError("summary: the model must return tensors, alone or in containers")
            forward_layers = layers.copy()  # a checkpoint calls layers again in the backward
            forward_flops, roots = meter.flops, [root for root in roots if root.requires_grad]
            if roots:
                autograd.backward(roots, [root.new_empty(root.shape) for root in roots])
            del roots
            if updater:
                updater.step()
    totals = _count(twin.parameters()), _count(trainable)
    return Summary(forward_layers, *totals, forward_flops, meter.flops, meter.peak_bytes)
