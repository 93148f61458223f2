"""Attention in blocks, against NumPy in float64."""

import functools
import itertools
import math
import tracemalloc

import numpy as np
import pytest

import rushlight as torch
import rushlight.nn.functional as F
from rushlight_cpu_llvm import allocator, jit, launcher
from rushlight_cpu_llvm.attention import backward, decoding, forward
from rushlight_cpu_llvm.attention.units import Variant
from rushlight_cpu_llvm.target import TARGETS

TOLERANCES = {"float64": 1e-12, "float32": 2e-5, "float16": 2**-11, "bfloat16": 2**-8}
# Queries, keys, and the features of a key and of a value, around the edges of vectors and blocks.
SIZES = [
    (1, 1, 1, 1),
    (1, 67, 64, 64),
    (3, 200, 37, 45),
    (5, 3, 8, 3),
    (17, 129, 5, 16),
    (64, 64, 32, 32),
    (150, 70, 17, 33),
    (261, 300, 9, 7),
]


def normal(*shape, dtype="float32", seed=0):
    values = np.random.default_rng([seed, *shape]).standard_normal(shape)
    return torch.tensor(values, dtype=getattr(torch, dtype))


def operands(sizes, batch=(2,), key_batch=None, dtype="float32"):
    queries, keys, features, value_features = sizes
    shapes = (queries, features), (keys, features), (keys, value_features)
    batches = batch, *[batch if key_batch is None else key_batch] * 2
    return [
        normal(*leading, *shape, dtype=dtype, seed=seed)
        for seed, (leading, shape) in enumerate(zip(batches, shapes, strict=True))
    ]


def wide(x):
    return x.detach().double().numpy()


def expected(query, key, value, grad, mask, is_causal, group):
    """The output, and the gradients before they are summed over what was broadcast."""
    if group > 1:
        key, value = np.repeat(key, group, -3), np.repeat(value, group, -3)
    scale = query.shape[-1] ** -0.5
    logits = query @ key.mT * scale
    if is_causal:
        logits = np.where(np.tri(*logits.shape[-2:]), logits, -math.inf)
    elif mask is not None and mask.dtype is torch.bool:
        logits = np.where(mask.numpy(), logits, -math.inf)
    elif mask is not None:
        logits = logits + wide(mask)
    top = logits.max(-1, keepdims=True)
    powers = np.exp(logits - np.where(top == -math.inf, 0, top))
    weights = powers / np.maximum(powers.sum(-1, keepdims=True), 1)
    slopes = grad @ value.mT
    slopes = weights * (slopes - (weights * slopes).sum(-1, keepdims=True)) * scale
    shared = [slopes.mT @ query, weights.mT @ grad]
    if group > 1:
        shared = [x.reshape(*x.shape[:-3], -1, group, *x.shape[-2:]).sum(-3) for x in shared]
    return weights @ value, slopes @ key, *shared


def check(query, key, value, mask=None, is_causal=False, grouped=False, grad=None):
    inputs = [x.detach().requires_grad_() for x in (query, key, value)]
    output = F.scaled_dot_product_attention(*inputs, mask, 0, is_causal, enable_gqa=grouped)
    dtype = str(query.dtype).removeprefix("torch.")
    grad = normal(*output.shape, dtype=dtype, seed=9) if grad is None else grad
    results = output, *torch.autograd.grad(output, inputs, grad)
    group = query.shape[-3] // key.shape[-3] if grouped else 1
    wanted = expected(*map(wide, (*inputs, grad)), mask, is_causal, group)
    for got, want in zip(results, wanted, strict=True):
        want = torch.from_numpy(want).sum_to_size(got.shape).numpy()
        allowed = TOLERANCES[dtype] * max(1, abs(want).max())
        np.testing.assert_allclose(wide(got), want, rtol=0, atol=allowed)
    return results


@pytest.fixture(params=[1, 3, 64])
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_every_edge_of_a_block(dtype):
    for sizes, is_causal in itertools.product(SIZES, [False, True]):
        check(*operands(sizes, dtype=dtype), is_causal=is_causal)


