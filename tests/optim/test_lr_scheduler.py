"""Schedules, against rates worked out from their definitions."""

import pickle

import pytest

import rushlight as torch
from rushlight.optim import SGD, Adagrad, swa_utils
from rushlight.optim import lr_scheduler as lrs


def sgd(lr=1.0):
    return SGD([torch.ones(1)], lr=lr)


def rates(scheduler, count):
    seen = []
    for _ in range(count):
        seen.append(float(scheduler.optimizer.param_groups[0]["lr"]))
        assert float(scheduler.get_last_lr()[0]) == seen[-1]
        scheduler.optimizer.step()
        scheduler.step(*[1.0] * isinstance(scheduler, lrs.ReduceLROnPlateau))
    return seen


def halving(optimizer):
    return lrs.ExponentialLR(optimizer, 0.5)


def warm_then_halving(optimizer):
    return lrs.SequentialLR(
        optimizer, [lrs.LinearLR(optimizer, 0.5, 1, 2), halving(optimizer)], [2]
    )


def chained(optimizer):
    return lrs.ChainedScheduler([lrs.ConstantLR(optimizer, 0.5, 2), halving(optimizer)])


class Harmonic(lrs._LRScheduler):
    def get_lr(self):
        return [base / (1 + self.last_epoch) for base in self.base_lrs]


SCHEDULES = [
    (lambda x: lrs.LambdaLR(x, abs), [0, 1, 2, 3, 4]),
    (lambda x: lrs.MultiplicativeLR(x, abs), [1, 1, 2, 6, 24]),
    (lambda x: lrs.StepLR(x, 2), [1, 1, 0.1, 0.1, 0.01]),
    (lambda x: lrs.MultiStepLR(x, [3, 1, 3]), [1, 0.1, 0.1, 0.001, 0.001]),
    (lambda x: lrs.PolynomialLR(x, 3, 2), [1, 4 / 9, 1 / 9, 0, 0]),
    (lambda x: lrs.CosineAnnealingLR(x, 2), [1, 0.5, 0, 0.5, 1]),
    (lambda x: lrs.CosineAnnealingWarmRestarts(x, 1, 2), [1, 1, 0.5, 1, 0.5 + 0.125**0.5]),
    (lambda x: lrs.CyclicLR(x, 1, 3, 1, mode="triangular2"), [1, 3, 1, 2, 1]),
    (
        lambda x: lrs.OneCycleLR(
            x, 1, 6, pct_start=0.5, anneal_strategy="linear", div_factor=2, final_div_factor=2
        ),
        [0.5, 0.75, 1, 0.75, 0.5],
    ),
    (
        lambda x: lrs.OneCycleLR(
            x, 1, 5, pct_start=0.2, anneal_strategy="linear", div_factor=1, final_div_factor=5
        ),
        [1, 0.8, 0.6, 0.4, 0.2],
    ),
    (lambda x: lrs.ReduceLROnPlateau(x, patience=0, cooldown=1), [1, 1, 0.1, 0.1, 0.01]),
    (lambda x: swa_utils.SWALR(x, 0.5, 2), [1, 0.75, 0.5, 0.5, 0.5]),
    (warm_then_halving, [0.5, 0.75, 1, 0.5, 0.25]),
    (chained, [0.5, 0.25, 0.25, 0.125, 0.0625]),
    (lambda x: lrs.SequentialLR(x, [halving(x), chained(x)], [2]), [1, 0.5, 0.5, 0.25, 0.25]),
    (
        lambda x: lrs.SequentialLR(x, [halving(x), warm_then_halving(x)], [1]),
        [1, 0.5, 0.75, 1, 0.5],
    ),
    (Harmonic, [1, 1 / 2, 1 / 3, 1 / 4, 1 / 5]),
]


@pytest.mark.parametrize(("make", "expected"), SCHEDULES)
@pytest.mark.parametrize("kind", [float, torch.tensor])
def test_a_schedule_follows_its_definition_across_a_checkpoint(make, expected, kind):
    first, second = make(sgd(kind(1.0))), make(sgd(kind(7.0)))
    seen = rates(first, 2)
    saved = pickle.loads(pickle.dumps((first.optimizer.state_dict(), first.state_dict())))
    second.optimizer.load_state_dict(saved[0])
    second.load_state_dict(saved[1])
    assert saved[1].keys() == first.state_dict().keys()
    assert seen + rates(second, 3) == pytest.approx(expected)


def test_a_scheduler_pickles_with_its_optimizer():
    scheduler = pickle.loads(pickle.dumps(warm_then_halving(sgd())))
    assert rates(scheduler, 4) == [0.5, 0.75, 1, 0.5]


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda x: lrs.StepLR([x], 1), TypeError, "expected an Optimizer"),
        (lambda x: lrs.StepLR(x, 1, last_epoch=3), KeyError, "initial_lr"),
        (lambda x: lrs.LambdaLR(x, [abs, abs]), ValueError, "2 values, for 1"),
        (lambda x: lrs.MultiplicativeLR(x, 0.5), TypeError, "callable"),
        (lambda x: lrs.ConstantLR(x, 2), ValueError, "factor"),
        (lambda x: lrs.LinearLR(x, 0), ValueError, "start_factor"),
        (lambda x: lrs.CosineAnnealingWarmRestarts(x, 1.5), ValueError, "T_0"),
        (lambda x: lrs.CosineAnnealingWarmRestarts(x, 2, 2).step(torch.inf), ValueError, "epoch"),
        (lambda x: lrs.CyclicLR(x, 0, 1, mode="square"), ValueError, "'square'"),
        (lambda x: lrs.CyclicLR(Adagrad([torch.ones(1)]), 0, 1), ValueError, "no momentum"),
        (lambda x: lrs.OneCycleLR(x, 1, epochs=3), ValueError, "steps_per_epoch"),
        (lambda x: rates(lrs.OneCycleLR(x, 1, 4), 5), ValueError, "stepped 5 times"),
        (lambda x: lrs.ReduceLROnPlateau(x, "lowest"), ValueError, "'lowest'"),
        (lambda x: lrs.SequentialLR(x, [halving(x)], [1]), ValueError, "milestones"),
        (lambda x: lrs.SequentialLR(x, [halving(sgd())], []), ValueError, "another optimizer"),
        (lambda x: lrs.ChainedScheduler([]), ValueError, "at least one"),
        (lambda x: lrs.ChainedScheduler([lrs.ReduceLROnPlateau(x)]), ValueError, "no metric"),
        (lambda x: swa_utils.SWALR(x, 1, -1), ValueError, "anneal_epochs"),
    ],
)
def test_bad_arguments_are_refused(make, error, message):
    with pytest.raises(error, match=message):
        make(sgd())


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda x: x.step(), "before `optimizer.step"),
        (lambda x: x.get_lr(), "use get_last_lr"),
        (lambda x: (x.optimizer.step(), x.step(3)), "deprecated"),
    ],
)
def test_misuse_warns(misuse, message):
    with pytest.warns(UserWarning, match=message):
        misuse(halving(sgd()))


def test_a_plateau_covers_a_group_that_is_added_later():
    scheduler = lrs.ReduceLROnPlateau(sgd(), patience=0, min_lr=0.5)
    scheduler.optimizer.add_param_group({"params": torch.ones(1), "lr": 10})
    rates(scheduler, 2)
    assert scheduler.get_last_lr() == [0.5, 1]
