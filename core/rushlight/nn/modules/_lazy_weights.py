"""How the lazy layers put off making their weights."""

from rushlight.nn.modules.lazy import LazyModuleMixin
from rushlight.nn.parameter import UninitializedBuffer, UninitializedParameter, is_lazy


class LazyWeights(LazyModuleMixin):
    """A layer that is built for inputs with no features, and gets its shapes at the first call."""

    def _forget_shapes(self, *names: str) -> None:
        """Put placeholders where the constructor left those tensors."""
        for name in names:
            if (tensor := getattr(self, name)) is not None:
                kind = UninitializedParameter if name in self._parameters else UninitializedBuffer
                setattr(self, name, kind(device=tensor.device, dtype=tensor.dtype))

    def _give_shapes(self, **shapes: tuple[int, ...]) -> None:
        """Make the tensors and fill them, unless a checkpoint has done so."""
        if self.has_uninitialized_params():
            for name, shape in shapes.items():
                if is_lazy(tensor := getattr(self, name)):
                    tensor.materialize(shape)
            self.reset_parameters()

    def reset_parameters(self) -> None:
        """Fill the weights afresh, if they have their shapes."""
        if not self.has_uninitialized_params():
            super().reset_parameters()  # type: ignore[misc]
