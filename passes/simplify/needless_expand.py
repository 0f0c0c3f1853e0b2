"""An Expand whose user would broadcast its input just the same."""

from fuser import (
    BROADCASTING,
    Node,
    Op,
    Patch,
    Value,
    broadcast_shapes,
    dims,
    operand,
    operands,
    producer,
    require,
    rule,
    rule_pass,
)


@rule(Op("|".join(BROADCASTING), name="node"))
def broadcast_instead(patch: Patch, node: Node) -> Value:
    """expand(x, shape(y)) + y = x + y"""
    inputs = operands(node)
    for index, value in enumerate(inputs):
        if expand := producer(value, "Expand"):
            trial = [*inputs[:index], operand(expand), *inputs[index + 1 :]]
            if broadcast_shapes(*(require(dims(each)) for each in trial)) == dims(node.outputs[0]):
                inputs = trial
    require(inputs != operands(node))
    return patch.like(node, *inputs)


PASS = rule_pass(
    "needless-expand", "simplify", "Leave an Expand to the broadcasting of its user.", [broadcast_instead]
)
