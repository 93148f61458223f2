"""``autograd.Function`` within the transforms. Each level stands in for it before those below."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

from rushlight.autograd import function
from rushlight.autograd._derivative import OperatorNode
from rushlight.autograd._recording import recipes
from rushlight.autograd.function import Function, FunctionCtx
from rushlight.autograd.grad_mode import is_grad_enabled, set_grad_enabled
from rushlight.dispatch.operator import Operator, map_tensors
from rushlight.func._functionalize import is_tracked
from rushlight.func._levels import Grad, Vmap, ambient, map_results, pass_down, top_level
from rushlight.func._rules._common import laid_out
from rushlight.func._tangents import by_own_jvp
from rushlight.func._trees import map_with_dims
from rushlight.tensors.tensor import Tensor
from rushlight.tensors.wrappers import needs_gradient
from rushlight.utils._pytree import tree_flatten, tree_leaves, tree_map, tree_map_only


class VmapInfo(NamedTuple):
    """What a user's batching rule is told of the ``vmap`` that calls it."""

    batch_size: int
    randomness: str


def _apply(cls: type[Function], args: tuple[Any, ...]) -> Any:
    tensors = [x for x in tree_leaves(args) if isinstance(x, Tensor)]
    if is_grad_enabled() and any(map(is_tracked, tensors)):
        raise NotImplementedError(
            f"{cls.__name__}: inside functionalize, a Function cannot be differentiated"
        )
    level = top_level(cls.__name__, tensors)
    drawing = ambient(Vmap)
    if drawing and (level is None or (level.is_running and drawing.number > level.number)):
        # No argument has samples, but the forward may draw numbers for each.
        if not cls.generate_vmap_rule:
            return drawing.below(_apply, cls, args)
        return _generated(drawing, cls, map_tensors(drawing.spread, args))
    if level is None:
        return function.run(cls, args)

    def lower(inner: Sequence[Any]) -> Any:
        return _apply(cls, _unwrapped(level, tuple(inner)))

    if isinstance(level, Grad):
        is_needed = any(level.owns(x) and x.requires_grad for x in tensors)
        if not (level.is_running and is_needed and is_grad_enabled()):
            return pass_down(level, lower, args)
    if cls.setup_context is Function.setup_context:
        raise RuntimeError(
            f"{cls.__name__}: inside vmap or grad, a Function must override the setup_context "
            "staticmethod, and its forward must not take ctx"
        )
    if isinstance(level, Vmap):
        return _mapped(level, cls, args)
    assert isinstance(level, Grad)
    level.is_differentiated = True  # its backward may use any tensor

    def forward(*lifted: Any) -> Any:
        with set_grad_enabled(True):
            return pass_down(level, lower, lifted)

    lifted = [level.wrap(x) if isinstance(x, Tensor) and not level.owns(x) else x for x in args]
    has_jvp = level.is_for_jvp and cls.jvp is not Function.jvp
    return function.run(by_own_jvp(cls, level) if has_jvp else cls, tuple(lifted), forward)


Function._on_transformed = _apply


