"""Runs a chain of Convs on the phases of its images, and interleaves those only where it must.

A phase has the pixels at one position of every tile, as in `common/polyphase.py`.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from fuser import Patch, Value, declare, dims, is_op, operands, require, set_dims, size_of

from ...common.chains import Chain
from ...common.elementwise import Elementwise
from ...common.layers import Layer
from ...common.nchwc import NEEDS_CONV, POOLS, STAYS_BLOCKED
from ...common.polyphase import cropped, depthwise_along, interleaved_pixels, interleaved_rows, measured
from .transform import Filter, Term, Transform, summed, taps_by_phase

type Grid = list[list[Value]]
"""Tensors by row and by column: the phases of an image, or its transforms at each pair of points."""


@dataclass(frozen=True)
class _Phased:
    """An image as its phases. What these hold past its end is arbitrary."""

    phases: Grid
    origin: Value
    """An earlier image that exists whole, and so can be measured at run time."""
    growth: tuple[int, ...]
    """How much higher and wider than `origin` it is, along the tiled axes."""


class TiledStage:
    """A chain in tiles of some rows and columns. With one column, the Convs keep their taps along W."""

    def __init__(self, patch: Patch, chain: Chain, wide: Collection[Layer], tile: tuple[int, int]) -> None:
        """Only the `wide` layers are worth the transforms."""
        self._patch, self._chain, self._wide, self._tile = patch, chain, wide, tile
        self._axes = range(1 + (tile[1] > 1))
        self._images = {chain.x: chain.x}
        self._phased: dict[Value, _Phased] = {}
        self._inputs: dict[Any, Grid] = {}
        self._lengths: dict[Any, int | Value] = {}

    def results(self) -> dict[Value, Value]:
        for output, step in self._chain.steps.items():
            if isinstance(step, Layer) and step in self._wide:
                self._phased[output] = self._by_winograd(step)
            elif isinstance(step, Layer) and self._reads_phases(step):
                self._phased[output] = self._directly(step)
            elif isinstance(step, Layer):
                self._images[output] = step.build(self._patch, self._image(step.x))
            elif self._lines_up(step):
                self._phased[output] = self._on_phases(step)
            else:
                self._images[output] = step.build(self._patch, [*map(self._image, step.inputs)], np.asarray)
        for node in self._patch.nodes:  # a sum joins its Conv only if onnxruntime knows the sizes to be equal
            for value in operands(node) if is_op(node, "Add", "Sum", "Mul") else ():
                declare(value)
        return {value: self._result(value) for value in self._chain.results}

    def _result(self, value: Value) -> Value:
        image = self._image(value)
        declare(value)  # onnxruntime cannot infer the shape of a computed crop
        outside = set(value.consumers()).difference(self._chain.nodes)
        if any(is_op(user, *STAYS_BLOCKED) and not is_op(user, *POOLS) for user in outside):
            return Layer.identity(image).build(self._patch)  # only Convs and pools enter the layout
        return image

    def _edges(self, layer: Layer) -> list[tuple[int, int]]:
        pads = require(layer.pads)
        return [(pads[axis], pads[axis + 2]) for axis in self._axes]

    def _growth(self, layer: Layer) -> tuple[int, ...]:
        return tuple(sum(pads) + 1 - layer.kernel[axis] for axis, pads in enumerate(self._edges(layer)))

    def _reads_phases(self, layer: Layer) -> bool:
        """Whether the Conv can take its input as phases.

        Its output must fit into as many tiles. Where it pads the end, the image must fill the last tile, or
        it would read the arbitrary rest in place of zeros.
        """
        if layer.x not in self._chain.steps or layer.x not in self._phased or max(self._growth(layer)) > 0:
            return False
        padded = (axis for axis, (_, after) in enumerate(self._edges(layer)) if after)
        return all(self._ends_with_tile(layer.x, axis) for axis in padded)

    def _output(self, layer: Layer, phases: Grid) -> _Phased:
        if not self._reads_phases(layer):
            return _Phased(phases, self._image(layer.x), self._growth(layer))
        source = self._phased[layer.x]
        return _Phased(phases, source.origin, tuple(np.add(source.growth, self._growth(layer)).tolist()))

    def _by_winograd(self, layer: Layer) -> _Phased:
        edges = self._edges(layer)
        taps = layer.kernel[: len(edges)]
        transforms = [
            Transform(self._patch, axis, self._tile[axis], taps[axis], edges[axis]) for axis in self._axes
        ]
        if (key := (layer.x, taps, *edges)) not in self._inputs:
            self._inputs[key] = self._transformed(layer.x, transforms, self._reads_phases(layer))
        products = self._products(layer, self._inputs[key], transforms)
        by_row: list[list[Any]] = products
        if len(transforms) > 1:
            by_row = [transforms[1].outward(row) for row in products]
        return self._output(layer, _transposed([transforms[0].outward(each) for each in _transposed(by_row)]))

    def _directly(self, layer: Layer) -> _Phased:
        """Each phase of the output is a sum of Convs, one for each phase that its taps reach."""
        sources, pads = self._phased[layer.x].phases, require(layer.pads)

        def reached(axis: int, position: int) -> dict[int, Filter]:
            taps = np.eye(layer.kernel[axis])
            if axis not in self._axes:
                return {0: Filter(taps, (pads[axis], pads[axis + 2]))}
            return taps_by_phase(taps, position - pads[axis], self._tile[axis])

        def phase(down: int, across: int) -> Value:
            total = None
            for (row, rows), (column, columns) in product(
                reached(0, down).items(), reached(1, across).items()
            ):
                weights = np.einsum("rh,cw,oihw->oirc", rows.taps, columns.taps, layer.weights, optimize=True)
                geometry = {"pads": [rows.pads[0], columns.pads[0], rows.pads[1], columns.pads[1]]}
                bias = None if total else layer.bias
                term = replace(layer, x=sources[row][column], weights=weights, bias=bias, geometry=geometry)
                total = summed(self._patch, term, total)
            return require(total)

        rows, columns = map(range, self._tile)
        return self._output(layer, [[phase(row, column) for column in columns] for row in rows])

    def _transformed(self, x: Value, transforms: list[Transform], reads_phases: bool) -> Grid:
        def inward(transform: Transform, line: list[Value]) -> list[Value]:
            return transform.inward(line) if reads_phases else transform.inward_from_image(*line)

        grid = self._phased[x].phases if reads_phases else [[self._image(x)]]
        grid = _transposed([inward(transforms[0], column) for column in _transposed(grid)])
        return [inward(transforms[1], row) for row in grid] if len(transforms) > 1 else grid

    def _products(self, layer: Layer, inputs: Grid, transforms: list[Transform]) -> list[list[Term]]:
        weights = np.einsum("ph,oihw->poiw", transforms[0].weighting, layer.weights, optimize=True)
        if len(transforms) > 1:
            weights = np.einsum("qw,poiw->pqoi", transforms[1].weighting, weights, optimize=True)[..., None]
            geometry, biased = {}, (1, 1)
        else:
            _, before, _, after = require(layer.pads)
            geometry = {"strides": layer.strides, "dilations": layer.dilations, "pads": [0, before, 0, after]}
            weights, biased = weights[:, None], (1, 0)

        def multiplied(row: int, column: int) -> Layer:
            bias = layer.bias if (row, column) == biased else None  # the point 1 goes into each phase once
            kernel = weights[row, column][:, :, None]
            return replace(layer, x=inputs[row][column], weights=kernel, bias=bias, geometry=geometry)

        return [
            [multiplied(row, column) for column in range(weights.shape[1])] for row in range(len(weights))
        ]

    def _ends_with_tile(self, value: Value, axis: int) -> bool:
        tiles = size_of(self._phased[value].phases[0][0], 2 + axis)
        return tiles is not None and tiles * self._tile[axis] == size_of(value, 2 + axis)

    def _lines_up(self, step: Elementwise) -> bool:
        """Whether to do the step on each phase.

        That pays if an input exists only as phases. Nothing may broadcast, and the arbitrary numbers past the
        end must stay finite, since the next transform mixes them with real ones.
        """
        if self._images.keys() >= set(step.inputs):
            return False
        if step.activation is None and is_op(step.nodes[0], "Div", "Pow"):
            return False
        shapes = {dims(value) for value in (*step.inputs, step.nodes[-1].outputs[0])}
        return len(shapes) == 1 and len({dims(self._split(each).phases[0][0]) for each in step.inputs}) == 1

    def _on_phases(self, step: Elementwise) -> _Phased:
        def applied(*inputs: Value) -> Value:
            if len(inputs) == 2 and len(step.nodes) == 1 and is_op(step.nodes[0], "Add"):
                return summed(self._patch, *inputs)
            if step.activation and step.activation.kind in NEEDS_CONV:
                inputs = (Layer.identity(inputs[0]).build(self._patch),)
            return step.build(self._patch, inputs, np.asarray)

        grids = [self._phased[value].phases for value in step.inputs]
        phases = [list(map(applied, *rows, strict=True)) for rows in zip(*grids, strict=True)]
        return replace(self._phased[step.inputs[0]], phases=phases)

    def _split(self, value: Value) -> _Phased:
        def along(x: Value, axis: int) -> list[Value]:
            period = self._tile[axis]
            layers = (depthwise_along(x, axis, row, (0, period - 1), period) for row in np.eye(period))
            return [layer.build(self._patch) for layer in layers] if period > 1 else [x]

        if value not in self._phased:
            image = self._images[value]
            phases = [along(rows, 1) for rows in along(image, 0)]
            self._phased[value] = _Phased(phases, image, (0,) * len(self._axes))
        return self._phased[value]

    def _image(self, value: Value) -> Value:
        if value not in self._images:
            patch, phases = self._patch, [phase for row in self._phased[value].phases for phase in row]
            sizes = [self._length(value, axis) for axis in self._axes]
            if len(sizes) == 1:
                self._images[value] = cropped(patch, interleaved_rows(patch, phases), {2: sizes[0]})
            else:
                pixels = interleaved_pixels(patch, patch.op("Concat", *phases, axis=1), self._tile)
                pixels = cropped(patch, pixels, dict(enumerate(sizes, start=1)))
                self._images[value] = patch.op("Transpose", pixels, perm=[0, 3, 1, 2])
            set_dims(self._images[value], dims(value))  # inference cannot see through a computed crop
        return self._images[value]

    def _length(self, value: Value, axis: int) -> int | Value:
        if isinstance(size := require(dims(value))[2 + axis], int):
            return size
        if size not in self._lengths:
            phased = self._phased[value]
            self._lengths[size] = measured(self._patch, phased.origin, axis, phased.growth[axis])
        return self._lengths[size]


def _transposed(grid: list[list[Any]]) -> list[list[Any]]:
    return [list(line) for line in zip(*grid, strict=True)]
