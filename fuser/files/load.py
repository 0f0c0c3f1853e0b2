"""Opening a model."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from fuser import limits
from fuser.errors import InputError
from fuser.files.external import WEIGHTS_FILES, WeightsFiles
from fuser.files.formats import other_format
from fuser.files.opaque import Training
from fuser.files.reader import Reader
from fuser.files.save import PROTO_FOLDERS
from fuser.files.validity import check_model
from fuser.graph.meta import DECLARED_SHAPES, FOLDER
from fuser.graph.names import Names, clone
from fuser.graph.queries import name_of, overridable_inputs, rank, top_graphs, walk
from fuser.graph.seeding import remember_seeds
from fuser.graph.shapes import infer_model
from fuser.options import PathLike

type Source = PathLike | onnx.ModelProto
_MANY_WEIGHTS = 8


def load(source: Source) -> ir.Model:
    """A working graph: valid, sorted, uniquely named and with inferred shapes. Raises InputError."""
    if isinstance(source, onnx.ModelProto):
        return from_proto(source)
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"a model must be a path or an onnx.ModelProto, not a {type(source).__name__}")
    with _blamed_on(str(path := Path(source))):
        model = _working_graph(_parse(path), [path.parent, path.resolve().parent])
    FOLDER.set(model, path.parent)
    return model


def from_proto(proto: onnx.ModelProto) -> ir.Model:
    """As `load`. `proto` is not changed, and its weights files are looked for in the current folder."""
    with _blamed_on(f"the model {proto.graph.name!r}"):
        return _working_graph(proto, [Path.cwd(), *PROTO_FOLDERS])


def freeze_weights(model: ir.Model) -> None:
    """Make constants of the initializers that are also inputs."""
    trained = Training.of(model).inputs
    kept = [value for value in model.graph.inputs if not value.is_initializer() or value.name in trained]
    model.graph.inputs.clear()
    model.graph.inputs.extend(kept)


def has_weights_as_inputs(model: ir.Model) -> bool:
    """Whether a matrix is among the inputs with a default. A scalar or a vector is more likely a setting."""
    return any((rank(value) or 0) > 1 and value.uses() for value in overridable_inputs(model.graph))


def lists_every_weight(model: ir.Model) -> bool:
    """Whether all of many initializers are inputs, as old exporters wrote them. A few are deliberate."""
    weights = model.graph.initializers.values()
    return (
        len(weights) >= _MANY_WEIGHTS
        and all(value.is_graph_input() for value in weights)
        and has_weights_as_inputs(model)
        and not Training.of(model).steps
    )


def as_stored(model: ir.Model) -> ir.Model:
    """A loaded model with the shapes that its file declares for inner tensors, which onnxruntime trusts."""
    if not (declared := DECLARED_SHAPES.get(model)):
        return model
    stored = clone(model)
    for value in (value for node in walk(stored.graph) for value in node.outputs):
        value.shape = declared.get(name_of(value), value.shape)
    return stored


@contextmanager
def _blamed_on(label: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{label}: {error}") from error
    except OSError as error:
        raise InputError(f"{label}: {error.strerror}") from error
    except (
        ir.serde.SerdeError,
        ValueError,
        AssertionError,
    ) as error:  # onnx-ir's words for a malformed field
        raise InputError(f"{label}: not a valid ONNX model: {str(error.__cause__ or error)[:200]}") from error


def _parse(path: Path) -> onnx.ModelProto:
    size = path.stat().st_size
    if not path.is_file():
        raise InputError("it is a folder, not a model" if path.is_dir() else "it is not a regular file")
    if not size:
        raise InputError("the file is empty")
    reason = "the file is truncated, or not an ONNX model"
    if size >= 2**31:
        reason = "the file is past the limit of 2 GB, beyond which ONNX needs external data"
    else:
        try:
            proto = onnx.ModelProto.FromString(path.read_bytes())
            if proto.ir_version and proto.graph.output and proto.opset_import:
                return proto
        except DecodeError as error:
            if "depth" in str(error).lower():
                reason = f"it is nested past the limit of {limits.NESTING} levels"
    with path.open("rb") as file:
        kind = other_format(file.read(512))
    raise InputError(f"not a binary ONNX model: it is {kind}" if kind else reason)


def _working_graph(proto: onnx.ModelProto, folders: Sequence[Path]) -> ir.Model:
    if not proto.graph.output:
        raise InputError("it has no graph with outputs")
    files = WeightsFiles(folders)
    model = Reader(files).model(proto)
    WEIGHTS_FILES.set(model, files)
    check_model(model)
    if model.ir_version < 4:  # these had to list their weights as inputs
        freeze_weights(model)
        model.ir_version = 4
    Names.of(model)
    DECLARED_SHAPES.set(model, _take_declared_shapes(model))
    infer_model(model)
    remember_seeds(model)
    return model


def _take_declared_shapes(model: ir.Model) -> dict[str, ir.Shape]:
    """Remove and return the declared shapes of inner tensors, which may be stale. Custom ops keep theirs."""
    taken: dict[str, ir.Shape] = {}
    for body in top_graphs(model):
        for node in walk(body):
            for value in node.outputs:
                if (
                    value.shape is not None
                    and not value.is_graph_output()
                    and onnx.defs.has(node.op_type, node.domain)
                ):
                    taken |= {name_of(value): value.shape} if body is model.graph else {}
                    value.shape = None
    return taken
