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
from .graph.editing import inherit as inherit, remove_unused as remove_unused
from .graph.inlining import inline_functions as inline_functions
from .graph.meta import Array as Array, Dims as Dims, per_tensor as per_tensor
from .graph.names import Names as Names, clone as clone
from .graph.operators import (
    BROADCASTING as BROADCASTING,
    LINEAR as LINEAR,
    MICROSOFT as MICROSOFT,
    argument as argument,
    attribute_key as attribute_key,
    attributes as attributes,
    find_schema as find_schema,
    is_pure as is_pure,
    is_random as is_random,
)
from .graph.queries import (
    DataType as DataType,
    Model as Model,
    Node as Node,
    Value as Value,
    constant as constant,
    count_denormals as count_denormals,
    dims as dims,
    graphs as graphs,
    is_constant as is_constant,
    is_op as is_op,
    is_private as is_private,
    is_used as is_used,
    label as label,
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
    users as users,
    walk as walk,
)
from .graph.shapes.declarations import declare as declare, may_be_declared_wrongly as may_be_declared_wrongly
from .graph.shapes.inference import (
    hides_a_misfit as hides_a_misfit,
    infer_model as infer_model,
    set_dims as set_dims,
)
from .graph.shapes.movement import MOVEMENTS as MOVEMENTS, move as move, slice_of as slice_of
from .graph.shapes.symbols import at_least as at_least, broadcast_shapes as broadcast_shapes
from .graph.shapes.values import known_numbers as known_numbers, symbolic_values as symbolic_values
from .options import Options as Options
from .reporting.report import Report as Report
from .rewriting.choices import KEEP as KEEP
from .rewriting.context import Context as Context
from .rewriting.driver import Rewriter as Rewriter, Rule as Rule, rule as rule
from .rewriting.pass_manager import Pass as Pass, rule_pass as rule_pass
from .rewriting.patch import Patch as Patch
from .rewriting.pattern import AnyOf as AnyOf, Const as Const, Op as Op
from .rewriting.surgeon import surgeon_pass as surgeon_pass
from .samples.recording import record_samples as record_samples
from .verify.comparison import Comparison as Comparison, compare as compare
