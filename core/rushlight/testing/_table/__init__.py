"""The operator table: for every operator, a NumPy reference and the calls to compare with it.

The files mirror those of ``rushlight.ops``. ``row`` has the format, and ``families`` the shared
sample generators. A new operator needs one row, in its family's ``ROWS``::

    Row("softsign", real(lambda x: x / (1 + abs(x))), unary(), tolerance=CLOSE)

From that the conformance kit derives the other dtypes and memory layouts, the method, in-place and
``out=`` forms, and the gradients.
"""

from rushlight.testing._table import (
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

# From the simplest to the most derived, so that the first failure is the most telling.
_FAMILIES = (
    *(prims, views, conversion, creation, arithmetic, elementary, logic, reductions, joining),
    *(gathering, subscripts, products, protocols, activations, normalization, losses, random),
    *(attention, updates),
)
ROWS = [each for family in _FAMILIES for each in family.ROWS]
