"""Whether a model's answers say so little that an unrelated model could give them too."""

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from fuser.graph.queries import name_of
from fuser.verify.coverage import reads_data
from fuser.verify.elements import Answer

_ENOUGH_LABELS = 16


class Monotony:
    """Watches the outputs that depend on the inputs' numbers, for one that is more than a label or zeros."""

    def __init__(self, model: ir.Model) -> None:
        self._seen: dict[str, set[object]] = {
            name_of(value): set() for value in model.graph.outputs if reads_data([value])
        }
        self._labels, self._has_fractions = 0, False

    def add(self, answers: Mapping[str, Answer]) -> None:
        for name in self._seen.keys() & answers.keys():
            seen, numbers = self._seen[name], answers[name].numbers.ravel()
            if answers[name].is_float:
                numbers = numbers[np.isfinite(numbers)]
                self._has_fractions |= bool((numbers != np.trunc(numbers)).any())
            seen.update(numbers[:1].tolist(), numbers[numbers != numbers[:1]][:1].tolist())
            self._labels += numbers.size

    @property
    def gap(self) -> str:
        """A sentence, if each output has only ever held one label or whole number."""
        if self._has_fractions or any(len(seen) > 1 for seen in self._seen.values()):
            return ""
        held = (f"the original's {name} is {one!r}" for name, seen in self._seen.items() for one in seen)
        return next((f"{each} on every input" for each in held), "")

    @property
    def is_thin(self) -> bool:
        """Whether more inputs are needed, since the answers so far could agree by chance."""
        are_few = bool(self._seen) and not self._has_fractions and self._labels < _ENOUGH_LABELS
        return are_few or bool(self.gap)
