"""Optimizers, schedulers and the foreach functions beside PyTorch's, with state crossing over."""

import copy
import inspect
import warnings

import numpy as np
import pytest

import rushlight

SHAPES = [(5, 3), (3, 4), (2, 3, 4), (7,), ()]
COMMON = [{}, {"weight_decay": 0.1, "maximize": True}]
ADAMS = [*COMMON, {"betas": (0.8, 0.6), "eps": 0.01}]
DECOUPLED = {"weight_decay": 0.1, "decoupled_weight_decay": True}
OPTIMIZERS = {
    "SGD": [*COMMON, {"momentum": 0.9, "dampening": 0.3}, {"momentum": 0.9, "nesterov": True}],
    "Adam": [*ADAMS, DECOUPLED, {"amsgrad": True}, {"fused": True}],
    "AdamW": [*ADAMS, {"amsgrad": True}],
    "Adamax": ADAMS,
    "NAdam": [*ADAMS, DECOUPLED, {"momentum_decay": 0.1}],
    "RAdam": [*ADAMS, DECOUPLED],
    "Adagrad": [*COMMON, {"lr_decay": 0.1, "initial_accumulator_value": 0.5, "eps": 0.01}],
    "Adadelta": [*COMMON, {"rho": 0.5, "eps": 0.01}],
    "RMSprop": [
        *COMMON,
        {"momentum": 0.9, "alpha": 0.8},
        {"centered": True, "eps": 0.01},
        {"centered": True, "momentum": 0.5},
    ],
    "ASGD": [*COMMON, {"t0": 2, "lambd": 0.1, "alpha": 0.5}],
    "Rprop": [{}, {"maximize": True, "etas": (0.25, 2), "step_sizes": (0.005, 0.03)}],
    "Adafactor": [*COMMON, {"beta2_decay": -0.5, "eps": (0.5, 2.0), "d": 1.1, "lr": 0.5}],
    "Muon": [
        {},
        {"nesterov": False, "momentum": 0.5, "adjust_lr_fn": "match_rms_adamw"},
        {"ns_steps": 2, "ns_coefficients": (1.5, -0.5, 0), "eps": 100, "weight_decay": 0},
    ],
}
LBFGS = [
    {"lr": 0.1, "max_iter": 3},
    {"lr": 0.1, "max_iter": 5, "max_eval": 3, "history_size": 2},
    {"lr": 0.1, "max_iter": 3, "tolerance_change": 0.5},
    {"max_iter": 3, "tolerance_grad": 3, "line_search_fn": "strong_wolfe"},
    *[
        {"lr": lr, "max_iter": 3, "max_eval": most, "line_search_fn": "strong_wolfe"}
        for lr in (1e-3, 1, 30)
        for most in (1, 4, 20)
    ],
]


def cases(table):
    listed = [(name, options) for name, sets in table.items() for options in sets]
    return pytest.mark.parametrize(("name", "options"), listed, ids=[x[0] for x in listed])


def mapped(value, tensor):
    """A copy of nested state, with ``tensor`` applied to the tensors of either library."""
    if hasattr(value, "requires_grad"):
        return tensor(value.detach().numpy().copy())
    if type(value) is dict:
        return {key: mapped(item, tensor) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(mapped(item, tensor) for item in value)
    return copy.copy(value)


def assert_same(ours, theirs, tolerance, path=""):
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys(), path
        for key in theirs:
            assert_same(ours[key], theirs[key], tolerance, f"{path}/{key}")
    elif isinstance(theirs, (list, tuple)):
        assert type(ours) is type(theirs), path
        assert_same(dict(enumerate(ours)), dict(enumerate(theirs)), tolerance, path)
    elif hasattr(theirs, "requires_grad"):
        ours, theirs = ours.detach().numpy(), theirs.detach().numpy()
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance, err_msg=path, strict=True)
    elif isinstance(theirs, float):
        assert ours == pytest.approx(theirs, rel=tolerance, abs=tolerance / 1000), path
    else:
        assert ours == theirs, path


