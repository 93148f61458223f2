"""What ``assert_close`` accepts, and what it says when it does not."""

import numpy as np
import pytest

import rushlight as torch
from rushlight import inf, nan, tensor
from rushlight.testing import assert_close


class Subclass(torch.Tensor):
    pass


def complaint(actual, expected, **options):
    with pytest.raises(AssertionError) as caught:
        assert_close(actual, expected, **options)
    return str(caught.value).removeprefix("assert_close: ")


@pytest.mark.parametrize(
    ("dtype", "near", "far"),
    [
        (torch.float64, 1024.0001, 1024.0002),
        (torch.float32, 1024.001, 1024.002),
        (torch.float16, 1025, 1026),
        (torch.bfloat16, 1040, 1048),
        (torch.int32, 1024, 1025),
        (torch.bool, 1, 0),
    ],
)
def test_the_default_tolerance_follows_the_dtype(dtype, near, far):
    expected = tensor([1024]).to(dtype)
    assert_close(tensor([near], dtype=dtype), expected)
    assert "not close" in complaint(tensor([far], dtype=dtype), expected)


def test_rtol_is_relative_to_the_expected_value_and_adds_to_atol():
    assert_close(tensor(1.0), tensor(2.0), rtol=0.25, atol=0.5)
    assert "differ" in complaint(tensor(2.0), tensor(1.0), rtol=0.25, atol=0.5)


def test_mixed_dtypes_get_the_looser_tolerance():
    assert_close(tensor([1.0005]), tensor([1.0]).half(), check_dtype=False)
    assert_close(1, 1.0, check_dtype=False)


def test_integer_differences_neither_round_nor_wrap():
    assert "absolute error 1 " in complaint(tensor([2**62 + 1]), tensor([2**62]))
    assert "absolute error 255 " in complaint(*(tensor([x], dtype=torch.int8) for x in (127, -128)))


def test_infinities_are_close_only_to_themselves_and_nan_only_on_request():
    assert_close(tensor([inf, -inf, nan]), tensor([inf, -inf, nan]), equal_nan=True)
    assert complaint(tensor([nan]), tensor([nan]))
    for other in (1.0, -inf, nan):
        assert complaint(tensor([other]), tensor([inf]), rtol=1, atol=1, equal_nan=True)


def test_the_message_locates_the_worst_of_the_elements_that_fail():
    actual, expected = tensor([[1e9 + 64, 110], [2, 5]]), tensor([[1e9, 100], [1, 5]])
    assert complaint(actual, expected).splitlines() == [
        "2 of 4 elements are not close (rtol=1.3e-06, atol=1e-05)",
        "  greatest absolute error 10 at (0, 1): got 110.0, expected 100.0",
        "  greatest relative error 1 at (1, 0): got 2.0, expected 1.0",
    ]


@pytest.mark.parametrize(
    ("change", "option", "message"),
    [
        (lambda x: x.double(), "check_dtype", "the dtype is torch.float64, expected torch.float32"),
        (lambda x: x.to("meta"), "check_device", "the device is meta, expected cpu"),
        (lambda x: x.t(), "check_stride", "the stride is (1, 2), expected (2, 1)"),
    ],
)
def test_attributes_are_checked_on_request(change, option, message):
    ones = torch.ones(2, 2)
    assert complaint(change(ones), ones, **{option: True}) == message
    assert_close(change(ones), ones, **{option: False})


def test_shapes_do_not_broadcast():
    assert complaint(torch.ones(1), torch.ones(2)) == "the shape is (1,), expected (2,)"


def test_values_are_compared_across_devices(reference_device):
    ones = torch.ones(2, device=reference_device)
    assert_close(ones, torch.ones(2), check_device=False)
    assert "not close" in complaint(ones, torch.zeros(2), check_device=False)


def test_containers_are_compared_item_by_item():
    def nested(last):
        return {"a": [torch.ones(1, requires_grad=True), None, np.ones(0)], "b": (True, last)}

    assert_close(nested(1.0), nested(1 + 1e-9))
    assert complaint(nested(1.0), nested(2.0)).startswith("at ['b'][1], the values differ")
    assert complaint(nested(None), nested(2)) == "at ['b'][1], got None, expected 2"
    assert complaint([1], (1, 2)) == "the length is 1, expected 2"
    assert complaint({"a": 1}, {"b": 1}) == "the keys differ: missing ['b'], unexpected ['a']"
    assert complaint([1, 2], [3, 4]).endswith("2 items differ in all")


@pytest.mark.parametrize(
    ("actual", "expected"),
    [(tensor(1.0), 1.0), (tensor([1.0]), np.ones(1)), ("a", "a"), ([1, "a"], [2, "a"])],
)
def test_unlike_or_unknown_kinds_are_a_type_error(actual, expected):
    with pytest.raises(TypeError, match="cannot compare"):
        assert_close(actual, expected)


def test_subclasses_can_be_refused():
    assert_close(Subclass([1]), torch.ones(1))
    with pytest.raises(TypeError, match="Subclass with Tensor"):
        assert_close(Subclass([1]), torch.ones(1), allow_subclasses=False)


def test_tolerances_come_in_pairs_and_are_not_negative():
    with pytest.raises(ValueError, match="both rtol and atol"):
        assert_close(1, 1, rtol=0.1)
    with pytest.raises(RuntimeError, match="negative"):
        assert_close(1, 1, rtol=-1, atol=0)


def test_msg_replaces_or_rewrites_the_message():
    assert complaint(1, 2, msg="mine") == "mine"
    assert complaint(1, 2, msg=str.upper).startswith("ASSERT_CLOSE: THE VALUES DIFFER")


def test_it_works_inside_grad_but_not_inside_vmap():
    def loss(x):
        assert_close(x + x, x * 2)
        return x.sum()

    torch.func.grad(loss)(torch.ones(2))
    with pytest.raises(RuntimeError, match="inside vmap"):
        torch.vmap(loss)(torch.ones(2))
