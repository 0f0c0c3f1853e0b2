"""Files that appear whole and together, or not at all."""

import os
import secrets
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from fuser.errors import InputError


@dataclass
class Draft:
    """A hidden file that will become `path`."""

    file: IO[bytes]
    path: Path
    is_named_by_contents: bool = False
    """Then what it replaces is equal to it, and need not be restored."""


class Transaction:
    """Writes drafts, and renames them at the end of a `with` block, the first one last.

    Until that last rename, a failure restores every file. Raises InputError if a path cannot be written.
    """

    def __init__(self) -> None:
        self._drafts: list[Draft] = []
        self._hidden: list[Path] = []

    def __enter__(self) -> Transaction:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            if failure is None:
                self._land()
        finally:
            for path in self._hidden:
                path.unlink(missing_ok=True)

    @contextmanager
    def draft(self, path: Path) -> Iterator[Draft]:
        """Open a hidden file that will become `path`. A symlink is replaced: its target may be shared."""
        with _writing(path):
            with suppress(FileNotFoundError):
                path.lstat()  # raises what `exists` hides, such as a name that is too long
            if (replaces := path.exists()) and not path.is_file():
                raise OSError(f"it is {'a folder' if path.is_dir() else 'not a regular file'}")
            if replaces and not path.is_symlink() and not os.access(path, os.W_OK):
                raise OSError("the file is read-only")
            with self._hidden_beside(path).open("xb") as file:
                if replaces:
                    os.chmod(file.name, stat.S_IMODE(path.stat().st_mode))
                self._drafts.append(draft := Draft(file, path))
                yield draft
                file.flush()
                # A power cut must not cost the old file too. The empty draft of a trial never lands.
                if replaces and file.tell():
                    os.fsync(file.fileno())

    def _hidden_beside(self, path: Path) -> Path:
        self._hidden.append(path.parent / f".fuser-{secrets.token_hex(8)}.tmp")
        return self._hidden[-1]

    def _land(self) -> None:
        backups: dict[Path, Path | None] = {}
        try:
            for draft in reversed(self._drafts):
                with _writing(draft.path):
                    if not os.path.lexists(draft.path):
                        backups[draft.path] = None
                    elif draft is not self._drafts[0] and not draft.is_named_by_contents:
                        backup = self._hidden_beside(draft.path)
                        shutil.copy2(draft.path, backup, follow_symlinks=False)
                        backups[draft.path] = backup
                    os.replace(draft.file.name, draft.path)
        finally:
            has_landed = not self._drafts or not os.path.exists(self._drafts[0].file.name)
            for path, old in () if has_landed else backups.items():
                path.unlink(missing_ok=True) if old is None else os.replace(old, path)


def check_writable(path: str | os.PathLike[str]) -> None:
    """Raise InputError now, before any work, if saving to `path` would fail."""
    with Transaction() as trial:
        with trial.draft(Path(path)):
            pass
        trial._drafts.clear()


def check_apart(output: Path, inputs: Iterable[tuple[str, Path]]) -> None:
    """Raise InputError if writing `output` would lose one of these files, each given with what it holds."""
    for holds, path in inputs:
        if os.path.realpath(output) == os.path.realpath(path):
            raise InputError(f"{output}: cannot write here: it holds {holds}")


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = "its folder does not exist" if isinstance(error, FileNotFoundError) else error.strerror
        raise InputError(f"{path}: cannot write here: {reason or error}") from error
