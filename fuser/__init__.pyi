# The public names. `__init__.py` reads this list, and imports each on first use.
from . import testing as testing
from .accuracy.calibrator import Calibrator as Calibrator
from .accuracy.observe import Range as Range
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
from .files.weights import offload as offload
from .graph.editing import Builder as Builder, inherit as inherit, remove_unused as remove_unused
from .graph.inlining import inline_branch as inline_branch, inline_functions as inline_functions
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
    is_quantized as is_quantized,
    is_random as is_random,
)
from .graph.queries import (
    DataType as DataType,
    Model as Model,
    Node as Node,
    Value as Value,
    constant as constant,
    count_denormals as count_denormals,
    defined_values as defined_values,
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
    required_inputs as required_inputs,
    scalar as scalar,
    size_of as size_of,
    sole_user as sole_user,
    subgraphs as subgraphs,
    users as users,
    walk as walk,
)
from .graph.roles import vocabulary_logits as vocabulary_logits
from .graph.shapes.declarations import declare as declare, may_be_declared_wrongly as may_be_declared_wrongly
from .graph.shapes.inference import (
    guards_shape_conflict as guards_shape_conflict,
    infer_model as infer_model,
    set_dims as set_dims,
)
from .graph.shapes.movement import MOVEMENTS as MOVEMENTS, move as move, slice_of as slice_of
from .graph.shapes.symbols import (
    at_least as at_least,
    broadcast_shapes as broadcast_shapes,
    product as product,
)
from .graph.shapes.values import known_numbers as known_numbers, symbolic_values as symbolic_values
from .options import Options as Options
from .reporting.report import Report as Report
from .rewriting.caches import until_edited as until_edited
from .rewriting.choices import KEEP as KEEP
from .rewriting.context import Context as Context
from .rewriting.driver import (
    Replacement as Replacement,
    Rewriter as Rewriter,
    Rule as Rule,
    rewrite_once as rewrite_once,
    rule as rule,
)
from .rewriting.lowering import (
    Applied as Applied,
    Form as Form,
    Link as Link,
    Lowering as Lowering,
    Selection as Selection,
    Site as Site,
)
from .rewriting.pass_manager import Pass as Pass, rule_pass as rule_pass
from .rewriting.patch import Patch as Patch
from .rewriting.pattern import AnyOf as AnyOf, Const as Const, Op as Op
from .rewriting.surgeon import surgeon_pass as surgeon_pass
from .samples.recording import record_samples as record_samples
from .targets.target import TARGETS as TARGETS, Target as Target
from .verify.comparison import Comparison as Comparison, compare as compare
