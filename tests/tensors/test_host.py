"""Exchange with NumPy and Python."""

import gc

import ml_dtypes
import numpy as np
import pytest

import rushlight as rl


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int16, np.float16, ml_dtypes.bfloat16, float])
def test_memory_is_shared_in_both_directions(dtype):
    array = np.zeros((4, 6), dtype)[1:, ::2].T
    tensor = rl.from_numpy(array)
    tensor[2, 1] = 1
    assert array[2, 1] == 1 and array.astype(int).sum() == 1
    assert np.shares_memory(tensor.numpy(), array)
    assert tensor.numpy().strides == array.strides


@pytest.mark.parametrize("size", [8, 100_000])
def test_an_array_keeps_its_memory_from_being_reused(size):
    array = rl.ones(size).numpy()[::2]
    gc.collect()
    others = [rl.zeros(size) for _ in range(8)]
    assert (array == 1).all() and not any(other.any() for other in others)


def test_a_read_only_array_is_read_and_never_written():
    array = np.arange(4.0)
    array.flags.writeable = False
    tensor = rl.from_numpy(array)
    assert (tensor + 1).tolist() == [1, 2, 3, 4]
    with pytest.raises(RuntimeError, match="read-only"):
        tensor.add_(1)
    assert array.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("array", "error"),
    [
        (np.arange(4.0)[::-1], ValueError),
        (np.arange(4.0).astype(">f8"), ValueError),
        (np.array(["a"]), TypeError),
        ([1.0], TypeError),
    ],
)
def test_what_cannot_be_shared_is_refused(array, error):
    with pytest.raises(error):
        rl.from_numpy(array)


def test_memory_that_numpy_shares_cannot_grow():
    lender = rl.ones(2).resize_(3)
    array = lender.numpy()
    for tensor in (rl.from_numpy(np.zeros(2)), lender):
        with pytest.raises(RuntimeError, match="NumPy shares"):
            tensor.resize_(4)
    assert array[:2].tolist() == [1, 1]


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        ([True, False], rl.bool),
        ([[1, True]], rl.int64),
        ([1, 2.5], rl.float32),
        ([], rl.float32),
        (range(3), rl.int64),
        ([np.float64(1), 2.0], rl.float64),
        (np.arange(6, dtype=np.int16)[::-2], rl.int16),
    ],
)
def test_tensor_infers_the_dtype(data, dtype, device):
    tensor = rl.tensor(data, device=device)
    assert tensor.dtype is dtype
    assert tensor.tolist() == np.array(data).tolist()


def test_tensor_refuses_what_is_not_a_block_of_numbers():
    loop = []
    loop.append(loop)
    for data, error in (([[1], [1, 2]], ValueError), ("ab", TypeError), (loop, ValueError)):
        with pytest.raises(error):
            rl.tensor(data)


def test_numpy_refuses_a_tensor_that_requires_grad_or_is_elsewhere(reference_device):
    with pytest.raises(RuntimeError, match="detach"):
        rl.ones(2, requires_grad=True).numpy()
    with pytest.raises(TypeError, match="cpu"):
        rl.ones(2, device=reference_device).numpy()
    assert rl.ones(2, device=reference_device).numpy(force=True).tolist() == [1, 1]


def test_an_impossible_size_is_an_error_that_the_process_survives():
    with pytest.raises(rl.OutOfMemoryError, match="cannot allocate"):
        rl.empty(2**50)
    with pytest.raises(RuntimeError, match="overflows"):
        rl.empty(2**40, 2**40)
    assert rl.ones(3).sum().item() == 3
