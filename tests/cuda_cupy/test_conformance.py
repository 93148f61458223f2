"""The conformance kit: all of it on a GPU.

The emulator takes every operator in float32 and int64, and a sample in the other dtypes.
"""

import zlib

import pytest

import rushlight
from rushlight.testing import conformance
from rushlight.testing._table import ROWS

NAMES = [row.name for row in ROWS]
USUAL = [rushlight.float32, rushlight.int64]
OTHERS = [getattr(rushlight, name) for name in ["bool", "uint8", "int8", "int16", "int32"]]
OTHERS += [rushlight.float16, rushlight.bfloat16, rushlight.float64]


def dtypes_for(name):
    """Every dtype for the primitives, and one more for a tenth of the rest."""
    if name.startswith("prims."):
        return USUAL + OTHERS
    return USUAL + OTHERS[zlib.crc32(name.encode()) % (10 * len(OTHERS)) :][:1]


@pytest.mark.parametrize("name", NAMES)
def test_operator_matches_its_row(name, request):
    dtypes = None if request.config.getoption("--gpu") else dtypes_for(name)
    for check in conformance.checks("cuda", [name], dtypes):
        if not str(check).startswith("runtime."):
            check()


def test_runtime():
    checks = conformance.checks("cuda", ["runtime"])
    assert checks
    for check in checks:
        check()
