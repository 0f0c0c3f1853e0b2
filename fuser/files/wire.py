"""A model's bytes as a stream of pieces. Protobuf would copy the weights four times to make them."""

from collections.abc import Iterator, Sequence

import onnx_ir as ir
from google.protobuf.message import Message

from fuser.files.weights import bytes_of
from fuser.files.writer import Outline

Piece = bytes | ir.TensorProtocol
_LENGTH_DELIMITED = 2


def pieces(outline: Outline) -> list[Piece]:
    """What `SerializeToString` would give with the deferred tensors filled in. Modifies the outline."""
    graph = outline.proto.graph
    initializers = {id(proto): proto for proto in graph.initializer}
    streamed = {id(proto): tensor for proto, tensor in outline.deferred if id(proto) in initializers}
    for proto, tensor in outline.deferred:
        if id(proto) not in streamed:
            proto.raw_data = tensor.tobytes()
    tensors = [
        _spliced(proto, "raw_data", [[streamed[key]]]) if key in streamed else [proto.SerializeToString()]
        for key, proto in initializers.items()
    ]
    return _spliced(outline.proto, "graph", [_spliced(graph, "initializer", tensors)])


def chunks(stream: Sequence[Piece]) -> Iterator[bytes | memoryview]:
    return (piece if isinstance(piece, bytes) else bytes_of(piece) for piece in stream)


def length(stream: Sequence[Piece]) -> int:
    return sum(len(piece) if isinstance(piece, bytes) else piece.nbytes for piece in stream)


def _spliced(message: Message, field: str, entries: Sequence[Sequence[Piece]]) -> list[Piece]:
    """The message's bytes with one field replaced by entries that are already encoded."""
    number = message.DESCRIPTOR.fields_by_name[field].number
    fields = message.ListFields()
    before = type(message)(**{each.name: content for each, content in fields if each.number < number})
    after = type(message)(**{each.name: content for each, content in fields if each.number > number})
    stream: list[Piece] = [before.SerializeToString()]
    for entry in entries:
        stream += [_varint(number << 3 | _LENGTH_DELIMITED) + _varint(length(entry)), *entry]
    return [*stream, after.SerializeToString()]


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
