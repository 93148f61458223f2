"""Checkpoints cross between rushlight and PyTorch in both directions, and so do safetensors."""

import importlib
import io
import pickle
import subprocess
import sys
import warnings

import pytest

import rushlight as rl
from rushlight.serialization import _names
from rushlight.tensors import dtypes


@pytest.fixture(params=["to PyTorch", "from PyTorch"])
def ends(request, torch):
    return (rl, torch) if request.param == "to PyTorch" else (torch, rl)


def crossed(ends, obj, weights_only=True, **options):
    file = io.BytesIO()
    ends[0].save(obj, file, **options)
    return ends[1].load(io.BytesIO(file.getvalue()), weights_only=weights_only)


def facts(x):
    return type(x).__name__, str(x.dtype), x.stride(), x.requires_grad, x.is_leaf, x.tolist()


@pytest.mark.parametrize("zipped", [True, False])
def test_tensors_cross_with_their_sharing_and_attributes(ends, zipped):
    lib, other = ends
    base = lib.nn.Parameter(lib.arange(6.0).view(2, 3))
    tensors = [base, base.detach().t()[1:], lib.empty(0, 2), lib.tensor(1.0, requires_grad=True)]
    tensors += [lib.tensor([0, 1], dtype=getattr(lib, each._name)) for each in dtypes.REAL]
    base.note = tensors[1].note = "kept"
    plain = [lib.Size([1]), lib.bfloat16, lib.device("cuda:1"), lib.strided]
    saved = tensors, plain, lib.empty(2, 3, device="meta").t()
    back, plain_back, meta = crossed(ends, saved, _use_new_zipfile_serialization=zipped)
    assert list(map(facts, back)) == list(map(facts, tensors))
    assert back[0].note == back[1].note == "kept" and back[1].data_ptr() == back[0].data_ptr() + 4
    assert plain_back == [(1,), other.bfloat16, other.device("cuda:1"), other.strided]
    assert isinstance(meta, other.Tensor) and meta.is_meta and meta.stride() == (1, 3)


def test_a_file_is_mapped_by_the_other(ends, tmp_path):
    ends[0].save([ends[0].arange(3), ends[0].ones(2)], tmp_path / "x.pt")
    back = ends[1].load(tmp_path / "x.pt", mmap=True)
    assert [(x.tolist(), x.data_ptr() % 64) for x in back] == [([0, 1, 2], 0), ([1, 1], 0)]


def test_pytorch_reads_one_storage_as_two_dtypes(torch):
    x = rl.ones(1)
    floats, bits = crossed((rl, torch), [x, x.view(rl.int32)])
    assert bits.tolist() == [0x3F800000] and bits.data_ptr() == floats.data_ptr()


@pytest.mark.parametrize("zipped", [True, False])
def test_a_whole_model_and_its_optimizer_go_on_training(ends, zipped):
    def step(lib, model, optimizer):
        optimizer.zero_grad()
        model(lib.tensor([[0.0, 1.0], [2.0, -1.0]])).square().sum().backward()
        optimizer.step()
        return model[0].weight.flatten().tolist()

    lib, other = ends
    lib.manual_seed(0)
    model = lib.nn.Sequential(lib.nn.Linear(2, 3), lib.nn.LayerNorm(3), lib.nn.ReLU())
    optimizer = lib.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    step(lib, model, optimizer)
    back = crossed(ends, (model, optimizer), False, _use_new_zipfile_serialization=zipped)
    assert type(back[0]) is other.nn.Sequential and type(back[1]) is other.optim.SGD
    assert step(other, *back) == pytest.approx(step(lib, model, optimizer), abs=1e-5)
    assert crossed(ends, model.state_dict())._metadata == model.state_dict()._metadata


def test_a_module_whose_classes_are_allowed_loads_safely(ends):
    nn = ends[1].nn
    with ends[1].serialization.safe_globals([nn.Sequential, nn.Linear]):
        back = crossed(ends, ends[0].nn.Sequential(ends[0].nn.Linear(1, 2)))
    assert back(ends[1].ones(1)).shape == (2,)


def test_functions_cross_by_name(ends):
    def functions(lib):
        return [lib.tanh, lib.nn.functional.relu, lib.nn.functional.gelu, lib.Tensor.add]

    assert crossed(ends, functions(ends[0]), False, pickle_protocol=4) == functions(ends[1])


def test_every_public_class_is_found_by_the_other_under_its_saved_name(torch):
    checked = 0
    for path in ("nn", "optim", "optim.lr_scheduler", "utils.data"):
        ours, theirs = (importlib.import_module(f"{lib}.{path}") for lib in ("rushlight", "torch"))
        for name in ours.__all__:
            if isinstance(kind := getattr(theirs, name, None), type):
                module, written = _names.in_file(getattr(ours, name))
                assert getattr(importlib.import_module(module), written) is kind
                assert _names.find(kind.__module__, kind.__name__) is getattr(ours, name)
                checked += 1
    assert checked > 100


def test_the_storages_in_pytorchs_plain_pickles_are_read(torch):
    rebuild, args = torch.tensor([1, 2]).untyped_storage().__reduce__()
    assert _names.find(rebuild.__module__, rebuild.__name__)(*args).tolist()[::8] == [1, 2]


def test_what_we_lack_is_named(torch):
    with (
        pytest.raises(NotImplementedError, match="sparse_bsr"),
        warnings.catch_warnings(action="ignore"),
    ):
        crossed((torch, rl), torch.eye(2).to_sparse_bsr(1))
    with pytest.raises(pickle.UnpicklingError, match=r"does not support torch\.uint16"):
        crossed((torch, rl), torch.zeros(2, dtype=torch.uint16))


def test_a_file_without_checksums_is_read(torch):
    torch.serialization.set_crc32_options(False)
    try:
        assert crossed((torch, rl), torch.ones(2)).tolist() == [1, 1]
    finally:
        torch.serialization.set_crc32_options(True)


def test_safetensors_reads_and_writes_under_rushlight_run(torch, tmp_path):
    safetensors = pytest.importorskip("safetensors.torch")
    tensors = {each._name: torch.arange(3).to(getattr(torch, each._name)) for each in dtypes.REAL}
    tensors |= {"empty": torch.empty(0, 2), "scalar": torch.tensor(2.0), "eye": torch.eye(3)}
    safetensors.save_file(tensors, tmp_path / "in")
    (tmp_path / "copy_them.py").write_text(
        "import safetensors.torch as st\n"
        "tensors = st.load(st.save(st.load_file('in')))\n"
        "tensors['row'] = st.safe_open('in', 'pt').get_slice('eye')[1]\n"
        "assert type(tensors['row']).__module__ == 'rushlight'\n"
        "st.save_file(tensors, 'out')\n"
    )
    command = [sys.executable, "-m", "rushlight", "run", "copy_them.py"]
    subprocess.run(command, cwd=tmp_path, check=True, timeout=120)
    expected = tensors | {"row": torch.eye(3)[1]}
    torch.testing.assert_close(safetensors.load_file(tmp_path / "out"), expected, rtol=0, atol=0)
