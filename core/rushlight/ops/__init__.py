"""Every operator, one family a file.

The modules here are not a public interface: as an attribute, ``rushlight.ops`` is the object in
``_namespaces`` that finds operators by name.
"""

from rushlight.ops import (  # noqa: F401  (importing a family declares its operators)
    _forms,
    activations,
    arithmetic,
    attention,
    conversion,
    copies,
    convolution,
    copying,
    creation,
    distances,
    dlpack,
    elementary,
    factories,
    gathering,
    joining,
    locating,
    logic,
    lookup,
    losses,
    normalization,
    padding,
    patches,
    pooling,
    prims,
    products,
    protocols,
    random,
    ranges,
    rectifiers,
    reductions,
    repeating,
    resampling,
    reshaping,
    scattering,
    sorting,
    stacking,
    subclasses,
    subscripts,
    updates,
    views,
)

_forms.install_methods()
