"""Samples that the user's own function makes of files."""

import os
import runpy
import sys
import traceback
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir, contextmanager, redirect_stdout
from itertools import islice
from pathlib import Path
from typing import Any

import onnx_ir as ir

from fuser.errors import InputError
from fuser.samples.fitting import fit
from fuser.samples.selection import drawn, files_under, regular, share, suffix
from fuser.samples.stored import Dataset, Spool, Stored, as_feed
from fuser.text import counted

type Function = Callable[[str], Any]

_TRIES = 8
"""A kind of file is taken for stray once the function has failed on this many, and read none."""
_NEVER_SAMPLES = (".py", ".md", ".onnx")


class _Raised(InputError):
    """The user's code raised an exception."""


def from_function(path: Path, most: int, inputs: Sequence[ir.Value], preprocess: str | Function) -> Dataset:
    """Up to `most` samples that the user's function makes of the files at `path`.

    If it fails on all files of one suffix, those are strays, such as labels. Failing on some is an error.
    """
    files = [str(path)]
    if path.is_dir():
        files = [each for each in files_under(path) if suffix(each) not in _NEVER_SAMPLES]
    spool, room = Spool(), most
    made: dict[str, list[Stored]] = {}
    failures: dict[str, list[_Raised]] = {suffix(each): [] for each in files}
    readable: set[str] = set()
    with _loaded(preprocess) as (function, scripts):
        for file in (files[index] for index in drawn(len(files), len(files))):
            failed = failures[kind := suffix(file)]
            if not room:
                break
            if len(failed) >= _TRIES:
                continue
            try:
                feeds = (fit(file, as_feed(file, each), inputs) for each in _results(function, file))
                if samples := [spool.sample(file, feed, [Path(file)]) for feed in islice(feeds, room)]:
                    made[file], room = samples, room - len(samples)
                    readable.add(kind)
            except _Raised as error:
                failed.append(error)
            if failed and kind in readable:
                raise failed[0]
    if not made:
        by_frequency = (failures[kind] for kind, _ in Counter(map(suffix, files)).most_common())
        raise next((errors[0] for errors in by_frequency if errors), None) or InputError(
            f"{path}: " + ("--preprocess made no sample of any file" if files else "no files here")
        )
    samples = [sample for file in sorted(made) for sample in made[file]]
    return Dataset(
        samples, f"{counted(len(samples), 'sample')} from {share(len(made), len(files), 'file')}", scripts
    )


def _results(function: Function, file: str) -> Iterator[Any]:
    """The samples that the function makes of a file. It may return one, several or None."""
    regular(file)
    with _users_code(f"{file}: --preprocess failed"):
        result = function(file)
        if isinstance(result, list | Iterator):
            yield from result
        elif result is not None:
            yield result


@contextmanager
def _loaded(given: str | Function) -> Iterator[tuple[Function, list[Path]]]:
    """The function and its file. Meanwhile it can import its neighbours, and prints to stderr."""
    if callable(given):
        yield given, []
        return
    file, _, name = given.rpartition(":")
    if not file or not name.isidentifier():
        raise InputError(f"--preprocess takes a file and a function, as in prepare.py:load, not {given!r}")
    script = regular(file)
    sys.path.insert(0, folder := str(script.absolute().parent))
    try:
        with redirect_stdout(sys.stderr):
            with _users_code(f"{file}: it failed"):
                names = runpy.run_path(file, run_name=script.stem)
            if not callable(names.get(name)):
                functions = [key for key, each in names.items() if callable(each)]
                raise InputError(f"{file}: {InputError.unknown('function', name, functions)}")
            yield names[name], [script]
    finally:
        sys.path.remove(folder)


@contextmanager
def _users_code(prefix: str) -> Iterator[None]:
    """Reports an exception with the user's own line, and undoes a change of folder, which would move OUT."""
    try:
        with chdir(os.getcwd()):
            yield
    except (Exception, SystemExit) as error:
        if isinstance(error, SystemExit) and isinstance(error.code, int) and error.code > 128:
            raise  # how the command ends on a signal
        frames = traceback.extract_tb(error.__traceback__)
        ours = {__file__, runpy.run_path.__code__.co_filename, _users_code.__code__.co_filename}
        theirs = [each for each in frames if each.filename not in ours]
        inner = [each for each in theirs if each.filename == theirs[0].filename]
        where = f" in line {inner[-1].lineno} of {Path(inner[-1].filename).name}" if inner else ""
        raise _Raised(f"{prefix}{where}: {type(error).__name__}: {error}") from error
