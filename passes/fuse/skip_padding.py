"""Row-wise layers run on the live tokens only, where no padded token's row reaches an output.

This is no choice for the tuner: the gain depends on the masks in use, which samples need not show. So it is
applied wherever a batch without padding would hardly notice.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cache

from fuser import (
    Node,
    Op,
    Patch,
    Value,
    broadcast_shapes,
    dims,
    is_constant,
    is_op,
    operand,
    operands,
    rank,
    require,
    rule,
    rule_pass,
    size_of,
    subgraphs,
    symbolic_values,
)

from ..common.axes import carriers, rebuilt, spans
from ..common.liveness import Liveness, Reader
from ..common.masks import AttentionMask, PoolingMask
from ..common.packing import Packing
from ..common.selections import Selection

_FEWEST_WEIGHTS = 2**20  # or the nodes that find the live tokens would show in the time
_PRODUCTS_PER_COPY = 256  # multiplications for each element that is packed or unpacked


def _is_first_masked_softmax(softmax: Node) -> bool:
    """One rewrite covers all the layers."""
    return softmax is next((node for node in softmax.graph or () if AttentionMask.of(node)), None)


@rule(Op("Softmax", name="softmax"), where=_is_first_masked_softmax)
def skip_padding(patch: Patch, softmax: Node) -> dict[Value, Value]:
    """f(x) = unpack(f(pack(x))) on the live tokens, where f treats each token by itself"""
    nodes = list(require(softmax.graph))
    liveness, weights = Liveness(nodes, softmax), softmax.outputs[0]
    queries = liveness.token_axes[weights]
    require(queries <= liveness.ignored[weights], "the rows of padded tokens reach an output")
    packed, changed = _plan(nodes, liveness)
    readers = [reader for value in changed for reader in liveness.readers[value]]
    masks = [reader.value for reader in readers if not isinstance(reader, Selection)]
    require(bool(masks))
    later = _downstream(nodes, packed)
    require(later.isdisjoint(masks), "a mask is computed from the layers that it would shorten")
    require(_pays(packed), "the layers are too small to pay for packing")
    extents = list(_extents(packed, later))
    packing = Packing(patch, readers, extents)
    require(_hides_batch(changed, packing.grid[0]), "a result may have a smaller batch than the masks")
    length = _common_length(extents, readers)
    require(_hides_length(changed, liveness, length), "a result may have fewer tokens than the layers")
    return _rewrite(patch, nodes, packed, changed, packing)


type Packed = dict[Node, list[int]]
"""The nodes that run on packed tensors, each with the indices of its packed inputs."""


def _plan(nodes: Sequence[Node], liveness: Liveness) -> tuple[Packed, dict[Value, None]]:
    """The nodes to pack, from each dense layer on; and the values whose padded rows then change."""
    packed: Packed = {}
    changed: dict[Value, None] = {}
    for node in nodes:
        gains = _weights(node) or any(source in packed for source in node.predecessors())
        if gains and (inputs := _row_inputs(node, liveness)):
            packed[node] = inputs
        if node in packed or any(value in changed for value in node.inputs):
            changed |= dict.fromkeys(value for value in node.outputs if liveness.ignored[value])
    return packed, changed


def _row_inputs(node: Node, liveness: Liveness) -> list[int]:
    """The inputs with a row for each token, if the node makes [batch, tokens, channels] row by row."""
    if is_op(node, "Reshape", "Transpose") or (is_op(node, "MatMul") and not _weights(node)):
        return []
    if not all(rank(y) == 3 and liveness.ignored[y] == liveness.token_axes[y] == {1} for y in node.outputs):
        return []
    batch, tokens = carriers(node, 0), carriers(node, 1)
    inputs = sorted({*tokens, *(index for index in batch if size_of(operand(node, index), 0) != 1)})
    return inputs if batch and tokens and all(rank(operand(node, index)) == 3 for index in inputs) else []


def _weights(node: Node) -> int:
    """The size of a dense layer's matrix, and 0 for any other node."""
    is_dense = is_op(node, "MatMul") and is_constant(node.inputs[1]) and rank(operand(node, 1)) == 2
    return math.prod(map(int, require(dims(operand(node, 1))))) if is_dense else 0


def _entries(packed: Packed) -> list[Value]:
    """The values that must be packed."""
    read = (operand(node, index) for node, inputs in packed.items() for index in inputs)
    return list(dict.fromkeys(value for value in read if value.producer() not in packed))


def _pays(packed: Packed) -> bool:
    made = (value for node in packed for value in node.outputs)
    exits = [
        y for y in made if any(user not in packed and not is_op(user, "Shape") for user in y.consumers())
    ]
    copies = sum(size_of(value, 2) or 0 for value in (*_entries(packed), *exits))
    return sum(map(_weights, packed)) >= max(_FEWEST_WEIGHTS, _PRODUCTS_PER_COPY * copies)


