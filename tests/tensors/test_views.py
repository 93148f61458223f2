"""Views share memory, in any chain, and cannot reach outside it."""

import copy

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rushlight as rl


def draw_view(data, array, tensor):
    if array.ndim == 0:
        return array[None], tensor[None]
    dim, other = (data.draw(st.integers(0, array.ndim - 1)) for _ in range(2))
    kind = data.draw(st.sampled_from(["slice", "select", "transpose", "unsqueeze", "flatten"]))
    if kind == "transpose":
        return array.swapaxes(dim, other), tensor.transpose(dim, other)
    if kind == "unsqueeze":
        return np.expand_dims(array, dim), tensor.unsqueeze(dim)
    if kind == "flatten":
        return array.reshape(-1), tensor.reshape(-1)
    if kind == "select" and array.shape[dim]:
        item = data.draw(st.integers(-array.shape[dim], array.shape[dim] - 1))
    else:
        bound = st.none() | st.integers(-7, 7)
        item = slice(data.draw(bound), data.draw(bound), data.draw(st.integers(1, 3)))
    index = (*[slice(None)] * dim, item, ...)
    return array[index], tensor[index]


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.data())
def test_a_write_through_any_chain_of_views_lands_where_numpy_puts_it(data):
    array = np.arange(120, dtype=np.float32).reshape(4, 5, 6)
    tensor = rl.tensor(array)
    part, view = array, tensor
    for _ in range(data.draw(st.integers(1, 4))):
        part, view = draw_view(data, part, view)
    np.testing.assert_array_equal(view.numpy(), part)
    part *= -2
    view.mul_(-2)
    np.testing.assert_array_equal(tensor.numpy(), array)


def test_view_refuses_what_would_need_a_copy():
    with pytest.raises(RuntimeError, match="use reshape"):
        rl.zeros(2, 3).t().view(6)


@pytest.mark.parametrize(
    ("size", "stride", "offset"),
    [((7,), (1,), 0), ((2,), (6,), 0), ((2,), (1,), 5), ((2,), (-1,), 3), ((2, 2), (2**63, 1), 0)],
)
def test_as_strided_stays_inside_the_storage(size, stride, offset):
    with pytest.raises(RuntimeError, match="as_strided"):
        rl.zeros(6).as_strided(size, stride, offset)


def test_overlap_is_checked_on_every_call_and_not_once_for_the_plan(device):
    x = rl.arange(6.0, device=device)
    x[3:6].add_(x[0:3])
    with pytest.raises(RuntimeError, match="single memory location"):
        x[1:4].add_(x[0:3])
    assert x.tolist() == [0, 1, 2, 3, 5, 7]


def test_an_input_that_overlaps_in_a_tangled_way_is_read_before_it_is_written(device):
    array = np.arange(200.0, dtype=np.float32).reshape(5, 40)
    x = rl.tensor(array, device=device)
    x[1:, :30].add_(x[:-1, 1:31])
    array[1:, :30] += array[:-1, 1:31]
    assert x.tolist() == array.tolist()


def test_an_expanded_tensor_takes_a_fill_but_no_arithmetic():
    row = rl.zeros(3)
    with pytest.raises(RuntimeError, match="more than one element"):
        row.expand(2, 3).add_(1)
    row.expand(2, 3).fill_(4)
    assert row.tolist() == [4, 4, 4]


def test_a_pointwise_result_keeps_its_operands_layout(device):
    x = rl.zeros(2, 3, 4, device=device).permute(2, 0, 1)
    assert (x + 1).stride() == x.exp().stride() == x.clone().stride() == x.stride()
    assert (rl.zeros(4, 2, 3, device=device) + x).is_contiguous()


def test_views_and_detach_share_a_version_and_data_does_not():
    x = rl.zeros(4)
    x[1:].view(1, 3).add_(1)
    x.detach().add_(1)
    x.data.add_(1)
    assert x._version == 2
    assert x[1:].view(1, 3)._base is x


def test_a_deep_copy_keeps_sharing_among_the_copies_alone():
    base = rl.arange(6.0)
    base.note = "kept"
    whole, part = copy.deepcopy([base, base[2::2]])
    part.neg_()
    assert whole.tolist() == [0, 1, -2, 3, -4, 5] and whole.note == "kept"
    assert base.tolist() == [0, 1, 2, 3, 4, 5]


def test_offsets_are_64_bit():
    x = rl.empty(2**31 + 8, dtype=rl.uint8)
    sparse = x[3 :: 2**29]
    sparse.copy_(rl.tensor([1, 2, 3, 4, 5]))
    assert sparse.mul_(3).sum().item() == 45 and x[2**31 + 3].item() == 15


def test_a_column_can_be_scattered_into_its_neighbour(device):
    x = rl.arange(6, device=device).view(3, 2)
    x[[2, 1, 0], 0] = x[:, 1]
    assert x.tolist() == [[5, 1], [3, 3], [1, 5]]
