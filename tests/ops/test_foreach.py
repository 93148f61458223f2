"""Operators along lists of tensors."""

import pytest

import rushlight as torch


def pair(device="cpu"):
    return [torch.tensor([3.0, -4.0], device=device), torch.tensor(2.0, device=device)]


@pytest.mark.parametrize(
    ("name", "operands", "options", "expected"),
    [
        ("neg", lambda x: (), {}, [[-3, 4], -2]),
        ("add", lambda x: (x,), {"alpha": 2}, [[9, -12], 6]),
        ("mul", lambda x: (x[1],), {}, [[6, -8], 4]),
        ("div", lambda x: (), {"scalars": [2, 4]}, [[1.5, -2], 0.5]),
        ("maximum", lambda x: (2.5,), {}, [[3, 2.5], 2.5]),
        ("addcmul", lambda x: (x, x, torch.tensor([1, 2])), {}, [[12, 12], 10]),
    ],
)
def test_lists_go_by_position_and_the_rest_to_all(name, operands, options, expected, device):
    tensors = pair(device)
    arguments = tensors, *operands(pair(device))
    results = getattr(torch, f"_foreach_{name}")(*arguments, **options)
    assert [each.tolist() for each in results] == expected
    assert getattr(torch, f"_foreach_{name}_")(*arguments, **options) is tensors
    assert [each.tolist() for each in tensors] == expected


def test_results_can_be_differentiated():
    tensors = [each.requires_grad_() for each in pair()]
    sum(torch._foreach_norm(tensors)).backward()
    assert tensors[0].grad.tolist() == pytest.approx([0.6, -0.8])


def test_bad_lists_are_refused_before_anything_is_written():
    tensors = pair()
    with pytest.raises(RuntimeError, match=r"_foreach_add_: .*\[2, 1\]"):
        torch._foreach_add_(tensors, [1])
    with pytest.raises(RuntimeError, match="above 0"):
        torch._foreach_zero_([])
    for bad in (tensors[0], [*tensors, None]):
        with pytest.raises(TypeError, match="list of tensors"):
            torch._foreach_zero_(bad)
    assert tensors[0].tolist() == [3, -4]
