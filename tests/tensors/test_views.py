"""Views share memory, in any chain, and cannot reach outside it."""

import copy

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

import rushlight as rl

KINDS = ["slice", "select", "transpose", "unsqueeze", "flatten", "movedim"]
KINDS += ["diagonal", "unfold", "split"]
seeded = settings(max_examples=100, deadline=None, derandomize=True, database=None)


def draw_view(data, array, tensor):
    if array.ndim == 0:
        return array[None], tensor[None]
    dim, other = (data.draw(st.integers(0, array.ndim - 1)) for _ in range(2))
    kind = data.draw(st.sampled_from(KINDS))
    if kind == "diagonal" and dim != other:
        offset = data.draw(st.integers(-3, 3))
        diagonal = array.diagonal(offset, dim, other)
        diagonal.flags.writeable = True
        return diagonal, tensor.diagonal(offset, dim, other)
    if kind == "unfold" and array.shape[dim]:
        size = data.draw(st.integers(1, array.shape[dim]))
        step = size + data.draw(st.integers(0, 2))  # windows that overlap cannot be written
        windows = sliding_window_view(array, size, dim, writeable=True)
        every = (*[slice(None)] * dim, slice(None, None, step))
        return windows[every], tensor.unfold(dim, size, step)
    if kind == "movedim":
        return np.moveaxis(array, dim, other), tensor.movedim(dim, other)
    if kind == "split":
        sections = data.draw(st.integers(1, 3))
        n = data.draw(st.integers(0, sections - 1))
        return np.array_split(array, sections, dim)[n], tensor.tensor_split(sections, dim)[n]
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


def draw_chain(data, array, tensor, longest=4):
    for _ in range(data.draw(st.integers(1, longest))):
        array, tensor = draw_view(data, array, tensor)
    return array, tensor


def draw_subscript(data, shape):
    """Slices, None, index arrays and masks. Integers are left out: NumPy counts them as arrays."""
    random = np.random.default_rng(data.draw(st.integers(0, 99)))
    kinds = st.sampled_from(["array", "column", "list", "mask", "slice", "slice", "new"])
    items, dim, length = [], 0, None
    while dim < len(shape) and shape[dim] and (not items or data.draw(st.booleans())):
        kind, size = data.draw(kinds), shape[dim]
        if kind == "mask" and length is None:
            items.append(random.random(shape[dim : dim + data.draw(st.integers(1, 2))]) < 0.5)
            length, dim = items[-1].sum(), dim + items[-1].ndim - 1
        elif kind in ("slice", "new"):
            items += [None] * (kind == "new") + [slice(data.draw(st.integers(0, 1)), None)]
        else:
            length = 3 if length is None else length
            index = random.integers(-size, size, (2, 1) if kind == "column" else length)
            items.append(index.tolist() if kind == "list" else index)
        dim += 1
    return (*items, ...)


def as_tensors(subscript):
    return tuple([rl.tensor(x) if isinstance(x, np.ndarray) else x for x in subscript])


def numbered():
    array = np.arange(120, dtype=np.float32).reshape(4, 5, 6)
    return array, rl.tensor(array)


@seeded
@given(st.data())
def test_advanced_indexing_of_any_view_reads_and_writes_as_numpy_does(data):
    array, tensor = numbered()
    part, view = draw_chain(data, array, tensor, longest=2)
    subscript = draw_subscript(data, part.shape)
    ours = as_tensors(subscript)
    np.testing.assert_array_equal(view[ours].numpy(), part[subscript], strict=True)
    if data.draw(st.booleans()):
        part[subscript] = view[ours] = -1
    else:  # a place that is picked twice gets the same value both times
        part[subscript] += 1000
        view[ours] += 1000
    np.testing.assert_array_equal(tensor.numpy(), array)


@seeded
@given(st.data())
def test_the_gradient_of_a_read_counts_how_often_each_element_was_picked(data):
    array, tensor = numbered()
    part, view = draw_chain(data, array, tensor.requires_grad_(), longest=3)
    subscript = draw_subscript(data, part.shape)
    view[as_tensors(subscript)].sum().backward()
    counts = np.bincount(part[subscript].astype(int).ravel(), minlength=array.size)
    np.testing.assert_array_equal(tensor.grad.numpy().ravel(), counts)


@seeded
@given(st.data())
def test_writes_through_several_views_all_reach_the_gradient(data):
    array, leaf = np.ones((4, 5, 6), np.float32), rl.ones(4, 5, 6, requires_grad=True)
    tensor = leaf.clone()
    # All are made before the first write, so that the later ones must renew their histories.
    for part, view in [draw_chain(data, array, tensor, longest=2) for _ in range(3)]:
        if view._base is tensor:
            factor = data.draw(st.sampled_from([0, 2, -3]))
            part *= factor
            view.mul_(factor) if factor else view.zero_()
    tensor.sum().backward()
    np.testing.assert_array_equal(leaf.grad.numpy(), array)


@seeded
@given(st.data())
def test_a_write_through_any_chain_of_views_lands_where_numpy_puts_it(data):
    array, tensor = numbered()
    part, view = draw_chain(data, array, tensor)
    np.testing.assert_array_equal(view.numpy(), part)
    part *= -2
    view.mul_(-2)
    np.testing.assert_array_equal(tensor.numpy(), array)


def test_a_short_list_of_indices_stands_for_a_tuple():
    x = rl.arange(6).view(2, 3)
    with pytest.warns(UserWarning, match="deprecated"):
        assert x[[[0, 1], [2, 0]]].tolist() == [2, 3]
    assert x[[1, 0]].tolist() == [[3, 4, 5], [0, 1, 2]]


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.uint16, np.uint64])
def test_an_array_of_any_integers_is_an_index(dtype):
    assert rl.arange(4)[np.array([3, 1], dtype)].tolist() == [3, 1]


def test_one_value_is_assigned_through_a_mask_without_reading_it():
    x = rl.empty(2, 3, 4, device="meta")
    x[:, rl.empty(3, dtype=rl.bool, device="meta")] = 0


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32", "float32", "int64"])
def test_a_view_as_another_dtype_shares_the_bytes(device, dtype):
    array = np.arange(24, dtype=np.float32).reshape(3, 8)
    x = rl.tensor(array, device=device)
    part, view = array[1:, 2:6].view(dtype), x[1:, 2:6].view(getattr(rl, dtype))
    assert view.tolist() == part.tolist()
    part[0] = view[0] = 0
    assert x.tolist() == array.tolist() and x._version == 1


def test_a_view_as_a_wider_dtype_must_be_whole_and_aligned():
    x = rl.zeros(2, 8, dtype=rl.uint8)
    x[:, :4].view(rl.int32)
    for part in (x[:, :3], x[:, 1:5], x[:, ::2], x[0, 0]):
        with pytest.raises(RuntimeError, match="view"):
            part.view(rl.int32)


def test_unsafe_chunks_can_each_be_written_in_place_under_autograd():
    x = rl.zeros(4, requires_grad=True)
    first, second = (x * 1).unsafe_chunk(2)
    (first.sigmoid_() + second.tanh_()).sum().backward()
    assert x.grad.tolist() == [0.25, 0.25, 1, 1]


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
