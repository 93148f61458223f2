"""Tensors as data: dtypes, devices, storage and layout. Operators are added from above."""
