"""Quantized tensors, on the CPU and on a device that knows nothing of them."""

import copy
import io
import pickle
from pathlib import Path

import pytest

import rushlight as rl
from rushlight import nn

FORMATS = Path(__file__).parent / "formats"
VALUES = [[-1.0, 0.5, 2.0], [0.5, 1.5, 3.0]]  # which both quantizers hold exactly


def per_tensor(device="cpu"):
    return rl.quantize_per_tensor(rl.tensor(VALUES, device=device), 0.5, 3, rl.quint8)


def per_channel(device="cpu"):
    vectors = rl.tensor([0.25, 0.5], device=device), rl.tensor([1, -2], device=device)
    return rl.quantize_per_channel(rl.tensor(VALUES, device=device), *vectors, 0, rl.qint8)


def requantized(x):
    return rl.quantize_per_tensor_dynamic(x, rl.qint8, False).dequantize()


BOTH = pytest.mark.parametrize("make", [per_tensor, per_channel])


def test_integers_and_parameters(device):
    q, c = per_tensor(device), per_channel(device)
    assert q.int_repr().tolist() == [[1, 4, 7], [4, 6, 9]] and q.int_repr().dtype is rl.uint8
    assert (q.qscheme(), q.q_scale(), q.q_zero_point()) == (rl.per_tensor_affine, 0.5, 3)
    assert c.int_repr().tolist() == [[-3, 3, 9], [-1, 1, 4]] and c.q_per_channel_axis() == 0
    assert c.q_per_channel_scales().tolist() == [0.25, 0.5]
    assert c.q_per_channel_zero_points().tolist() == [1, -2]
    assert q.dequantize().tolist() == c.dequantize().tolist() == VALUES
    assert q.is_quantized and not q.int_repr().is_quantized and q.device.type == device
    assert q[1, 2].item() == c[1, 2].item() == 3
    with pytest.raises(RuntimeError, match=r"q_scale.*per_channel_affine"):
        c.q_scale()


def test_a_plan_keeps_no_scale():
    x = rl.tensor([1.0, 2.0])
    for scale, integers in (0.5, [2, 4]), (0.25, [4, 8]):
        q = rl.quantize_per_tensor(x, scale, 0, rl.qint8)
        assert q.int_repr().tolist() == integers and q[1:].dequantize().tolist() == [2]


@BOTH
def test_views_share_memory_and_keep_their_meaning(make, device):
    q, x = make(device), rl.tensor(VALUES)
    for view in (
        lambda x: x.t(),
        lambda x: x[1],
        lambda x: x[:, 1],
        lambda x: x[1:, ::2],
        lambda x: x[None].expand(2, 2, 3),
        lambda x: x.view(2, 1, 3),
        lambda x: x.diagonal(),
        lambda x: x.split(1)[1],
        lambda x: x.detach(),
    ):
        assert view(q).dequantize().tolist() == view(x).tolist()
        assert view(q).untyped_storage() is q.untyped_storage()
    assert q.t().contiguous().t_().equal(q)


@pytest.mark.parametrize("view", [lambda x: x.view(-1), lambda x: x.as_strided((2,), (2,))])
def test_a_view_may_not_mix_channels(view):
    assert view(per_tensor()).dequantize().equal(view(rl.tensor(VALUES)))
    with pytest.raises(NotImplementedError, match="mixes the channels"):
        view(per_channel())


def test_simple_operators_keep_the_scale(device):
    q, x = per_tensor(device), rl.tensor(VALUES)
    for call in (
        rl.relu,
        rl.max,
        lambda x: x.clamp(0, 1),
        lambda x: x.clone().relu_(),
        lambda x: x.min(1).values,
        lambda x: x.topk(2).values,
        lambda x: x[[1, 0]],
        lambda x: x[:, :1].repeat(1, 2).mean(1),
        lambda x: rl.stack([x, x]),
        lambda x: nn.functional.max_pool2d(x[None], 2),
    ):
        assert call(q).dequantize().tolist() == call(x).tolist() and call(q).q_scale() == 0.5
    finer = rl.quantize_per_tensor(x.to(device), 0.25, 10, rl.quint8)
    assert rl.cat([q, finer]).equal(rl.cat([q, q])) and not q.equal(finer)
    rl.testing.assert_close(q, finer)
    assert (q == finer).all() and (q > 1).tolist() == (x > 1).tolist()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda q: q + q, NotImplementedError, "add: not implemented for quantized"),
        (lambda q: rl.ones(3, 2) @ q, NotImplementedError, "matmul: not implemented"),
        (lambda q: q.view(rl.uint8), NotImplementedError, "view: not implemented"),
        (lambda q: rl.ones(2)[q], NotImplementedError, "index: not implemented"),
        (lambda q: per_channel().relu(), NotImplementedError, "relu.*each channel"),
        (lambda q: q.to_sparse(), NotImplementedError, "to_sparse: not implemented"),
        (lambda q: q.mean(dtype=rl.float64), NotImplementedError, "mean.*and a dtype"),
        (lambda q: rl.vmap(requantized)(q.dequantize()), NotImplementedError, "inside vmap"),
        (lambda q: q.float(), RuntimeError, "dequantize"),
        (lambda q: rl.ones(2, 3).copy_(q), RuntimeError, "dequantize"),
        (lambda q: q.numpy(), TypeError, "quint8"),
        (lambda q: q.requires_grad_(), RuntimeError, "quint8"),
    ],
)
def test_what_has_no_meaning_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call(per_tensor())


