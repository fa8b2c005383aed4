"""The unchecked constructors must give what xDSL's own give."""

from pathlib import Path

from xdsl.dialects.builtin import StringAttr, SymbolRefAttr, i32
from xdsl.dialects.func import ReturnOp
from xdsl.ir import Block, Region

import xrelay
from xrelay.dialects.ir.call import CallOp
from xrelay.dialects.ir.xdsl_internals import (
    add_body,
    all_ops,
    append_ops,
    body_ops,
    cloned,
    cut_ops,
    new_block,
    new_op,
    new_reference,
    new_string,
    ops_of,
    set_ops,
    users_of,
)


def test_attributes():
    assert vars(new_string("f")) == vars(StringAttr("f"))
    assert vars(new_reference("f")) == vars(SymbolRefAttr("f"))


def test_ops_have_the_same_fields_and_uses():
    args = Block(arg_types=[i32]).args
    ours, theirs = new_op(CallOp, {}, args, [i32]), CallOp.create(operands=args, result_types=[i32])
    assert vars(ours).keys() == vars(theirs).keys()
    assert ours.is_structurally_equivalent(theirs)
    assert [use.operation for use in args[0].uses] == users_of(args[0]) == [theirs, ours]


def test_set_ops_links_both_ways():
    block = Block(ops := [ReturnOp() for _ in range(3)])
    set_ops(block, ops[::-1])
    assert ops_of(block) == list(block.ops) == ops[::-1]
    assert list(reversed(block.ops)) == ops


def test_ops_move_into_a_new_body():
    source = Block(ops := [ReturnOp() for _ in range(4)], arg_types=[i32])
    ours, theirs = ReturnOp(), ReturnOp.create(regions=[Region(Block(arg_types=[i32]))])
    add_body(ours, body := new_block(source.args))
    assert ours.is_structurally_equivalent(theirs) and body.parent_op() is ours
    for first, last in ((1, 2), (0, 0)):
        cut_ops(source, ops[first], ops[last])
        append_ops(body, ops[first : last + 1])
    assert list(source.ops) == list(reversed(source.ops)) == ops[3:]
    assert body_ops(ours) == list(reversed(body.ops))[::-1] == [ops[1], ops[2], ops[0]]


def test_a_clone_is_xdsls_and_shares_no_value():
    module = xrelay.load(Path(__file__).parents[2] / "examples/expression_interpreter.rly")
    ours, theirs = cloned(module), module.clone()
    ours.verify()
    assert str(ours) == str(theirs)
    assert [op.location for op in ours.walk()] == [op.location for op in theirs.walk()]
    assert all(ours.is_ancestor(value.owner) for op in ours.walk() for value in op.operands)


def test_the_order_of_all_ops():
    body = xrelay.load(Path(__file__).parents[2] / "examples/expression_interpreter.rly").body
    for reverse in (False, True):
        assert all_ops(body, reverse) == list(body.walk(reverse=reverse))