def _unwrapped(level: Any, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """An argument that holds none of the level's tensors stays the same object."""
    return tuple(
        [tree_map(level.unwrap, x) if any(map(level.owns, tree_leaves(x))) else x for x in args]
    )


def _mapped(level: Vmap, cls: type[Function], args: tuple[Any, ...]) -> Any:
    has_rule = cls.vmap is not Function.vmap
    if has_rule == cls.generate_vmap_rule:
        raise RuntimeError(
            f"{cls.__name__}: to be used in vmap, a Function needs either generate_vmap_rule = "
            f"True or a vmap staticmethod; it has {'both' if has_rule else 'neither'}"
        )
    if has_rule:
        return call_user_rule(level, cls.__name__, cls.vmap, args)
    return _generated(level, cls, args)


def _apart_from(level: Vmap, call: Callable[..., Any], *args: Any) -> Any:
    """Call code that has been handed the level's batches, and must not meet its samples too."""
    try:
        level.is_running = False
        return level.below(call, *args)
    finally:
        level.is_running = True


def call_user_rule(level: Vmap, name: str, rule: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    """Call ``rule(info, in_dims, *args)``, which returns the results and their ``out_dims``."""
    in_dims = tree_map(lambda x: 0 if level.owns(x) else None, args)
    info, inner = VmapInfo(level.size, level.randomness), _unwrapped(level, args)
    returned = _apart_from(level, rule, info, in_dims, *inner)
    if not isinstance(returned, tuple) or len(returned) != 2:
        raise RuntimeError(f"{name}: the vmap rule must return a pair: the output and its out_dims")
    given = {id(level.unwrap(x)): x for x in tree_leaves(args) if level.owns(x)}

    def wrap(dim: int | None, value: Any) -> Any:
        if dim is None or not isinstance(value, Tensor):
            return value
        if not -value.ndim <= dim < value.ndim or value.shape[dim] != level.size:
            raise RuntimeError(
                f"{name}: the vmap rule gave out_dims {dim} for a result {value._impl}, but the "
                f"batch size is {level.size}"
            )
        if dim:
            return level.wrap(value.movedim(dim, 0))
        return given[id(value)] if id(value) in given else level.wrap(value)

    return map_with_dims(wrap, returned[1], returned[0], RuntimeError, f"{name}: out_dims")


class _Outline:
    """A tree without its leaves, and which of those were samples: another level can fill it."""

    def __init__(self, level: Vmap, tree: Any) -> None:
        leaves, self._spec = tree_flatten(tree)
        self._mapped = list(map(level.owns, leaves))

    def samples(self, level: Vmap, leaves: Sequence[Any]) -> Any:
        pairs = zip(leaves, self._mapped, strict=True)
        return self._spec.unflatten([map_results(level.wrap, x) if on else x for x, on in pairs])


def _batches(level: Vmap, tree: Any) -> tuple[Any, ...]:
    return tuple(map(level.unwrap, tree_leaves(tree)))


def _generated(outer: Vmap, cls: Any, args: tuple[Any, ...]) -> Any:
    """Apply a Function of batches, each method of which maps the Function's own over them."""
    inputs = _Outline(outer, args)
    mapped = [outer.owns(x) for x in args]
    # For each argument, its place among the leaves if it is one.
    counts = [len(tree_leaves(x)) for x in args]
    places = [sum(counts[:at]) if isinstance(x, Tensor) else None for at, x in enumerate(args)]
    shapes = [x.shape if isinstance(x, Tensor) else None for x in args]

    def forward(*leaves: Any) -> Any:
        with outer.again() as level:
            returned = cls.forward(*inputs.samples(level, leaves))
            # The gradient of a result that samples shared would be summed before the backward.
            return map_results(
                lambda x: level.unwrap(x) if level.owns(x) else laid_out(level.whole(x)), returned
            )

    def setup_context(ctx: Any, leaves: tuple[Any, ...], output: Any) -> None:
        own = FunctionCtx()
        needs = [at is not None and ctx.needs_input_grad[at] for at in places]
        own.needs_input_grad = tuple(needs)
        with outer.again() as level:
            cls.setup_context(own, inputs.samples(level, leaves), map_results(level.wrap, output))
            ctx.mark_dirty(*map(level.unwrap, own._dirty))
            ctx.mark_non_differentiable(*map(level.unwrap, own._constant))
            ctx.set_materialize_grads(own._materializes)
            ctx.saved = _Outline(level, tuple(own._to_save))
            ctx.save_for_backward(*_batches(level, own._to_save))
            ctx.saved_for_jvp = _Outline(level, tuple(own._for_jvp))
            ctx.save_for_forward(*_batches(level, own._for_jvp))
            notes = {k: v for k, v in vars(own).items() if k not in _ENGINES_OWN}
            ctx.plain = {k: v for k, v in notes.items() if not any(map(level.owns, tree_leaves(v)))}
            varying = {k: v for k, v in notes.items() if k not in ctx.plain}
            ctx.notes, ctx.noted = _Outline(level, varying), _batches(level, varying)

    def of_sample(level: Vmap, ctx: Any, saved: _Outline) -> SimpleNamespace:
        notes = ctx.plain | ctx.notes.samples(level, ctx.noted)
        return SimpleNamespace(**notes, saved_tensors=saved.samples(level, ctx.saved_tensors))

    def jvp(ctx: Any, *tangents: Any) -> Any:
        with outer.again() as level:
            own = of_sample(level, ctx, ctx.saved_for_jvp)
            return map_results(level.whole, cls.jvp(own, *inputs.samples(level, tangents)))

    def backward(ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        found: list[Any] = [None] * sum(counts)
        with outer.again() as level:
            own = of_sample(level, ctx, ctx.saved)
            computed = function.backward_of(cls)(own, *map_results(level.wrap, gradients))
            computed = function.checked(cls, computed, [at is not None for at in places])
            for at, shape, is_mapped, each in zip(places, shapes, mapped, computed, strict=False):
                if at is not None and each is not None:
                    whole = level.whole(each.sum_to_size(shape))
                    found[at] = whole if is_mapped else whole.sum(0)
        return tuple(found)

    methods = {"forward": forward, "setup_context": setup_context, "backward": backward}
    if cls.jvp is not Function.jvp:
        methods["jvp"] = jvp
    members = {name: staticmethod(each) for name, each in methods.items()}
    batched = type(f"Vmapped{cls.__name__}", (Function,), members | {"generate_vmap_rule": True})
    given = {id(outer.unwrap(x)): x for x in args if outer.owns(x)}
    returned = _apart_from(outer, _apply, batched, _batches(outer, args))
    return map_results(lambda x: given[id(x)] if id(x) in given else outer.wrap(x), returned)


_ENGINES_OWN = ("_to_save", "_for_jvp", "_dirty", "_constant", "_materializes")


def with_derivative(level: Vmap, op: Operator, args: tuple[Any, ...]) -> Any:
    """Batch an operator as a Function: its decomposition forward, and its own formulas backward."""
    if op.schema.written:  # the formulas may need the old value
        return args[0].copy_(_generated(level, *_as_function(op, (args[0].clone(), *args[1:]))))
    return _generated(level, *_as_function(op, args))


def _as_function(op: Operator, args: tuple[Any, ...]) -> tuple[Any, tuple[Any, ...]]:
    """A class with the methods of a Function, and the flat arguments to apply it to."""
    leaves, spec = tree_flatten(args)
    numbered = spec.unflatten(range(len(leaves)))
    sources = tree_leaves([numbered[op.schema.positions[name]] for name in op.derivative.inputs])
    needs = [isinstance(leaves[at], Tensor) and needs_gradient(leaves[at]) for at in sources]
    recipe, count = recipes(op, args)(tuple(needs)), len(leaves)

    def forward(*leaves: Any) -> Any:
        first, *rest = spec.unflatten(leaves)
        returned = op.apply((first.clone() if op.schema.written else first, *rest))
        return map_results(Tensor.detach, returned)  # it must not count as a view of its parts

    def setup_context(ctx: Any, leaves: tuple[Any, ...], output: Any) -> None:
        results = output if isinstance(output, tuple) else (output,)
        given = spec.unflatten(leaves)
        saved = [given[at] for at in recipe.arguments]
        saved += [tree_map(lambda x: x._impl, given[at]) for at in recipe.impls]
        saved += [results[slot] for slot in recipe.results]
        ctx.save_for_backward(*[x for x in tree_leaves(saved) if isinstance(x, Tensor)])
        ctx.template = tree_map_only(Tensor, lambda x: Tensor, saved)
        ctx.set_materialize_grads(False)
        if not op.derivative.covers_all_results:
            ctx.mark_non_differentiable(*results[1:])

    def backward(ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        found: list[Any] = [None] * count
        tensors = iter(ctx.saved_tensors)
        if any(each is not None for each in gradients):
            node = OperatorNode((), ())
            node.recipe, node.versions = recipe, []
            node.saved = tree_map(lambda x: next(tensors) if x is Tensor else x, ctx.template)
            for at, gradient in zip(sources, node._apply(list(gradients), needs), strict=True):
                found[at] = gradient
        return tuple(found)

    methods = {"forward": forward, "setup_context": setup_context, "backward": backward}
    members = {name: staticmethod(each) for name, each in methods.items()}
    return type(recipe.node_type.__name__, (Function,), members), tuple(leaves)
