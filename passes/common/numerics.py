"""Guards for rules that regroup float arithmetic, which is exact only for finite numbers of like size."""

import numpy as np

from fuser import LINEAR, Array, Value, constant, is_op, operands, require

CANCELS_DIGITS = "a large offset would cancel digits"

_LARGEST_OFFSET = 64.0
"""Activations are of the order of 1, so a term this large costs them 6 of their 24 bits."""
_BOUNDED = ("Sigmoid", "Tanh", "HardSigmoid", "Erf", "Sin", "Cos", "Softmax")
_KEEPS_FINITE = (
    *(
        "Add",
        "Sub",
        "Mul",
        "Neg",
        "Abs",
        "Relu",
        "LeakyRelu",
        "PRelu",
        "Clip",
        "HardSwish",
        "Gelu",
        "Elu",
        "Mish",
    ),
    *("Softplus", "Max", "Min", "Sum", "BatchNormalization", "InstanceNormalization", "LayerNormalization"),
    *(
        "MaxPool",
        "AveragePool",
        "GlobalAveragePool",
        "GlobalMaxPool",
        "Resize",
        "Upsample",
        "Concat",
        "Split",
    ),
    *("Slice", "Pad", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Identity", "Where", "Expand"),
)
_FARTHEST = 256  # tensors


def keeps_digits(*terms: Array | float) -> bool:
    """Whether these constants are small enough to cancel in a sum, as in scale * x - scale * mean."""
    return all(np.abs(each).max(initial=0) <= _LARGEST_OFFSET for each in terms)


def require_digits(*terms: Array | float) -> None:
    require(keeps_digits(*terms), CANCELS_DIGITS)


def is_finite(start: Value) -> bool:
    """Whether no mask, logarithm or input can bring an infinity here. A layer's sums count as finite."""
    pending, seen = [start], {start}
    while pending:
        value = pending.pop()
        node, numbers = value.producer(), constant(value)
        if value.dtype is not None and not value.dtype.is_floating_point():
            continue
        if numbers is not None:
            if not np.isfinite(numbers).all():
                return False
            continue
        divides_safely = is_op(node, "Div") and node is not None and constant(node.inputs[1]) is not None
        if (
            node is None
            or len(seen) > _FARTHEST
            or not (divides_safely or is_op(node, *_KEEPS_FINITE, *LINEAR, *_BOUNDED))
        ):
            return False
        read = [] if is_op(node, *_BOUNDED) else operands(node)[2 * is_op(node, *LINEAR) :]
        pending += (new := set(read) - seen)
        seen |= new
    return True
