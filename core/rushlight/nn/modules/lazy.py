"""Layers that take the shapes of their tensors from their first input, or from a loaded state."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from rushlight.nn.parameter import is_lazy

if TYPE_CHECKING:
    from rushlight.nn.modules.module import Module as _Base
else:
    _Base = object

__all__ = ["LazyModuleMixin"]


class LazyModuleMixin(_Base):
    """Comes before Module among the bases of a class that has uninitialized tensors.

    The first call runs ``initialize_parameters`` with its arguments. The instance then turns into
    a ``cls_to_become``, if the class names one.
    """

    cls_to_become: Any = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._load_hook = self._register_load_state_dict_pre_hook(self._lazy_load_hook)
        self._initialize_hook = self.register_forward_pre_hook(
            self._infer_parameters, with_kwargs=True
        )

    def initialize_parameters(self, *args: Any, **kwargs: Any) -> None:
        """Materialize and fill the tensors, given the arguments of ``forward``."""
        raise NotImplementedError(f"{type(self).__name__} does not define initialize_parameters")

    def has_uninitialized_params(self) -> bool:
        """Whether a parameter or a buffer still has no shape."""
        return bool(_shapeless(self))

    def _lazy_load_hook(self, state_dict: dict[str, Any], prefix: str, *_: Any) -> None:
        for name, tensor in _shapeless(self).items():
            saved = state_dict.get(prefix + name)
            if saved is not None and not is_lazy(saved):
                tensor.materialize(saved.shape)

    def _infer_parameters(
        self, module: LazyModuleMixin, args: tuple[Any, ...], kwargs: dict[str, Any] | None = None
    ) -> None:
        module.initialize_parameters(*args, **(kwargs or {}))
        if module.has_uninitialized_params():
            names = ", ".join(_shapeless(module))
            raise RuntimeError(f"{module._get_name()}.initialize_parameters left out {names}")
        for name in ("_initialize_hook", "_load_hook"):
            vars(module).pop(name).remove()
        if module.cls_to_become is not None:
            module.__class__ = module.cls_to_become


def _shapeless(module: _Base) -> dict[str, Any]:
    tensors = module._parameters | module._buffers
    return {name: tensor for name, tensor in tensors.items() if is_lazy(tensor)}
