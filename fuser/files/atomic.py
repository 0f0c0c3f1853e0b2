"""Files that appear whole or not at all."""

import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from fuser.errors import InputError


class Draft:
    """A hidden file beside `path`, with the permissions that `path` has."""

    def __init__(self, file: IO[bytes], path: Path) -> None:
        self.file = file
        self._replaces = path.exists()
        if self._replaces:
            os.chmod(file.name, stat.S_IMODE(path.stat().st_mode))

    def publish(self, path: Path) -> None:
        """A link at `path` is itself replaced: what it points to may be shared."""
        self.file.flush()
        if self._replaces:  # a power cut must not cost the old file too
            os.fsync(self.file.fileno())
        self.file.close()
        os.replace(self.file.name, path)


@contextmanager
def draft(path: Path) -> Iterator[Draft]:
    """Raises InputError if `path` cannot be written. A draft that is not published leaves no trace."""
    hidden = path.parent / f".fuser-{secrets.token_hex(8)}.tmp"
    try:
        if path.exists() and not path.is_file():
            raise InputError(
                f"{path}: cannot write here: it is {'a folder' if path.is_dir() else 'not a regular file'}"
            )
        if path.exists() and not path.is_symlink() and not os.access(path, os.W_OK):
            raise InputError(f"{path}: cannot write here: the file is read-only")
        file = hidden.open("xb")
        try:
            with file:
                yield Draft(file, path)
        finally:
            hidden.unlink(missing_ok=True)
    except OSError as error:
        reason = "its folder does not exist" if isinstance(error, FileNotFoundError) else error.strerror
        raise InputError(f"{path}: cannot write here: {reason or error}") from error


def check_writable(path: str | os.PathLike[str]) -> None:
    """Raise InputError now, before any work, if saving to `path` would fail."""
    with draft(Path(path)):
        pass


def write_file(path: Path, content: bytes) -> None:
    with draft(path) as new:
        new.file.write(content)
        new.publish(path)
