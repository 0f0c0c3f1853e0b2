import numpy as np
import pytest

from models.samples import SAMPLES
from tests.choices import forced
from tests.support import normal, op_counts, ops, parse, random_feeds, rewritten

SCALED = "p = MatMul(qh, kh) s = Div(p, three)"
MASKED = "p = MatMul(qh, kh) d = Mul(three, p) s = Add(mask, d)"


def attention(scores=SCALED, mask="1", keys="B,T,2,4", axis=-1, outputs="", guard=""):
    return parse(
        f"""(float[B,S,2,4] q, float[{keys}] k, float[{keys}] v, float[{mask}] mask)
            => (float[B,S,2,4] y{outputs}) {{
            qh = Transpose<perm=[0,2,1,3]>(q)  kh = Transpose<perm=[0,2,3,1]>(k)
            vh = Transpose<perm=[0,2,1,3]>(v)  {scores}
            w = Softmax<axis={axis}>(s)  {guard}  h = MatMul({"g" if guard else "w"}, vh)
            y = Transpose<perm=[0,2,1,3]>(h) }}""",
        three=3.0,
        zero=0.0,
    )


def feeds_for(model):
    """Queries and keys of different lengths."""
    sizes, rng = {"B": 2, "S": 3, "T": 7}, np.random.default_rng(0)
    shapes = {v.name: v.type.tensor_type.shape.dim for v in model.graph.input}
    return {
        name: rng.standard_normal([d.dim_value or sizes[d.dim_param] for d in shape], np.float32)
        for name, shape in shapes.items()
    }


@pytest.mark.parametrize(
    "model",
    [
        attention(),
        attention("s = MatMul(qh, kh)"),
        attention("a = Div(qh, three) b = Mul(kh, three) s = MatMul(a, b)"),
        *(attention(MASKED, mask) for mask in ("B,1,1,T", "B,2,S,T", "1,2,S,T", "S,T", "T")),
    ],
)
def test_fused(model, fused):
    result = fused(model, "attention", feeds=feeds_for(model))
    assert op_counts(result)["MultiHeadAttention"] == 1
    assert not {"Softmax", "MatMul", "Transpose"} & set(ops(result))


@pytest.mark.parametrize("hidden", [-np.inf, np.finfo(np.float32).min])
def test_masks_of_any_depth(hidden, fused):
    model = attention(MASKED, "B,1,1,T")
    feeds = feeds_for(model)
    feeds["mask"][..., 4:] = hidden
    assert "MultiHeadAttention" in ops(fused(model, "attention", feeds=feeds))


@pytest.mark.parametrize(
    "model",
    [
        attention(axis=2),
        attention(keys="B,T,1,4"),
        attention(outputs=", float[B,2,S,T] w"),
        attention("p = MatMul(qh, kh) s = Div(three, p)"),
    ],
    ids=["other axis", "shared head", "weights are an output", "no scale"],
)
def test_left_alone(model, fused):
    assert ops(fused(model, "attention", feeds=feeds_for(model))) == ops(model)


def test_it_is_a_choice_that_is_off_until_timed():
    model = attention()
    assert ops(rewritten(model, "attention", target="cpu", feeds=random_feeds(model))) == ops(model)


def test_the_transformer_sample(fused):
    sample = SAMPLES["transformer"]
    result = fused(sample.build(), "simplify", "attention", feeds=sample.feeds(1)[0])
    assert op_counts(result)["MultiHeadAttention"] == 2


@pytest.mark.parametrize("single", ["k", "v", "mask"])
def test_axes_with_one_name_may_still_broadcast(single, fused):
    model = attention(MASKED, "B,1,S,T")
    feeds = feeds_for(model)
    feeds[single] = feeds[single][:1]
    assert "MultiHeadAttention" in ops(fused(model, "attention", feeds=feeds))


@pytest.mark.parametrize("before", [(), ("plain-attention",)])
def test_a_guarded_row_that_sees_nothing_is_zero(before, fused):
    model = attention(MASKED, "B,1,S,T", guard="bad = IsNaN(w) g = Where(bad, zero, w)")
    feeds = feeds_for(model)
    feeds["mask"][0, 0, 1] = feeds["mask"][1, 0, :, :3] = -np.inf
    assert "MultiHeadAttention" in ops(fused(model, *before, "attention", feeds=feeds))


def test_a_position_bias_and_a_mask(fused):
    model = attention("p = MatMul(qh, kh) b = Add(p, three) s = Add(b, mask)", "B,1,1,T")
    assert "MultiHeadAttention" in ops(fused(model, "attention", feeds=feeds_for(model)))


def test_both_branches_of_a_merged_decoder():
    """The queries are scaled outside the branches. Only one reads the cache, which may be empty."""

    def branch(n, keys):
        return f"""b{n} () => (float[B,S,2,4] y{n}) {{
            k{n} = {keys}  t{n} = Transpose<perm=[0,1,3,2]>(k{n})  p{n} = MatMul(scaled, t{n})
            s{n} = Add(p{n}, mask)  w{n} = Softmax(s{n})  h{n} = MatMul(w{n}, k{n})
            y{n} = Transpose<perm=[0,2,1,3]>(h{n}) }}"""

    model = parse(
        f"""(float[B,2,S,4] q, float[B,2,S,4] k, float[B,2,P,4] past, float[B,1,S,T] mask, bool cached)
            => (float[B,S,2,4] y) {{
            scaled = Div(q, three)
            y = If<then_branch = {branch(1, "Concat<axis=2>(past, k)")},
                   else_branch = {branch(2, "Identity(k)")}>(cached) }}""",
        three=3.0,
    )
    feeds = []
    for cached, past in ((True, 4), (True, 0), (False, 0)):
        mask = np.zeros((2, 1, 3, past + 3), np.float32)
        mask[0, ..., :2] = mask[1, :, 0] = np.finfo(
            np.float32
        ).min  # left padding, and a row that sees nothing
        tensors = {"q": normal(2, 2, 3, 4), "k": normal(2, 2, 3, 4, seed=0), "past": normal(2, 2, past, 4)}
        feeds.append(tensors | {"mask": mask, "cached": np.array(cached)})
    result = forced(model, "plain-attention", "attention", feeds=feeds, target="cpu")
    for each in result.graph.node[-1].attribute:
        assert "MultiHeadAttention" in {node.op_type for node in each.g.node}
