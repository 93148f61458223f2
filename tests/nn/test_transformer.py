"""Attention and the Transformer, against NumPy and against what their masks promise."""

import pickle

import numpy as np
import pytest

import rushlight
from rushlight import nn
from rushlight.nn import functional as F
from rushlight.nn.attention import SDPBackend, bias, sdpa_kernel
from rushlight.testing import assert_close


def test_attention_with_its_own_widths_matches_numpy(device):
    layer = nn.MultiheadAttention(4, 2, bias=False, kdim=3, vdim=5, batch_first=True, device=device)
    inputs = [rushlight.randn(2, n, width, device=device) for n, width in ((2, 4), (3, 3), (3, 5))]
    output, weights = layer(*inputs, average_attn_weights=False)
    *projections, out = (x.cpu().numpy() for x in layer.state_dict().values())
    pairs = zip(inputs, projections, strict=True)
    q, k, v = ((x.cpu().numpy() @ w.T).reshape(2, -1, 2, 2) for x, w in pairs)
    powers = np.exp(np.einsum("bqhd,bkhd->bhqk", q, k) / 2**0.5)
    expected = powers / powers.sum(-1, keepdims=True)
    mixed = np.einsum("bhqk,bkhd->bqhd", expected, v).reshape(2, 2, 4)
    np.testing.assert_allclose(weights.detach().cpu().numpy(), expected, atol=1e-6)
    np.testing.assert_allclose(output.detach().cpu().numpy(), mixed @ out.T, atol=1e-6)


@pytest.mark.parametrize("norm_first", [False, True])
def test_what_the_masks_hide_has_no_effect(norm_first, device):
    model = nn.Transformer(4, 2, 1, 1, 6, norm_first=norm_first, device=device).eval()
    src, tgt = rushlight.randn(4, 1, 4, device=device), rushlight.randn(3, 1, 4, device=device)
    padding = rushlight.tensor([[False, False, True, True]], device=device)
    masks = {"src_key_padding_mask": padding, "memory_key_padding_mask": padding}
    output = model(src, tgt, tgt_mask=model.generate_square_subsequent_mask(3, device), **masks)
    assert_close(output[:1], model(src[:2], tgt[:1]))


def test_the_transformer_trains_on_meta():
    model, x = nn.Transformer(4, 2, 1, 1, 6, device="meta"), rushlight.ones(3, 2, 4, device="meta")
    model(x, x, tgt_mask=model.generate_square_subsequent_mask(3, "meta")).sum().backward()
    assert all(each.grad.shape == each.shape for each in model.parameters())


def test_a_stack_copies_its_layer_with_the_activation():
    layer, x = nn.TransformerDecoderLayer(4, 2, 6, 0.0, nn.Tanh()), rushlight.randn(3, 4)
    stack = pickle.loads(pickle.dumps(nn.TransformerDecoder(layer, 2)))
    assert_close(stack(x, x), layer(layer(x, x), x))
    assert len(list(stack.parameters())) == 2 * len(list(layer.parameters()))


def test_a_layer_pickles_with_a_function_for_its_activation():
    layer, x = nn.TransformerEncoderLayer(4, 2, 6, 0.0, "gelu"), rushlight.randn(3, 4)
    assert_close(pickle.loads(pickle.dumps(layer))(x), layer(x))


def test_a_stack_tells_its_layers_when_the_mask_is_causal():
    class Layer(nn.Module):
        def forward(self, src, src_mask, src_key_padding_mask, is_causal):
            return is_causal

    stack, x = nn.TransformerEncoder(Layer(), 1), rushlight.ones(3, 4)
    hidden = rushlight.ones(3, 3, dtype=rushlight.bool).triu(1)
    assert [stack(x, hidden), stack(x, hidden.T), stack(x)] == [True, False, False]
    assert not stack(x, hidden, is_causal=False)


@pytest.mark.parametrize(
    ("make", "seen"), [(bias.causal_upper_left, (1, 2)), (bias.causal_lower_right, (3, 4))]
)
def test_a_causal_bias_starts_from_its_corner(make, seen, device):
    query, keys = rushlight.zeros(2, 4, device=device), rushlight.eye(4, device=device)
    with sdpa_kernel(SDPBackend.MATH):
        output = F.scaled_dot_product_attention(query, keys, keys, attn_mask=make(2, 4), scale=2)
    assert type(output) is rushlight.Tensor
    assert_close(output.cpu(), rushlight.tensor([[1 / n] * n + [0] * (4 - n) for n in seen]))
    with pytest.raises(ValueError, match="is_causal"):
        F.scaled_dot_product_attention(query, keys, keys, make(2, 4), is_causal=True)
