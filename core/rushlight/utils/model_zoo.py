"""The older name of ``hub.load_state_dict_from_url``, and a progress bar that libraries borrow."""

import importlib
from typing import Any

__all__ = ["load_url", "tqdm"]

# By name, since hub is in a layer above this package.
load_url = importlib.import_module("rushlight.hub").load_state_dict_from_url


class _NoBar:
    """Stands in for tqdm where that is not installed, and shows nothing."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.n = 0

    def update(self, n: int = 1) -> None:
        self.n += n

    def close(self, *exception: object) -> None:
        return None

    def __enter__(self) -> "_NoBar":
        return self

    __exit__ = close


try:
    tqdm = importlib.import_module("tqdm").tqdm
except ImportError:
    tqdm = _NoBar
