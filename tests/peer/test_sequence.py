"""The recurrent layers, attention and the Transformer, beside PyTorch from the same state."""

import inspect
import typing

import numpy as np
import pytest

import rushlight

pytestmark = pytest.mark.filterwarnings("ignore:enable_nested_tensor")

RECURRENT = ["RNN", "LSTM", "GRU"]
CELLS = ["RNNCell", "LSTMCell", "GRUCell"]
ATTENDING = ["MultiheadAttention", "Transformer"] + [
    f"Transformer{side}{part}" for side in ("Encoder", "Decoder") for part in ("", "Layer")
]


def values(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def leaves(value):
    if isinstance(value, (tuple, list)):
        return [x for item in value for x in leaves(item)]
    return [] if value is None else [value]


def assert_same(ours, theirs):
    for got, want in zip(leaves(ours), leaves(theirs), strict=True):
        assert (tuple(got.shape), str(got.dtype)) == (tuple(want.shape), str(want.dtype))
        np.testing.assert_allclose(got.detach().numpy(), want.detach().numpy(), 1e-9, 1e-10)


def compare(torch, build, run, steps=3):
    """Train ``build(nn)`` on ``run(library, module, tensor)`` in both, and compare all of it."""
    ours, theirs = build(rushlight.nn).double(), build(torch.nn).double()
    assert repr(ours) == repr(theirs)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    public = {k: v for k, v in vars(theirs).items() if isinstance(v, (int, float, str))}
    public.pop("use_nested_tensor", None)
    assert {name: getattr(ours, name) for name in public} == public
    with torch.no_grad():
        for parameter in theirs.parameters():  # some start at zero
            parameter += torch.tensor(values(*parameter.shape)) / 10
    ours.load_state_dict({k: rushlight.tensor(v.numpy()) for k, v in theirs.state_dict().items()})

    def train(library, module):
        seen, inputs = [], []

        def tensor(*shape):
            inputs.append(library.tensor(values(*shape), requires_grad=True))
            return inputs[-1]

        for _ in range(steps):
            results = leaves(run(library, module, tensor))
            floats = [x for x in results if x.requires_grad]
            sum((x * library.tensor(values(*x.shape))).sum() for x in floats).backward()
            seen += [results, [x.grad for x in (*inputs, *module.parameters())]]
            for parameter in module.parameters():
                parameter.data, parameter.grad = parameter.data - parameter.grad / 50, None
        return seen

    assert_same(train(rushlight, ours), train(torch, theirs))


def parameters_of(function):
    found = inspect.signature(function).parameters.values()
    return [(x.name, x.kind, getattr(x.default, "__name__", x.default)) for x in found]


@pytest.mark.parametrize("name", [*RECURRENT, *CELLS, *ATTENDING, "RNNBase", "RNNCellBase"])
def test_a_class_has_the_same_methods_and_signatures(torch, name):
    ours, theirs = getattr(rushlight.nn, name), getattr(torch.nn, name)
    for member, function in vars(theirs).items():
        is_known = member[0] != "_" or member.endswith("_block")
        # The default of check_hidden_size is a message.
        if inspect.isfunction(function) and is_known and member != "check_hidden_size":
            assert parameters_of(getattr(ours, member)) == parameters_of(function), member
    if name not in RECURRENT:
        assert parameters_of(ours) == parameters_of(theirs)


@pytest.mark.parametrize("name", RECURRENT)
def test_a_recurrent_layer_takes_its_options_in_the_same_order(torch, name):
    given = {"nonlinearity": "relu", "dropout": 0.5, "proj_size": 1, "device": "cpu", "dtype": None}
    given |= {"bias": False, "batch_first": True, "bidirectional": True}
    _, *names = inspect.signature(
        typing.get_overloads(getattr(torch.nn, name).__init__)[0]
    ).parameters
    args = [
        given.get(each, 2 + at) for at, each in enumerate(names) if each not in ("device", "dtype")
    ]
    assert repr(getattr(rushlight.nn, name)(*args)) == repr(getattr(torch.nn, name)(*args))


def test_the_utilities_have_the_same_signatures(torch):
    ours, theirs = rushlight.nn.utils.rnn, torch.nn.utils.rnn
    assert sorted(ours.__all__) == sorted(theirs.__all__)
    for member in theirs.__all__:
        if inspect.isfunction(function := getattr(theirs, member)):
            assert parameters_of(getattr(ours, member)) == parameters_of(function)


DEEP = {"num_layers": 2, "bidirectional": True}
NETWORKS = [
    *[(name, x) for name in RECURRENT for x in ({}, DEEP, {"bias": False, "batch_first": True})],
    ("RNN", {"nonlinearity": "relu", **DEEP}),
    ("GRU", {"num_layers": 3, "dropout": 1.0}),
    ("LSTM", {"proj_size": 2, "bias": False}),
    ("LSTM", {"proj_size": 2, "batch_first": True, **DEEP}),
]


def state_for(module, tensor, *batch):
    count = module.num_layers * (1 + module.bidirectional)
    hidden = tensor(count, *batch, module.proj_size or module.hidden_size)
    return (hidden, tensor(count, *batch, module.hidden_size)) if module.mode == "LSTM" else hidden


def packed(library, x, lengths, **options):
    return library.nn.utils.rnn.pack_padded_sequence(x, lengths, **options)


FORMS = {
    "batched": lambda _, m, t: m(t(9, 9, 3), state_for(m, t, 9)),
    "without a state": lambda _, m, t: m(t(2, 5, 3)),
    "last state only": lambda _, m, t: leaves(m(t(2, 5, 3)))[-1],
    "unbatched": lambda _, m, t: (m(t(4, 3), state_for(m, t)), m(t(1, 3))),
    "sorted": lambda lib, m, t: m(packed(lib, t(5, 3, 3), [5, 2, 2])),
    "unsorted": lambda lib, m, t: m(
        packed(lib, t(9, 4, 3), [2, 9, 1, 5], enforce_sorted=False), state_for(m, t, 4)
    ),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("name", "options"), NETWORKS, ids=str)
def test_a_recurrent_layer_trains_alike(torch, name, options, form):
    compare(torch, lambda nn: getattr(nn, name)(3, 4, **options), FORMS[form])


@pytest.mark.parametrize(("name", "options"), [*NETWORKS[1::3], NETWORKS[-1]], ids=str)
def test_a_gradient_penalty_trains_alike(torch, name, options):
    def run(library, module, tensor):
        x = tensor(3, 2, 3)
        _, state = module(x if not module.batch_first else x.transpose(0, 1))
        output, _ = module(packed(library, x, [3, 1]), state)  # which depends on the weights too
        inputs = x, *module.parameters()
        return library.autograd.grad(output.data.square().sum(), inputs, create_graph=True)

    compare(torch, lambda nn: getattr(nn, name)(3, 4, **options), run, steps=1)


@pytest.mark.parametrize("batch", [(), (2,)])
@pytest.mark.parametrize(
    ("name", "options"),
    [(name, {"bias": x}) for name in CELLS for x in (True, False)]
    + [("RNNCell", {"nonlinearity": "relu"})],
    ids=str,
)
def test_a_cell_trains_alike(torch, name, options, batch):
    def run(_, cell, tensor):
        first = cell(tensor(*batch, 3))
        return first, cell(tensor(*batch, 3), first)

    compare(torch, lambda nn: getattr(nn, name)(3, 4, **options), run)


def hidden_keys(library, *shape):
    mask = values(*shape) > 0.3
    mask[..., 0] = False
    return library.tensor(mask)


def causal(library, size):
    return library.nn.Transformer.generate_square_subsequent_mask(size, dtype=library.float64)


CALLS = {
    "plain": lambda lib: {},
    "no weights": lambda lib: {"need_weights": False, "attn_mask": hidden_keys(lib, 3, 3)},
    "each head": lambda lib: {"average_attn_weights": False, "attn_mask": causal(lib, 3)},
    "both masks": lambda lib: {
        "attn_mask": hidden_keys(lib, 6, 3, 3),
        "key_padding_mask": hidden_keys(lib, 3, 3),
    },
    "causal": lambda lib: {"attn_mask": causal(lib, 3), "is_causal": True, "need_weights": False},
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"bias": False, "batch_first": True},
        {"add_bias_kv": True, "add_zero_attn": True},
        {"kdim": 3, "vdim": 5, "batch_first": True},
    ],
    ids=str,
)
def test_attention_trains_alike(torch, options, call):
    def run(library, module, tensor):
        query, key, value = (tensor(3, 3, width) for width in (4, module.kdim, module.vdim))
        key = query if module.kdim == 4 else key
        value = query if "bias" in options else value
        alone = module(query[0], key[1, :2], value[2, :2])
        return alone, module(query, key, value, **CALLS[call](library))

    compare(torch, lambda nn: nn.MultiheadAttention(4, 2, **options), run, steps=2)


