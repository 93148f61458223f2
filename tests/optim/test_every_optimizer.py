"""What holds for every optimizer: it descends, resumes and runs anywhere."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import rushlight as torch
from rushlight import optim

START, TARGET = np.random.default_rng(0).normal(size=(2, 3, 4))
OPTIONS = {
    "SGD": {"momentum": 0.5},
    "Adam": {},
    "AdamW": {"amsgrad": True},
    "Adamax": {},
    "NAdam": {},
    "RAdam": {"betas": (0.9, 0.9)},
    "Adagrad": {"lr_decay": 0.1},
    "Adadelta": {"eps": 0.1},
    "RMSprop": {"momentum": 0.5, "centered": True, "alpha": 0.5},
    "ASGD": {"t0": 1},
    "Rprop": {},
    "Adafactor": {},
    "Muon": {},
    "LBFGS": {"max_iter": 1},
}
each = pytest.mark.parametrize("name", OPTIONS)


def make(name, start=START, **placement):
    param = torch.tensor(start, requires_grad=True, **placement)
    return getattr(optim, name)([param], lr=0.05, **OPTIONS[name])


def descend(optimizer, steps):
    (param,) = optimizer.param_groups[0]["params"]
    target = torch.tensor(TARGET).to(param)

    def closure():
        error = param.detach() - target
        param.grad = error
        return (error * error).sum() / 2

    for _ in range(steps):
        optimizer.step(closure)
    return param.detach()


def test_the_table_has_every_optimizer():
    others = "SparseAdam", "Optimizer", "lr_scheduler", "swa_utils"  # the first is in tests/sparse
    assert {*OPTIONS, *others} == set(optim.__all__)


@each
def test_it_descends_alike_on_a_device_without_fusion(name, reference_device):
    fused, unfused = (descend(make(name, device=x), 8).tolist() for x in ("cpu", reference_device))
    assert np.linalg.norm(fused - TARGET) < 0.96 * np.linalg.norm(START - TARGET)
    assert_allclose(unfused, fused, atol=0.02 if name == "Muon" else 1e-12)  # Muon uses bfloat16


@each
def test_a_checkpoint_a_pickle_and_a_copy_carry_on_with_the_same_bits(name):
    original = make(name)
    resumed = make(name, descend(original, 3).numpy())
    resumed.load_state_dict(copy.deepcopy(original.state_dict()))
    others = resumed, copy.deepcopy(original), pickle.loads(pickle.dumps(original))
    expected = descend(original, 4).tolist()
    assert [descend(other, 4).tolist() for other in others] == [expected] * 3


@pytest.mark.parametrize("name", sorted(OPTIONS.keys() - {"LBFGS"}))
def test_it_runs_on_meta_with_scalars_on_the_host(name):
    optimizer = make(name, device="meta", dtype=torch.bfloat16)
    descend(optimizer, 2)
    optimizer.load_state_dict(optimizer.state_dict())
    (state,) = optimizer.state.values()
    for value in state.values():
        expected = ("meta", torch.bfloat16) if value.ndim else ("cpu", torch.float32)
        assert (value.device.type, value.dtype) == expected


@pytest.mark.parametrize("name", ["Adafactor", "Muon"])
def test_an_empty_matrix_is_stepped_like_any_other(name):
    optimizer = make(name, np.ones((3, 0)))
    (param,) = optimizer.param_groups[0]["params"]
    param.grad = torch.ones_like(param)
    optimizer.step()
    assert optimizer.state[param]


@pytest.mark.parametrize("name", sorted(OPTIONS.keys() - {"Adafactor", "Muon", "LBFGS"}))
def test_differentiable_steps_match_plain_ones_and_finite_differences(name):
    def unrolled(start, lr):
        param = start.clone()
        optimizer = getattr(optim, name)([param], lr=lr, differentiable=True, **OPTIONS[name])
        for _ in range(3):
            param.grad = param - torch.tensor(TARGET)
            optimizer.step()
        return param

    start = torch.tensor(START, requires_grad=True)
    lr = torch.tensor(0.05, dtype=torch.float64, requires_grad=True)
    assert_allclose(unrolled(start, lr).tolist(), descend(make(name), 3).tolist(), atol=1e-7)
    assert torch.autograd.gradcheck(unrolled, (start, lr), fast_mode=True)


def test_muon_moves_along_the_orthogonal_factor_of_the_gradient():
    param = torch.zeros(3, 4, dtype=torch.float64, requires_grad=True)
    param.grad = torch.tensor(START)
    optim.Muon([param], lr=1.0, ns_coefficients=(1.5, -0.5, 0), ns_steps=20).step()
    left, _, right = np.linalg.svd(START, full_matrices=False)
    assert_allclose(param.tolist(), -left @ right, atol=0.02)


def test_muon_refuses_a_group_with_a_vector_and_stays_as_it_was():
    optimizer = make("Muon")
    with pytest.raises(ValueError, match=r"matrices.*\(3,\)"):
        optimizer.add_param_group({"params": torch.ones(3)})
    assert len(optimizer.param_groups) == 1


def test_adagrad_shares_its_sums():
    optimizer = make("Adagrad")
    optimizer.share_memory()
    assert [state["sum"].is_shared() for state in optimizer.state.values()] == [True]


@pytest.mark.parametrize("search", [None, "strong_wolfe"])
def test_lbfgs_finds_the_bottom_of_rosenbrocks_valley(search):
    x, y = (torch.tensor(at, dtype=torch.float64, requires_grad=True) for at in (-1.2, 1.0))
    optimizer = optim.LBFGS([x, y], max_iter=200, line_search_fn=search)

    def closure():
        optimizer.zero_grad()
        loss = 100 * (y - x * x) ** 2 + (1 - x) ** 2
        loss.backward()
        return loss

    assert optimizer.step(closure).item() == pytest.approx(24.2)
    assert_allclose([x.item(), y.item()], 1, atol=1e-4)


def test_a_closure_that_fails_in_the_line_search_leaves_the_parameters_in_place():
    param, losses = torch.ones(2), iter([1.0, None])
    param.grad = torch.ones(2)
    with pytest.raises(TypeError, match="must return the loss"):
        optim.LBFGS([param], line_search_fn="strong_wolfe").step(losses.__next__)
    assert param.tolist() == [1, 1]


@pytest.mark.parametrize("loss", [0.0, torch.nan, torch.inf])
def test_a_line_search_on_a_senseless_loss_ends_within_its_budget(loss):
    param = torch.ones(2)
    param.grad = torch.ones(2)
    optimizer = optim.LBFGS([param], line_search_fn="strong_wolfe")
    optimizer.step(lambda: loss)
    assert optimizer.state[param]["func_evals"] <= 26


def test_lbfgs_refuses_a_second_group_and_an_unknown_search():
    with pytest.raises(ValueError, match="one parameter group"):
        optim.LBFGS([{"params": torch.ones(1)}, {"params": torch.ones(1)}])
    with pytest.raises(RuntimeError, match="'armijo'"):
        optim.LBFGS([torch.ones(1)], line_search_fn="armijo").step(float)
