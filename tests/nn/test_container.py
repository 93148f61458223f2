"""Sequential, ModuleList and ModuleDict."""

from collections import OrderedDict

import pytest

import rushlight as torch
from rushlight import nn


def test_sequential_applies_its_modules_in_order():
    x, squash = torch.tensor([-1.0]), nn.Sigmoid()
    assert nn.Sequential(nn.ReLU(), squash)(x).item() == 0.5
    assert nn.Sequential(squash, squash)(x).item() == x.sigmoid().sigmoid().item()
    assert nn.Sequential()(x) is x


def test_a_slice_of_a_sequential_keeps_its_names_and_can_grow():
    named = nn.Sequential(OrderedDict(first=nn.ReLU(), second=nn.Tanh()))
    assert named[1:].second is named[-1]
    tail = nn.Sequential(nn.ReLU(), nn.Tanh())[1:].append(nn.GELU())
    assert list(tail._modules) == ["1", "2"]


@pytest.mark.parametrize("make", [nn.ModuleList, lambda modules: nn.Sequential(*modules)])
def test_ordered_containers_behave_as_lists_and_stay_numbered(make):
    a, b, c, d, e = (nn.Identity() for _ in range(5))
    container, expected = make([a, b]), [a, b]
    for each in (container, expected):
        each.append(c)
        each.insert(-1, d)
        each[0] = e
        each += each[:2]
        del each[1:3]
        each.pop(0)
    assert list(container) == expected
    assert [getattr(container, str(index)) for index in range(3)] == expected
    assert not hasattr(container, "3")
    assert list(container + container) == expected * 2
    with pytest.raises(IndexError):
        container[3]
    with pytest.raises(TypeError):
        container.append(torch.relu)


def test_repeating_a_sequential_shares_its_weights():
    model = 2 * nn.Sequential(nn.Linear(1, 1))
    model *= 2
    assert len(model) == 4 and len(list(model.parameters())) == 2


def test_module_dict_behaves_as_a_dict_of_children():
    layers = nn.ModuleDict([("b", nn.Linear(1, 1, bias=False))])
    layers.update(nn.ModuleDict({"a": nn.ReLU()}))
    assert list(layers) == list(layers.keys()) == ["b", "a"]
    assert layers.a is layers["a"] and list(layers.state_dict()) == ["b.weight"]
    assert isinstance(layers.pop("a"), nn.ReLU)
    assert "a" not in layers and not hasattr(layers, "a")
    layers.clear()
    assert not len(layers)
