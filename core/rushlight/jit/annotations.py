"""The names that scripted code annotates with."""

from typing import Any, Dict, List, Optional, Tuple  # noqa: UP035

__all__ = [
    *("BroadcastingList1", "BroadcastingList2", "BroadcastingList3"),
    *("Any", "Dict", "List", "Optional", "Tuple"),
]

BroadcastingList1 = BroadcastingList2 = BroadcastingList3 = list
