"""An If whose condition is known, replaced by the branch that runs."""

from fuser import (
    Context,
    Model,
    Pass,
    guards_shape_conflict,
    infer_model,
    inline_branch,
    is_op,
    operand,
    scalar,
    walk,
)


def inline_known_branches(model: Model, context: Context) -> int:
    known = [node for node in walk(model.graph) if is_op(node, "If") and scalar(operand(node)) is not None]
    known = [node for node in known if not guards_shape_conflict(model, node)]
    for node in known:
        inline_branch(node, bool(scalar(operand(node))))
    if known:
        infer_model(model)
    return len(known)


PASS = Pass("constant-if", "simplify", "Replace an If by the branch that always runs.", inline_known_branches)
