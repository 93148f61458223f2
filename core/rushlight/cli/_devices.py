"""``rushlight devices``. Each plugin is tried in a process of its own, in case it crashes."""

from __future__ import annotations

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import EntryPoint

from rushlight.dispatch import plugins
from rushlight.dispatch.backend import Backend
from rushlight.dispatch.fallback import CpuFallback
from rushlight.tensors.runtime import device_types

SECONDS_TO_LOAD = 60
_MARK = "rushlight probe: "  # tells the verdict from whatever the plugin prints


def _verdict(name: str) -> str:
    try:
        backend = device_types[name]
        count = backend.runtime.count()
    except Exception as error:
        cause = error.__cause__ or error
        return f"unusable: {type(cause).__name__}: {cause}"
    if not count:
        return "unusable: it finds no device"
    assert isinstance(backend, Backend)
    fallback = "the CPU fallback" if isinstance(backend.fallback, CpuFallback) else "a fallback"
    parts = [f"{count} device{'s' * (count > 1)}", f"{len(backend.kernels)} kernels"]
    parts += ["a renderer"] * (backend.renderer is not None) + [fallback] * (
        backend.fallback is not None
    )
    return f"ready: {', '.join(parts)}"


def _state(point: EntryPoint) -> str:
    try:
        owner = plugins.wheel_of(plugins.claimant(point.name))
    except plugins.DeviceUnavailableError as error:
        return f"unusable: {error}"
    if owner != plugins.wheel_of(point):
        return f"unusable: the name is taken by {owner}"
    try:
        probe = subprocess.run(
            [sys.executable, "-P", "-m", __name__, point.name],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONIOENCODING": "utf-8"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=SECONDS_TO_LOAD,
        )
    except subprocess.TimeoutExpired:
        return f"unusable: it did not load within {SECONDS_TO_LOAD} s"
    _, found, verdict = probe.stdout.decode(errors="replace").rpartition(_MARK)
    if not found:
        return f"unusable: loading it ended the process with status {probe.returncode}"
    return verdict.partition("\n")[0]


def list_devices() -> str:
    points = sorted(plugins.entry_points(), key=lambda point: (point.name, plugins.wheel_of(point)))
    if not points:
        return "No device is installed. The CPU is in the wheel rushlight-cpu-llvm."
    with ThreadPoolExecutor(4) as pool:
        states = list(pool.map(_state, points))
    rows = [("DEVICE", "WHEEL", "VERSION", "STATE")]
    for point, state in zip(points, states, strict=True):
        rows.append(
            (point.name, plugins.wheel_of(point), str(point.dist and point.dist.version), state)
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


if __name__ == "__main__":
    print(_MARK + " ".join(_verdict(sys.argv[1]).split()), flush=True)
