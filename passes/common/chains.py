"""Layers and elementwise work that depend on one tensor alone, and so can run on another view of it."""

from collections.abc import Callable
from dataclasses import dataclass

from fuser import Array, Node, Patch, Value, constant, is_used, rank

from .activations import Activation
from .elementwise import Elementwise
from .layers import Layer

_LONGEST = 64  # steps


@dataclass(frozen=True)
class Chain:
    """The layers and elementwise steps that are computed from `x` alone."""

    x: Value
    axis: int
    """The channel axis, counted from the end."""
    steps: dict[Value, Layer | Elementwise]
    """By their output, each after those that it reads."""

    @staticmethod
    def starting_at(x: Value, axis: int, admits: Callable[[Layer], bool], *, skips: bool) -> Chain:
        """Grow a chain forwards from x. Only with `skips` may elementwise work read x itself."""
        chain, pending = Chain(x, axis, {}), [x]
        for value in pending:
            for user in value.consumers():
                if user.graph is not x.graph or len(pending) > _LONGEST:
                    continue
                step: Layer | Elementwise | None = (layer := Layer.starting_at(user))
                if not (layer and layer.x is value and admits(layer)):
                    step = chain._elementwise(user, {*chain.steps, *[x] * skips})
                if step and (output := step.nodes[-1].outputs[0]) not in chain.steps:
                    chain.steps[output] = step
                    pending.append(output)
        return chain

    def past_layers(self) -> Chain:
        """The chain without the elementwise work that reads no layer's result, and all that needs it."""
        steps: dict[Value, Layer | Elementwise] = {}
        for output, step in self.steps.items():
            inputs = {step.x} if isinstance(step, Layer) else set(step.inputs)
            if inputs <= {self.x, *steps} and (isinstance(step, Layer) or inputs != {self.x}):
                steps[output] = step
        return Chain(self.x, self.axis, steps)

    @property
    def layers(self) -> list[Layer]:
        return [step for step in self.steps.values() if isinstance(step, Layer)]

    @property
    def nodes(self) -> list[Node]:
        return [node for step in self.steps.values() for node in step.nodes]

    @property
    def results(self) -> list[Value]:
        """The values that are needed outside."""
        inside = set(self.nodes)
        needed = filter(is_used, self.steps)
        return [each for each in needed if each.is_graph_output() or not inside.issuperset(each.consumers())]

    def on_image(self, patch: Patch, image: Value, as_conv: Callable[[Layer], Layer]) -> dict[Value, Value]:
        """Each result as an image, given x as an [N, C, H, W] image."""
        built = {self.x: image}

        def along_channels(array: Array) -> Array:
            return array.reshape(-1, 1, 1)

        for output, step in self.steps.items():
            if isinstance(step, Layer):
                built[output] = as_conv(step).build(patch, built[step.x])
            else:
                built[output] = step.build(patch, [built[each] for each in step.inputs], along_channels)
        return {result: built[result] for result in self.results}

    def _elementwise(self, node: Node, available: set[Value]) -> Elementwise | None:
        activation = Activation.around(node)
        work = Elementwise.ending_in(activation.nodes[-1] if activation else node)
        if work is None or not available.issuperset(work.inputs):
            return None
        arrays = [array for each in work.nodes for array in map(constant, each.inputs) if array is not None]
        per_channel = all(
            array.size == (1, *array.shape)[max(self.axis, -array.ndim - 1)] for array in arrays
        )
        return work if per_channel and rank(work.nodes[-1].outputs[0]) == rank(self.x) else None
