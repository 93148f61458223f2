#!/usr/bin/env python3
"""Time linear algebra in float32, beside PyTorch in one process.

    python factorizations.py [WORD ...]

The method is that of kernels.py.
"""

import kernels
import numpy as np

NAMES = "cholesky solve solve_triangular inv slogdet qr eigh svd eig lstsq matrix_exp"


def cases(library):
    """For each name, a function and what makes its arguments."""
    linalg, rng = library.linalg, np.random.default_rng(0)
    special = {
        "solve": lambda A: linalg.solve(A, A),
        "solve_triangular": lambda A: linalg.solve_triangular(A, A, upper=True),
        # Signs and orders may differ, and results are compared.
        "svd": lambda A: linalg.svd(A).S,
        "eig": lambda A: linalg.eig(A).eigenvalues.real.sum(-1),
        "lstsq": lambda A: linalg.lstsq(A, A),
    }

    def positive(shape):
        half = rng.standard_normal(shape, np.float32)
        return library.from_numpy(half @ half.mT / shape[-1] + np.eye(shape[-1], dtype=np.float32))

    for shape in (8, 8), (2000, 6, 6), (400, 400):
        for name in NAMES.split():
            function = special.get(name) or getattr(linalg, name)
            yield f"{name} {'x'.join(map(str, shape))}", function, lambda x=shape: positive(x)


if __name__ == "__main__":
    kernels.main("factorizations", cases)
