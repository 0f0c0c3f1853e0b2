"""Nearest upsampling by whole factors, however Resize or Upsample spells it."""

from dataclasses import dataclass

from fuser import DataType, Node, Patch, Refusal, Value, argument, is_op, operand, producer, rank, size_of

_CENTRED = ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric")


@dataclass(frozen=True)
class Upsampling:
    """Each pixel of an [N, C, H, W] tensor becomes a block of `factors` pixels."""

    x: Value
    factors: tuple[int, int]
    node: Node

    @staticmethod
    def of(value: Value | None) -> Upsampling | None:
        node = producer(value, "Resize", "Upsample")
        scales = node and spatial_scales(node)
        if not node or not scales or argument(node, "mode") != "nearest":
            return None
        if not all(scale >= 1 and float(scale).is_integer() for scale in scales):
            return None
        coordinates = argument(node, "coordinate_transformation_mode", "asymmetric")
        rounding = argument(node, "nearest_mode", "floor")
        repeats = (
            (rounding == "floor" and coordinates in ("asymmetric", "tf_half_pixel_for_nn"))
            or (rounding.startswith("round") and coordinates in _CENTRED)
            or ((rounding, coordinates) == ("round_prefer_floor", "asymmetric") and max(scales) <= 2)
        )
        return Upsampling(operand(node), (int(scales[0]), int(scales[1])), node) if repeats else None


def spatial_scales(node: Node) -> tuple[float, float] | None:
    """The factors for H and W of a Resize that is known to leave N and C alone."""
    x, result = operand(node), node.outputs[0]
    if rank(x) != 4 or argument(node, "coordinate_transformation_mode") == "tf_crop_and_resize":
        return None
    try:
        given = argument(node, "scales")
    except Refusal:
        return None
    if given:
        by_axis = {
            axis % 4: scale for axis, scale in zip(argument(node, "axes", range(4)), given, strict=False)
        }
        scales = [by_axis.get(axis, 1.0) for axis in range(4)]
        return (scales[2], scales[3]) if scales[:2] == [1, 1] else None
    sizes = [(size_of(result, axis), size_of(x, axis)) for axis in range(4)]
    ratios = [new / old if new and old else None for new, old in sizes]
    stretches = argument(node, "keep_aspect_ratio_policy", "stretch") == "stretch"
    return (ratios[2], ratios[3]) if stretches and ratios[:2] == [1, 1] and ratios[2] and ratios[3] else None


def upsample(patch: Patch, x: Value, factors: tuple[int, int]) -> Value:
    """In the spelling that onnxruntime keeps in its blocked layout."""
    if factors == (1, 1):
        return x
    scales = [1.0, 1.0, *map(float, factors)]
    if patch.opset < 9:
        return patch.op("Upsample", x, scales=scales)
    given = patch.constant(scales, DataType.FLOAT)
    if patch.opset < 11:
        return patch.op("Resize" if patch.opset == 10 else "Upsample", x, given)
    roi = patch.constant([], DataType.FLOAT) if patch.opset < 13 else None
    return patch.op(
        "Resize", x, roi, given, coordinate_transformation_mode="asymmetric", nearest_mode="floor"
    )


def picks_pixels(node: Node) -> bool:
    """Whether each output is one of the inputs. A crop may add its extrapolation value."""
    return (
        is_op(node, "Resize", "Upsample")
        and argument(node, "mode") == "nearest"
        and argument(node, "coordinate_transformation_mode") != "tf_crop_and_resize"
    )
