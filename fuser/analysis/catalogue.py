"""The installed passes, as plain data."""

from dataclasses import dataclass

from fuser.options import PRECISIONS
from fuser.rewriting.pass_manager import installed_passes
from fuser.targets import TARGETS


@dataclass
class Entry:
    """One installed pass, as `fuser passes` lists it."""

    name: str
    stage: str
    targets: list[str]
    precisions: list[str]
    description: str

    @property
    def where(self) -> tuple[str, str]:
        """The targets and the precisions whose default pipelines have the pass."""
        return _some(self.targets, len(TARGETS)), _some(self.precisions, len(PRECISIONS))


def catalogue() -> list[Entry]:
    return [
        Entry(each.name, each.stage, list(each.targets), list(each.precisions), each.description)
        for each in installed_passes().values()
    ]


def _some(names: list[str], of: int) -> str:
    return "all" if len(names) == of else ", ".join(names) or "none"
