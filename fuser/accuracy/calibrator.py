"""What a lossy pass may learn of a model: its tensors on the samples, and the nodes that are blocked."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from fuser.accuracy.blocklist import Blocklist
from fuser.accuracy.budget import Budget
from fuser.accuracy.observe import Range, observe_ranges
from fuser.errors import RunError
from fuser.graph.queries import Array, name_of
from fuser.options import Progress
from fuser.runtime import Feeds, Runtime
from fuser.runtime.capture import Capture, with_nested_tensors
from fuser.samples import Samples


@dataclass(frozen=True)
class Calibrator:
    """Runs a model for a lossy pass. Its methods raise RunError where the model does not run."""

    blocklist: Blocklist
    _budget: Budget
    _runtime: Runtime
    _samples: Samples
    _progress: Progress
    rough: bool = False
    """Whether the result is only timed, so that one sample is enough."""

    @property
    def has_samples(self) -> bool:
        """Whether the user gave any. Nothing may be fitted to made-up inputs."""
        return self._samples.real

    @property
    def inputs(self) -> Sequence[Feeds]:
        """All samples, or else a made-up input."""
        return self._samples.feeds

    @property
    def calibration(self) -> Sequence[Feeds]:
        """The samples that a pass may fit to. The others judge the result."""
        return self._samples.for_timing if self.rough else self._samples.subset(self._budget.calibration)

    def tensors(self, model: ir.Model, values: Iterable[ir.Value], task: str) -> Iterator[dict[str, Array]]:
        """These tensors by name, for each calibration sample. One whose subgraph did not run is empty.

        One within a Loop or a Scan has a leading axis for the iterations.
        """
        names = list(map(name_of, values))
        copy, nested = with_nested_tensors(model, names)
        capture = Capture(self._runtime, copy, (nested.get(name, name) for name in names))
        for number, feeds in enumerate(self.calibration, 1):
            self._progress(f"{task} on sample {number} of {len(self.calibration)}")
            found = capture.run(feeds)
            yield {name: found[nested.get(name, name)] for name in names}

    def ranges(self, model: ir.Model, inputs: Iterable[Feeds]) -> dict[str, Range]:
        """The range of each float32 tensor, by name."""
        return observe_ranges(model, self._runtime, inputs)

    def loads(self, candidate: ir.Model) -> bool:
        try:
            self._runtime.load(candidate)
        except RunError:
            return False
        return True

    def breaks(self, candidate: ir.Model) -> bool:
        """Whether the candidate fails on some input, or gives another shape or non-finite numbers."""
        return math.isinf(self._budget.judge(candidate, self._budget.all_samples).error)
