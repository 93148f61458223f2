"""What an exported program computes, and what it refuses."""

import copy
import dataclasses
import io
import math
import pickle

import numpy as np
import pytest

import rushlight
from rushlight import export, nn
from rushlight.export import Dim
from rushlight.nn import functional as F
from rushlight.testing import assert_close


class Of(nn.Module):
    """A module whose forward is a function of it and of the input."""

    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, x):
        return self.function(self, x)


def reloaded(model, *args, **options):
    export.save(export.export(model, args, **options), file := io.BytesIO())
    return export.load(io.BytesIO(file.getvalue())).module()


def residual_net():
    def layer(channels):
        return nn.Sequential(nn.Conv2d(channels, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(True))

    def forward(self, x):
        x = F.max_pool2d(self.stem(x), 2)
        y = self.block(x).clone()
        y += x
        return self.head(F.adaptive_avg_pool2d(y, 1).view(y.size(0), -1))

    return Of(forward, stem=layer(3), block=layer(4), head=nn.Linear(4, 2))


def test_a_residual_net_runs_on_any_device_and_at_any_size(device):
    model, x = residual_net().eval(), rushlight.randn(3, 3, 6, 8)
    loaded = reloaded(model, rushlight.randn(2, 3, 4, 4)).to(device)
    assert list(loaded.state_dict()) == list(model.state_dict())
    assert_close(loaded(x.to(device)).cpu(), model(x))


def test_a_program_trains_as_the_model_does_and_exporting_changes_nothing():
    model, x = residual_net(), rushlight.randn(2, 3, 4, 4)
    before = copy.deepcopy(model.state_dict())
    loaded = reloaded(model, x)
    assert_close(model.state_dict(), before)
    for each in (model, loaded):
        each(x).sum().backward()
    assert_close(loaded.state_dict(), model.state_dict())
    assert_close([p.grad for p in loaded.parameters()], [p.grad for p in model.parameters()])
    with pytest.warns(UserWarning, match="traced in training mode"):
        loaded.eval()


def test_the_graph_holds_public_operators():
    program = export.export(nn.Sequential(nn.Linear(2, 2), nn.GELU()), (rushlight.ones(2),))
    calls = [node.target for node in program.graph.find_nodes(op="call_function")]
    assert calls == [rushlight.ops.aten.linear.default, rushlight.ops.aten.gelu.default]
    assert list(program.state_dict) == ["0.weight", "0.bias"]


def written(self, x):
    total, marks = rushlight.tensor(0.0), rushlight.zeros(x.shape)
    total += x.sum()
    marks[x > 0] = 3
    return total, marks


def converted(self, x):
    wide = x.double()
    same = wide.to(rushlight.float64)
    return x.T.contiguous().add_(1), same, wide, x.type(rushlight.LongTensor)


SIZED = {
    "arithmetic": lambda m, x: x.view(x.shape[0] * 2, -1) * (2.0 / x.size(0) ** 0.5) + x.numel(),
    "slices": lambda m, x: x + m.table[: x.size(0), None] + rushlight.arange(x.size(0))[-1],
    "features": lambda m, x: x / math.sqrt(x.size(1)) / np.prod(x.shape[1:]),
    "resampling": lambda m, x: F.interpolate(x[None], scale_factor=2.0),
    "masks": lambda m, x: x[x > 0] + x.new_ones(x[x > 0].shape),
    "same branch": lambda m, x: -x if x.size(0) > 1 and isinstance(x.size(0), int) else x,
    "random": lambda m, x: F.dropout(x) + rushlight.randn(x.shape),
    "sizes out": lambda m, x: (x.shape, rushlight.tensor(x.shape)),
    "out=": lambda m, x: rushlight.add(x, 1, out=rushlight.empty_like(x)).sum(axis=0),
    "older constructors": lambda m, x: x.new(x.size()).zero_() + rushlight.FloatTensor([x[0, 0]]),
    "reshaped under no_grad": lambda m, x: rushlight.no_grad()(lambda y: y.t_())(x.clone()),
    "written": written,
    "converted": converted,
}


@pytest.mark.parametrize("name", SIZED)
def test_sizes_are_computed_in_each_run(name):
    model = Of(SIZED[name], table=nn.Buffer(rushlight.arange(9.0)))
    loaded = reloaded(model, rushlight.randn(2, 4))
    for rows in (2, 3, 3):
        x, results = rushlight.randn(rows, 4), []
        for each in (loaded, model):
            rushlight.manual_seed(rows)
            results.append(each(x))
        assert_close(*results)


@pytest.mark.parametrize(
    "layer",
    [
        lambda: nn.LSTM(4, 2, batch_first=True),
        lambda: nn.utils.parametrizations.weight_norm(nn.Linear(4, 2)),
        lambda: Of(
            lambda m, x: m.encoder(x, nn.Transformer.generate_square_subsequent_mask(x.size(0))),
            encoder=nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 4), 1),
        ),
    ],
)
def test_layers_take_other_sizes(layer, reference_device):
    with rushlight.device(reference_device):
        model, x = layer().eval(), rushlight.randn(3, 5, 4)
        assert_close(reloaded(model, rushlight.randn(2, 3, 4))(x), model(x))


