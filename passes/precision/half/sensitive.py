"""The default blocklist: the nodes that overflow or lose too much in half, by their place in the graph."""

from collections.abc import Callable, Iterable

from fuser import (
    LINEAR,
    DataType,
    Model,
    Node,
    Value,
    argument,
    constant,
    is_constant,
    is_op,
    operands,
    producer,
    walk,
)

from ...common.numerics import CANCELS_DIGITS, keeps_digits
from ...common.raw_inputs import BOUNDED, reached
from .islands import sources
from .signatures import FLOAT

_EXPLOSIVE = {"Exp", "Expm1", "Pow", "Reciprocal", "Sinh", "Cosh", "Tan", "Det", "CumSum", "CumProd"} | {
    f"Reduce{kind}" for kind in ("Sum", "SumSquare", "Prod", "L1", "L2")
}
"""Their results may be far outside the range of their inputs."""
_BLOCKED = {
    **dict.fromkeys(_EXPLOSIVE, "its result can leave the range"),
    **dict.fromkeys(
        ("Log", "Log1p", "LogSoftmax", "ReduceLogSum", "ReduceLogSumExp"), "it takes a logarithm"
    ),
    **dict.fromkeys(("ReduceMean", "GlobalAveragePool", "GlobalLpPool", "DFT", "STFT"), "it is a long sum"),
    **dict.fromkeys(("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"), "it is a loss"),
    **dict.fromkeys(
        ("InstanceNormalization", "LpNormalization", "MeanVarianceNormalization", "LRN", "LpPool"),
        "it sums squares in its own type",
    ),
    "DequantizeLinear": "it is quantized",
}
_STEPS = ("Floor", "Ceil", "Round", "Mod", "Range")
_NORMS = ("BatchNormalization", "LayerNormalization", "RMSNormalization", "GroupNormalization")
_SAMPLERS = ("GridSample", "RoiAlign", "MaxRoiPool")
"""Their coordinates share a type with their data, or may."""
_SMALL_INTEGERS = (DataType.BOOL, DataType.INT8, DataType.UINT8)


def sensitive_nodes(
    model: Model, fits: Callable[[Value], bool], allows: Callable[[Node], bool]
) -> dict[Node, str]:
    """The nodes to keep in fp32, with the reason. `fits` judges constants, and `allows` lifts a block."""
    reasons = {node: "it leads to a size, a position or an integer" for node in _exact_arithmetic(model)}
    # Blocking an Exp is useless if a Cast to half follows it, so its users stay too, until one bounds it.
    wide: dict[Value, str] = {}
    for node in walk(model.graph):
        if allows(node):
            reasons.pop(node, None)
            continue
        source = next((wide[v] for v in operands(node) if v in wide), "") or _wide_source(node, fits)
        if source and not _has_weights(node):
            reasons[node] = f"it works on {source}"
            if not _bounds(node, wide):
                wide |= {value: source for value in node.outputs if value.type == FLOAT}
        if _is_square(node):
            reasons[node] = "it is a square"
        elif is_op(node, "Add", "Sub") and not keeps_digits(
            *(a for a in map(constant, node.inputs) if a is not None)
        ):
            reasons.setdefault(node, CANCELS_DIGITS)
        elif node.op_type in _BLOCKED and not node.domain:
            reasons[node] = _BLOCKED[node.op_type]
        elif is_op(node, *LINEAR) and any(producer(value, "DequantizeLinear") for value in operands(node)):
            reasons[node] = "it is quantized"
    return reasons


def _wide_source(node: Node, fits: Callable[[Value], bool]) -> str:
    """What makes the node's result unfit for half, if it is where that starts."""
    if is_op(node, *_EXPLOSIVE) or _is_square(node):
        return "the result of a square" if node.op_type == "Mul" else f"the result of {node.op_type}"
    if is_op(node, "Cast", "Range"):
        dtype = operands(node)[0].dtype
        is_count = dtype is not None and dtype.is_integer() and dtype not in _SMALL_INTEGERS
        return "integers, which half does not hold exactly" if is_count or node.op_type == "Range" else ""
    constants = [value for value in operands(node) if is_constant(value)]
    if is_op(node, "ConstantOfShape"):
        constants = list(node.outputs)
    fit = is_op(node, *_NORMS) or all(fits(value) for value in constants if value.type == FLOAT)
    return "" if fit else "a constant outside the range"


def _is_square(node: Node) -> bool:
    return is_op(node, "Mul") and node.inputs[0] is node.inputs[1]


def _has_weights(node: Node) -> bool:
    return is_op(node, *LINEAR) and is_constant(node.inputs[1])


def _bounds(node: Node, wide: dict[Value, str]) -> bool:
    """Whether the result has an ordinary scale again. Dividing by a sum or by a deviation normalises."""
    if is_op(node, "Div"):
        return node.inputs[1] in wide and not is_constant(node.inputs[0])
    return is_op(node, *BOUNDED, *_NORMS) or (is_op(node, "Clip") and not wide.keys() & set(node.inputs))


def before_steps(model: Model) -> set[Node]:
    """All nodes upstream of a step function or a sampler, where a small error makes a large one."""
    return reached(_feeding_steps(model), sources)


def _exact_arithmetic(model: Model) -> set[Node]:
    """The step functions and samplers, and the nodes between them and the layers before them."""

    def but_layers(nodes: Iterable[Node]) -> list[Node]:
        return [node for node in nodes if not is_op(node, *LINEAR)]

    steps = {node for node in walk(model.graph) if is_op(node, *_STEPS, *_SAMPLERS)}
    return steps | reached(but_layers(_feeding_steps(model)), lambda node: but_layers(sources(node)))


def _feeding_steps(model: Model) -> list[Node]:
    values = (value for node in walk(model.graph) for value in _exact_inputs(node) if value.type == FLOAT)
    return [source for value in values if (source := value.producer())]


def _exact_inputs(node: Node) -> list[Value]:
    if is_op(node, *_STEPS) or (is_op(node, "Cast") and DataType(argument(node, "to")).is_integer()):
        return operands(node)
    return operands(node)[1:] if is_op(node, "Resize", "Upsample", *_SAMPLERS) else []