def _downstream(nodes: Sequence[Node], packed: Packed) -> set[Value]:
    """The values that may depend on a packed node."""
    found: set[Value] = set()
    for node in nodes:
        if node in packed or not found.isdisjoint(operands(node)) or (found and subgraphs(node)):
            found.update(node.outputs)
    return found


def _extents(packed: Packed, later: set[Value]) -> Iterator[tuple[Value, int, int]]:
    """The earlier tensors' axes that broadcast to the batch and the tokens of all that is packed."""
    pending = [(value, along, along) for value in _entries(packed) for along in (0, 1)]
    seen = set(pending)
    for value, axis, along in pending:
        if value not in later:
            yield value, axis, along
            continue
        node = require(value.producer())
        axes = require(carriers(node, axis) or None, "the tokens cannot be followed from layer to layer")
        sources = ((operand(node, index), own, along) for index, own in axes.items())
        pending += (new := [source for source in sources if source not in seen])
        seen.update(new)


def _hides_batch(changed: dict[Value, None], batch: int | str) -> bool:
    """Whether no result shows that unpacking broadcasts a batch of one to that of the masks."""
    for value in changed:
        for user in value.consumers():
            if is_op(user, "Shape"):
                own = require(dims(value))[0]
                if _shows(user.outputs[0], own, changed) and not _is_as_long(value, 0, batch):
                    return False
            elif not all(y in changed for y in user.outputs):
                result = value if Selection.of(user) else user.outputs[0]
                if not _is_as_long(result, 0, batch):
                    return False
    return True


def _common_length(extents: Sequence[tuple[Value, int, int]], readers: Sequence[Reader]) -> int | str:
    """The tokens of an unpacked tensor. An attention mask adds none, since it must fit the values."""
    keys = [require(dims(each.value))[-1] for each in readers if isinstance(each, AttentionMask)]
    pooled = (require(dims(each.value))[1] for each in readers if isinstance(each, PoolingMask))
    lengths = [require(dims(value))[axis] for value, axis, along in extents if along == 1]
    lengths += (each for each in pooled if not any(spans(key, each) for key in keys))
    return broadcast_shapes((1,), *zip(lengths))[0]


def _hides_length(changed: dict[Value, None], liveness: Liveness, length: int | str) -> bool:
    """Whether no result shows that unpacking broadcasts a single token to that length."""

    def shows(user: Node, value: Value, axis: int) -> bool:
        if selection := Selection.of(user):
            return selection.axis == axis and not selection.commutes_with_broadcasting
        return is_op(user, "Shape") and _shows(user.outputs[0], require(dims(value))[axis], changed)

    return all(
        _is_as_long(value, axis, length)
        for value in changed
        for axis in liveness.ignored[value]
        if any(shows(user, value, axis) for user in value.consumers())
    )


def _is_as_long(value: Value, axis: int, length: int | str) -> bool:
    """Whether an axis is broadcast from axes that together span the length."""
    pending, size = [(value, axis)], require(dims(value))[axis]
    seen = set(pending)
    for source, along in pending:
        [size] = require(broadcast_shapes((size,), (require(dims(source))[along],)))
        if spans(size, length):
            return True
        if node := source.producer():
            earlier = ((operand(node, index), own) for index, own in carriers(node, along).items())
            pending += (new := [each for each in earlier if each not in seen])
            seen.update(new)
    return False


def _shows(sizes: Value, size: int | str, changed: dict[Value, None]) -> bool:
    """Whether a size may reach more than the targets of Reshapes that are rebuilt without them."""
    known = symbolic_values(sizes)
    if known is None or sizes.is_graph_output():
        return True
    return size in known.ravel().tolist() and any(
        not is_op(user, "Concat", "Gather", "Reshape", "Slice", "Squeeze", "Unsqueeze")
        or (index > 0 and not is_op(user, "Concat"))
        or _shows(user.outputs[0], size, changed)
        for user, index in sizes.uses()
        if not (is_op(user, "Reshape") and operand(user) in changed)
    )


def _rewrite(
    patch: Patch, nodes: Sequence[Node], packed: Packed, changed: dict[Value, None], packing: Packing
) -> dict[Value, Value]:
    """Copy all that reads a changed value: only a tensor whose every row stays may keep its name."""
    copies: dict[Value, Value] = {}

    @cache
    def in_form(value: Value, wants_packed: bool) -> Value:
        copy = copies.get(value, value)
        if wants_packed == (value.producer() in packed):
            return copy
        return packing.pack(copy) if wants_packed else packing.unpack(copy)

    for node in nodes:
        if node in packed or any(value in changed for value in node.inputs):
            inputs = [x and in_form(x, i in packed.get(node, ())) for i, x in enumerate(node.inputs)]
            copies.update(zip(node.outputs, rebuilt(patch, node, inputs), strict=True))
    return {old: new for old, new in copies.items() if old not in changed}


PASS = rule_pass(
    "skip-padding",
    "fuse",
    "Run dense layers, norms and activations on the unmasked tokens only, where no output needs the others.",
    [skip_padding],
    targets=("onnx", "cpu", "web"),  # accelerators pay dearly for sizes that depend on data
    late=True,
)
