"""The public names, all of which are importable from `fuser` itself."""

from onnx_ir import DataType, Model, Node, Value

from fuser.analysis.inspection import Inspection, inspect
from fuser.analysis.profiling import Profile, profile
from fuser.errors import CheckError, InputError, Refusal, RewriteError, RunError, require
from fuser.graph.names import Names
from fuser.graph.operators import (
    BROADCASTING,
    LINEAR,
    MICROSOFT,
    argument,
    attribute_key,
    attributes,
    is_pure,
    is_random,
)
from fuser.graph.queries import (
    Array,
    Dim,
    Dims,
    constant,
    defined_values,
    dims,
    graphs,
    is_constant,
    is_op,
    is_used,
    name_of,
    operand,
    operands,
    optional_operand,
    producer,
    rank,
    scalar,
    size_of,
    sole_user,
    subgraphs,
    walk,
)
from fuser.graph.shapes import (
    MOVEMENTS,
    at_least,
    broadcast_shapes,
    contents,
    infer_model,
    known_numbers,
    move,
    slice_of,
)
from fuser.manager import PassManager, Result, optimize
from fuser.options import Options
from fuser.reporting.report import Report
from fuser.rewriting.choices import KEEP
from fuser.rewriting.commit import remove_unused
from fuser.rewriting.context import Context
from fuser.rewriting.driver import Rule, rule
from fuser.rewriting.pass_manager import Pass, rule_pass
from fuser.rewriting.patch import Patch
from fuser.rewriting.pattern import AnyOf, Const, Op, is_close
from fuser.rewriting.surgeon import surgeon_pass
from fuser.samples.recording import record_samples
from fuser.verify.comparison import Comparison, compare

__all__ = [
    "BROADCASTING",
    "KEEP",
    "LINEAR",
    "MICROSOFT",
    "MOVEMENTS",
    "AnyOf",
    "Array",
    "CheckError",
    "Comparison",
    "Const",
    "Context",
    "DataType",
    "Dim",
    "Dims",
    "InputError",
    "Inspection",
    "Model",
    "Names",
    "Node",
    "Op",
    "Options",
    "Pass",
    "PassManager",
    "Patch",
    "Profile",
    "Refusal",
    "Report",
    "Result",
    "RewriteError",
    "Rule",
    "RunError",
    "Value",
    "argument",
    "at_least",
    "attribute_key",
    "attributes",
    "broadcast_shapes",
    "compare",
    "constant",
    "contents",
    "defined_values",
    "dims",
    "graphs",
    "infer_model",
    "inspect",
    "is_close",
    "is_constant",
    "is_op",
    "is_pure",
    "is_random",
    "is_used",
    "known_numbers",
    "move",
    "name_of",
    "operand",
    "operands",
    "optimize",
    "optional_operand",
    "producer",
    "profile",
    "rank",
    "record_samples",
    "remove_unused",
    "require",
    "rule",
    "rule_pass",
    "scalar",
    "size_of",
    "slice_of",
    "sole_user",
    "subgraphs",
    "surgeon_pass",
    "walk",
]
