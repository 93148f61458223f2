"""Tests beside PyTorch and the libraries that are written for it. `make parity` installs those."""

import pytest


@pytest.fixture(scope="session")
def torch():
    return pytest.importorskip("torch")
