"""The text of a tensor."""

import pytest

import rushlight as torch
from rushlight import inf, nan, tensor
from rushlight.tensors.runtime import device_types


@pytest.fixture(autouse=True)
def _default_options():
    yield
    torch.set_printoptions(profile="default")


@pytest.mark.parametrize(
    ("values", "text"),
    [
        (3, "3"),
        (2.5, "2.5000"),
        ([1, -20, 300], "[  1, -20, 300]"),
        ([True, False], "[ True, False]"),
        ([1.0, -20.0], "[  1., -20.]"),
        ([0.0, -0.0], "[0., -0.]"),
        ([0.5, -12.25, 0.0], "[  0.5000, -12.2500,   0.0000]"),
        ([1.0, 1000.0], "[   1., 1000.]"),
        ([1.0, 1001.0], "[1.0000e+00, 1.0010e+03]"),
        ([1e8], "[100000000.]"),
        ([2e8], "[2.0000e+08]"),
        ([5e-5, 0.0], "[5.0000e-05, 0.0000e+00]"),
        ([nan, -inf, 1.0], "[nan, -inf, 1.]"),
        ([nan, inf, 1.5], "[   nan,    inf, 1.5000]"),
        ([], "[]"),
    ],
)
def test_the_values_choose_the_notation_and_the_width(values, text):
    assert repr(tensor(values)) == str(tensor(values)) == f"tensor({text})"


@pytest.mark.parametrize(
    ("make", "text"),
    [
        (lambda: tensor([1]).int(), "[1], dtype=torch.int32"),
        (lambda: tensor([0.1]).half(), "[0.1000], dtype=torch.float16"),
        (lambda: tensor([0.1]).bfloat16(), "[0.1001], dtype=torch.bfloat16"),
        (lambda: torch.ones(0, 3).long(), "[], size=(0, 3), dtype=torch.int64"),
        (lambda: torch.ones(1, requires_grad=True), "[1.], requires_grad=True"),
        (lambda: torch.ones(1, requires_grad=True) * 2, "[2.], grad_fn=<MulBackward0>"),
        (lambda: torch.ones((), device="meta"), "..., device='meta', size=()"),
        (
            lambda: torch.ones(2, device="meta").long(),
            "..., device='meta', size=(2,), dtype=torch.int64",
        ),
    ],
)
def test_attributes_show_unless_the_elements_imply_them(make, text):
    assert repr(make()) == f"tensor({text})"


def test_blocks_are_set_apart_by_blank_lines():
    assert repr(torch.arange(8).view(2, 2, 2).transpose(1, 2)).splitlines() == [
        "tensor([[[0, 2],",
        "         [1, 3]],",
        "",
        "        [[4, 6],",
        "         [5, 7]]])",
    ]


def test_rows_and_attributes_wrap_at_the_line_width():
    assert repr(torch.full((17,), 0.5, dtype=torch.float64, requires_grad=True)).splitlines() == [
        "tensor([0.5000, 0.5000, 0.5000, 0.5000, 0.5000, 0.5000, 0.5000, 0.5000, 0.5000,",
        "        0.5000, 0.5000, 0.5000, 0.5000, 0.5000, 0.5000, 0.5000, 0.5000],",
        "       dtype=torch.float64, requires_grad=True)",
    ]


def test_a_large_tensor_shows_its_edges():
    assert "..." not in repr(torch.arange(1000))
    assert repr(torch.arange(1001)) == "tensor([   0,    1,    2,  ...,  998,  999, 1000])"
    torch.set_printoptions(edgeitems=1)
    assert repr(torch.arange(2000).view(40, 50)[1:]).splitlines() == [
        "tensor([[  50,  ...,   99],",
        "        ...,",
        "        [1950,  ..., 1999]])",
    ]


def test_hidden_elements_are_not_read():
    values = torch.ones(2000)
    values[1000] = 1e-9
    assert repr(values) == "tensor([1., 1., 1.,  ..., 1., 1., 1.])"
    assert repr(torch.ones(()).expand(1 << 50)) == "tensor([1., 1., 1.,  ..., 1., 1., 1.])"


def test_another_device_is_named_and_only_the_edges_are_downloaded(reference_device, monkeypatch):
    values = torch.arange(2000).to(reference_device)
    runtime, sizes = device_types[reference_device].runtime, []
    download = runtime.download
    monkeypatch.setattr(runtime, "download", lambda *a: sizes.append(a[2].size) or download(*a))
    assert repr(values) == (
        f"tensor([   0,    1,    2,  ..., 1997, 1998, 1999], device='{values.device}')"
    )
    assert sizes == [6 * 8]


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"precision": 1}, "[0.5, 1.5, 2.5]"),
        ({"profile": "short"}, "[0.50, 1.50, 2.50]"),
        ({"profile": "short", "sci_mode": True}, "[5.00e-01, 1.50e+00, 2.50e+00]"),
        ({"threshold": 2, "edgeitems": 1}, "[0.5000,  ..., 2.5000]"),
        ({"threshold": 2, "edgeitems": 0}, "[...], size=(3,)"),
        ({"linewidth": 25}, "[0.5000, 1.5000,\n        2.5000]"),
    ],
)
def test_print_options(options, text):
    torch.set_printoptions(**options)
    assert repr(tensor([0.5, 1.5, 2.5])) == f"tensor({text})"


def test_options_persist_except_for_sci_mode():
    torch.set_printoptions(precision=2, sci_mode=False)
    assert repr(tensor([1e-5])) == "tensor([0.00])"
    torch.set_printoptions(linewidth=100)
    assert repr(tensor([1e-5])) == "tensor([1.00e-05])"


@pytest.mark.parametrize("options", [{"profile": "long"}, {"precision": -1}, {"edgeitems": -1}])
def test_bad_options_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        torch.set_printoptions(**options)


def test_a_subclass_shows_its_name():
    class Image(torch.Tensor):
        pass

    assert repr(Image([[1], [2]])) == "Image([[1.],\n       [2.]])"


def test_transforms_show_what_they_wrap():
    seen = []

    def loss(x):
        seen.append(repr(x))
        return x.sum()

    torch.vmap(torch.func.grad(loss))(torch.ones(2))
    assert seen[0].splitlines() == [
        "GradTrackingTensor(lvl=2, value=",
        "    BatchedTensor(lvl=1, bdim=0, value=",
        "        tensor([1., 1.])",
        "    )",
        ")",
    ]
