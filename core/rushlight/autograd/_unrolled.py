"""Recording a node for the usual call, as generated source: 0.6 µs, where the loops take 1.5.

It must do what ``_recording`` does, and leaves to that whatever is unusual. For ``a * b``, where
only ``a`` needs a gradient, it comes to::

    def run(a0, a1):
        e0 = a0._edge if a0._view is None else edge_of(a0)
        if e0 is None:
            return below(a0, a1)
        if watchers or a1._counter is UNVERSIONED:
            return general(a0, a1)
        returned = result = below(a0, a1)
        ...
        node._edges, node.saved, node.versions = (e0, None), [a1], [(a1, a1._counter[0])]
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, cast

from rushlight.autograd._derivative import Recipe
from rushlight.autograd._inference import UNVERSIONED
from rushlight.autograd._node import clock, tracked, twin, watchers
from rushlight.autograd._views import edge_of
from rushlight.dispatch.keys import Plan
from rushlight.dispatch.schema import Schema

_TEMPLATE = """\
def bind(recipe, node_type, below, general):
    def run({arguments}):
{gather}
        if {none_leads_on}:
            return below({arguments})
        if {is_unusual}:
            return general({arguments})
        returned = below({arguments})
        result = {first}
        impl = result._impl
        if impl.dtype._is_inexact:
            node = new(node_type)
            node._edges = {edges},
            node._results = impl,
            node._order = next(clock)
            node._hooks = None
            node.recipe = recipe
            node.saved = saved = [{saved}]
            node.versions = [{versions}]
            result._edge = node, 0
            result._impl = impl.tracked or tracked(impl)
        return returned
    return run
"""
_SCOPE = {"new": object.__new__, "clock": clock, "tracked": tracked, "twin": twin}
_SCOPE |= {"edge_of": edge_of, "watchers": watchers, "UNVERSIONED": UNVERSIONED}


def recording(
    schema: Schema,
    recipe: Recipe,
    origins: tuple[int | None, ...],
    tensors: tuple[bool, ...],
    below: Plan,
    general: Plan,
) -> Plan:
    """``origins`` has the position of the argument behind each edge, if that may need a gradient.

    ``tensors`` says which arguments are tensors.
    """
    saving = recipe.arguments, recipe.impls, recipe.results
    bind = _binder(origins, tensors, len(schema.returns) > 1, *saving)
    return bind(recipe, recipe.node_type, below, general)


@functools.lru_cache(maxsize=1024)
def _binder(
    origins: tuple[int | None, ...],
    tensors: tuple[bool, ...],
    returns_many: bool,
    arguments: tuple[int, ...],
    impls: tuple[int, ...],
    results: tuple[int, ...],
) -> Callable[..., Plan]:
    sources = [position for position in origins if position is not None]
    held = [f"a{position}" for position in arguments if tensors[position]]
    unusual = ["watchers", *[f"e{n} is None" for n in sources[len(sources) == 1 :]]]
    unusual += [f"{name}._counter is UNVERSIONED" for name in held]
    made = [f"returned[{slot}]" if returns_many else "result" for slot in results]
    saved = [f"a{position}" for position in arguments] + [f"a{n}._impl" for n in impls]
    held += [f"saved[{len(saved) + number}]" for number in range(len(made))]
    saved += [f"twin({name}, {name}._impl)" for name in made]
    gather = "        e{0} = a{0}._edge if a{0}._view is None else edge_of(a{0})"
    source = _TEMPLATE.format(
        arguments=", ".join(f"a{position}" for position in range(len(tensors))),
        gather="\n".join(map(gather.format, sources)),
        none_leads_on=" and ".join(f"e{position} is None" for position in sources),
        is_unusual=" or ".join(unusual),
        first="returned[0]" if returns_many else "returned",
        edges=", ".join("None" if position is None else f"e{position}" for position in origins),
        saved=", ".join(saved),
        versions=", ".join(f"({name}, {name}._counter[0])" for name in held),
    )
    scope: dict[str, Any] = dict(_SCOPE)
    exec(compile(source, "<rushlight recording>", "exec"), scope)
    return cast(Callable[..., Plan], scope["bind"])
