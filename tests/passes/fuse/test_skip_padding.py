import numpy as np
import onnx
import pytest
from fuser.passes.fuse import skip_padding

import fuser
from tests.choices import assert_untouched, forced
from tests.encoders import ADDITIVE, FIRST_TOKEN, WIDTH, encoder, masked_feeds
from tests.support import assert_same_answers, op_counts, run

PADDED = masked_feeds([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1], [1, 0, 0, 0, 0]])
FEEDS = [
    PADDED,
    masked_feeds([[0, 0, 1, 1, 1], [0, 0, 0, 0, 1]]),  # on the left, which masks the first token
    masked_feeds([[1, 0, 1, 0, 1], [0, 1, 0, 1, 0]]),
    masked_feeds([[0, 0, 0, 0], [1, 1, 0, 0], [0, 0, 0, 0]]),
    masked_feeds([[1, 2, 0, 1], [-1, 0, 0, -1], [1, 1, -3, 1]]),
    masked_feeds([[1, 1, 1]]),
    masked_feeds([[0]]),
    masked_feeds(np.ones((0, 4))),
]
BROADCAST_FEEDS = [
    masked_feeds([[1, 1, 0, 0]], shape=(3, 4)),
    masked_feeds([[1, 1, 0, 0], [0, 1, 1, 0]], shape=(1, 4)),
    masked_feeds([[1], [0]], shape=(2, 4)),
]
MEAN_POOLING = """column = Unsqueeze(mask, axis2)
    size = Shape(last)
    spread = Expand(column, size)
    factor = Cast<to = 1>(spread)
    counted = Mul(last, factor)
    y = ReduceSum<keepdims = 0>(counted, axis1)"""
COMPUTED_MERGE = """batch# = Shape<end = 1>(x@)
    target# = Concat<axis = 0>(batch#, rest)
    merged# = Reshape(tokens#, target#)"""
CONDITION = "wide = Unsqueeze(mask, middle)  hide = Equal(wide, zero)  show = Not(hide)"
SQUARE = "size = Shape<start = 1>(ids)  square = Concat<axis = 0>(size, size)"
CAUSAL = f"{SQUARE}  full = Expand(silence, square)  future = Trilu(full, one)"
SECOND_MASKS = {
    "constant": "full = Expand(silence, square)  future = Trilu(full, one)",
    "attribute": "full = ConstantOfShape<value = float[1] {-1e9}>(square)  future = Trilu(full, one)",
    "logarithm": "full = Expand(unit, square)  past = Trilu<upper = 0>(full)  future = Log(past)",
    "product": "full = Expand(mild, square)  part = Trilu(full, one)  future = Mul(part, large)",
}

FIRES = {
    "first token": {},
    "last token": {"head": "y = Gather<axis = 1>(last, minus_one)"},
    "some tokens": {
        "head": "y = Slice(last, axis1, four, axis1)",
        "outputs": "float[N, T, C] y",
        "four": [4],
    },
    "mean pooling": {"head": MEAN_POOLING},
    "smaller constant": {"silence": -1e9},
    "filled where true": {"mask": CONDITION, "masking": "masked# = Where(hide, silence, scores#)"},
    "filled where false": {"mask": CONDITION, "masking": "masked# = Where(show, scores#, silence)"},
    "infinity, guarded": {
        "mask": f"{CONDITION}  bias = Where(hide, silence, nothing)",
        "silence": -np.inf,
        "guard": "nan# = IsNaN(p#)  weights# = Where(nan#, nothing, p#)",
    },
    "causal too": {
        "mask": f"{CONDITION} {CAUSAL}  bias = Where(hide, silence, future)",
        "head": "y = Gather<axis = 1>(last, minus_one)",
        "one": 1,
    },
    "scaled, with a bias for the distance": {
        "mask": f"""{ADDITIVE}  length = Shape(ids)  end = Gather(length, one)  places = Range(zero, end, one)
            column = Unsqueeze(places, axis1)  apart = Sub(column, places)  far = Cast<to = 1>(apart)
            slope = Mul(far, gentle)""",
        "masking": "low# = Div(scores#, gentle)  near# = Add(low#, slope)  masked# = Add(near#, bias)",
        "one": 1,
        "gentle": -0.5,
    },
    "gated": {
        "activation": """twice# = Concat<axis = 2>(biased#, up#)
            left#, right# = Split<axis = -1>(twice#)
            active# = Mul(left#, right#)"""
    },
}
STAYS = {
    "all rows are an output": {"head": "y = Identity(last)", "outputs": "float[N, T, C] y"},
    "an inner layer is an output": {"outputs": "float[N, C] y, float[N, T, C] x1"},
    "a mean over all rows": {"head": "y = ReduceMean<axes = [1], keepdims = 0>(last)"},
    "a mild mask": {"silence": -5.0},
    "a mask that large scores overcome": {"silence": -1e4},
    "no mask": {"masking": "masked# = Identity(scores#)"},
    "tokens are mixed": {"activation": "active# = CumSum(biased#, one)", "one": 1},
    "a norm over tokens": {"activation": "active# = Softmax<axis = 1>(biased#)"},
    "sequences are mixed": {"activation": "active# = Softmax<axis = 0>(biased#)"},
    "masked keys get a weight": {"guard": "weights# = Add(p#, unit)"},
}


