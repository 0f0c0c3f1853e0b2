"""Feeds token ids to a model: to an encoder in padded batches, and to a decoder as a prompt and steps."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from fuser.errors import InputError
from fuser.graph.queries import Array, dims, name_of, rank, required_inputs
from fuser.graph.roles import caches
from fuser.options import Options
from fuser.runtime import Session
from fuser.samples.fitting import fit
from fuser.samples.sizes import FIRST, Layout

_STEPS = 3
_ROLES = {
    "flag": ("use_cache", 1),
    "cache position": ("cache_position", 1),
    "mask": ("mask", 2),
    "type": ("type|segment", 2),
    "position": ("position", 2),
}
"""By role, a pattern for the input's name, and its rank. Any other integer matrix takes the ids."""


class Call(NamedTuple):
    feed: dict[str, Array]
    is_step: bool


def takes_ids(value: ir.Value) -> bool:
    return _role(value) == "ids"


def _role(value: ir.Value) -> str | None:
    for role, (pattern, wanted) in _ROLES.items():
        if re.search(pattern, name_of(value), re.IGNORECASE):
            return role if rank(value) in (wanted, None) else None
    is_wide = value.dtype is not None and value.dtype.is_integer() and value.dtype.bitwidth >= 32
    return "ids" if is_wide and rank(value) in (2, None) else None


class TokenInputs:
    """The inputs of a model of text. Raises InputError if text cannot feed them all."""

    def __init__(self, model: ir.Model, options: Options) -> None:
        self._inputs = required_inputs(model.graph)
        self.caches = {name: name_of(output) for name, output in caches(model).items()}
        self._roles = {name_of(v): _role(v) for v in self._inputs if v.name not in self.caches}
        ids = [value for value in self._inputs if self._roles.get(name_of(value)) == "ids"]
        unfed = [name for name, role in self._roles.items() if role is None] or list(map(name_of, ids[1:]))
        if unfed or not ids:
            what = f"the input {unfed[0]!r}" if unfed else "a model without token ids"
            raise InputError(f"text cannot feed {what}; make the inputs with --preprocess FILE.py:FUNCTION")
        name = name_of(ids[0])
        shape = options.shape.get(name, dims(ids[0]) or ("?", "?"))
        if len(shape) != 2 or 0 in shape:
            raise InputError(f"--shape: {name!r} needs a batch size and a length, as in {name}=8x128")
        self.batch, self.length = (size if isinstance(size, int) else None for size in shape)
        """None where neither the model nor --shape fixes them."""
        self.has_mask = "mask" in self._roles.values()
        declared_length = (dims(ids[0]) or ("?", "?"))[1]
        self._step_only = declared_length == 1
        if self.caches:
            self._empty = self._empty_caches()
            if isinstance(declared_length, int) and not self._step_only:
                raise InputError(f"text cannot feed a decoder whose {name!r} is fixed; use --preprocess")

    def padded(self, rows: Sequence[list[int]], pad_id: int, left: bool) -> dict[str, Array]:
        """An encoder's feed."""
        width = self.length or max(map(len, rows))
        ids, mask = np.full((len(rows), width), pad_id, np.int64), np.zeros((len(rows), width), np.int64)
        for index, row in enumerate(rows):
            place = slice(width - len(row), None) if left else slice(len(row))
            ids[index, place], mask[index, place] = row, 1
        return self._feed(ids, mask)

    def decoded(self, label: str, tokens: list[int], session: Session) -> Iterator[Call]:
        """A decoder's calls: the text as a prompt, but its last tokens as steps on the model's own cache.

        At a length of 1, the prompt only fills the cache.
        """
        ids = np.array([tokens] * (self.batch or 1), np.int64)
        prompt = max(1, len(tokens) - _STEPS)
        cache, start = self._empty, 0
        for end in range(1 if self._step_only else prompt, len(tokens) + 1):
            feed = self._feed(ids[:, start:end], np.ones_like(ids[:, :end])) | cache
            if end > prompt or end == len(tokens) or self.length != 1:
                yield Call(feed, is_step=start > 0)
            if end < len(tokens):
                found = session.run(fit(label, feed, self._inputs), outputs=list(self.caches.values()))
                cache, start = {name: found[output] for name, output in self.caches.items()}, end

    def _feed(self, ids: Array, mask: Array) -> dict[str, Array]:
        """All inputs but the cache, for these ids. The mask also covers the tokens in the cache."""
        past = mask.shape[1] - ids.shape[1]
        by_role = {
            "ids": ids,
            "mask": mask,
            "type": np.zeros_like(ids),
            "position": np.maximum(mask.cumsum(1) - 1, 0)[:, past:],
            "cache position": np.arange(past, mask.shape[1]),
            "flag": np.array([past > 0]),
        }
        return {name: by_role[role] for name, role in self._roles.items() if role}

    def _empty_caches(self) -> dict[str, Array]:
        shapes = Layout(self._inputs, {}).shapes_at(replace(FIRST[0], batch=self.batch or 1, past=0))
        empty = {}
        for value in (value for value in self._inputs if value.name in self.caches):
            if value.dtype is None or shapes[name_of(value)].count(0) != 1:
                raise InputError(
                    f"text cannot feed the cache {value.name!r}, which does not grow along one axis; "
                    "use --preprocess"
                )
            empty[name_of(value)] = np.zeros(shapes[name_of(value)], value.dtype.numpy())
        return empty