def classes(module, base):
    return {name for name, x in vars(module).items() if isinstance(x, type) and issubclass(x, base)}


def signature(function):
    return [(x.name, x.kind, x.default) for x in inspect.signature(function).parameters.values()]


def test_the_tables_cover_pytorchs_classes_and_their_signatures_agree(torch):
    optim, schedules = torch.optim, torch.optim.lr_scheduler
    assert classes(optim, optim.Optimizer) == {*OPTIMIZERS, "LBFGS", "Optimizer", "SparseAdam"}
    assert set(schedules.__all__) == {*SCHEDULERS, "LRScheduler"} - {"SWALR"}
    for ours, theirs, names in [
        (rushlight.optim, optim, [*OPTIMIZERS, "LBFGS", "Optimizer", "SparseAdam"]),
        (rushlight.optim.lr_scheduler, schedules, schedules.__all__),
        (rushlight.optim.swa_utils, optim.swa_utils, optim.swa_utils.__all__),
    ]:
        for name in names:
            a, b = getattr(ours, name), getattr(theirs, name)
            assert signature(a) == signature(b), name
            assert a.__module__ == b.__module__.replace("torch", "rushlight")


def draw(seed, shapes, dtype="float32"):
    generator = np.random.default_rng(seed)
    return [np.array(generator.normal(size=shape), dtype) for shape in shapes]


class Run:
    """An optimizer over two groups of named parameters, of which the first sometimes rests."""

    def __init__(self, library, name, options, values):
        self.library, self.params = library, [library.tensor(x, requires_grad=True) for x in values]
        named = [(f"p{number}", param) for number, param in enumerate(self.params)]
        groups = [{"params": named[:-1]}, {"params": named[-1:], "lr": library.tensor([0.02])}]
        self.optimizer = getattr(library.optim, name)(groups, **options)

    def advance(self, steps):
        for step in steps:
            grads = draw(step, [tuple(param.shape) for param in self.params])
            for param, grad in zip(self.params, grads, strict=True):
                param.grad = self.library.tensor(grad)
            if step % 3 == 1:
                self.params[0].grad = None
            self.optimizer.step()
        return self.params, self.optimizer.state_dict()


@cases(OPTIMIZERS)
def test_optimizers_agree_and_resume_from_each_other(torch, name, options):
    shapes, tolerance = SHAPES, 2e-6
    if name == "Muon":  # it iterates in bfloat16, where one rounding moves a step by up to 1e-4
        shapes, tolerance = SHAPES[:2], 3e-4
    start = draw(99, shapes)
    ours, theirs = (Run(library, name, options, start) for library in (rushlight, torch))
    assert repr(ours.optimizer) == repr(theirs.optimizer)
    assert_same(ours.advance([]), theirs.advance([]), tolerance)
    midway = [run.advance(range(4)) for run in (ours, theirs)]
    assert_same(*midway, tolerance)
    resumed = []
    for library, (params, state) in zip((torch, rushlight), midway, strict=True):
        resumed.append(Run(library, name, {}, mapped(params, np.array)))
        resumed[-1].optimizer.load_state_dict(mapped(state, library.tensor))
    expected = theirs.advance(range(4, 10))
    for run in (ours, *resumed):
        assert_same(run.advance(range(4, 10)), expected, tolerance)


@pytest.mark.parametrize("options", LBFGS)
def test_lbfgs_takes_the_same_path_and_resumes_from_pytorchs_state(torch, options):
    def make(library, values):
        params = [library.tensor(x, requires_grad=True) for x in values]
        return library.optim.LBFGS(params, **options)

    def advance(optimizer):
        params = x, y, _ = optimizer.param_groups[0]["params"]

        def closure():
            optimizer.zero_grad()
            loss = (10 * (y - x * x) ** 2 + (1 - x) ** 2).sum()
            loss.backward()
            return loss

        losses = [optimizer.step(closure) for _ in range(2)]
        saved = optimizer.state_dict()
        state = saved["state"][0] | {"t": float(saved["state"][0]["t"])}
        return params, losses, state, saved["param_groups"]

    start = draw(1, [(2, 2), (2, 2), ()], "float64")
    ours, theirs = make(rushlight, start), make(torch, start)
    assert_same(advance(ours), advance(theirs), 1e-8)
    resumed = []
    for library, source in ((torch, ours), (rushlight, theirs)):
        resumed.append(make(library, mapped(source.param_groups[0]["params"], np.array)))
        resumed[-1].load_state_dict(mapped(source.state_dict(), library.tensor))
    expected = advance(theirs)
    for optimizer in (ours, *resumed):
        assert_same(advance(optimizer), expected, 1e-8)


