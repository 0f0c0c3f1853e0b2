"""Real inputs, taken from the application that runs the model."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from typing import Any


@contextmanager
def record_samples(session: Any) -> Iterator[list[dict[str, Any]]]:
    """Collect the inputs of each call of an onnxruntime session's `run`, ready to be passed as `samples`."""
    samples: list[dict[str, Any]] = []
    run = session.run

    def recording(output_names: Any, input_feed: Mapping[str, Any], run_options: Any = None) -> Any:
        outputs = run(output_names, input_feed, run_options)
        samples.append({name: _copied(fed) for name, fed in input_feed.items()})
        return outputs

    session.run = recording
    try:
        yield samples
    finally:
        session.run = run


def _copied(fed: Any) -> Any:
    """A deep copy, since the caller may fill the same array or OrtValue again."""
    return deepcopy(fed.numpy() if hasattr(fed, "is_tensor") else fed)