def test_attention_merges_masks_alike(torch):
    def merged(library):
        module, query = library.nn.MultiheadAttention(4, 2), library.ones(2, 3, 4)
        masks = None, hidden_keys(library, 3, 3), hidden_keys(library, 4, 3, 3)
        paddings = None, hidden_keys(library, 2, 3)
        pairs = [module.merge_masks(mask, x, query) for mask in masks for x in paddings]
        return [(None if mask is None else mask.tolist(), kind) for mask, kind in pairs]

    assert merged(rushlight) == merged(torch)


LAYERS = [
    {},
    {"norm_first": True, "activation": "gelu", "layer_norm_eps": 0.1},
    {"batch_first": True, "bias": False},
]


@pytest.mark.parametrize("options", LAYERS, ids=str)
@pytest.mark.parametrize("form", ["plain", "unbatched", "masked", "causal"])
def test_the_transformer_trains_alike(torch, options, form):
    def run(library, module, tensor):
        src, tgt = tensor(4, 2, 4), tensor(3, 2, 4)
        masks = {"src_mask": causal(library, 4), "tgt_mask": causal(library, 3)}
        if form == "unbatched":
            return module(src[:, 0], tgt[:, 0], **masks)
        if form == "masked":
            shapes = {"src": (4, 4), "tgt": (3, 3), "memory": (3, 4)}
            masks = {f"{k}_mask": hidden_keys(library, *x) for k, x in shapes.items()}
            masks |= {
                f"{k}_key_padding_mask": hidden_keys(library, 2, x[1]) for k, x in shapes.items()
            }
        if module.batch_first:
            src, tgt = src.transpose(0, 1), tgt.transpose(0, 1)
        return module(src, tgt, **({} if form == "plain" else masks))

    compare(torch, lambda nn: nn.Transformer(4, 2, 2, 2, 6, 0.0, **options), run, steps=2)