def test_transformers_adafactor_runs_on_this_base_class(torch):
    module = pytest.importorskip("transformers.optimization")
    scope = vars(module) | {"torch": rushlight, "Optimizer": rushlight.optim.Optimizer}
    exec(inspect.getsource(module.Adafactor), scope)
    results = []
    for library, kind in ((rushlight, scope["Adafactor"]), (torch, module.Adafactor)):
        run = Run(library, "SGD", {}, draw(99, SHAPES[:4]))
        run.optimizer = kind(run.params, beta1=0.9, weight_decay=0.1)
        run.advance(range(2))
        run.optimizer.load_state_dict(run.optimizer.state_dict())
        results.append(run.advance(range(2, 4)))
    assert_same(*results, 2e-6)


class Halving:
    def __init__(self):
        self.calls = 0

    def __call__(self, x):
        self.calls += 1
        return 0.5 + 1 / (2 + self.calls)


WARM, DECAY = ("LinearLR", {"total_iters": 3}), ("ExponentialLR", {"gamma": 0.9})
CYCLE = {"base_lr": [0.01, 0.02], "max_lr": 0.3, "step_size_up": 2}
SCHEDULERS = {
    "LambdaLR": [{"lr_lambda": lambda n: 1 / (1 + n)}, {"lr_lambda": [Halving(), lambda n: n]}],
    "MultiplicativeLR": [{"lr_lambda": lambda n: 1 - n / 50}, {"lr_lambda": Halving()}],
    "StepLR": [{"step_size": 3}],
    "MultiStepLR": [{"milestones": [0, 7, 2, 7], "gamma": 0.5}],
    "ConstantLR": [{}, {"factor": 0.5, "total_iters": 8}],
    "LinearLR": [{}, {"start_factor": 1.0, "end_factor": 0.0, "total_iters": 9}],
    "ExponentialLR": [{"gamma": 0.9}],
    "PolynomialLR": [{}, {"total_iters": 9, "power": 2.5}],
    "CosineAnnealingLR": [{"T_max": 20}, {"T_max": 3, "eta_min": 0.01}, {"T_max": 1}],
    "CosineAnnealingWarmRestarts": [{"T_0": 3}, {"T_0": 2, "T_mult": 2, "eta_min": 0.01}],
    "CyclicLR": [
        CYCLE,
        CYCLE | {"mode": "triangular2", "step_size_down": 3, "max_momentum": [0.9, 0.95]},
        CYCLE | {"mode": "exp_range", "gamma": 0.9, "cycle_momentum": False},
        CYCLE | {"scale_fn": lambda x: 1 / (1 + x), "scale_mode": "iterations"},
    ],
    "OneCycleLR": [
        {"max_lr": [0.5, 0.3], "total_steps": 12},
        {"max_lr": 0.5, "epochs": 4, "steps_per_epoch": 4, "three_phase": True, "div_factor": 5},
        {"max_lr": 0.5, "total_steps": 13, "anneal_strategy": "linear", "cycle_momentum": False},
    ],
    "ReduceLROnPlateau": [
        {"patience": 1},
        {"patience": 0, "cooldown": 2, "min_lr": [0.02, 0], "factor": 0.5, "threshold": 0.3},
        {"patience": 1, "mode": "max", "threshold": 0.3, "eps": 0.01},
        {"patience": 0, "threshold_mode": "abs", "threshold": 1.5},
        {"patience": 0, "mode": "max", "threshold_mode": "abs", "threshold": 1.5},
    ],
    "SequentialLR": [
        {"schedulers": [WARM, ("CosineAnnealingLR", {"T_max": 6}), DECAY], "milestones": [3, 8]},
        {"schedulers": [WARM, DECAY], "milestones": [0]},
        {"schedulers": [DECAY, ("CosineAnnealingWarmRestarts", {"T_0": 3})], "milestones": [2]},
    ],
    "ChainedScheduler": [
        {"schedulers": [WARM, DECAY, ("CosineAnnealingLR", {"T_max": 7})]},
        {"schedulers": [("SequentialLR", {"schedulers": [WARM, DECAY], "milestones": [7]}), DECAY]},
    ],
    "SWALR": [
        {"swa_lr": 0.01},
        {"swa_lr": [0.5, 0.01], "anneal_epochs": 7, "anneal_strategy": "linear"},
        {"swa_lr": 0.01, "anneal_epochs": 0},
    ],
}
METRICS = [5, 4, 4.5, 6, 3.5, 3.6, 7, 9, 1, 2, 2, 2]


