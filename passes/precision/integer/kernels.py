"""Operations on tensors of bytes, in standard operators that onnxruntime runs as one 8-bit kernel each."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fuser import MICROSOFT, Array, DataType, Patch, Value, at_least, dims, product, rank, require, size_of

from ...common.activations import Activation
from ...common.layers import Layer
from .gptq import Levels, bias_correction, round_weights
from .parameters import LEVELS, MIDDLE, QParams
from .units import per_channel

_LARGEST_POOL = 1 << 24
_LARGEST_BIAS = 1 << 30
_SILU_REACH = 6.5  # beyond it, a sigmoid rounds to 0 or 255
_GELU_SLOPE, _GELU_MARGIN = 1.64, 3
"""sigmoid(slope * x), cut off `margin` levels from each end and stretched, gives Gelu to within 0.01."""


@dataclass(frozen=True)
class QuantizedTensor:
    """A uint8 value with its quantization parameters."""

    value: Value
    qparams: QParams


@dataclass(frozen=True)
class QuantizedWeights:
    """Integer weights. With x = q - zero point, output o is `scale[o] * (weights[o] . x) + bias[o]`."""

    weights: Array
    scale: Array
    bias: Array

    @staticmethod
    def of(
        layer: Layer, steps: Array, limit: int, patches: Array | None = None, rough: bool = True
    ) -> QuantizedWeights:
        """Quantize a layer whose input has the scales `steps`, by GPTQ on `patches` unless `rough`."""
        exact = layer.with_input_scale(steps.astype(np.float32)).weights.reshape(
            layer.groups, layer.outputs // layer.groups, -1
        )
        bias = layer.bias_or_zeros
        levels = Levels.symmetric(
            exact, limit, smallest=np.abs(bias).reshape(layer.groups, -1, 1) / _LARGEST_BIAS
        )
        if patches is not None:
            patches = (
                (patches / steps[:, None].astype(np.float32))
                .reshape(len(patches), layer.groups, -1)
                .swapaxes(0, 1)
            )
        integers = round_weights(exact, levels, None if rough else patches, centred=True)
        if patches is not None:
            bias = bias + bias_correction(exact, levels.weights(integers), patches)
        return QuantizedWeights(
            integers.reshape(layer.weights.shape).astype(np.int8), levels.scale.ravel(), bias
        )

    def padded(self, outputs: int, inputs: int) -> QuantizedWeights:
        """With so many more channels, which are zero."""
        weights = np.pad(self.weights, [(0, outputs), (0, inputs), *[(0, 0)] * (self.weights.ndim - 2)])
        return QuantizedWeights(
            weights, np.pad(self.scale, (0, outputs), "edge"), np.pad(self.bias, (0, outputs))
        )


class Kernels:
    """Writes operations on quantized tensors into a patch."""

    def __init__(self, patch: Patch) -> None:
        self._patch, self._op = patch, patch.op

    def quantize(self, x: Value, qparams: QParams, by_axis: bool) -> QuantizedTensor:
        """Quantize x: with `by_axis` by a per-axis QuantizeLinear, or else after a Mul that equalizes it."""
        if qparams.has_equalization(1):
            return self._stored(x, qparams)
        if by_axis:
            return QuantizedTensor(
                self._op("QuantizeLinear", x, *self._axis_operands(qparams), axis=1), qparams
            )
        return self._stored(self._op("Mul", x, _along_channels(1 / qparams.equalization, x)), qparams)

    def dequantize(self, x: QuantizedTensor, by_axis: bool, for_gelu: bool) -> Value:
        """Dequantize x, per axis or with a separate scaling.

        After a plain DequantizeLinear, onnxruntime would quantize the next float Conv at full range.
        """
        if by_axis:
            return self._op("DequantizeLinear", x.value, *self._axis_operands(x.qparams), axis=1)
        steps = self._read(x.value, 1.0, x.qparams.zero)
        if for_gelu:  # onnxruntime would take a Mul for a part of the Gelu, and then not fuse it
            return self._op("Div", steps, _along_channels(1 / x.qparams.scale, x.value))
        return self._op("Mul", steps, _along_channels(x.qparams.scale, x.value))

    def apply(
        self, op_type: str, *inputs: QuantizedTensor, qparams: QParams, **attributes: Any
    ) -> QuantizedTensor:
        """Write an operator in QDQ form, with per-tensor scales."""
        floats = [self._read(x.value, x.qparams.step, x.qparams.zero) for x in inputs]
        return self._stored(self._op(op_type, *floats, **attributes), qparams)

    def conv(
        self, x: QuantizedTensor, layer: Layer, rounded: QuantizedWeights, qparams: QParams
    ) -> QuantizedTensor:
        settings = {**layer.geometry, "group": layer.groups, "kernel_shape": layer.kernel}
        if self._patch.target.is_cpu:
            return QuantizedTensor(self._qlinear_conv(x, layer, rounded, qparams, settings), qparams)
        scale, zeros = self._weight_qparams(rounded.scale / qparams.equalization / x.qparams.step)
        weights = self._op("DequantizeLinear", self._patch.constant(rounded.weights), scale, zeros, axis=0)
        floats = self._read(x.value, x.qparams.step, x.qparams.zero)
        return self._stored(
            self._op("Conv", floats, weights, rounded.bias / qparams.equalization, **settings), qparams
        )

    def _qlinear_conv(
        self,
        x: QuantizedTensor,
        layer: Layer,
        rounded: QuantizedWeights,
        qparams: QParams,
        settings: dict[str, Any],
    ) -> Value:
        """Pads the channels of a first or a large depthwise layer, to get onnxruntime's fast kernels."""
        more_inputs = -layer.inputs % 4 if layer.groups == 1 and layer.outputs >= 16 else 0
        more_groups = -layer.groups % 16 if layer.is_depthwise and math.prod(layer.kernel) >= 25 else 0
        stored, equalization = x.value, np.pad(qparams.equalization, (0, more_groups), "edge")
        if more := more_inputs + more_groups:
            rounded, settings["group"] = rounded.padded(more_groups, more_inputs), layer.groups + more_groups
            stored = self._op("Pad", stored, [0] * (3 + len(layer.kernel)) + [more] + [0] * len(layer.kernel))
        weights = rounded.weights, *self._weight_qparams(rounded.scale / equalization / x.qparams.step)
        read, written = (
            self._operands(x.qparams.step, x.qparams.zero),
            self._operands(qparams.step, qparams.zero),
        )
        bias = np.rint(rounded.bias / rounded.scale).astype(np.int32)
        result = self._op("QLinearConv", stored, *read, *weights, *written, bias, **settings)
        return self._op("Slice", result, [0], [layer.outputs], [1]) if more_groups else result

    def _weight_qparams(self, scale: Array) -> tuple[Value, Array]:
        return self._floats(scale.clip(1e-30, 1e30)), np.zeros(len(scale), np.int8)

    def clip(self, x: QuantizedTensor, limits: tuple[float, float]) -> QuantizedTensor:
        x = self.equalized(x, np.ones_like(x.qparams.scale))
        low, high = (
            np.rint(np.divide(limits, x.qparams.step) + x.qparams.zero).clip(0, LEVELS).astype(np.uint8)
        )
        return (
            x
            if (low, high) == (0, LEVELS)
            else QuantizedTensor(self._op("Clip", x.value, np.array(low), np.array(high)), x.qparams)
        )

    def in_floats(self, activation: Activation, x: QuantizedTensor, qparams: QParams) -> QuantizedTensor:
        """An activation between DequantizeLinear and QuantizeLinear, which stays channels last."""
        step, zero, is_flat = x.qparams.step, x.qparams.zero, x.qparams.has_equalization(1)
        is_silu = activation.kind == "SiLU" and self._patch.supports("QuickGelu", DataType.FLOAT, MICROSOFT)
        if not is_flat:
            floats = self.dequantize(x, by_axis=False, for_gelu=activation.kind == "Gelu")
        elif is_silu:
            floats = self._read(x.value, step, zero)
        else:  # onnxruntime would give each reader its own DequantizeLinear, and not fuse the activation
            floats = self._op("Add", self._read(x.value, step, zero ^ 1), ((zero ^ 1) - zero) * step)
        result = (
            self._op("QuickGelu", floats, domain=MICROSOFT, alpha=1.0)
            if is_silu
            else activation.build(self._patch, floats)
        )
        return self.quantize(result, qparams, by_axis=False)

    def leaky_relu(self, x: QuantizedTensor, slope: float, qparams: QParams) -> QuantizedTensor:
        """slope * x + (1 - slope) * relu(x), whose two vector kernels can beat LeakyRelu's table."""
        positive = self._op("Clip", x.value, np.array(x.qparams.zero, np.uint8))
        terms = ((x.value, slope), (positive, 1 - slope))
        scaled = (
            QuantizedTensor(value, QParams(x.qparams.scale * share, x.qparams.zero)) for value, share in terms
        )
        return self.apply("Add", *scaled, qparams=qparams)

    def affine(
        self, x: QuantizedTensor, qparams: QParams, scale: float = 1.0, shift: float = 0.0
    ) -> QuantizedTensor:
        """scale * x + shift, clipped to another range."""
        layer = per_channel(x.value, scale, shift)
        return self.conv(
            x, layer, QuantizedWeights.of(layer, x.qparams.scale, self._patch.target.weight_limit), qparams
        )

    def global_average(self, x: QuantizedTensor, qparams: QParams) -> QuantizedTensor:
        """GlobalAveragePool. Subsamples maps of `_LARGEST_POOL` pixels or more, where the kernel fails."""
        op, sizes = self._op, require(dims(x.value))[2:]
        if not at_least(_LARGEST_POOL - 1, product(sizes)):
            axes, longest = list(range(2, 2 + len(sizes))), round(_LARGEST_POOL ** (1 / len(sizes))) - 1
            lengths = op("Gather", op("Shape", x.value), axes)
            is_large = op("Min", op("Div", op("ReduceProd", lengths), _LARGEST_POOL), 1)
            steps = op("Add", op("Mul", op("Div", lengths, longest), is_large), 1)
            x = QuantizedTensor(op("Slice", x.value, [0] * len(axes), lengths, axes, steps), x.qparams)
        return self.apply("GlobalAveragePool", x, qparams=qparams)

    def equalized(self, x: QuantizedTensor, equalization: Array) -> QuantizedTensor:
        return (
            x if x.qparams.has_equalization(equalization) else self.affine(x, x.qparams.recast(equalization))
        )

    def gate(self, activation: str, x: QuantizedTensor) -> QuantizedTensor:
        """What the activation multiplies x by."""
        flat = np.ones(require(size_of(x.value, 1)))
        unit = QParams(flat / LEVELS, 0)
        if activation == "HardSwish":
            return self.affine(x, unit, 1 / 6, 0.5)
        if activation == "SiLU":
            return self.apply(
                "Sigmoid", self.affine(x, QParams(flat * _SILU_REACH / MIDDLE, MIDDLE)), qparams=unit
            )
        reach = math.log(LEVELS / _GELU_MARGIN - 1)
        clipped = self.affine(x, QParams(flat * reach / MIDDLE, MIDDLE), _GELU_SLOPE)
        stretched = QParams(flat / (LEVELS - 2 * _GELU_MARGIN), _GELU_MARGIN)
        return QuantizedTensor(self.apply("Sigmoid", clipped, qparams=unit).value, stretched)

    def _read(self, stored: Value, step: float, zero: int) -> Value:
        return self._op("DequantizeLinear", stored, *self._operands(step, zero))

    def _stored(self, x: Value, qparams: QParams) -> QuantizedTensor:
        return QuantizedTensor(
            self._op("QuantizeLinear", x, *self._operands(qparams.step, qparams.zero)), qparams
        )

    def _operands(self, step: float, zero: int) -> tuple[Value, Array]:
        return self._floats(step), np.array(zero, np.uint8)

    def _axis_operands(self, qparams: QParams) -> tuple[Value, Array]:
        return self._floats(qparams.scale), np.full(len(qparams.scale), qparams.zero, np.uint8)

    def _floats(self, numbers: Array | float) -> Value:
        return self._patch.constant(numbers, DataType.FLOAT)


def _along_channels(vector: Array, x: Value) -> Any:
    return vector[0] if (vector == vector[0]).all() else vector.reshape(-1, *[1] * (require(rank(x)) - 2))
