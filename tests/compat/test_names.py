"""What only imports answers truthfully, or raises when it is used."""

import importlib
from pathlib import Path

import pytest

import rushlight
from rushlight.compat._names import MODULES
from rushlight.torch_version import TorchVersion


@pytest.mark.parametrize("name", MODULES)
def test_each_module_imports_is_an_attribute_and_is_documented(name):
    found = rushlight
    for part in name.split("."):
        found = getattr(found, part)
    assert found is importlib.import_module(f"rushlight.{name}")
    assert not hasattr(found, "something_else")
    page = (Path(__file__).parents[2] / "docs" / "running-programs.md").read_text()
    assert any(f"`{name.rsplit('.', cut)[0]}`" in page for cut in range(3))


def test_an_absent_feature_can_be_named_but_not_used():
    class Mine(rushlight._subclasses.FakeTensorMode):
        pass

    assert not isinstance(rushlight.ones(1), rushlight._subclasses.FakeTensor)
    assert not rushlight.distributed.is_initialized() and not rushlight.jit.is_tracing()
    with pytest.raises(NotImplementedError, match="Mine is not available"):
        Mine()
    with pytest.raises(NotImplementedError, match="only data-parallel training"):
        rushlight.distributed.fsdp.fully_shard(None)
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("rushlight.absent")


def test_versions_order_by_their_numbers():
    version = TorchVersion("2.13.0+local")
    assert (
        version > "2.6" and version >= (2, 13) and version < "10" and version.split(".")[0] == "2"
    )


def test_the_tf32_switch_and_the_matmul_precision_are_one_setting():
    rushlight.backends.cuda.matmul.allow_tf32 = True
    assert rushlight.get_float32_matmul_precision() == "high"
    rushlight.set_float32_matmul_precision("highest")
    assert not rushlight.backends.cuda.matmul.allow_tf32


def test_jit_isinstance_looks_into_containers():
    x, Tensor = rushlight.ones(1), rushlight.Tensor
    assert rushlight.jit.isinstance({"a": [x, None]}, dict[str, list[Tensor | None]])
    assert not rushlight.jit.isinstance((x, 1), tuple[Tensor, Tensor])


def test_the_borrowed_progress_bar_works_without_tqdm(run_python):
    code = """
        import sys; sys.modules["tqdm"] = None
        from rushlight.utils.model_zoo import tqdm
        with tqdm(total=5, unit="B") as bar:
            bar.update(3)
        print(bar.n)
    """
    assert run_python(code) == "3"


def test_a_pair_of_operators_marks_a_stretch_of_a_profile():
    with rushlight.profiler.profile() as profile:
        handle = rushlight.ops.profiler._record_function_enter("mine")
        rushlight.ops.profiler._record_function_exit(handle)
    assert [event.name for event in profile.events()] == ["mine"]