def scheduler(library, optimizer, name, options):
    options = copy.deepcopy(options)
    if "schedulers" in options:
        options["schedulers"] = [scheduler(library, optimizer, *x) for x in options["schedulers"]]
    module = library.optim.swa_utils if name == "SWALR" else library.optim.lr_scheduler
    return getattr(module, name)(optimizer=optimizer, **options)


def schedule(library, name, options, kind="SGD", lr=float):
    groups = [{"params": [library.zeros(1)], "lr": lr(rate)} for rate in (0.1, 0.05)]
    return scheduler(library, getattr(library.optim, kind)(groups), name, options)


def snapshot(scheduler):
    groups = scheduler.optimizer.state_dict()["param_groups"]
    return mapped((scheduler.get_last_lr(), scheduler.state_dict(), groups), np.float64)


def follow(scheduler, metrics):
    seen = [snapshot(scheduler)]
    for metric in metrics:
        scheduler.optimizer.step()
        scheduler.step(*[metric] * hasattr(scheduler, "patience"))
        seen.append(snapshot(scheduler))
    return seen


@cases(SCHEDULERS)
@pytest.mark.parametrize("kind", ["SGD", "Adam"])
def test_schedulers_agree_and_resume_from_each_other(torch, name, options, kind):
    ours, theirs = (schedule(library, name, options, kind) for library in (rushlight, torch))
    assert_same(follow(ours, METRICS[:5]), follow(theirs, METRICS[:5]), 1e-12)
    resumed = [schedule(library, name, options, kind) for library in (torch, rushlight)]
    for target, source in zip(resumed, (ours, theirs), strict=True):
        target.optimizer.load_state_dict(source.optimizer.state_dict())
        target.load_state_dict(copy.deepcopy(source.state_dict()))
    expected = follow(theirs, METRICS[5:])
    for each in (ours, *resumed):
        assert_same(follow(each, METRICS[5:]), expected, 1e-12)


@cases(SCHEDULERS)
def test_schedulers_fill_tensor_rates_in_place(torch, name, options):
    seen = []
    for library in (rushlight, torch):
        each = schedule(library, name, options, lr=library.tensor)
        rate = each.optimizer.param_groups[0]["lr"]
        seen.append([state[0] for state in follow(each, METRICS)])
        assert each.optimizer.param_groups[0]["lr"] is rate
    assert_same(*seen, 1e-5)


@cases(
    {
        k: v
        for k, v in SCHEDULERS.items()
        if k not in ("ReduceLROnPlateau", "SequentialLR", "ChainedScheduler")
    }
)
def test_schedulers_resume_from_last_epoch_and_jump_to_a_given_one(torch, name, options):
    seen = []
    for library in (rushlight, torch):
        first = schedule(library, name, options)
        follow(first, METRICS[:2])
        second = scheduler(library, first.optimizer, name, options | {"last_epoch": 1})
        seen.append(follow(second, METRICS[:3]))
        for epoch in (9, 2, 7.5 if "T_0" in options else 7):
            with warnings.catch_warnings(record=True, action="always") as caught:
                second.step(epoch)
            seen[-1].append((snapshot(second), len(caught)))
    assert_same(*seen, 1e-12)


