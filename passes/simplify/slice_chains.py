"""Two slices in a row."""

from fuser import Node, Op, Patch, Value, require, rule, rule_pass, size_of, slice_of

from ..common.slices import Bounds, cuts_of


def _composed(size: int | None, first: Bounds, second: Bounds) -> Bounds:
    if size is None:
        require(min(*first, *second) >= 0 and first[2] == 1)
        start, end, step = second
        return min(first[0] + start, first[1]), min(first[0] + end, first[1]), step
    outer = slice_of(size, *first)
    inner = slice_of(len(outer), *second)
    if not inner:
        return 0, 0, 1
    step = outer.step * inner.step if len(inner) > 1 else 1
    end = outer[inner[-1]] + (1 if step > 0 else -1)
    return outer[inner[0]], end if end >= 0 else -size - 1, step


@rule(Op("Slice", Op("Slice", "x", name="first"), name="second"))
def merge_slices(patch: Patch, x: Value, first: Node, second: Node) -> Value:
    cuts = cuts_of(first)
    for axis, bounds in cuts_of(second).items():
        cuts[axis] = _composed(size_of(x, axis), cuts[axis], bounds) if axis in cuts else bounds
    require(bool(cuts))
    starts, ends, steps = map(list, zip(*cuts.values(), strict=True))
    return patch.op(
        "Slice", x, starts=starts, ends=ends, axes=list(cuts), steps=None if set(steps) == {1} else steps
    )


PASS = rule_pass("slice-chains", "simplify", "Merge slices of slices.", [merge_slices])
