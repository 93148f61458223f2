"""Two generated devices, installed as wheels beside a broken one, in a clean environment."""

import functools
from concurrent.futures import ThreadPoolExecutor

import pytest


def held_out_loss(environment, device):
    result = environment.run(environment.example, "--device", device, "--steps", "5")
    assert result.returncode == 0, result.stderr
    return float(result.stdout.rpartition("held-out loss ")[2])


def test_they_conform_and_train_as_the_cpu_does(environment, wheels):
    environment.install(*wheels.values())
    names = ["alpha", "beta_2", "broken"]
    for name in names:
        assert environment.run("-m", "rushlight", "new-device", name).returncode == 0
    source = environment.folder / "rushlight-broken" / "rushlight_broken" / "__init__.py"
    source.write_text(source.read_text() + "raise OSError('no driver')\n")
    environment.install(*[environment.folder / f"rushlight-{name}" for name in names])

    listing = environment.run(environment.site / "bin" / "rushlight", "devices").stdout
    states = {line.split()[0]: line.split(maxsplit=3)[3] for line in listing.splitlines()[1:]}
    assert states.pop("broken") == "unusable: OSError: no driver"
    assert "CuPy" in states.pop("cuda")
    assert list(states) == ["alpha", "beta_2", "cpu", "meta"]
    assert all(state.startswith("ready") for state in states.values())

    expected = held_out_loss(environment, "cpu")
    with ThreadPoolExecutor() as pool:
        check = functools.partial(environment.run, "-m", "rushlight", "conformance")
        results = list(pool.map(check, names[:2]))
    for name, result in zip(names, results, strict=False):
        assert result.returncode == 0, result.stdout + result.stderr
        assert held_out_loss(environment, name) == pytest.approx(expected, abs=2e-4)
    assert environment.run("-m", "rushlight", "conformance", "broken").returncode == 2
    code = "import rushlight; print(rushlight.ones(2, device='alpha').to('beta_2') * 2)"
    assert environment.run("-c", code).stdout == "tensor([2., 2.], device='beta_2:0')\n"
