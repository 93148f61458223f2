"""Parameter groups, closures, checks of options, and saving an optimizer."""

import copy
import functools

import pytest

import rushlight as torch
from rushlight import optim
from rushlight.optim import SGD, Adam, AdamW, Optimizer
from rushlight.optim.optimizer import required
from rushlight.testing import assert_close


def leaf(**options):
    return torch.tensor([1.0, -2.0], requires_grad=True, **options)


def descend(optimizer, steps=1):
    for _ in range(steps):
        optimizer.zero_grad()
        for group in optimizer.param_groups:
            for param in group["params"]:
                (param * param).sum().backward()
        optimizer.step()
    return optimizer


def test_groups_override_the_defaults_and_can_be_edited():
    a, b = leaf(), leaf()
    optimizer = SGD([{"params": [a]}], lr=0.25)
    optimizer.add_param_group({"params": b, "lr": 0.125, "label": "kept"})
    descend(optimizer)
    assert (a.tolist(), b.tolist()) == ([0.5, -1], [0.75, -1.5])
    optimizer.param_groups[0]["lr"] = 0
    descend(optimizer)
    assert a.tolist() == [0.5, -1]
    assert optimizer.defaults["lr"] == 0.25
    assert optimizer.param_groups[1]["label"] == "kept"


def test_named_parameters_keep_their_names_through_a_checkpoint_without_any():
    optimizer = SGD({"a": leaf(), "b": leaf()}.items())
    optimizer.load_state_dict(SGD([leaf(), leaf()]).state_dict())
    assert optimizer.state_dict()["param_groups"][0]["param_names"] == ["a", "b"]


@pytest.mark.parametrize(
    ("params", "error", "message"),
    [
        (lambda p: p, TypeError, "lone tensor"),
        (lambda p: [], ValueError, "empty"),
        (lambda p: [1.0], TypeError, "only tensors"),
        (lambda p: [p * 2], ValueError, "non-leaf"),
        (lambda p: [{"params": {p}}], TypeError, "fixed order"),
        (lambda p: [{"params": [p]}, p], TypeError, "expected a dict"),
        (lambda p: [{"params": [p]}, {"params": [p]}], ValueError, "more than one"),
        (lambda p: [("a", p), leaf()], ValueError, "every parameter must have a name"),
        (lambda p: [{"params": [("a", p)]}, {"params": [leaf()]}], ValueError, "have names"),
    ],
)
def test_bad_parameters_are_refused(params, error, message):
    with pytest.raises(error, match=message):
        SGD(params(leaf()))


def test_a_repeated_parameter_warns():
    with pytest.warns(UserWarning, match="duplicate"):
        SGD([leaf()] * 2)


@pytest.mark.parametrize(
    ("kind", "options", "error"),
    [
        (SGD, {"lr": -1}, ValueError),
        (SGD, {"lr": "0.1"}, TypeError),
        (SGD, {"momentum": -1}, ValueError),
        (SGD, {"weight_decay": -1}, ValueError),
        (SGD, {"nesterov": True}, ValueError),
        (SGD, {"nesterov": True, "momentum": 0.9, "dampening": 0.1}, ValueError),
        (SGD, {"differentiable": True, "fused": True}, RuntimeError),
        (Adam, {"lr": torch.nan}, ValueError),
        (Adam, {"lr": torch.ones(2)}, ValueError),
        (Adam, {"eps": -1}, ValueError),
        (Adam, {"betas": (0.9, 1.0)}, ValueError),
        (Adam, {"betas": (0.9, torch.tensor(0.9))}, ValueError),
        (Adam, {"fused": True, "foreach": True}, RuntimeError),
        (AdamW, {"weight_decay": -1}, ValueError),
        (optim.Adadelta, {"rho": 1.5}, ValueError),
        (optim.Adafactor, {"beta2_decay": 0.1}, ValueError),
        (optim.Adafactor, {"eps": (-1, 0)}, ValueError),
        (optim.Adafactor, {"d": 0.5}, ValueError),
        (optim.Adagrad, {"initial_accumulator_value": -1}, ValueError),
        (optim.Adamax, {"betas": (1, 0.5)}, ValueError),
        (optim.ASGD, {"weight_decay": -1}, ValueError),
        (optim.LBFGS, {"history_size": -1}, ValueError),
        (optim.Muon, {"adjust_lr_fn": "other"}, ValueError),
        (optim.Muon, {"ns_steps": 100}, ValueError),
        (optim.NAdam, {"momentum_decay": -1}, ValueError),
        (optim.RAdam, {"eps": -1}, ValueError),
        (optim.RMSprop, {"alpha": -1}, ValueError),
        (optim.Rprop, {"etas": (1.5, 2)}, ValueError),
    ],
)
def test_bad_options_are_refused_by_name(kind, options, error):
    with pytest.raises(error, match=f"{kind.__name__}: .*{next(iter(options))}"):
        kind([leaf()], **options)


def test_a_subclass_can_require_an_option_and_must_define_step():
    with pytest.raises(ValueError, match="required option 'lr'"):
        Optimizer([leaf()], {"lr": required})
    with pytest.raises(NotImplementedError):
        Optimizer([{"params": [leaf()], "lr": 1}], {"lr": required}).step()


