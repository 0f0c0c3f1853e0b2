"""The exceptions that fuser raises on purpose."""

import difflib
from collections.abc import Iterable


class InputError(Exception):
    """A model, sample or option is unusable. The message names it and the cause. Exit code 2."""

    @classmethod
    def unknown(cls, kind: str, name: str, known: Iterable[str]) -> InputError:
        nearest = difflib.get_close_matches(name, list(known), n=1, cutoff=0.4)
        return cls(f"unknown {kind} {name!r}" + (f"; did you mean {nearest[0]!r}?" if nearest else ""))


class CheckError(Exception):
    """With `strict`, the result could not be verified or a pass was wrong. Exit code 1."""


class RewriteError(Exception):
    """A pass broke the engine's contract, as when two rules undo each other forever."""


class PassFailure(Exception):
    """An installed exact pass raised an error. A job goes on without the pass."""

    def __init__(self, name: str, cause: str) -> None:
        super().__init__(name, cause)
        self.name, self.cause = name, cause


class RunError(Exception):
    """The runtime could not load or run a model."""


class RunTimeout(RunError):
    """A run did not end in time, as when a Loop is endless."""


class Refusal(Exception):
    """A rule does not apply to this match. The message, if any, goes into the report."""


def require[T](found: T | None, reason: str = "") -> T:
    """Return `found`, or refuse the match if it is None or false. Zero and empty results pass."""
    if found is None or (type(found).__name__ == "bool" and not found):  # numpy's bool too
        raise Refusal(reason)
    return found
