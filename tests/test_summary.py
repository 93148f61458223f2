"""``summary``: shapes, parameters, FLOPs and memory, with nothing allocated."""

import dataclasses

import pytest

import rushlight as rl
from rushlight import nn
from rushlight.utils.checkpoint import checkpoint


def perceptron():
    return nn.Sequential(nn.Linear(100, 200), nn.ReLU(), nn.Linear(200, 10, bias=False))


def test_the_figures_are_those_of_a_count_by_hand():
    found = rl.summary(perceptron(), rl.ones(32, 100))
    first, second = 2 * 32 * 100 * 200, 2 * 32 * 200 * 10
    assert [(x.name, x.output_shapes, x.parameters, x.flops) for x in found.layers] == [
        ("", [(32, 10)], 22_200, first + second),
        ("0", [(32, 200)], 20_200, first),
        ("1", [(32, 200)], 0, 0),
        ("2", [(32, 10)], 2_000, second),
    ]
    assert found.step_flops == 2 * first + 3 * second  # the input needs no gradient
    # At the first layer's backward: the weights, their gradients, the input, the hidden gradient,
    # and the result with its seed.
    assert found.peak_bytes == 4 * (2 * 22_200 + 3_200 + 6_400 + 2 * 320)
    assert str(found).splitlines()[4] == "  2: Linear  [32, 10]           2,000    128,000"


def test_an_optimizers_state_is_counted():
    plain, adam = (
        rl.summary(perceptron(), rl.ones(32, 100), optimizer=x) for x in (None, rl.optim.Adam)
    )
    assert adam.peak_bytes - plain.peak_bytes == pytest.approx(2 * 4 * 22_200, abs=32)


def test_the_model_is_left_alone_and_ties_count_once():
    model = nn.Sequential(nn.Embedding(50, 8), nn.Linear(8, 50, bias=False))
    model[1].weight = model[0].weight
    before = model[0].weight.tolist()
    assert rl.summary(model, rl.zeros(3, dtype=rl.int64)).parameters == 400
    assert model[0].weight.tolist() == before and model[0].weight.grad is None
    assert "forward" not in vars(model)


def test_a_model_too_large_for_memory_is_summarised():
    with rl.device("meta"):
        model, x = nn.Sequential(*[nn.Linear(2**17, 2**17) for _ in range(4)]), rl.empty(8, 2**17)
    assert str(rl.summary(model, x)).endswith("512.0 GiB")


def test_an_error_names_the_layer():
    with pytest.raises(RuntimeError, match="99 features") as caught:
        rl.summary(perceptron(), rl.ones(32, 99))
    assert caught.value.__notes__ == ["summary: in the layer 0 (Linear), on meta"]


@dataclasses.dataclass
class Output:
    images: rl.Tensor


class Convolutional(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.drop = nn.Parameter(rl.empty(8, 3, 3, 3)), nn.Dropout()

    def forward(self, x):
        features = checkpoint(self.drop, nn.functional.conv2d(x, self.weight), use_reentrant=False)
        return Output(nn.functional.conv_transpose2d(features, self.weight))


def test_convolutions_dataclasses_checkpoints_and_dropout():
    model, x, state = Convolutional(), rl.empty(2, 3, 10, 10), rl.get_rng_state()
    found, each = rl.summary(model, x), 2 * (2 * 8 * 8 * 8) * 27
    assert [(x.name, x.output_shapes) for x in found.layers] == [
        ("", [(2, 3, 10, 10)]),
        ("drop", [(2, 8, 8, 8)]),
    ]
    assert (found.forward_flops, found.step_flops) == (2 * each, 5 * each)
    assert rl.get_rng_state().equal(state)
