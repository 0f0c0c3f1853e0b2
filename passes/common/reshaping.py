"""Spells a change of shape with constants alone, so that it is right at every size."""

from fuser import Dims, Patch, Value, at_least, dims, require

RESHAPES = "Reshape|Flatten|Squeeze|Unsqueeze"


def constant_target(before: Dims | None, after: Dims, open_axis: int | None = None) -> list[int]:
    """A Reshape's target, with 0 for sizes that stay in place and -1 for one that does not.

    Beside an empty axis -1 is ambiguous, so it is used only where none can be empty, or at the
    `open_axis`, where the model had it already.
    """
    target = []
    for axis, size in enumerate(after):
        stays = before is not None and before[axis : axis + 1] == (size,)
        target.append(size if isinstance(size, int) and size > 0 else 0 if stays else -1)
    if -1 in target:
        gap = target.index(-1)
        others = after[:gap] + after[gap + 1 :]
        require(target.count(-1) == 1 and (gap == open_axis or all(at_least(size, 1) for size in others)))
    return target


def reshaped(patch: Patch, x: Value, after: Dims, open_axis: int | None = None) -> Value:
    """The same elements in another shape, by one node at most."""
    before = dims(x)
    if before == after:
        return x
    if before is not None and (axes := _added_axes(before, after)):
        return patch.op("Unsqueeze", x, axes=axes)
    if before is not None and (axes := _added_axes(after, before)):
        return patch.op("Squeeze", x, axes=axes)
    return patch.op("Reshape", x, shape=constant_target(before, after, open_axis))


def _added_axes(short: Dims, long: Dims) -> list[int] | None:
    """Where axes of length one must go to make the first shape the second."""
    rest, added = list(short), []
    for axis, size in enumerate(long):
        if rest[:1] == [size]:
            rest.pop(0)
        elif size == 1:
            added.append(axis)
        else:
            return None
    return None if rest else added
