"""Every layer and loss beside PyTorch's, from the same state and on the same inputs.

A row of ``CASES`` is Python for a layer, then for its inputs. Both run in each library.
"""

import contextlib
import inspect
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import rushlight

LEGACY = "size_average=False", "reduce=False"
REDUCTIONS = "", "reduction='sum'", "reduction='none'"
SPACE = {1: "7", 2: "5, 6", 3: "4, 5, 4"}
CASES = []


def add(names, inputs, *option_sets):
    for name in names.split():
        CASES.extend((f"{name}({options})", inputs) for options in option_sets or [""])


def add_loss(names, inputs, *option_sets):
    add(names, inputs, *REDUCTIONS, *option_sets)


ROWS, PAIR, IMAGES = "x(3, 4) * 4", "x(3, 4), x(3, 4)", "x(2, 4, 4, 6)"
add("Identity Tanh Sigmoid LogSigmoid Softsign Tanhshrink", ROWS)
add("ReLU ReLU6 SELU SiLU Mish Hardswish", ROWS, "", "inplace=True")
add("Hardsigmoid", f"({ROWS}).float()", "", "True")  # PyTorch's slope of 1/6 is always a float32
add("LeakyReLU ELU CELU", ROWS, "", "0.5", "0.5, True")
add("RReLU", ROWS, "0.2, 0.2", "0.3, 0.3, True")
add("PReLU", ROWS, "", "4, init=0.1")
add("Threshold", ROWS, "0.5, -2", "0.5, 3.0, True")
add("Hardtanh", ROWS, "", "-2, 0.5, True", "min_value=-3, max_value=2")
add("GELU", ROWS, "", "'tanh'")
add("GLU", "x(2, 4)", "", "0")
add("Softplus", ROWS, "", "2, 3")
add("Hardshrink Softshrink", ROWS, "", "2")
add("Softmax LogSoftmax Softmin", ROWS, "", "0", "dim=-1")
add("Softmax2d", IMAGES)
add("Linear", ROWS, "4, 2", "4, 2, bias=False")
add("LazyLinear", ROWS, "2", "2, False")
add("Bilinear", "x(3, 4), x(3, 2)", "4, 2, 5", "4, 2, 5, False")
add("Flatten", IMAGES, "", "0, 2")
add("Unflatten", IMAGES, "1, (2, 2)", "-1, [-1, 2]")
add("ChannelShuffle PixelShuffle PixelUnshuffle", IMAGES, "2")
add("Unfold", IMAGES, "2", "(2, 3), 2, 1, (1, 2)")
add("Fold", "x(2, 8, 6)", "(3, 4), 2", "(3, 5), (2, 2), dilation=2, padding=1, stride=2")
add("PairwiseDistance", PAIR, "", "1, 0.1, True")
add("CosineSimilarity", PAIR, "", "0, 2.0")
add("Dropout Dropout2d AlphaDropout FeatureAlphaDropout", IMAGES, "0", "1.0", "1, True")
add("Dropout1d", ROWS, "0", "1.0, True")
add("Dropout3d", IMAGES, "0", "1.0, True")
add("LayerNorm RMSNorm", IMAGES, "6", "[4, 6], 0.1", "6, elementwise_affine=False")
add("LayerNorm", IMAGES, "6, bias=False")
add("GroupNorm", IMAGES, "2, 4", "1, 4, 0.1, False", "4, 4, bias=False")
add("LocalResponseNorm", IMAGES, "3", "2, 0.5, 0.6, 2")
# PyTorch's never drops the first channel from its window, and fails gradcheck once that slides.
add("CrossMapLRN2d", "x(2, 2, 3, 3)", "5", "5, 0.5, 0.6, 2")
add("CrossMapLRN2d", "fixed(2, 6, 3, 3).index_fill(1, tensor([0]), 0)", "3, 0.5", "4, 0.5")
add("Upsample", IMAGES, "(5, 7)", "scale_factor=2", "None, (1.5, 0.7), 'bicubic', False, True")
add("UpsamplingNearest2d UpsamplingBilinear2d", IMAGES, "7", "scale_factor=2")
add("Embedding", "index(6, 2, 5)", "6, 3", "6, 3, -2, 1.0, 1, True", "6, 3, _weight=fixed(6, 3)")
add("Embedding.from_pretrained", "index(6, 5)", "fixed(6, 3)", "fixed(6, 3), False, 1")
add("EmbeddingBag", "index(6, 2, 5)", "6, 3", "6, 3, 1.0, 1, mode='max', padding_idx=-1")
BAGS = "index(6, 5), tensor([0, 2, 5]), x(5)"
add("EmbeddingBag", BAGS, "6, 3, mode='sum'", "6, 3, mode='sum', include_last_offset=True")
add("EmbeddingBag.from_pretrained", "index(6, 2, 5)", "fixed(6, 3)", "fixed(6, 3), False, 2.0")
ADAPTIVE = "AdaptiveLogSoftmaxWithLoss"
add(ADAPTIVE, "x(6, 8), index(7, 6)", "8, 7, [2, 4], 2.0", "8, 7, (3,), head_bias=True")
add(ADAPTIVE, "x(8), tensor(5)", "8, 7, [2, 4], 2.0")