@pytest.mark.parametrize("use_buffers", [False, True])
@pytest.mark.parametrize("function", [None, "swa_avg", "ema_avg", "swa_multi_avg", "ema_multi_avg"])
def test_averaged_models_agree(torch, function, use_buffers):
    results = []
    for library in (rushlight, torch):
        swa, model = library.optim.swa_utils, library.nn.BatchNorm1d(3)
        if function == "swa_multi_avg":  # PyTorch's cannot average integers
            model.num_batches_tracked = None
        options = {}
        if function:
            made = getattr(swa, f"get_{function}_fn")(*[0.75] * ("ema" in function))
            options[f"{function[4:]}_fn"] = made
        averaged = swa.AveragedModel(model, use_buffers=use_buffers, **options)
        batches = [library.tensor(x) for x in draw(0, [(4, 3)] * 3)]
        for batch in batches:
            model(batch)
            model.weight.data.copy_(batch[0])
            averaged.update_parameters(model)
        results.append(mapped(dict(averaged.state_dict()), library.tensor))
        if function is None:
            swa.update_bn([(batch, None) for batch in batches], averaged.eval())
            results[-1]["after"] = dict(averaged.state_dict()), averaged.module.momentum
            results[-1]["output"] = averaged(batches[0])
    assert_same(*results, 2e-6)


# "L" stands for a list of tensors, and "T" for a tensor of numbers.
BINARY = [("L", "L"), ("L", 0.5), ("L", [0.25, 2])]
TERNARY = [("L", "L", "L", *x) for x in ([], [2], [[2, 3]], ["T"])]
FOREACH = {
    **dict.fromkeys(["sub", "clamp_min", "clamp_max", "maximum", "minimum"], BINARY),
    **dict.fromkeys(["add", "mul", "div"], (*BINARY, ("L", "scalar tensor"))),
    **dict.fromkeys(["addcmul", "addcdiv"], TERNARY),
    "lerp": [("L", *args) for args in BINARY],
    "pow": [*BINARY, (2.0, "L")],
    "norm": [("L",), ("L", 1), ("L", np.inf)],
    "copy": [("L", "L")],
}


def test_foreach_functions_agree(torch):
    def call(library, name, spec, **options):
        def made(seed, x):
            if x == "L":
                return [library.tensor(1 / (1.5 + abs(each))) for each in draw(seed, [(2, 3)] * 2)]
            return library.tensor([2.0, 3.0] if x == "T" else 2.0) if isinstance(x, str) else x

        args = [made(*pair) for pair in enumerate(spec)]
        return getattr(library, name)(*args, **options), args

    names = {name for name in dir(rushlight) if name.startswith("_foreach_")}
    assert {name for name in dir(torch) if name.startswith("_foreach_")} - names == {
        "_foreach_mm",
        "_foreach_powsum",
    }
    calls = [
        (name, spec, {})
        for name in sorted(names)
        for spec in FOREACH.get(name[9:].rstrip("_"), [("L",)])
        if spec[0] == "L" or name == "_foreach_pow"
    ]
    calls += [
        ("_foreach_add_", ("L", "L"), {"alpha": 3}),
        ("_foreach_mul", ("L",), {"scalars": [2, 3]}),
        ("_foreach_lerp_", ("L", "L"), {"weight": 0.25}),
        ("_foreach_addcmul_", ("L", "L", "L"), {"value": 3}),
        ("_foreach_norm", ("L",), {"ord": 3}),
    ]
    for name, spec, options in calls:
        results = [call(library, name, spec, **options) for library in (rushlight, torch)]
        assert_same(*results, 2e-6, name)
