# The public names. `__init__.py` reads this list, and imports each on first use.
from . import testing as testing
from .analysis.inspection import Inspection as Inspection, inspect as inspect
from .analysis.profiling import Profile as Profile, profile as profile
from .api import PassManager as PassManager, Result as Result, optimize as optimize
from .errors import (
    CheckError as CheckError,
    InputError as InputError,
    Refusal as Refusal,
    RewriteError as RewriteError,
    RunError as RunError,
    require as require,
)
from .graph.editing import remove_unused as remove_unused
from .graph.names import Names as Names
from .graph.operators import (
    BROADCASTING as BROADCASTING,
    LINEAR as LINEAR,
    MICROSOFT as MICROSOFT,
    argument as argument,
    attribute_key as attribute_key,
    attributes as attributes,
    is_pure as is_pure,
    is_random as is_random,
)
from .graph.queries import (
    Array as Array,
    DataType as DataType,
    Dim as Dim,
    Dims as Dims,
    Model as Model,
    Node as Node,
    Value as Value,
    constant as constant,
    defined_values as defined_values,
    dims as dims,
    graphs as graphs,
    is_constant as is_constant,
    is_op as is_op,
    is_used as is_used,
    name_of as name_of,
    operand as operand,
    operands as operands,
    optional_operand as optional_operand,
    producer as producer,
    rank as rank,
    scalar as scalar,
    size_of as size_of,
    sole_user as sole_user,
    subgraphs as subgraphs,
    walk as walk,
)
from .graph.shapes import (
    MOVEMENTS as MOVEMENTS,
    at_least as at_least,
    broadcast_shapes as broadcast_shapes,
    contents as contents,
    infer_model as infer_model,
    known_numbers as known_numbers,
    move as move,
    slice_of as slice_of,
)
from .options import Options as Options
from .reporting.report import Report as Report
from .rewriting.choices import KEEP as KEEP
from .rewriting.context import Context as Context
from .rewriting.driver import Rule as Rule, rule as rule
from .rewriting.pass_manager import Pass as Pass, rule_pass as rule_pass
from .rewriting.patch import Patch as Patch
from .rewriting.pattern import AnyOf as AnyOf, Const as Const, Op as Op, is_close as is_close
from .rewriting.surgeon import surgeon_pass as surgeon_pass
from .samples.recording import record_samples as record_samples
from .verify.comparison import Comparison as Comparison, compare as compare
