"""Attention under the transforms, which its fused operators must not get in the way of."""

import itertools

import pytest

import rushlight as torch
import rushlight.nn.functional as F
from rushlight.autograd import gradcheck, gradgradcheck
from rushlight.testing import assert_close


def normal(*shape):
    return torch.randn(*shape, dtype=torch.float64)


def grouped(query, key, value, mask=None):
    return F.scaled_dot_product_attention(query, key, value, mask, 0, mask is None, enable_gqa=True)


@pytest.mark.parametrize("has_mask", [False, True])
def test_it_is_twice_differentiable(has_mask):
    inputs = [normal(2, 2, 2), normal(1, 3, 2), normal(1, 3, 1), *[normal(2, 3)] * has_mask]
    inputs = [x.requires_grad_() for x in inputs]
    assert gradcheck(grouped, inputs)
    assert gradgradcheck(grouped, inputs)


def test_any_of_its_operands_may_be_mapped():
    stacks = normal(3, 4, 5, 2), normal(3, 2, 2, 6, 2), normal(3, 2, 6, 3), normal(3, 5, 6)
    stacks = [x.requires_grad_() for x in stacks]
    for dims in list(itertools.product([0, None], repeat=4))[:-1]:
        pairs = list(zip(stacks, dims, strict=True))
        samples = [[x[at if dim == 0 else 0] for x, dim in pairs] for at in range(3)]
        mapped = [x if dim == 0 else x[0] for x, dim in pairs]
        one_by_one = torch.stack([grouped(*sample) for sample in samples])
        results = torch.vmap(grouped, dims)(*mapped), one_by_one
        assert_close(*results)
        assert_close(*[torch.autograd.grad(x.square().sum(), stacks) for x in results])


def test_a_mapped_dimension_does_not_count_towards_the_rank():
    with pytest.raises(RuntimeError, match="2 or more dimensions"):
        torch.vmap(F.scaled_dot_product_attention)(*[normal(3, 4)] * 3)


def test_key_and_value_may_have_different_numbers_of_heads():
    inputs = [x.requires_grad_() for x in (normal(4, 2, 2), normal(2, 3, 2), normal(1, 3, 2))]
    assert gradcheck(grouped, inputs)
