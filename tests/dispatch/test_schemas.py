"""Schemas, and the functions and methods that are made from them."""

import copy

import numpy as np
import pytest

import rushlight as rl
from rushlight.dispatch.operator import operators
from rushlight.dispatch.schema import Schema


def test_the_grammar_is_that_of_native_functions():
    schema = Schema(
        "mine::pool.out(Tensor(a!) self, Tensor?[] rest, int[2] size=[1, 1], *, str? how='max')"
        " -> (Tensor(a!), Tensor[] parts)"
    )
    self, rest, size, how = schema.arguments
    assert (schema.namespace, schema.name, schema.overload) == ("mine", "pool", "out")
    assert self.is_written and rest.is_list and rest.optional
    assert (size.default, size.convert(3)) == ((1, 1), (3, 3))
    assert how.keyword_only and how.default == "max"
    assert [result.name for result in schema.returns] == ["", "parts"]


@pytest.mark.parametrize("text", ["neg", "neg(Matrix self) -> Tensor"])
def test_a_bad_schema_is_quoted_in_the_error(text):
    with pytest.raises(ValueError, match="neg"):
        Schema(text).arguments  # noqa: B018


def test_every_operator_has_an_entry_and_every_public_one_a_docstring():
    for op in list(operators.values()):
        assert op.entry.__name__ == op.name
    for name in rl.__all__:
        value = getattr(rl, name)
        assert not callable(value) or value.__doc__, name


def test_all_forms_of_an_operator_agree():
    x, y, out = rl.tensor([1.0, 2.0]), rl.tensor([10.0, 20.0]), rl.empty(0)
    assert rl.add(x, y, alpha=2, out=out) is out
    results = [
        rl.add(input=x, other=y, alpha=2),
        x.add(y, alpha=2),
        x.clone().add_(y, alpha=2),
        rl.ops.aten.add.Tensor(x, y, alpha=2),
        rl.ops.aten.add(x, y, alpha=2),
        out,
    ]
    assert [result.tolist() for result in results] == [[21, 42]] * 6


def test_numpy_numbers_and_tensors_stand_for_python_numbers():
    x = rl.arange(6.0).view(np.int64(2), rl.tensor(3))
    assert (x * np.float32(2)).sum(axis=np.int32(0), keepdims=np.True_).tolist() == [[6, 10, 14]]
    dim = rl.tensor(0)
    assert x.sum(dim).shape == (3,)
    assert x.sum(dim.add_(1)).shape == (2,)


def test_a_wrong_type_names_the_argument():
    with pytest.raises(TypeError, match=r"softmax\(\): argument 'dim' must be int, not str"):
        rl.ones(2).softmax("0")
    with pytest.raises(TypeError, match="expected one of"):
        rl.max(rl.ones(2), "0")


def test_python_operators_defer_to_types_that_they_do_not_know():
    class Other:
        def __radd__(self, tensor):
            return "reflected"

    assert rl.ones(2) + Other() == "reflected"
    assert (rl.ones(2) == None) is False  # noqa: E711


def test_out_is_checked():
    x = rl.ones(3)
    with pytest.raises(RuntimeError, match="can't be cast"):
        rl.exp(x, out=rl.empty(3, dtype=rl.int64))
    with pytest.raises(RuntimeError, match="not differentiable"):
        rl.exp(x.clone().requires_grad_(), out=x)
    with pytest.warns(UserWarning, match="out had shape"):
        assert rl.neg(x, out=rl.empty(2, 2)).tolist() == [-1] * 3


@pytest.mark.parametrize(
    ("loose", "usual"),
    [
        ("f(Tensor x)->Tensor", "f(Tensor x) -> Tensor"),
        (" f ( Tensor  x ,\n float y = 1.0 )  ->  ( ) ", "f(Tensor x, float y=1.0) -> ()"),
        ("f( * , int [ 2 ] ? y = [1 , 2]) -> ( int , int )", "f(*, int[2]? y=[1,2]) -> (int, int)"),
        ("f(ScalarType t=float) -> ()", "f(ScalarType t=float32) -> ()"),
        ("f(ScalarType? t=long) -> ()", "f(ScalarType? t=int64) -> ()"),
    ],
)
def test_a_schema_may_be_spelled_loosely(loose, usual):
    a, b = Schema(loose), Schema(usual)
    assert (a.arguments, a.returns) == (b.arguments, b.returns)


def test_a_string_may_hold_punctuation_and_a_bare_mark_means_written():
    schema = Schema("""f(Tensor! x, Tensor!? y, str s='a,b', str t="(, '") -> ()""")
    assert schema.written == (0, 1)
    assert [each.default for each in schema.arguments[2:]] == ["a,b", "(, '"]


def test_an_operator_describes_itself_under_pytorchs_names():
    aten = rl.ops.aten
    add_, schema = aten.add_.Tensor, aten.add_.Tensor._schema
    assert (add_.namespace, add_._overloadpacket) == ("aten", aten.add_)
    assert (add_.is_view, aten.view.default.is_view) == (False, True)
    assert (schema.name, schema.overload_name, schema.is_mutable) == ("aten::add_", "Tensor", True)
    assert schema.arguments[0].alias_info.is_write and schema.arguments[-1].kwarg_only
    assert str(aten.mm.default._schema) == "aten::mm(Tensor self, Tensor mat2) -> Tensor"


def test_a_copy_of_an_operator_is_itself():
    for each in (rl.ops, rl.ops.aten, rl.ops.aten.add, rl.ops.aten.add.Tensor):
        assert copy.deepcopy(each) is each and copy.copy(each) is each
