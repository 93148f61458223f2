"""Freezing a model as a graph of operators, which is saved and run without its source."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

from rushlight.export import _archive
from rushlight.export._capture import capture
from rushlight.export._dimensions import Dim, constrain, dims
from rushlight.export._module import FrozenModule, State
from rushlight.export._numbers import users_line
from rushlight.graph.graph import Graph
from rushlight.nn.modules.module import Module
from rushlight.nn.parameter import Parameter
from rushlight.tensors.tensor import Tensor
from rushlight.utils._pytree import register_pytree_node

__all__ = ["Dim", "ExportedProgram", "dims", "export", "load", "register_dataclass", "save"]


class ExportedProgram:
    """What ``export`` and ``load`` give. ``module()`` runs it."""

    def __init__(self, graph_module: FrozenModule) -> None:
        self.graph_module = graph_module

    @property
    def graph(self) -> Graph:
        return self.graph_module.graph

    @property
    def state_dict(self) -> dict[str, Tensor]:
        """The parameters and the persistent buffers, under the model's own names."""
        return dict(self.graph_module.state_dict(keep_vars=True))

    @property
    def constants(self) -> dict[str, Tensor]:
        """The other tensors that the program holds."""
        state = self.graph_module._state().items()
        return {path: x for path, (x, kind) in state if kind in ("transient", "constant")}

    def named_parameters(self) -> Iterator[tuple[str, Parameter]]:
        return self.graph_module.named_parameters()

    def parameters(self) -> Iterator[Parameter]:
        return self.graph_module.parameters()

    def named_buffers(self) -> Iterator[tuple[str, Tensor]]:
        return self.graph_module.named_buffers()

    def buffers(self) -> Iterator[Tensor]:
        return self.graph_module.buffers()

    def module(self) -> FrozenModule:
        """A module that is called as the model was. It shares the program's tensors."""
        return FrozenModule(*self.graph_module._parts())

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise RuntimeError("an ExportedProgram is not called itself; call its module()")

    def __str__(self) -> str:
        return self.graph_module.print_readable(print_output=False)


def _refuse(what: str) -> NoReturn:
    file, line = users_line()
    raise RuntimeError(
        f"export: at {os.path.basename(file)}:{line}, {what}. Exporting freezes Python's state, so "
        "every run would repeat what the example did. Compute with tensors, as `where` does, or "
        "use compile, which keeps Python's control flow"
    )


def export(
    mod: Module,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    strict: bool = False,
) -> ExportedProgram:
    """Run a module on example arguments, and record what it does to tensors.

    That freezes Python's state: attributes such as ``training``, the branches taken, and the
    arguments that are not tensors. Reading a tensor's value is an error. The program takes any
    sizes for which the model would do the same, or only those that ``dynamic_shapes`` allows.
    ``strict`` chooses between PyTorch's two tracers, and is a hint.
    """
    if not isinstance(mod, Module):
        raise ValueError(f"export: expected an nn.Module, got {type(mod).__name__}")
    if not isinstance(args, tuple):
        raise TypeError(f"export: args must be a tuple of examples, got {type(args).__name__}")

    def prologue(given: dict[str, Any]) -> None:
        if dynamic_shapes is not None:
            constrain(given, dynamic_shapes, {})

    state = State.of(mod)
    method = capture(mod, mod, (args, dict(kwargs or {})), state, _refuse, prologue)
    return ExportedProgram(FrozenModule({"forward": method}, state, mod.training, mod._get_name()))


def save(ep: ExportedProgram, f: Any, *, extra_files: Mapping[str, Any] | None = None) -> None:
    """Write a program and its weights to a path or a binary file, with no code."""
    if not isinstance(ep, ExportedProgram):
        raise TypeError(f"save: expected the result of export, got {type(ep).__name__}")
    _archive.write(ep.graph_module, f, extra_files)


def load(
    f: Any, *, extra_files: dict[str, Any] | None = None, map_location: Any = None
) -> ExportedProgram:
    """Read what ``save`` or ``jit.save`` wrote. The entries of ``extra_files`` get their text.

    ``map_location`` puts the weights on another device, as it does for ``rushlight.load``.
    """
    program = ExportedProgram(_archive.read(FrozenModule, f, map_location, extra_files))
    if extra_files:
        extra_files.update({name: content.decode() for name, content in extra_files.items()})
    return program


def register_dataclass(cls: type, *, serialized_type_name: str | None = None) -> None:
    """Let a model take and return a dataclass. A file keeps its fields, and names no class."""
    names = [field.name for field in dataclasses.fields(cls)]
    register_pytree_node(
        cls,
        lambda instance: ([getattr(instance, name) for name in names], names),
        lambda values, context: cls(**dict(zip(names, values, strict=True))),
    )
