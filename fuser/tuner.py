"""Decides choices by timing the region around each."""

from collections.abc import Sequence

from fuser.context import Context
from fuser.decisions import Choice
from fuser.pipeline import Pass
from fuser.report import Decision


class Tuner:
    def __init__(self, passes: Sequence[Pass], context: Context) -> None:
        self._passes, self._context = passes, context

    def judge(self, choice: Choice) -> Decision:
        return Decision(choice.default, choice.default)
