"""An Expand or a ConstantOfShape whose user would do as well with what it repeats."""

import numpy as np

from fuser import (
    BROADCASTING,
    Node,
    Op,
    Patch,
    Value,
    argument,
    broadcast_shapes,
    dims,
    is_constant,
    is_op,
    operand,
    operands,
    producer,
    require,
    rule,
    rule_pass,
)

_REPEATERS = ("Expand", "ConstantOfShape")


def _repeated(patch: Patch, node: Node) -> Value:
    if is_op(node, "Expand"):
        return operand(node)
    fill = argument(node, "value")
    return patch.constant(np.float32(0) if fill is None else fill.numpy().reshape(()))


def _reads_repeats(node: Node) -> bool:
    return any(producer(value, *_REPEATERS) for value in node.inputs)


@rule(Op("|".join(BROADCASTING), name="node"), where=_reads_repeats)
def broadcast_instead(patch: Patch, node: Node) -> Value:
    """expand(x, shape(y)) + y = x + y"""
    require(patch.opset >= 8)  # before, some of them don't broadcast
    inputs = operands(node)
    for index, value in enumerate(operands(node)):
        if repeater := producer(value, *_REPEATERS):
            trial = [*inputs[:index], _repeated(patch, repeater), *inputs[index + 1 :]]
            if broadcast_shapes(*(require(dims(each)) for each in trial)) == dims(node.outputs[0]):
                inputs = trial
    return patch.like(node, *inputs)


@rule(Op("Neg|Not|Exp|Cast", Op("|".join(_REPEATERS), name="repeater", shared=True), name="node"))
def compute_before_repeating(patch: Patch, repeater: Node, node: Node) -> Value:
    """exp(expand(c, shape)) = expand(exp(c), shape), where exp(c) is a constant"""
    small = _repeated(patch, repeater)
    require(is_constant(small) and dims(small) == ())
    return patch.op("Expand", patch.like(node, small), repeater.inputs[-1])


PASS = rule_pass(
    "needless-expand",
    "simplify",
    "Leave the repeating of values to broadcasting.",
    [broadcast_instead, compute_before_repeating],
)
