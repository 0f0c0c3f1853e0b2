"""Runs original models, for inputs that are another model's outputs or an earlier step's state."""

from functools import lru_cache

import onnxruntime

from ..feeds import Feed
from ..sources import Source


@lru_cache(maxsize=3)
def load_session(source: Source) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    # A single thread leaves no pool behind to disturb later timings.
    options.intra_op_num_threads = 1
    options.enable_cpu_mem_arena = False
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(source.path(), options, providers=["CPUExecutionProvider"])


def outputs(source: Source, feed: Feed) -> Feed:
    session = load_session(source)
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, feed), strict=True))