NORMS = "", "0.1, None", "momentum=0.5, affine=False, track_running_stats=True"
NORMS += "affine=True, track_running_stats=False, bias=False", "1e-3, 0.3, True, True"
add("BatchNorm1d SyncBatchNorm", ROWS, *(f"4, {options}" for options in NORMS))
for n, space in SPACE.items():
    batch, sample = f"x(2, 4, {space})", f"x(4, {space})"
    add(f"Conv{n}d", batch, "4, 2, 3", "4, 6, 2, 2, 1, 2, 2, False")
    add(f"Conv{n}d", sample, "4, 2, 3, padding='same'", "4, 2, 2, 1, 'valid', 1, 1, 1, 'reflect'")
    for mode in ("reflect", "replicate", "circular"):
        padding = "'same'" if mode == "reflect" else (1, 2, 0)[:n]
        add(f"Conv{n}d", batch, f"4, 2, {(2, 3, 1)[:n]}, padding={padding}, padding_mode={mode!r}")
    add(f"ConvTranspose{n}d", batch, "4, 2, 3", "4, 6, 2, 2, 1, 1, 2, False, 2")
    add(f"ConvTranspose{n}d", f"{sample}, [2 * n + 1 for n in ({space},)]", "4, 2, 2, 2")
    add(f"ConvTranspose{n}d", f"{batch}, (2, 2, *[2 * n for n in ({space},)])", "4, 2, 2, 2")
    add(f"LazyConv{n}d", batch, "2, 3", "6, 2, 2, 1, 2, 2, False, 'circular'")
    add(f"LazyConvTranspose{n}d", batch, "2, 3", "6, 2, 2, 1, 1, 2, False, 2")
    norms = NORMS if n == 2 else NORMS[::4]
    add(f"BatchNorm{n}d InstanceNorm{n}d", batch, *(f"4, {options}" for options in norms))
    add(f"InstanceNorm{n}d", sample, "4", "3", "4, affine=True")
    add(f"LazyBatchNorm{n}d LazyInstanceNorm{n}d", batch, *norms)
    add(f"MaxPool{n}d", batch, "2", "2, 1, 1, 2, True", "3, 2, ceil_mode=True")
    add(f"AvgPool{n}d", batch, "2", "3, 2, 1, True, False", *["2, divisor_override=3"][: n - 1])
    add(f"LPPool{n}d", batch, "2, 2", "4, 3, 2, True")
    add(f"AdaptiveAvgPool{n}d AdaptiveMaxPool{n}d", batch, "3", f"{(2, None, 3)[:n]}")
    add(f"AdaptiveMaxPool{n}d", sample, "2, True")
    pooled = f"*nn.functional.max_pool{n}d({batch}, 2, return_indices=True)"
    add(f"MaxUnpool{n}d", pooled.replace(space, ", ".join("4" * n)), "2")
    add(f"MaxUnpool{n}d", f"{pooled}, ({space},)", "2, 2, 0")
    if n > 1:
        drawn = f"_random_samples=fixed(2, 4, {n}).sigmoid()"
        add(f"FractionalMaxPool{n}d", batch, f"2, 2, {drawn}", f"2, None, 0.5, True, {drawn}")
    sides = (1, 2, 0, 1, 2, 1)[: 2 * n]
    add(f"ConstantPad{n}d", batch, "1, 3.5", f"{sides}, -1")
    for kind in ("Zero", "Reflection", "Replication", "Circular"):
        add(f"{kind}Pad{n}d", batch, "1", f"{sides}")

