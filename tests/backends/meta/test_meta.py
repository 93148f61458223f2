"""The meta device checks and propagates shapes, with no memory."""

import pytest

import rushlight as rl


def test_a_petabyte_goes_forward_and_backward():
    x = rl.randn(2**24, 2**24, device="meta", requires_grad=True)
    (x @ x.t()).softmax(-1)[rl.tensor([0, 5], device="meta")].sum().backward()
    assert x.grad.shape == x.shape and x.grad.is_meta and x.data_ptr() == 0


def test_shape_errors_are_those_of_a_real_device():
    with pytest.raises(RuntimeError, match="784 and 512 must be equal"):
        rl.empty(32, 784, device="meta") @ rl.empty(512, 10, device="meta")


def test_whatever_needs_a_value_is_refused():
    x = rl.ones(1).to("meta")
    for call in (x.item, x.tolist, x.cpu, x.nonzero, lambda: bool(x)):
        with pytest.raises(RuntimeError, match="meta"):
            call()


def test_random_tensors_take_nothing_from_the_generator():
    state = rl.get_rng_state()
    rl.dropout(rl.randn(2, device="meta").uniform_().exponential_().bernoulli(), 0.5, True)
    rl.randperm(3, device="meta")
    assert rl.equal(rl.get_rng_state(), state)
