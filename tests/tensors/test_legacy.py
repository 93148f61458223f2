"""The older constructors, and simple questions about a tensor."""

import numpy as np
import pytest

import rushlight as rl


def test_a_typed_class_constructs_from_sizes_or_data_and_tests_instances():
    assert (rl.LongTensor([1, 2]).dtype, rl.LongTensor([1, 2]).tolist()) == (rl.int64, [1, 2])
    assert rl.FloatTensor(2, 3).shape == rl.Tensor(rl.Size([2, 3])).shape == (2, 3)
    assert isinstance(rl.ones(1), rl.FloatTensor) and not isinstance(rl.ones(1), rl.IntTensor)
    with pytest.raises(TypeError, match="convert it"):
        rl.LongTensor(rl.ones(1))


def test_new_and_type_follow_the_dtype_and_the_device(reference_device):
    x = rl.ones(1, dtype=rl.int16, device=reference_device)
    assert x.new([3]).type() == x.new(2, 2).type() == "torch.reference.ShortTensor"
    assert x.type(rl.FloatTensor).type() == "torch.FloatTensor"
    assert rl.ones(1).type(x.type()).device == x.type(rl.bool).device == x.device
    with pytest.raises(ValueError, match="expected a dtype"):
        x.type("torch.Matrix")


def test_frombuffer_shares_memory_and_checks_its_bounds():
    data = bytearray(8)
    rl.frombuffer(data, dtype=rl.int16, count=2, offset=2).fill_(257)
    assert list(data) == [0, 0, 1, 1, 1, 1, 0, 0]
    for options in ({"count": 5}, {"offset": 1}, {"offset": 8}):
        with pytest.raises(ValueError, match="frombuffer"):
            rl.frombuffer(data, dtype=rl.int16, **options)


def test_asarray_copies_only_when_asked_or_when_it_must():
    array = np.zeros(2)
    rl.asarray(array).add_(1)
    rl.asarray(array, copy=True).add_(1)
    assert array.tolist() == [1, 1]
    for source, options in (([1], {}), (array, {"dtype": rl.int8}), (array[::-1], {})):
        with pytest.raises(ValueError, match="needs a copy"):
            rl.asarray(source, copy=False, **options)


def test_questions_are_answered_from_the_description(reference_device):
    x = rl.ones(2, 3, dtype=rl.uint8, device=reference_device)
    assert (rl.numel(x), x.get_device(), rl.ones(1).get_device()) == (6, 0, -1)
    assert not any(
        [x.is_signed(), rl.is_floating_point(x), rl.is_complex(x), x.is_cuda, x.is_sparse]
    )
    assert x.is_same_size(rl.empty(2, 3)) and x[0, 0].is_nonzero()
    with pytest.raises(AssertionError, match="why"):
        rl._assert(x.sum() == 0, "why")


def test_the_plain_constructor_heeds_the_default_type_but_not_the_default_device(reference_device):
    with rl.device("meta"):
        assert rl.Tensor([1, 2]).tolist() == [1, 2]
    rl.set_default_tensor_type("torch.reference.FloatTensor")
    try:
        assert rl.Tensor(2).device.type == "reference"
    finally:
        rl.set_default_tensor_type(rl.FloatTensor)


def test_a_python_function_is_applied_to_each_element_in_place():
    x = rl.arange(6).view(2, 3)
    x.T.apply_(lambda a: a * a)
    assert x.map_(rl.tensor([1, 2, 3]), max).tolist() == [[1, 2, 4], [9, 16, 25]]
    with pytest.raises(RuntimeError, match="detach"):
        rl.ones(1, requires_grad=True).apply_(abs)
    with pytest.raises(TypeError, match="CPU tensors"):
        rl.ones(1, device="meta").apply_(abs)