WEIGHT = "weight=fixed(4).abs()"
CLASSES, BINARY = "x(3, 4), index(4, 3)", "x(3, 4).sigmoid(), fixed(3, 4).sigmoid()"
SIGNS, TRIPLE = "x(3, 4), fixed(3, 4).sign()", f"{PAIR}, x(3, 4)"
add_loss("L1Loss MSELoss", PAIR, *LEGACY)
add_loss("SmoothL1Loss", PAIR, "beta=0.3", *LEGACY)
add_loss("HuberLoss", PAIR, "delta=0.3")
add_loss("NLLLoss NLLLoss2d CrossEntropyLoss", CLASSES, f"{WEIGHT}, ignore_index=1", *LEGACY)
add("CrossEntropyLoss", "x(3, 4), x(3, 4).softmax(1)", "", f"{WEIGHT}, label_smoothing=0.2")
FUSED = "LinearCrossEntropyLoss"
add(FUSED, CLASSES, "4, 4", f"4, 4, bias=True, {WEIGHT}, ignore_index=1, label_smoothing=0.2")
add(FUSED, CLASSES, "4, 4, options=nn.LinearCrossEntropyOptions(batch_chunk_size=2)")
add(FUSED, "x(3, 4), index(5, 3, 2)", "4, 5, out_features=(2,), bias=True, reduction='none'")
add_loss("BCELoss BCEWithLogitsLoss MultiLabelSoftMarginLoss", BINARY, WEIGHT, *LEGACY)
add("BCEWithLogitsLoss", BINARY, "pos_weight=fixed(4).abs()")
add_loss("KLDivLoss", BINARY, "reduction='batchmean', log_target=True", *LEGACY)
COUNTS = "x(3, 4).abs(), index(5, 3, 4).double()"
add_loss("PoissonNLLLoss", COUNTS, "False, True, eps=0.1", *LEGACY)
add_loss("GaussianNLLLoss", f"{TRIPLE}.abs()", "full=True, eps=0.5")
SPEECH = "x(4, 2, 4).log_softmax(2), tensor([[1, 2], [2, 2]])"
add_loss("CTCLoss", f"{SPEECH}, (4, 3), (2, 1)", "blank=3")
add("CTCLoss", f"{SPEECH}, tensor([4, 2]), tensor([2, 2])", "zero_infinity=True")
add_loss("SoftMarginLoss HingeEmbeddingLoss", SIGNS, *LEGACY)
add("HingeEmbeddingLoss", SIGNS, "0.3")
add_loss("MultiLabelMarginLoss", "x(2, 4), tensor([[3, 0, -1, 1], [2, -1, 0, 0]])", *LEGACY)
add_loss("MultiMarginLoss", CLASSES, f"2, 0.3, {WEIGHT}", *LEGACY)
add_loss("CosineEmbeddingLoss", f"{PAIR}, tensor([1, -1, -1])", "-0.5", *LEGACY)
add_loss("MarginRankingLoss", f"x(3, 4), {SIGNS}", "0.5", *LEGACY)
add_loss("TripletMarginLoss", TRIPLE, "2.0, 1, 0.1, True", *LEGACY)
SIMILAR = "distance_function=nn.CosineSimilarity(), margin=0.3, swap=True"
add_loss("TripletMarginWithDistanceLoss", TRIPLE, SIMILAR)

