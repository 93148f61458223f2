"""Test the CUDA device, on all the cores. It runs from the sources, and installs nothing.

python tools/check_cuda.py [--gpu] [PYTEST_OPTION ...]

With ``--gpu`` the tests use a real GPU and not the emulator, and the timings follow them.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BACKENDS = [ROOT / "backends" / name for name in ("cpu_llvm", "cuda_cupy")]
MOST_PROCESSES = 16  # each has a context of its own on the GPU


def declare(backend: Path, folder: Path) -> None:
    """Write as much of a wheel's metadata as it takes to find its plugin."""
    project = tomllib.loads((backend / "pyproject.toml").read_text())["project"]
    name, version = project["name"], project["version"]
    (info := folder / f"{name.replace('-', '_')}-{version}.dist-info").mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    lines = []
    for group, points in project["entry-points"].items():
        lines += [f"[{group}]", *[f"{key} = {value}" for key, value in points.items()]]
    (info / "entry_points.txt").write_text("\n".join(lines))


def run_tests(options: list[str]) -> bool:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    count = min(cores, MOST_PROCESSES)

    def run_share(number: int) -> int:
        command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
        command += ["tests/cuda_cupy", f"--share={number}/{count}", *options]
        result = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)
        print(f"Share {number + 1} of {count}\n{result.stdout}", flush=True)
        return result.returncode

    with ThreadPoolExecutor(count) as pool:
        statuses = set(pool.map(run_share, range(count)))
    return statuses - {5} == {0}  # 5 is for a share with no tests


def main(options: list[str]) -> int:
    with tempfile.TemporaryDirectory() as folder:
        for backend in BACKENDS:
            declare(backend, Path(folder))
        paths = [folder, ROOT / "core", ROOT, *BACKENDS, os.environ.get("PYTHONPATH")]
        os.environ["PYTHONPATH"] = os.pathsep.join([str(path) for path in paths if path])
        os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        if "--gpu" not in options:
            return int(not run_tests(options))
        probe = "import rushlight; print(rushlight.cuda.get_device_properties())"
        if subprocess.run([sys.executable, "-c", probe]).returncode:
            return 1
        has_passed = run_tests(options)
        timings = subprocess.run([sys.executable, ROOT / "benchmarks" / "gpu.py"])
        print(f"The tests {'passed' if has_passed else 'FAILED'}.")
        return int(not has_passed or timings.returncode != 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
