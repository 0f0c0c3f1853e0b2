"""Layers and inputs that the convolutional samples share."""

from typing import NamedTuple

import numpy as np

from ..feeds import Array, Rng
from .builder import GraphBuilder, Operand


class Features(NamedTuple):
    """An NCHW value that remembers its channel count, so the next layer can size its weights."""

    value: str
    channels: int


class ConvNetBuilder(GraphBuilder):
    def apply(self, op_type: str, x: Features, *others: Operand, **attributes: object) -> Features:
        """An operator that keeps the channel count."""
        return Features(self.op(op_type, x.value, *others, **attributes), x.channels)

    def conv(
        self,
        x: Features,
        channels: int,
        kernel: int = 1,
        *,
        stride: int = 1,
        group: int = 1,
        padded: bool = True,
        bias: float | None = None,
        gain: float = 1,
    ) -> Features:
        """A Conv that multiplies the root mean square by about `gain`; `bias` is the mean of its biases."""
        inputs_per_group = x.channels // group
        weights = self.normal(channels, inputs_per_group, kernel, kernel)
        # Filters of equal norm keep small depthwise kernels from blowing single channels up.
        weights *= gain / np.sqrt(np.square(weights).sum(axis=(1, 2, 3), keepdims=True))
        biases = [] if bias is None else [self.normal(channels, std=0.1, mean=bias)]
        value = self.op(
            "Conv",
            x.value,
            weights,
            *biases,
            dilations=[1, 1],
            group=group,
            kernel_shape=[kernel, kernel],
            pads=[kernel // 2 if padded else 0] * 4,
            strides=[stride, stride],
        )
        return Features(value, channels)

    def batch_norm(self, x: Features) -> Features:
        scale, variance = (self.uniform(x.channels, low=0.8, high=1.2) for _ in range(2))
        shift, mean = (self.normal(x.channels, std=0.15) for _ in range(2))
        return self.apply("BatchNormalization", x, scale, shift, mean, variance, epsilon=1e-5, momentum=0.9)

    def concat(self, *parts: Features) -> Features:
        value = self.op("Concat", *(part.value for part in parts), axis=1)
        return Features(value, sum(part.channels for part in parts))

    def upsample(self, x: Features, factor: float) -> Features:
        return self.apply(
            "Resize",
            x,
            np.empty(0, np.float32),
            [1.0, 1.0, factor, factor],
            mode="nearest",
            coordinate_transformation_mode="asymmetric",
            nearest_mode="floor",
        )

    def squeeze_excite(self, x: Features) -> Features:
        squeezed = self.conv(self.apply("GlobalAveragePool", x), x.channels // 4, bias=0, gain=2)
        logits = self.conv(self.apply("Relu", squeezed), x.channels, bias=1)
        return self.apply("Mul", x, self.op("HardSigmoid", logits.value, alpha=0.2, beta=0.5))


def blotchy_images(rng: Rng, batch: int, channels: int, side: int) -> Array:
    """Noise of unit variance at several scales: white noise would pool to the same features every time."""
    cells = (1, 4, 16, side)
    images = np.zeros((batch, channels, side, side), np.float32)
    for count in cells:
        cell_of_pixel = np.arange(side) * count // side
        noise = rng.standard_normal((batch, channels, count, count), np.float32)
        images += noise[:, :, cell_of_pixel[:, None], cell_of_pixel] / len(cells) ** 0.5
    return images