NAMES = sorted({layer.split("(")[0].split(".")[0] for layer, _ in CASES})

#: Each raises in both libraries, with the same type.
MISUSES = """
Conv2d(3, 4, 1, groups=2); Conv2d(4, 3, 1, groups=2); Conv1d(2, 2, 1, groups=0)
Conv2d(2, 2, 1, padding='full'); Conv2d(2, 2, 1, 2, 'same'); Conv2d(2, 2, 1, padding_mode='wrap')
ConvTranspose1d(2, 2, 1, padding_mode='reflect'); Conv2d(2, 2, 1)(x(1, 3, 2, 2))
ConvTranspose1d(2, 2, 2, 2)(x(2, 3), [9]); ConvTranspose1d(2, 2, 2, 2)(x(2, 3), [1, 2, 6])
LazyConv2d(2, 1)(x(3, 3)); LazyConv1d(2, 1, groups=2)(x(3, 3))
BatchNorm1d(2)(x(1, 2)); BatchNorm1d(2)(x(2)); BatchNorm2d(2)(x(2, 2, 2)); BatchNorm1d(2)(x(2, 3))
BatchNorm3d(2)(x(2, 2, 2, 2)); SyncBatchNorm(2)(x(2)); SyncBatchNorm(0)(x(2, 0))
InstanceNorm2d(2)(x(2, 2)); InstanceNorm1d(2, affine=True)(x(3, 3)); GroupNorm(2, 3)
InstanceNorm1d(2).load_state_dict({'running_mean': x(2)}, strict=False)
CrossMapLRN2d(3)(x(2, 2, 2)); Softmax2d()(x(2, 2)); CircularPad2d(1)(x(2, 2))
FractionalMaxPool2d(2); FractionalMaxPool2d(2, 2, 0.5); FractionalMaxPool3d(2, None, 1.5)
FractionalMaxPool3d(0, 2); Hardtanh(1, 1); Dropout2d(1.5); Bilinear(0, 1, 1)
Unflatten(0, 2); Unflatten(0, (2, 1.0)); Upsample()(x(1, 1, 2))
Embedding(2, 2, 2); EmbeddingBag(2, 2, padding_idx=-3); EmbeddingBag(2, 2, _weight=x(2, 3))
EmbeddingBag.from_pretrained(x(2)); HuberLoss(delta='1'); MultiMarginLoss(3)
MultiMarginLoss(weight=x(2, 2)); TripletMarginLoss(0); TripletMarginWithDistanceLoss(margin=0)
LinearCrossEntropyLoss(2, 3, weight=x(2)); LinearCrossEntropyLoss(2, 3, label_smoothing=2)
MSELoss(reduction='all')(x(2), x(2)); AdaptiveLogSoftmaxWithLoss(4, 5, [])
AdaptiveLogSoftmaxWithLoss(4, 5, [2, 2]); AdaptiveLogSoftmaxWithLoss(4, 5, [5])
AdaptiveLogSoftmaxWithLoss(4, 5, [1.5]); AdaptiveLogSoftmaxWithLoss(4, 5, [2])(x(4), tensor(5))
AdaptiveLogSoftmaxWithLoss(4, 5, [2])(x(2, 4), tensor([1]))
"""

