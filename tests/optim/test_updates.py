"""The optimizers' arithmetic, against the published formulas in NumPy."""

import itertools

import numpy as np
import pytest

import rushlight as torch
from rushlight.optim import SGD, Adam, AdamW

LR = 0.05
START, *GRADS = np.random.default_rng(0).normal(size=(7, 3, 11))
EITHER = (False, True)


def sgd(param, grads, momentum=0, dampening=0, weight_decay=0, nesterov=False, maximize=False):
    buffer = None
    for grad in grads:
        grad = (-grad if maximize else grad) + weight_decay * param
        if momentum:
            buffer = grad if buffer is None else momentum * buffer + (1 - dampening) * grad
            grad = grad + momentum * buffer if nesterov else buffer
        param = param - LR * grad
    return param


def adam(
    param,
    grads,
    betas=(0.9, 0.999),
    eps=1e-8,
    weight_decay=0,
    amsgrad=False,
    maximize=False,
    decoupled_weight_decay=False,
):
    first = second = peak = 0
    for count, grad in enumerate(grads, 1):
        grad = -grad if maximize else grad
        if decoupled_weight_decay:
            param = param - LR * weight_decay * param
        else:
            grad = grad + weight_decay * param
        first = betas[0] * first + (1 - betas[0]) * grad
        second = betas[1] * second + (1 - betas[1]) * grad**2
        peak = np.maximum(peak, second) if amsgrad else second
        root = np.sqrt(peak / (1 - betas[1] ** count))
        param = param - LR * first / (1 - betas[0] ** count) / (root + eps)
    return param


def adamw(param, grads, **options):
    return adam(param, grads, weight_decay=0.01, decoupled_weight_decay=True, **options)


def grid(**choices):
    return [dict(zip(choices, x, strict=True)) for x in itertools.product(*choices.values())]


def train(kind, options, dtype=torch.float64, device="cpu"):
    param = torch.tensor(START, dtype=dtype, device=device, requires_grad=True)
    optimizer = kind([param], **{"lr": LR} | options)
    for grad in GRADS:
        param.grad = torch.tensor(grad, dtype=dtype, device=device)
        optimizer.step()
    return param.detach(), optimizer.state[param]


def check(param, expected, atol=1e-12):
    np.testing.assert_allclose(param.tolist(), expected, rtol=0, atol=atol)


ONE_OF_EACH = pytest.mark.parametrize(
    ("kind", "reference", "options"),
    [
        (SGD, sgd, {}),
        (SGD, sgd, {"momentum": 0.9}),
        (Adam, adam, {}),
        (AdamW, adamw, {"amsgrad": True}),
    ],
    ids=["sgd", "momentum", "adam", "amsgrad"],
)


@pytest.mark.parametrize(
    "momentum",
    [
        {},
        {"dampening": 0.3},
        {"momentum": 0.9},
        {"momentum": 0.9, "dampening": 0.3},
        {"momentum": 0.9, "nesterov": True},
    ],
    ids=str,
)
@pytest.mark.parametrize("options", grid(weight_decay=(0, 0.1), maximize=EITHER), ids=str)
def test_sgd_follows_its_formula(momentum, options, device):
    param, _ = train(SGD, momentum | options, device=device)
    check(param, sgd(START, GRADS, **momentum, **options))


@pytest.mark.parametrize(
    "options",
    grid(weight_decay=(0, 0.1), amsgrad=EITHER, maximize=EITHER, decoupled_weight_decay=EITHER),
    ids=str,
)
def test_adam_follows_its_formula(options, device):
    options = options | {"betas": (0.8, 0.6), "eps": 0.01}
    check(train(Adam, options, device=device)[0], adam(START, GRADS, **options))


@ONE_OF_EACH
@pytest.mark.parametrize(
    ("dtype", "atol"), [(torch.float32, 1e-6), (torch.float16, 5e-3), (torch.bfloat16, 4e-2)]
)
def test_narrow_dtypes_keep_their_state_in_that_dtype(kind, reference, options, dtype, atol):
    param, state = train(kind, options, dtype)
    check(param, reference(START, GRADS, **options), atol)
    assert all(value.dtype is dtype for name, value in state.items() if name != "step")


@ONE_OF_EACH
def test_meta_parameters_get_meta_state(kind, reference, options):
    _, state = train(kind, options, device="meta")
    for name, value in state.items():
        if name == "step":
            assert value.item() == len(GRADS)
        else:
            assert value.is_meta and value.shape == START.shape


@ONE_OF_EACH
def test_any_layout_and_shape_is_updated(kind, reference, options):
    cuts = [lambda x: x.T, lambda x: x[1:, ::2], lambda x: x[0, 0], lambda x: x[:0]]
    params = [cut(torch.tensor(START)).requires_grad_() for cut in cuts]
    optimizer = kind(params, lr=LR, **options)
    for grad in GRADS:
        for param, cut in zip(params, cuts, strict=True):
            param.grad = torch.tensor(np.array(cut(grad), order="C"))
        optimizer.step()
    for param, cut in zip(params, cuts, strict=True):
        np.testing.assert_allclose(param.detach().numpy(), cut(reference(START, GRADS, **options)))


@ONE_OF_EACH
def test_a_parameter_without_a_gradient_sits_the_step_out(kind, reference, options):
    steady, lagging, unused = (torch.tensor(START, requires_grad=True) for _ in range(3))
    optimizer = kind([steady, lagging, unused], lr=LR, **options)
    for number, grad in enumerate(GRADS):
        steady.grad = torch.tensor(grad)
        lagging.grad = torch.tensor(grad) if number % 2 else None
        optimizer.step()
    check(steady, reference(START, GRADS, **options))
    check(lagging, reference(START, GRADS[1::2], **options))
    check(unused, START)
    check(steady.grad, GRADS[-1])
    assert unused not in optimizer.state


def test_options_may_be_tensors():
    options = {"lr": torch.tensor([LR]), "betas": (torch.tensor(0.5), torch.tensor(0.75))}
    check(train(Adam, options)[0], adam(START, GRADS, betas=(0.5, 0.75)), atol=1e-7)


@pytest.mark.parametrize("hint", ["foreach", "fused"])
def test_implementation_hints_change_nothing(hint):
    assert torch.equal(train(Adam, {hint: True})[0], train(Adam, {})[0])


def test_half_precision_adam_does_not_divide_by_an_eps_that_rounds_to_zero():
    param = torch.ones(2, dtype=torch.float16, requires_grad=True)
    param.grad = torch.tensor([0, 1e-4], dtype=torch.float16)
    Adam([param], lr=0.25).step()
    assert param.tolist() == [1, 0.75]


def test_no_weight_decay_leaves_an_infinite_parameter_infinite():
    for kind in (SGD, Adam):
        param = torch.tensor([torch.inf], requires_grad=True)
        param.grad = torch.ones(1)
        kind([param]).step()
        assert param.item() == torch.inf
