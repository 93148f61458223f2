"""Passing for PyTorch: the ``torch`` alias, and names that exist only so that others import."""