#: Functions that no layer calls.
ENDS = "offs=tensor([1, 1, 4], dtype=lib.int32)"
FUNCTIONS = [
    "functional.conv_tbc(x(5, 2, 3), x(2, 3, 4), x(4), 1)",
    "functional.native_channel_shuffle(fixed(2, 6, 2), 2)",
    "grad.conv1d_input((2, 4, 8), x(6, 2, 3), x(2, 6, 3), 2, 1, 2, 2)",
    "grad.conv1d_weight(x(2, 4, 8), (6, 2, 3), x(2, 6, 3), 2, 1, 2, 2)",
    "grad.conv2d_input((1, 2, 4, 4), x(3, 2, 2, 2), x(1, 3, 3, 2), (1, 2))",
    "grad.conv3d_weight(x(1, 2, 3, 3, 3), (3, 2, 2, 2, 2), x(1, 3, 2, 2, 2))",
]
#: PyTorch has these in float32 at most.
FUNCTIONS += map(
    "functional.grouped_mm({})".format,
    [
        f"x(4, 4).float(), x(3, 4, 8).float(), {ENDS}",
        f"x(3, 8, 4).float(), x(4, 4).float(), {ENDS}",
        f"x(8, 4).float(), x(4, 4).float(), {ENDS}",
        "x(3, 8, 4).float(), x(3, 4, 4).float()",
    ],
)


class Side:
    """Runs the tables' Python in one library. Two sides draw the same numbers."""

    def __init__(self, lib):
        self.lib, self.random, self.leaves = lib, np.random.default_rng(0), []

    def fixed(self, *shape):
        return self.lib.tensor(self.random.standard_normal(shape))

    def x(self, *shape):
        self.leaves.append(self.fixed(*shape).requires_grad_())
        return self.leaves[-1].clone()  # so that a layer may work in place

    def index(self, limit, *shape):
        return self.lib.tensor(self.random.integers(limit, size=shape))

    def run(self, source):
        tools = {"x": self.x, "fixed": self.fixed, "index": self.index, "tensor": self.lib.tensor}
        return eval(source, vars(self.lib.nn) | tools | {"nn": self.lib.nn, "lib": self.lib})

    def differentiate(self, result):
        """The results, then the gradients of a random mixture of them for each leaf."""
        results = list(result) if isinstance(result, tuple) else [result]
        terms = [(r * self.fixed(*r.shape)).sum() for r in results if r.requires_grad]
        if terms:
            sum(terms).backward()
        leaves, self.leaves = self.leaves, []
        return results + [leaf.grad for leaf in leaves]


def plain(tensor):
    return None if tensor is None else tensor.detach().numpy().copy()


def assert_same(ours, theirs, what=""):
    is_single = any(t is not None and t.dtype is rushlight.float32 for t in ours)
    tolerance = 1e-5 if is_single else 1e-9
    assert [t is None for t in ours] == [t is None for t in theirs], what
    for a, b in zip(map(plain, ours), map(plain, theirs), strict=True):
        if a is not None:
            assert_allclose(a, b, tolerance, tolerance, err_msg=what, strict=True)


@pytest.fixture
def sides(torch):
    with contextlib.ExitStack() as stack:
        for lib in (rushlight, torch):
            stack.callback(lib.set_default_dtype, lib.get_default_dtype())
            lib.set_default_dtype(lib.float64)
        yield Side(rushlight), Side(torch)


def settings(layer, lib):
    """The plain attributes, which programs read and which a pickle of the layer holds."""
    common = {*vars(lib.nn.Module()), *layer._parameters, *layer._buffers, *layer._modules}
    own = vars(layer).items()
    return {name: repr(value) for name, value in own if name not in common and "hook" not in name}


def test_the_table_has_every_layer_and_loss(torch):
    others = "module", "container", "rnn", "transformer", "data_parallel"
    layers = {
        name
        for name, kind in vars(torch.nn).items()
        if isinstance(kind, type)
        and issubclass(kind, torch.nn.Module)
        and kind.__module__.rpartition(".")[2] not in others
    }
    assert layers - {"MultiheadAttention"} == set(NAMES)


