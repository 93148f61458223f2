"""The operator table: for every operator, a NumPy reference and the calls to compare with it.

The files mirror those of ``rushlight.ops``. ``row`` has the format, and ``families`` the shared
sample generators. A new operator needs one row, in its family's ``ROWS``::

    Row("softsign", real(lambda x: x / (1 + abs(x))), unary(), tolerance=CLOSE)

From that the conformance kit derives the other dtypes and memory layouts, the method, in-place and
``out=`` forms, and the gradients.
"""

import importlib
import pkgutil

from rushlight.testing._table.row import Row

# The simplest families come first, so that the first failure is the most telling.
_FIRST = ("prims", "views", "conversion", "creation", "arithmetic", "elementary", "logic")
_FAMILIES = dict.fromkeys([*_FIRST, *[module.name for module in pkgutil.iter_modules(__path__)]])

ROWS: list[Row] = [
    each
    for family in _FAMILIES
    for each in getattr(importlib.import_module(f"{__name__}.{family}"), "ROWS", ())
]