# Not a stack of decoders: there PyTorch's copies of the layer use ReLU in place of the module.
@pytest.mark.parametrize(("side", "stacked"), [("Encoder", 0), ("Encoder", 1), ("Decoder", 0)])
def test_a_layer_with_a_module_for_its_activation_trains_alike(torch, side, stacked):
    def build(nn):
        layer = getattr(nn, f"Transformer{side}Layer")(4, 2, 6, 0.5, nn.PReLU()).eval()
        return getattr(nn, f"Transformer{side}")(layer, 2) if stacked else layer

    count = 1 + (side == "Decoder")
    compare(torch, build, lambda _, module, t: module(*[t(3 + n, 2, 4) for n in range(count)]))


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("LSTM", (40, 50)),
        ("GRUCell", (40, 50)),
        ("Transformer", (40, 2, 1, 1, 50)),
        ("MultiheadAttention", (600, 2, 0, True, True, False, 20)),
    ],
)
def test_parameters_start_from_the_same_distributions(torch, name, args):
    torch.manual_seed(0)
    ours, theirs = (getattr(x.nn, name)(*args).state_dict() for x in (rushlight, torch))
    for key, want in theirs.items():
        spread = 4 / want.numel() ** 0.5
        assert ours[key].std().item() == pytest.approx(want.std().item(), rel=spread), key


@pytest.mark.parametrize("batch_first", [False, True])
def test_padding_and_packing_agree(torch, batch_first):
    def results(library):
        rnn = library.nn.utils.rnn
        parts = [library.tensor(values(n, 2, 1), requires_grad=True) for n in (2, 4, 1, 3)]
        padded = rnn.pad_sequence(parts, batch_first, -1.5)
        sequence = rnn.pack_padded_sequence(padded, [2, 4, 1, 3], batch_first, False)
        again = rnn.pad_packed_sequence(sequence, batch_first, 7.0, total_length=6)
        again[0].square().sum().backward()
        return [
            *(padded, sequence, again, [x.grad for x in parts], sequence.float(), sequence.long()),
            rnn.pad_sequence([*parts, parts[0][:0].float()], batch_first, padding_side="left"),
            rnn.pad_sequence(library.tensor([[1, 2], [3, 4]]), batch_first),
            rnn.pad_sequence(
                [library.tensor([True]), library.tensor([False] * 2)], padding_value=1
            ),
            rnn.unpad_sequence(padded.clone(), library.tensor([2, 4, 0, 9]), batch_first),
            rnn.unpack_sequence(sequence),
            rnn.pack_sequence([parts[1], parts[0], parts[0]]),
        ]

    assert_same(results(rushlight), results(torch))