@pytest.mark.parametrize(
    ("dtype", "kind"),
    [("float32", "bool"), ("float32", "float32"), ("float64", "float32")],
)
def test_masks_broadcast_and_may_hide_whole_rows_and_blocks(dtype, kind):
    random = np.random.default_rng(0).random
    for sizes in SIZES[1:-1]:
        queries, keys = sizes[:2]
        distance = np.arange(queries)[:, None] - np.arange(keys)
        masks = [
            random((2, 3, queries, keys)) > 0.5,
            (random((keys, queries)) > 0.8).T,
            random((2, 1, 1, keys)) > 0.5,
            random((queries, 1)) > 0.5,
            abs(distance) < 9,
            distance < -127,
            np.array(False),
        ]
        for mask in masks:
            if kind != "bool":
                mask = np.where(mask, random(mask.shape), -math.inf).astype(kind)
            check(*operands(sizes, (2, 3), dtype=dtype), torch.from_numpy(mask))


@pytest.mark.parametrize("queries", [1, 20])
def test_a_row_that_is_masked_by_a_huge_number_has_even_weights(queries):
    mask = torch.full((queries, 150), torch.finfo(torch.float32).min)
    check(*operands((queries, 150, 8, 8)), mask)


@pytest.mark.parametrize("sizes", SIZES[1:5])
def test_heads_are_grouped_and_batches_broadcast(sizes):
    mask = normal(6, *sizes[:2]) > 0
    for key_batch in (2, 2), (1, 3), (1,), (6,):
        check(*operands(sizes, (2, 6), key_batch), mask, grouped=True)
        check(*operands(sizes, (2, 6), key_batch), is_causal=True, grouped=True)
    for batch, key_batch in ((), ()), ((2, 3), (1,)), ((3,), (2, 1)), ((2, 1, 2), (3, 2)):
        check(*operands(sizes, batch, key_batch))


@pytest.mark.parametrize("sizes", [SIZES[2], SIZES[6]])
def test_operands_may_have_any_strides(sizes):
    layouts = [
        lambda x: x.mT.contiguous().mT,
        lambda x: x.repeat_interleave(2, -1)[..., ::2],
        lambda x: x.transpose(1, 2).contiguous().transpose(1, 2),
        lambda x: x[:, :, :1, :1].expand(x.shape),
    ]
    for shift in range(len(layouts)):
        tensors = *operands(sizes, (2, 3)), normal(2, 3, sizes[0], sizes[3])
        *inputs, grad = (layouts[at - shift](x) for at, x in enumerate(tensors))
        check(*inputs, grad=grad)


def test_interleaved_heads_give_interleaved_results():
    query, key, value = normal(2, 20, 3, 4, 8).permute(2, 0, 3, 1, 4)
    for result in check(query, key, value, is_causal=True):
        assert result.transpose(1, 2).is_contiguous()


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("sizes", [(300, 520, 24, 40), (2, 3000, 64, 40)])
def test_few_heads_are_split_among_threads_and_give_the_same_bits(sizes):
    inputs = operands(sizes, (2,), (1,))
    for mask, is_causal in (None, True), (torch.arange(sizes[1]) % 900 > 400, False):
        first, second = (check(*inputs, mask, is_causal, grouped=True) for _ in range(2))
        assert all(map(torch.equal, first, second))


@pytest.mark.parametrize("queries", [3, 40])
@pytest.mark.parametrize("poison", [math.nan, math.inf])
def test_nan_reaches_the_queries_that_see_it_and_no_others(queries, poison):
    query, key, value = operands((queries, 200, 8, 8), ())
    query, key[2] = query.abs(), poison
    sees = torch.arange(queries) >= 2
    mask = sees[:, None] | (torch.arange(200) != 2)
    for options in {"is_causal": True}, {"attn_mask": mask}:
        output = F.scaled_dot_product_attention(query, key, value, **options)
        assert torch.equal(output.isnan(), sees[:, None].expand(-1, 8))


def test_memory_is_linear_in_the_length():
    inputs = [x.requires_grad_() for x in operands((2048, 2048, 4, 4), ())]

    def step():
        F.scaled_dot_product_attention(*inputs, is_causal=True).sum().backward()

    step()
    allocator.trim(0)
    tracemalloc.start()
    step()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2048 * 2048  # a quarter of the scores


@pytest.mark.parametrize("name", TARGETS)
def test_compiles_for_every_target(name):
    variants = Variant("float32", None), Variant("float64", "uint8"), Variant("float16", "float16")
    for kernel, variant in zip((forward, backward, decoding), variants, strict=True):
        generate = launcher.task_function(functools.partial(kernel.emit, variant))
        assert jit.compile_object(generate, "kernel", TARGETS[name])
