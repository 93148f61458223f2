"""What only CuPy and a GPU can show."""

import cupy
import pytest

import rushlight as rl


@pytest.mark.parametrize("export", [cupy.from_dlpack, cupy.asarray])
def test_cupy_shares_a_tensors_memory(export):
    x = rl.arange(6.0, device="cuda").view(2, 3)
    array = export(x.t())
    assert (array.data.ptr, array.shape, array.strides) == (x.data_ptr(), (3, 2), (4, 12))
    assert export(x).get().tolist() == x.tolist()


@pytest.mark.parametrize("adopt", [rl.from_dlpack, rl.as_tensor])
def test_a_tensor_shares_cupys_memory(adopt):
    array = cupy.asarray([1.0, 2.0, 3.0])
    adopt(array[1:]).mul_(2)
    assert array.get().tolist() == [1, 4, 6]


def test_products_keep_all_of_float32_by_default():
    x = rl.full((256, 256), 1 + 2**-20, device="cuda")
    assert (x @ rl.eye(256, device="cuda")).equal(x)