@pytest.mark.parametrize("name", NAMES)
def test_a_class_has_the_same_module_bases_and_signatures(torch, name):
    ours, theirs = getattr(rushlight.nn, name), getattr(torch.nn, name)
    assert name in rushlight.nn.__all__
    assert ours.__module__.partition(".")[2] == theirs.__module__.partition(".")[2]
    assert {base.__name__ for base in ours.mro()} >= {base.__name__ for base in theirs.mro()}
    assert ours._version == theirs._version

    def signature(function):
        parameters = inspect.signature(function).parameters.values()
        return [(p.name, p.kind, p.default) for p in parameters]

    for method, function in inspect.getmembers(theirs, inspect.isroutine):
        is_public = method == "__init__" or not method.startswith("_")
        if is_public and function != getattr(torch.nn.Module, method, None):
            assert signature(getattr(ours, method)) == signature(function), method


@pytest.mark.parametrize(("source", "inputs"), CASES, ids=[source for source, _ in CASES])
def test_a_layer_trains_and_evaluates_alike(sides, source, inputs):
    def each(action):
        """What each side gives. Ours may warn only if PyTorch's does."""
        results, warned = [], []
        for side, layer in zip(sides, layers, strict=True):
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                results.append(action(side, layer))
            warned.append({warning.category for warning in caught})
        assert warned[0] <= warned[1]
        return results

    def step(side, layer):
        layer.zero_grad()
        found = side.differentiate(side.run(f"lambda layer: layer({inputs})")(layer))
        return [*found, *(p.grad for p in layer.parameters()), *layer.state_dict().values()]

    layers = None, None
    ours, theirs = layers = each(lambda side, _: side.run(source))
    assert repr(ours) == repr(theirs)
    assert settings(ours, sides[0].lib).items() >= settings(theirs, sides[1].lib).items()
    if source.startswith("Lazy"):
        each(step)
        assert repr(ours) == repr(theirs)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    assert list(ours._buffers) == list(theirs._buffers)
    if "Norm" in source or "PReLU" in source:
        assert_same(ours.state_dict().values(), theirs.state_dict().values(), "the first state")
    for parameter in theirs.parameters():
        parameter.detach().normal_(generator=sides[1].lib.manual_seed(0))
    ours.load_state_dict({k: rushlight.tensor(plain(v)) for k, v in theirs.state_dict().items()})
    modes = (True, True, False, True) if theirs._buffers else (True, False)
    for number, training in enumerate(modes):
        ours.train(training), theirs.train(training)
        assert_same(*each(step), f"step {number}")


@pytest.mark.parametrize(
    "source", [s for line in MISUSES.split("\n")[1:-1] for s in line.split("; ")]
)
def test_a_misuse_raises_the_same_type(sides, source):
    ours, theirs = sides
    with pytest.raises((ValueError, RuntimeError, TypeError, AssertionError)) as expected:
        theirs.run(source)
    with pytest.raises(expected.type):
        ours.run(source)


@pytest.mark.parametrize("source", FUNCTIONS)
def test_a_function_and_its_gradients_agree(sides, source):
    assert_same(*(side.differentiate(side.run(source)) for side in sides))


@pytest.mark.parametrize("method", ["log_prob", "predict"])
def test_the_adaptive_softmax_scores_and_predicts_alike(sides, method):
    results = []
    for side in sides:
        layer = side.run(f"{ADAPTIVE}(8, 7, [2, 4], 2.0)")
        layer.load_state_dict({k: side.fixed(*v.shape) for k, v in layer.state_dict().items()})
        results.append(side.differentiate(getattr(layer, method)(side.x(20, 8))))
    assert_same(*results)


@pytest.mark.parametrize(
    "source",
    [
        "Linear(50, 80)",
        "Bilinear(20, 5, 80)",
        "Conv2d(20, 80, 3, groups=2)",
        "ConvTranspose1d(20, 80, 3, groups=2)",
        "EmbeddingBag(80, 50)",
    ],
)
def test_first_weights_have_the_same_spread(sides, source):
    sides[1].lib.manual_seed(0)
    ours, theirs = (plain(side.run(source).weight) for side in sides)
    quantiles = [0.05, 0.95]
    assert_allclose(np.quantile(ours, quantiles), np.quantile(theirs, quantiles), rtol=0.1)
