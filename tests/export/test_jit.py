"""``jit.trace`` and its companions."""

import io

import pytest

import rushlight
from rushlight import jit, nn
from rushlight.testing import assert_close


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(5, 3), nn.Linear(3, 5, bias=False)
        self.head.weight = self.embed.weight

    def encode(self, tokens):
        return self.embed(tokens)

    def forward(self, tokens):
        return self.head(self.encode(tokens))


def test_traced_methods_are_saved_with_their_tied_weights_and_extra_files(tmp_path):
    model, tokens = Tied(), rushlight.tensor([[1, 4], [0, 2]])
    traced = jit.trace_module(model, {"encode": tokens[0], "forward": tokens[0]})
    assert isinstance(traced, jit.ScriptModule) and traced.embed.weight is model.embed.weight
    traced.save(tmp_path / "tied.pt", {"notes.txt": "hello"})
    loaded = jit.load(tmp_path / "tied.pt", _extra_files=(extra := {"notes.txt": ""}))
    assert extra == {"notes.txt": b"hello"} and loaded.head.weight is loaded.embed.weight
    assert_close((loaded(tokens), loaded.encode(tokens)), (model(tokens), model.encode(tokens)))


def test_a_function_is_traced_with_copies_of_what_it_closes_over(reference_device):
    offset = rushlight.ones(2)
    traced = jit.trace(
        lambda x, y: x - y + offset * jit.is_tracing(), (offset, offset), check_trace=False
    )
    offset.zero_()
    loaded = jit.load(io.BytesIO(traced.save_to_buffer()), map_location=reference_device)
    x = rushlight.full((2,), 3.0, device=reference_device)
    assert loaded(x, y=x - 1).tolist() == [2, 2] and not jit.is_tracing()


def test_reading_a_value_warns_at_the_users_line_and_the_check_finds_the_difference():
    def absolute(x):
        return x if x.sum() > 0 else -x

    with pytest.warns(jit.TracerWarning) as caught:
        traced = jit.trace(absolute, rushlight.ones(2), check_inputs=[-rushlight.ones(2)])
    assert "freezes Python's state" in str(caught[0].message) and caught[0].filename == __file__
    assert "do not match" in str(caught[1].message) and traced(-rushlight.ones(1)) == -1


def test_the_check_passes_for_random_and_stateful_layers_and_leaves_them_as_they_were():
    model = nn.Sequential(nn.BatchNorm1d(4), nn.Dropout())
    x, stream = rushlight.randn(3, 4), rushlight.get_rng_state()
    jit.trace(model, x)
    assert model[0].num_batches_tracked == 0 and rushlight.get_rng_state().equal(stream)


def test_the_check_raises_if_the_trace_cannot_take_an_input():
    with pytest.raises(jit.TracingCheckError, match="does not fit"):
        jit.trace(lambda x: x / len(x), rushlight.ones(2), check_inputs=[rushlight.ones(3)])


def test_a_traced_module_can_be_traced_within_another():
    inner = jit.trace(nn.Sequential(nn.Linear(2, 2), nn.Flatten()), rushlight.ones(3, 1, 2))
    outer, x = nn.Sequential(inner, nn.Tanh()).eval(), rushlight.randn(5, 4, 2)
    with jit.fuser("fuser2"):
        assert_close(jit.freeze(jit.trace(outer, rushlight.ones(3, 1, 2)))(x), outer(x))


def test_a_scripted_function_is_compiled_and_keeps_its_control_flow():
    @jit.script
    def halved(x, limit: float):
        assert rushlight.compiler.is_compiling()
        while x.max() > limit:
            x = x / 2
        return x

    assert [halved(rushlight.tensor([n]), 1.0).item() for n in (3.0, 8.0)] == [0.75, 1.0]
    assert halved.__name__ == "halved" and jit.script(Tied) is Tied


def test_a_scripted_module_has_the_originals_state_and_can_be_saved_only_as_a_trace():
    model, tokens = Tied(), rushlight.tensor([1, 4])
    scripted = jit.script(model)
    assert list(scripted.state_dict()) == list(model.state_dict())
    scripted(tokens).sum().backward()
    assert_close(
        model.head.weight.grad, *rushlight.autograd.grad(model(tokens).sum(), model.head.weight)
    )
    for save in (scripted.save, lambda file: jit.save(scripted, file)):
        with pytest.raises(TypeError, match=r"save the result of jit\.trace"):
            save(io.BytesIO())
    assert_close(
        jit.load(io.BytesIO(jit.trace(scripted, tokens).save_to_buffer()))(tokens), model(tokens)
    )