@pytest.fixture
def any_size(monkeypatch):
    monkeypatch.setattr(skip_padding, "_FEWEST_WEIGHTS", 0)
    monkeypatch.setattr(skip_padding, "_PRODUCTS_PER_COPY", 0)


def rows_in_dense_layers(model, feeds):
    weights = {tensor.name for tensor in model.graph.initializer}
    dense = [node for node in model.graph.node if node.op_type == "MatMul" and node.input[1] in weights]
    probe = onnx.ModelProto.FromString(model.SerializeToString())
    del probe.graph.output[:]
    probe.graph.output.extend(onnx.ValueInfoProto(name=node.output[0]) for node in dense)
    return {each.size // WIDTH for each in run(probe, feeds)}


@pytest.mark.parametrize("case", FIRES)
def test_answers_stay_for_every_mask(any_size, case):
    result = forced(encoder(**FIRES[case]), "skip-padding", feeds=FEEDS + BROADCAST_FEEDS)
    assert op_counts(result)["NonZero"] == 1
    assert max(rows_in_dense_layers(result, PADDED)) < PADDED["mask"].size


@pytest.mark.parametrize("case", STAYS)
def test_stays_where_padded_rows_count(any_size, case):
    assert_untouched(encoder(**STAYS[case]), "skip-padding")


@pytest.mark.parametrize("case", SECOND_MASKS)
def test_stays_where_a_second_mask_may_bring_masked_keys_back(any_size, case):
    """The third token sees only padding, so it attends to that."""
    model = encoder(
        "y = Gather<axis = 1>(last, two)",
        mask=f"{ADDITIVE} {SQUARE} {SECOND_MASKS[case]}",
        masking="causal# = Add(scores#, future)  masked# = Add(causal#, bias)",
        **{"one": 1, "two": 2, "silence": -1e9, "mild": -1e4, "large": 1e5},
    )
    assert "NonZero" not in op_counts(forced(model, "skip-padding", feeds=[masked_feeds([[0, 0, 0, 1, 1]])]))


def test_layers_see_only_the_live_tokens(any_size):
    result = forced(encoder(), "simplify", "select-rows", "skip-padding", feeds=FEEDS + BROADCAST_FEEDS)
    assert rows_in_dense_layers(result, PADDED) == {PADDED["mask"].sum(), len(PADDED["mask"])}


def test_each_layer_may_have_its_own_mask(any_size):
    mask = f"{ADDITIVE}  bias1 = Identity(bias)  bias2 = Mul(kept, silence)"
    model = encoder(mask=mask, masking="masked# = Add(scores#, bias#)")
    assert op_counts(forced(model, "skip-padding", feeds=FEEDS))["NonZero"] == 1


def test_nan_stays_in_its_sequence(any_size):
    mask = f"{CONDITION}  bias = Where(hide, silence, nothing)"
    model = encoder(**FIRES["last token"], mask=mask, silence=-np.inf)
    feeds = masked_feeds([[0, 0, 0], [0, 1, 1]])
    assert op_counts(forced(model, "skip-padding", feeds=[feeds]))["NonZero"] == 1


@pytest.mark.parametrize("source", ["x@", "q#"])
def test_heads_merged_by_a_computed_batch_size(any_size, source):
    model = encoder(merge=COMPUTED_MERGE.replace("x@", source), rest=[-1, WIDTH])
    result = forced(model, "skip-padding", feeds=FEEDS[:-1])
    assert rows_in_dense_layers(result, PADDED) == {PADDED["mask"].sum()}


@pytest.mark.parametrize("name", ["select-rows", "skip-padding"])
def test_one_layer_may_fold_the_batch_of_the_mask_into_one_token(any_size, name):
    model = encoder(merge=COMPUTED_MERGE, rest=[-1, WIDTH], layers=1)
    forced(model, name, feeds=[PADDED, masked_feeds([[1], [0], [1]], shape=(1, 1))])


@pytest.mark.parametrize(
    ("early", "output"),
    [("z = Gather<axis = 1>(q1, zero)", "float[A, D] z"), ("z = Shape(q1)", "int64[3] z")],
)
def test_results_from_before_attention_keep_their_batch(any_size, early, output):
    model = encoder(f"{FIRST_TOKEN}  {early}", f"float[N, C] y, {output}")
    forced(model, "skip-padding", feeds=BROADCAST_FEEDS)


def test_results_from_before_attention_keep_their_tokens(any_size):
    """A mask along the queries broadcasts a single token."""
    model = encoder(f"{FIRST_TOKEN}  z = Shape<start = 1>(q1)", "float[N, C] y, int64[2] z", middle=[1, 3])
    forced(model, "skip-padding", feeds=[masked_feeds([[1, 0, 1], [1, 1, 0]], shape=(2, 1))])


@pytest.mark.parametrize("case", FIRES)
@pytest.mark.parametrize("merge", [{}, {"merge": COMPUTED_MERGE, "rest": [-1, WIDTH]}])
def test_follows_the_other_passes(any_size, case, merge):
    passes = "simplify", "plain-attention", "select-rows", "skip-padding"
    result = forced(encoder(**FIRES[case], **merge, layers=3), *passes, feeds=FEEDS[:-1])
    rows = rows_in_dense_layers(result, PADDED)
    assert max(rows) < PADDED["mask"].size
    assert len(rows) == (1 if case == "mean pooling" else 2)


def test_layers_keep_their_names(any_size):
    model = encoder()
    for node in model.graph.node:
        node.name = f"/{node.output[0]}"
    result = forced(model, "select-rows", "skip-padding", feeds=[PADDED])
    names = [sorted(n.name for n in each.graph.node if n.op_type == "MatMul") for each in (model, result)]
    assert names[0] == names[1]


def test_small_layers_are_left_alone():
    assert_untouched(encoder(), "skip-padding")


@pytest.mark.parametrize("target", ["onnx", "cpu"])
def test_changed_tensors_get_new_names(any_size, target):
    model = encoder(layers=3)
    result = fuser.optimize(model, target=target, tune=False, strict=True, samples=FEEDS[:3], threads=1)
    assert result.report.passes["skip-padding"].rewrites == 1
    assert not {"q1", "p1", "x1"} & {name for node in result.model.graph.node for name in node.output}
    for feeds in FEEDS:
        assert_same_answers(model, result.model, feeds)


@pytest.mark.parametrize("options", [{"fix_shape": True}, {"opset": 21}, {"precision": "fp16"}])
def test_goes_with_other_options(any_size, options):
    report = fuser.optimize(encoder(), tune=False, strict=True, samples=PADDED, threads=1, **options).report
    assert report.passes["skip-padding"].rewrites == 1