def test_zero_grad_drops_gradients_or_zeroes_them_in_place():
    param, unused = leaf(), leaf()
    optimizer = SGD([param, unused])
    grad = param.grad = param * 2
    optimizer.zero_grad(set_to_none=False)
    assert param.grad is grad and grad.tolist() == [0, 0] and not grad.requires_grad
    assert unused.grad is None
    optimizer.zero_grad()
    assert param.grad is None


def test_the_closure_runs_first_with_grad_mode_on():
    param = leaf()

    def closure():
        loss = (param * param).sum()
        loss.backward()
        return loss

    with torch.no_grad():
        assert SGD([param], lr=0.25).step(closure).item() == 5
        assert not torch.is_grad_enabled()
    assert param.tolist() == [0.5, -1]


def test_a_step_invalidates_graphs_that_saved_the_parameter():
    param = leaf()
    loss = (param * param).sum()
    descend(Adam([param]))
    with pytest.raises(RuntimeError, match="version"):
        loss.backward()


def test_repr_lists_each_group_with_its_options_sorted():
    optimizer = Optimizer([{"params": [leaf()]}, {"params": [leaf()], "b": 3}], {"b": 1, "a": 2})
    assert repr(optimizer) == (
        "Optimizer (\nParameter Group 0\n    a: 2\n    b: 1\n"
        "\nParameter Group 1\n    a: 2\n    b: 3\n)"
    )


def test_state_dict_numbers_the_parameters_across_groups():
    groups = [{"params": [leaf(), leaf()]}, {"params": [leaf()], "amsgrad": True}]
    saved = descend(Adam(groups), 2).state_dict()
    assert [group["params"] for group in saved["param_groups"]] == [[0, 1], [2]]
    assert list(saved["state"][0]) == ["step", "exp_avg", "exp_avg_sq"]
    assert list(saved["state"][2]) == ["step", "exp_avg", "exp_avg_sq", "max_exp_avg_sq"]
    assert_close(saved["state"][2]["step"], torch.tensor(2.0))
    assert descend(SGD([leaf()])).state_dict()["state"] == {}
    assert list(descend(SGD([leaf()], momentum=0.9)).state_dict()["state"][0]) == [
        "momentum_buffer"
    ]


@pytest.mark.parametrize(
    ("kind", "options"),
    [(SGD, {"momentum": 0.9, "dampening": 0.5}), (Adam, {"amsgrad": True}), (AdamW, {})],
)
def test_resuming_gives_the_same_bits_as_carrying_on(kind, options):
    param = leaf()
    original = descend(kind([param], lr=0.1, **options), 3)
    twin = param.detach().clone().requires_grad_()
    resumed, copied = kind([twin], lr=99.0), copy.deepcopy(original)
    resumed.load_state_dict(copy.deepcopy(original.state_dict()))
    for optimizer in (original, resumed, copied):
        descend(optimizer, 3)
    assert param.tolist() == twin.tolist() == copied.param_groups[0]["params"][0].tolist()


def test_loaded_state_follows_the_parameter_but_the_step_count_does_not(device):
    param = leaf(dtype=torch.float64, device=device)
    optimizer = Adam([param])
    optimizer.load_state_dict(descend(Adam([leaf()])).state_dict())
    state = descend(optimizer).state[param]
    assert (state["exp_avg"].dtype, state["exp_avg"].device) == (torch.float64, param.device)
    assert_close(state["step"], torch.tensor(2.0))


@pytest.mark.parametrize(
    "form",
    [int, torch.tensor, functools.partial(torch.tensor, dtype=torch.float64)],
    ids=["number", "int64", "float64"],
)
def test_checkpoints_may_lack_newer_options_and_count_steps_in_other_forms(form):
    saved, param = descend(Adam([leaf()])).state_dict(), leaf()
    saved["state"][0]["step"] = form(7)
    del saved["param_groups"][0]["maximize"]
    optimizer = Adam([param])
    optimizer.load_state_dict(saved)
    assert descend(optimizer).state[param]["step"].item() == 8


def test_a_step_count_that_is_a_view_advances_alone():
    param, counts = leaf(), torch.tensor([3.0, 5.0])
    optimizer = descend(Adam([param]))
    optimizer.state[param]["step"] = counts[1]
    descend(optimizer)
    assert counts.tolist() == [3, 6]


def test_adamw_stays_decoupled_after_loading_from_adam():
    optimizer = AdamW([leaf()])
    optimizer.load_state_dict(Adam([leaf()]).state_dict())
    assert optimizer.param_groups[0]["decoupled_weight_decay"]


def test_loading_refuses_groups_of_other_sizes():
    with pytest.raises(ValueError, match=r"sizes \[2\].*\[1\]"):
        SGD([leaf()]).load_state_dict(SGD([leaf(), leaf()]).state_dict())


def test_loaded_state_of_another_shape_is_refused_at_the_step():
    optimizer = Adam([leaf()])
    optimizer.load_state_dict(descend(Adam([torch.ones(1, requires_grad=True)])).state_dict())
    with pytest.raises(RuntimeError, match="shape"):
        descend(optimizer)
