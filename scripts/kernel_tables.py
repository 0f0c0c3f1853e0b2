"""Rewrites a target's table of kernels in fuser/targets/ from the installed packages.

    python scripts/kernel_tables.py cpu        # onnxruntime
    python scripts/kernel_tables.py cuda       # onnxruntime-gpu, with its CUDA libraries
    python scripts/kernel_tables.py openvino   # openvino
    python scripts/kernel_tables.py web        # Node, and onnxruntime-web where it finds it

onnxruntime generates its docs/OperatorKernels.md from the same registry. That page merges the kernels of an
operator, and so loses which types go together.
"""

import os
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import onnx
import onnxruntime
from onnxruntime.capi import _pybind_state as registry

from fuser.errors import RunError
from fuser.runtime.session import CPU, Settings
from fuser.runtime.web import WebSession, web_version

FOLDER = Path(__file__).parent.parent / "fuser" / "targets"
DOMAINS = ("", "ai.onnx.ml", "com.microsoft")
OPENVINO_TYPES = {"bool", "float", "float16", "bfloat16", "int4", "uint4"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
USUAL = ("float", "int64")
PLACEHOLDERS = {"FLOAT": 1.0, "STRING": "", "INTS": [1], "FLOATS": [1.0], "STRINGS": [""]}
"""For required attributes, by type."""
MISSING = (
    "Could not find an implementation",
    "is not a registered function/op",
    "No Op registered",
    "is under development",
)
_OPEN_ENDED = 2**31 - 1

type Types = dict[str, frozenset[str]]
"""What each type variable may be in one kernel."""
type Kernel = tuple[Any, Types]
"""With its operator's schema."""


def tensor_types(constraints: Mapping[str, Iterable[str]]) -> Types:
    return {
        variable: frozenset(kind[len("tensor(") : -1] for kind in kinds if kind.startswith("tensor("))
        for variable, kinds in constraints.items()
    }


def schema_types(schema: Any) -> Types:
    return tensor_types({each.type_param_str: each.allowed_type_strs for each in schema.type_constraints})


def onnxruntime_kernels(provider: str) -> Iterator[Kernel]:
    schemas = defaultdict(list)
    for schema in registry.get_all_operator_schema():
        schemas[schema.domain, schema.name].append(schema)
    for kernel in registry.get_all_opkernel_def():
        if kernel.provider == provider and kernel.domain in DOMAINS:
            first, last = kernel.version_range
            for schema in schemas[kernel.domain, kernel.op_name]:
                # A kernel with no last version serves its first alone.
                if first <= schema.since_version <= (first if last == _OPEN_ENDED else last):
                    # A kernel may have types that its schema refuses. Only ONNX's schemas are checked later.
                    types = tensor_types(kernel.type_constraints)
                    allowed = schema_types(schema) if kernel.domain == "com.microsoft" else {}
                    yield schema, {v: kinds & allowed.get(v, kinds) for v, kinds in types.items()}


def openvino_kernels() -> Iterator[Kernel]:
    """OpenVINO compiles graphs, so it runs each operator that it can import, on any of its types."""
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    import openvino

    core = openvino.Core()
    for schema in registry.get_all_operator_schema():
        if schema.domain or not onnx.defs.has(schema.name):
            continue
        inputs = [onnx.helper.make_tensor_value_info(f"x{i}", 1, [1, 1, 1, 1]) for i in range(16)]
        node = onnx.helper.make_node(schema.name, [x.name for x in inputs[: schema.min_input]], ["y"])
        graph = onnx.helper.make_graph([node], "probe", inputs, [onnx.ValueInfoProto(name="y")])
        opsets = [onnx.helper.make_opsetid("", schema.since_version)]
        try:
            core.read_model(onnx.helper.make_model(graph, opset_imports=opsets).SerializeToString())
        except RuntimeError as error:  # any other complaint is about the probe's missing attributes
            if "No conversion rule" in str(error):
                continue
        yield schema, {variable: kinds & OPENVINO_TYPES for variable, kinds in schema_types(schema).items()}


def web_kernels() -> Iterator[Kernel]:
    """onnxruntime-web does not show its registry. So load a node for each type of each CPU kernel."""
    for schema, types in onnxruntime_kernels(CPU):
        usual = {
            v: min(kinds, key=lambda kind: (kind not in USUAL, kind)) for v, kinds in types.items() if kinds
        }
        kept = {
            variable: frozenset(kind for kind in kinds if not web_lacks(schema, usual | {variable: kind}))
            for variable, kinds in types.items()
        }
        if not web_lacks(schema, usual):
            yield schema, kept


def web_lacks(schema: Any, binding: Mapping[str, str]) -> bool:
    """Whether the operator or its kernel is missing. Other complaints are about the probe's attributes."""
    inputs = []
    for formal in schema.inputs:
        kind = binding.get(formal.typeStr) or min(formal.types).removeprefix("tensor(").removesuffix(")")
        if kind.upper() not in onnx.TensorProto.DataType.keys():  # noqa: SIM118
            return False  # a sequence or a map
        inputs.append(
            onnx.helper.make_tensor_value_info(formal.name, getattr(onnx.TensorProto, kind.upper()), None)
        )
    outputs = [f"y{index}" for index in range(max(1, schema.min_output))]
    required: dict[str, Any] = {
        name: PLACEHOLDERS.get(each.type.name, 1)
        for name, each in schema.attributes.items()
        if each.required or name == "dtype"
    }
    node = onnx.helper.make_node(
        schema.name, [x.name for x in inputs], outputs, domain=schema.domain, **required
    )
    graph = onnx.helper.make_graph([node], "probe", inputs, [onnx.ValueInfoProto(name=y) for y in outputs])
    opsets = [
        onnx.helper.make_opsetid(*each) for each in {"": 21, schema.domain: schema.since_version}.items()
    ]
    with TemporaryDirectory() as folder:
        onnx.save(
            onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10),
            path := Path(folder, "probe.onnx"),
        )
        try:
            WebSession(path, Settings(optimized=False, threads=1))
        except RunError as error:
            return any(words in str(error) for words in MISSING)
    return False