def test_only_a_whole_copy_changes_the_scale():
    q, finer = per_tensor(), rl.quantize_per_tensor(rl.full((2, 3), 1.25), 0.25, 0, rl.quint8)
    row = q[1]
    q[0] = finer[0]
    q[1, 0] = 4
    assert q.dequantize().tolist() == [[1.5] * 3, [4, 1.5, 3]]  # 2.5 + 3 rounds to even
    q.copy_(finer)
    assert q.equal(finer) and row.dequantize().tolist() == [1.25] * 3


@BOTH
def test_a_buffer_moves_and_loads(make, reference_device):
    module = nn.Module()
    module.register_buffer("q", make().clone().fill_(0))
    module.p = nn.Parameter(make(), requires_grad=False)
    module.half().to(reference_device).load_state_dict({"q": make(), "p": make()})
    assert module.q.device.type == module.p.device.type == reference_device
    assert module.q.cpu().equal(make()) and module.p.cpu().equal(make())
    assert make().to("meta").dequantize().shape == (2, 3)


def saved(obj, zipped=True, **options):
    file = io.BytesIO()
    rl.save(obj, file, _use_new_zipfile_serialization=zipped)
    return rl.load(io.BytesIO(file.getvalue()), **options)


@BOTH
@pytest.mark.parametrize(
    "twin",
    [
        saved,
        lambda x: saved(x, zipped=False),
        copy.deepcopy,
        lambda x: pickle.loads(pickle.dumps(x)),
    ],
)
def test_copies_keep_their_sharing_and_attributes(make, twin):
    q = make()
    q.note = "kept"
    whole, part = twin([q, q.t()[1:]])
    assert whole.equal(q) and part.equal(q.t()[1:]) and whole.note == "kept"
    assert whole.untyped_storage() is part.untyped_storage() is not q.untyped_storage()


def test_loading_to_another_device_takes_the_scales_along(reference_device):
    back = saved(per_channel(), map_location=reference_device)
    assert back.device.type == reference_device and back.dequantize().tolist() == VALUES


@pytest.mark.parametrize("change", [{"axis": 2}, {"axis": 1}, {"scale": 0.5}])
def test_a_file_with_a_wrong_quantizer_is_refused(change):
    q = per_channel()
    q._storage.quantizer = q._storage.quantizer._replace(**change)
    with pytest.raises(RuntimeError, match="axis"):
        saved(q)


def test_old_files_load():
    for loaded in (
        pickle.loads((FORMATS / "pickle_v1.pkl").read_bytes()),
        rl.load(FORMATS / "pytorch_2_13.pt")["tensors"],
    ):
        assert loaded[0].equal(per_tensor()) and loaded[1].equal(per_channel())


def test_compiled_results_are_eager_ones():
    def function(x, scale):
        q = rl.quantize_per_tensor(x * 2, scale, 3, rl.quint8)
        faked = rl.fake_quantize_per_tensor_affine(x, scale, 0, -2, 2)
        return q.t().relu().dequantize().t() + faked

    compiled, x = rl.compile(function, fullgraph=True), rl.tensor(VALUES, requires_grad=True)
    for scale in 0.5, 0.75, 0.75:
        ours, eager = compiled(x, scale), function(x, scale)
        assert ours.equal(eager)
        assert rl.autograd.grad(ours.sum(), x)[0].equal(rl.autograd.grad(eager.sum(), x)[0])


def test_a_trace_quantizes_its_new_input():
    def function(x):
        return rl.quantize_per_tensor(x, 0.5, 3, rl.quint8).t().dequantize()

    assert rl.jit.trace(function, rl.zeros(2, 3))(rl.tensor(VALUES)).t().tolist() == VALUES


def test_the_layer_loads_on_first_use(run_python):
    code = """
        import sys, rushlight as rl
        names = "rushlight.ops._quantized", "rushlight.ao"
        print([name in sys.modules for name in names])
        rl.quantize_per_tensor(rl.ones(1, device="meta"), 1, 0, rl.qint8).t()
        print([name in sys.modules for name in names])
    """
    assert run_python(code) == "[False, False]\n[True, False]"


@pytest.mark.parametrize("view", [rl.Tensor.t, lambda x: x.view(2, 2), lambda x: x[None][0]])
def test_a_copy_through_a_view_keeps_the_meaning_of_the_base(view):
    x, scales, zeros = rl.full((2, 2), 4.0), rl.tensor([0.5, 1.0]), rl.tensor([0, 3])
    base = rl.quantize_per_channel(x * 0, scales, zeros, 0, rl.qint8)
    view(base).copy_(rl.quantize_per_channel(x, scales * 4, zeros, 0, rl.qint8))
    assert base.dequantize().equal(x)
    with pytest.raises(RuntimeError, match="one scale cannot take a scale for each channel"):
        view(rl.quantize_per_tensor(x, 1.0, 0, rl.qint8)).copy_(base)


@pytest.mark.parametrize("make", [rl.ones(3).to, lambda dtype: rl.empty(3, dtype=dtype)])
def test_a_quantized_dtype_without_a_scale_is_refused(make):
    with pytest.raises(TypeError, match="needs a scale; make it with quantize_per_tensor"):
        make(rl.qint8)
