"""Every operator, one family a file.

``rushlight.ops.aten.add.Tensor`` names one overload. The modules here are not a public interface.
"""

from rushlight.ops import (  # noqa: F401  (importing a family declares its operators)
    _forms,
    activations,
    arithmetic,
    attention,
    conversion,
    creation,
    elementary,
    gathering,
    joining,
    logic,
    losses,
    normalization,
    prims,
    products,
    protocols,
    random,
    reductions,
    subscripts,
    updates,
    views,
)

__all__ = ["aten"]

_forms.install_methods()
aten = _forms.Namespace("aten")