def merged(kernels: list[Types]) -> list[Types]:
    """Kernels that differ in one variable alone become one."""
    result: list[Types] = []
    for kernel in sorted(kernels, key=spelled):
        for other in result:
            if other.keys() == kernel.keys() and sum(other[v] != kernel[v] for v in kernel) <= 1:
                other.update({variable: other[variable] | kernel[variable] for variable in kernel})
                break
        else:
            result.append(dict(kernel))
    return result if len(result) == len(kernels) else merged(result)


def spelled(types: Types) -> str:
    return " ".join(f"{variable}={','.join(sorted(kinds))}" for variable, kinds in sorted(types.items()))


def table(kernels: Iterable[Kernel]) -> Iterator[str]:
    by_version = defaultdict(list)
    for schema, types in kernels:
        name = f"{schema.domain}.{schema.name}".lstrip(".")
        sides = (",".join(formal.typeStr for formal in side) for side in (schema.inputs, schema.outputs))
        by_version[name, schema.since_version, ">".join(sides).replace(" ", "")].append(types)
    lines = defaultdict(list)
    for (name, version, signature), found in sorted(by_version.items()):
        for types in merged(found):
            lines[name, f"{signature} {spelled(types)}".rstrip()].append(str(version))
    return (f"{name} {','.join(versions)} {rest}" for (name, rest), versions in lines.items())


def main(target: str) -> None:
    if target == "openvino":
        lines, source = list(table(openvino_kernels())), f"OpenVINO {sys.modules['openvino'].__version__}"
    elif target == "web":
        lines, source = list(table(web_kernels())), f"onnxruntime-web {web_version(1)}"
    else:
        lines = list(table(onnxruntime_kernels(f"{target.upper()}ExecutionProvider")))
        source = f"onnxruntime {onnxruntime.__version__}"
    if not lines:
        sys.exit(f"the installed onnxruntime has no provider for {target}")
    header = f"# Written by scripts/kernel_tables.py from {source}."
    (FOLDER / f"{target}.txt").write_text("\n".join([header, *lines, ""]))


if __name__ == "__main__":
    main(*sys.argv[1:])