@pytest.mark.parametrize("name", [*RECURRENT, *CELLS])
def test_autocast_gives_the_same_dtypes(torch, name):
    def dtypes(library):
        with library.autocast("cpu"):
            return [
                str(x.dtype) for x in leaves(getattr(library.nn, name)(2, 3)(library.ones(2, 2)))
            ]

    # PyTorch lowers a whole LSTM through oneDNN, which raises on a processor without AVX-512.
    assert dtypes(rushlight) == (["torch.bfloat16"] * 3 if name == "LSTM" else dtypes(torch))


MISTAKES = """
nn.LSTM(0, 2)
nn.LSTM(2.0, 2)
nn.LSTM(2, 2, 0)
nn.LSTM(2, 2, bias=1)
nn.LSTM(2, 2, 2, dropout=True)
nn.LSTM(2, 2, 2, dropout=1.5)
nn.LSTM(2, 2, dropout=0.5)
nn.LSTM(2, 2, proj_size=2)
nn.GRU(2, 2, proj_size=1)
nn.RNN(2, 2, nonlinearity="gelu")
nn.RNNBase("other", 2, 2)
nn.GRU(2, 2)(ones(2))
nn.GRU(2, 2)(ones(1, 1, 3))
nn.GRU(2, 2)(ones(0, 1, 2))
nn.GRU(2, 2)(ones(1, 1, 2).double())
nn.GRU(2, 2)(ones(1, 1, 2), ones(1, 1, 2).double())
nn.GRU(2, 2)(ones(1, 1, 2), ones(1, 2))
nn.GRU(2, 2)(ones(1, 2), ones(1, 1, 2))
nn.LSTM(2, 2)(ones(1, 1, 2), (ones(1, 1, 2), ones(1, 2, 2)))
nn.LSTM(2, 2)(ones(1, 1, 2), (ones(1, 1, 2),) * 3)
nn.LSTMCell(2, 2)(ones(1, 1, 2))
nn.LSTMCell(2, 2)(ones(1, 2), (ones(1, 2), ones(2, 2)))
nn.GRUCell(2, 2)(ones(1, 2), ones(1, 1, 2))
nn.GRUCell(2, 2)(ones(1, 3))
nn.RNNCell(2, 2, nonlinearity="gelu")(ones(2))
nn.MultiheadAttention(4, 0)
nn.MultiheadAttention(4, 3)
nn.MultiheadAttention(4, 2)(*[ones(2, 3)] * 3)
nn.MultiheadAttention(4, 2)(*[ones(2, 4)] * 3, is_causal=True)
nn.TransformerEncoderLayer(4, 2, 4, activation="tanh")
nn.TransformerEncoderLayer(4, 2, 4)(ones(2, 4), ones(2, 2).long())
nn.Transformer(4, 2, 1, 1, 4, batch_first=True)(ones(2, 1, 4), ones(1, 1, 4))
nn.Transformer(4, 2, 1, 1, 4, batch_first=True)(ones(1, 1, 4), ones(1, 1, 3))
nn.attention.sdpa_kernel("math").__enter__()
rnn.pack_padded_sequence(ones(2, 2), [1, 2])
rnn.pack_padded_sequence(ones(2, 2), [2, 0])
rnn.pack_padded_sequence(ones(2, 2), [2])
rnn.pack_padded_sequence(ones(2, 0), [])
rnn.pad_packed_sequence(rnn.pack_sequence([ones(2)]), total_length=1)
rnn.pad_sequence([])
rnn.pad_sequence(3)
rnn.pad_sequence([[1]])
rnn.pad_sequence([ones(1, 2), ones(1, 3)])
rnn.pad_sequence([ones(1)], padding_side="both")
rnn.unpad_sequence(ones(2, 2), ones(3))
rnn.PackedSequence(ones(2))
rnn.PackedSequence(ones(2), ones(1, device="meta"))
"""


@pytest.mark.parametrize("code", MISTAKES.strip().splitlines())
def test_a_mistake_raises_the_same_kind_of_error(torch, code):
    def error(library):
        names = {"nn": library.nn, "rnn": library.nn.utils.rnn, "ones": library.ones}
        with pytest.raises(Exception) as caught:
            eval(code, names)
        return caught.type

    assert issubclass(error(rushlight), error(torch))