@pytest.mark.parametrize(
    "function",
    [
        lambda m, x: x / len(x),
        lambda m, x: sum(x[i] for i in range(x.size(0))),
        lambda m, x: rushlight.stack(list(x)),
        lambda m, x: x * float(x.size(0)),
        lambda m, x: x * {2: 1, 3: 5}[x.size(0)],
        lambda m, x: x * np.sqrt(x.size(0)),
        lambda m, x: x * len([0] * x.size(0)),
        lambda m, x: x if x.shape == (2, 4) else -x,
        lambda m, x: x if x.size(0) % 2 else -x,
        lambda m, x: x * x.is_same_size(rushlight.ones(2, 4)),
    ],
)
def test_a_size_that_python_took_is_required_again(function):
    model, x = Of(function), rushlight.randn(2, 4)
    loaded = reloaded(model, x)
    assert_close(loaded(x + 1), model(x + 1))
    with pytest.raises(RuntimeError, match=r"does not fit these inputs.*test_export.py:\d+"):
        loaded(rushlight.ones(3, 4))


def test_a_dtype_and_a_rank_that_python_read_are_required_again():
    loaded = reloaded(
        Of(lambda m, x: x * x.dim() * rushlight.finfo(x.dtype).eps), rushlight.ones(2)
    )
    for other in (rushlight.ones(2).double(), rushlight.ones(2, 1)):
        with pytest.raises(RuntimeError, match="does not fit these inputs"):
            loaded(other)


def test_new_tensors_are_made_where_the_input_is(reference_device):
    def forward(self, x):
        return x + rushlight.ones(2) + rushlight.arange(2).to(x.device) + rushlight.tensor([1, 1])

    loaded = reloaded(Of(forward), rushlight.ones(2)).to(reference_device)
    assert loaded(rushlight.zeros(2, device=reference_device)).tolist() == [2, 3]


@pytest.mark.parametrize(
    "read",
    [
        lambda m, x: x if x.sum() > 0 else -x,
        lambda m, x: x.tolist(),
        lambda m, x: rushlight.from_numpy(np.asarray(x)),
        lambda m, x: rushlight.equal(x, x),
        lambda m, x: x * m.weight.item(),
        lambda m, x: x * rushlight.rand(()).item(),
        lambda m, x: x * rushlight.tensor(1.0).add_(x[0]).item(),
    ],
)
def test_reading_a_value_is_an_error(read):
    with pytest.raises(RuntimeError, match=r"test_export.py:\d+.*value.*freezes Python's state"):
        export.export(Of(read, weight=nn.Parameter(rushlight.ones(()))), (rushlight.ones(2),))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda m, x: rushlight.autograd.grad((x * x).sum(), x), "backward pass"),
        (lambda m, x: rushlight.vmap(rushlight.sin)(x), "inside vmap"),
        (lambda m, x: nn.Parameter(x + 1) * 2, "no operator made it"),
        (lambda m, x: rushlight.autocast("cpu")(rushlight.dot)(x, x), "autocast"),
        (lambda m, x: (x, object()), "cannot return a object"),
    ],
)
def test_what_would_be_frozen_unseen_is_refused(function, message):
    with pytest.raises((RuntimeError, TypeError), match=message):
        export.export(Of(function), (rushlight.ones(2, requires_grad=True),))
    assert not rushlight.jit.is_tracing()


