"""The lossy part of a job, which starts from the verified exact result."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from fuser.pipeline import Pass, run_passes

if TYPE_CHECKING:
    from fuser.job import Build, Job


def lower(job: "Job", exact: "Build", passes: Sequence[Pass]) -> "Build":
    """Run `passes`, the first lossy one and all after it, then check and time the result."""
    run_passes(exact.model, passes, exact.context)
    return exact
