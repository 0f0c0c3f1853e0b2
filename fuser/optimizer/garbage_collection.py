"""Python's cycle collector, which by default spends a third of a large model's time on its live nodes."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_THRESHOLDS = 100_000, 20, 4


@contextmanager
def rare_collections() -> Iterator[None]:
    """Run the garbage collector less often. It stays on, since a discarded graph is one large cycle."""
    usual = gc.get_threshold()
    gc.set_threshold(*_THRESHOLDS)
    try:
        yield
    finally:
        gc.set_threshold(*usual)