def test_an_assigned_buffer_carries_state_from_call_to_call():
    def forward(self, x):
        before, self.total, self.count = self.total, self.total + x.sum(), x.size(0)
        return before

    model = Of(forward, total=nn.Buffer(rushlight.zeros(())))
    loaded = reloaded(model, rushlight.ones(2))
    assert model.total == 0 and type(model.count) is int
    assert [loaded(rushlight.ones(3)).item() for _ in range(3)] == [0, 3, 6]


def test_no_grad_within_the_model_still_stops_gradients():
    model = Of(lambda m, x: x * rushlight.no_grad()(rushlight.mul)(x, 3))
    x = rushlight.ones(1, requires_grad=True)
    reloaded(model, x)(x).backward()
    assert x.grad == 3


@dataclasses.dataclass
class Pair:
    low: object
    high: object


export.register_dataclass(Pair)


class Structured(nn.Module):
    def forward(self, pair, extras, scale=1):
        return Pair(pair.low * scale + extras["by"][0], pair.high.max(0))


def test_arguments_keep_their_structure_and_plain_ones_are_checked():
    x, y = rushlight.ones(2), rushlight.tensor([2.0, 5.0])
    example = (Pair(x, x), {"by": [x]}), {"scale": 2}
    module = export.export(Structured(), *example).module()
    assert isinstance(module(Pair(x, y), {"by": [y]}, 2), Pair)
    loaded = reloaded(Structured(), *example[0], kwargs=example[1])
    for each in (module, loaded, copy.deepcopy(loaded), pickle.loads(pickle.dumps(module))):
        result = each(scale=2, extras={"by": [y]}, pair=Pair(x, y))
        assert result.low.tolist() == [4, 7] and result.high.indices == 1
    with pytest.raises(RuntimeError, match="scale was frozen at 2"):
        loaded(Pair(x, y), {"by": [y]}, 3)
    with pytest.raises(TypeError, match=r"extras\['by'\] must be a list with 1 items"):
        loaded(Pair(x, y), {"by": [y, y]}, 2)
    with pytest.raises(TypeError, match=r"takes \(pair, extras, scale\)"):
        loaded(Pair(x, y))


class Joined(nn.Module):
    def forward(self, x, y):
        return rushlight.cat([x, y])


def test_dynamic_shapes_limit_the_sizes():
    rows, ones = Dim("rows", min=2, max=5), rushlight.ones
    shapes = {"x": {0: rows}, "y": (2 * rows, Dim.AUTO)}
    loaded = reloaded(Joined(), ones(2, 3), ones(4, 3), dynamic_shapes=shapes)
    assert loaded(ones(5, 3), ones(10, 3)).shape == (15, 3)
    for x, y in [((6, 3), (12, 3)), ((3, 3), (4, 3)), ((2, 3), (5, 3)), ((2, 1), (4, 1))]:
        with pytest.raises(RuntimeError, match="by dynamic_shapes"):
            loaded(ones(x), ones(y))
    for wrong in (shapes, {"z": None}, [None], {"x": {2: rows}}):
        with pytest.raises(ValueError, match="dynamic_shapes"):
            export.export(Joined(), (ones(2, 3), ones(2, 3)), dynamic_shapes=wrong)
