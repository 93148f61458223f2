"""Locks that survive a fork."""

from __future__ import annotations

import os
import threading


def forksafe_lock() -> threading.RLock:
    """A lock for the life of the process. No child inherits it held by a vanished thread."""
    lock = threading.RLock()
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )
    return lock
