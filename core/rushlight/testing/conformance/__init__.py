"""The conformance kit: whether a device computes what the operator table says it should.

The oracles are NumPy references and finite differences, never another device. ``main`` is what
``rushlight conformance DEVICE`` runs. Under pytest::

    @pytest.mark.parametrize("check", conformance.checks("mydevice"), ids=str)
    def test_conformance(check):
        check()
"""

from rushlight.testing.conformance._checks import checks
from rushlight.testing.conformance._report import main

__all__ = ["checks", "main"]
