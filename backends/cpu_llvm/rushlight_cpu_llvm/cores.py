"""How many threads the process can keep busy."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

# The files with a group's allowance of processor time and its period, by type of file system.
_QUOTA_FILES = {"cgroup2": ["cpu.max"], "cgroup": ["cpu.cfs_quota_us", "cpu.cfs_period_us"]}


def default_thread_count() -> int:
    """``OMP_NUM_THREADS``, or else the cores that the affinity mask and the cgroup quota allow.

    One of several ranks on a host takes its share of those.
    """
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if asked.isdecimal() and int(asked) > 0:
        return int(asked)
    cores, limit, ranks = _cores_of(0), quota(), os.environ.get("LOCAL_WORLD_SIZE", "")
    if ranks.isdecimal() and int(ranks) > 1:
        # A launcher that binds each rank to its share has them all itself.
        limit = max(min(max(cores, _cores_of(os.getppid())), limit) // int(ranks), 1)
    return math.ceil(min(cores, limit))


def _cores_of(process: int) -> int:
    with contextlib.suppress(AttributeError, OSError):  # not Linux
        return len(os.sched_getaffinity(process))
    return os.cpu_count() or 1


def quota(process: Path = Path("/proc/self")) -> float:
    """The cores' worth of time in the tightest limit on a process, or infinity."""
    limits = [math.inf]
    with contextlib.suppress(OSError, ValueError):  # not Linux
        for folder, files in _groups(process):
            with contextlib.suppress(OSError, ValueError):  # no limit: no file, or "max"
                words = " ".join([(folder / name).read_text() for name in files]).split()
                allowance, period = map(int, words)
                if allowance > 0 and period > 0:
                    limits.append(allowance / period)
    return min(limits)


def _groups(process: Path) -> Iterator[tuple[Path, list[str]]]:
    """The folders of the process's own groups, and of those above them that it can see."""
    paths = {}
    for line in (process / "cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in (process / "mountinfo").read_text(errors="replace").splitlines():
        mount, _, system = line.partition(" - ")
        kind, options = system.partition(" ")[0], system.rpartition(" ")[2].split(",")
        if kind in paths and (kind == "cgroup2" or "cpu" in options):
            root, point = mount.split()[3:5]
            # A container may be shown its own group as the root of the mount.
            below = paths[kind].relative_to(root) if paths[kind].is_relative_to(root) else Path()
            for group in below, *below.parents:
                yield Path(point, group), _QUOTA_FILES[kind]
