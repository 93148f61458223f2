"""A broken plugin takes down its own device, with the cause, and nothing else."""

import pytest

HOOKS = """
from rushlight import plugin
from rushlight.cli.template import device as template
from rushlight.cli.template.device import rushlight_device, rushlight_register
"""
REGISTER = (
    HOOKS
    + "@plugin.hookimpl\ndef rushlight_register(registry):\n"
    + "    template.rushlight_register(registry)\n"
)
DEVICE = HOOKS + "@plugin.hookimpl\ndef rushlight_device():\n    return "

FAULTS = {
    "raises": ("import a_missing_driver", "No module named 'a_missing_driver'"),
    "exits": ("raise SystemExit('no licence')", "no licence"),
    "old": (DEVICE + "plugin.DeviceInfo(0, template.Runtime())", "written for plugin API 0"),
    "typo": (
        HOOKS + "rushlight_regster = rushlight_register\ndel rushlight_register",
        "unknown hook rushlight_regster",
    ),
    "unmarked": (
        HOOKS + "def rushlight_register(registry): pass",
        "lacks the hook rushlight_register",
    ),
    "halfway": (REGISTER + "    raise OSError('out of firmware')", "out of firmware"),
    "misnamed": (REGISTER + "    registry.kernel('prims.expp', print)", "closest are ['prims.exp'"),
    "ruleless": (REGISTER + "    registry.kernel('aten.matmul', print)", "needs returns=True"),
    "future": (
        DEVICE + "plugin.DeviceInfo(99, template.Runtime())\nrushlight_new = rushlight_register",
        "written for plugin API 99",
    ),
    "eager": (
        HOOKS + "import rushlight\nrushlight.ones(1, device='eager')",
        "used while its plugin loads",
    ),
}

TRY = """
    import rushlight as rl
    def attempt(name):
        try:
            return (rl.ones(2, device=name) + 1).tolist()
        except RuntimeError as error:
            return error
"""


@pytest.fixture
def install(tmp_path):
    """Lay a distribution out as an installer would, in a folder for PYTHONPATH."""

    def write(wheel, name, source, entry_points=None):
        module = wheel.replace("-", "_")
        (tmp_path / f"{module}.py").write_text(source)
        info = tmp_path / f"{module}-1.2.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {wheel}\nVersion: 1.2\n")
        (info / "entry_points.txt").write_bytes(
            entry_points or f"[rushlight.devices]\n{name} = {module}\n".encode()
        )

    return write


def listing(run_python, folder):
    text = run_python("from rushlight.cli import main; main(['devices'])", PYTHONPATH=folder)
    return {tuple(line.split()[:3]): line.split(maxsplit=3)[3] for line in text.splitlines()}


def test_each_fault_carries_its_cause_every_time_and_spares_the_others(
    install, run_python, tmp_path
):
    for name, (source, _) in FAULTS.items():
        install(f"rushlight-{name}", name, source)
    install("rushlight-sound", "sound", HOOKS)
    install("damaged", "", "", b"[rushlight.devices]\n\xff no equals sign\n")
    names = [*FAULTS, *FAULTS, "sound", "cpu"]
    lines = run_python(
        f"{TRY}\n    for name in {names}: print(attempt(name))", PYTHONPATH=tmp_path
    ).splitlines()
    for name, line in zip(names[:-2], lines, strict=False):
        assert f"device '{name}'" in line and FAULTS[name][1] in line
    assert lines[len(names) - 2 :] == ["[2.0, 2.0]"] * 2


def test_the_listing_survives_a_plugin_that_kills_its_process(install, run_python, tmp_path):
    install("rushlight-raises", "raises", FAULTS["raises"][0])
    install("rushlight-fatal", "fatal", "import os\nos._exit(9)")
    install("rushlight-chatty", "chatty", HOOKS + "print('hello')")
    states = listing(run_python, tmp_path)
    assert (
        states["raises", "rushlight-raises", "1.2"]
        == "unusable: ModuleNotFoundError: No module named 'a_missing_driver'"
    )
    assert states["fatal", "rushlight-fatal", "1.2"].endswith("ended the process with status 9")
    assert states["chatty", "rushlight-chatty", "1.2"] == "ready: 1 device, 47 kernels"


def test_a_claim_to_a_taken_name_loses_and_a_tie_is_refused(install, run_python, tmp_path):
    install("usurper", "cpu", "raise AssertionError")
    install("first", "shared", HOOKS)
    install("second", "shared", HOOKS)
    output = run_python(f"{TRY}\n    print(attempt('cpu'), attempt('shared'))", PYTHONPATH=tmp_path)
    assert output.startswith("[2.0, 2.0] the device 'shared' is claimed by first and second")
    assert listing(run_python, tmp_path)["cpu", "usurper", "1.2"].endswith(
        "taken by rushlight-cpu-llvm"
    )


def test_threads_that_use_a_device_first_at_once_load_it_once(install, run_python, tmp_path):
    install(
        "rushlight-slow",
        "slow",
        REGISTER + "    import time\n    time.sleep(0.2)\n    print('loaded')",
    )
    code = f"""{TRY}
    from concurrent.futures import ThreadPoolExecutor
    print(list(ThreadPoolExecutor(4).map(attempt, ["slow"] * 4)))
    """
    assert run_python(code, PYTHONPATH=tmp_path) == f"loaded\n{[[2.0, 2.0]] * 4}"


def test_a_plugin_that_hangs_while_loading_holds_up_no_other_device(install, run_python, tmp_path):
    install(
        "rushlight-stuck", "stuck", "import __main__, time\n__main__.entered.set()\ntime.sleep(999)"
    )
    code = f"""{TRY}
    import threading
    entered = threading.Event()
    threading.Thread(target=attempt, args=["stuck"], daemon=True).start()
    entered.wait()
    print(attempt("cpu"))
    """
    assert run_python(code, PYTHONPATH=tmp_path) == "[2.0, 2.0]"
