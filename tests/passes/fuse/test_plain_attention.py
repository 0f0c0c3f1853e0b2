import numpy as np
import pytest

from tests.choices import assert_untouched, forced
from tests.support import normal, op_counts, ops, parse

PASS = "plain-attention"
LOWEST = float(np.finfo(np.float32).min)
GUARD = "bad = IsNaN(w) g = Where(bad, zero, w)"


def decoder(fill=-np.inf, axis=2, guard=GUARD, outputs=""):
    """Two cached key heads serve four query heads. Only axis 2 repeats each head in place."""
    caches = "".join(
        f"""{x}c = Concat<axis=2>(past_{x}, {x})  {x}u = Unsqueeze({x}c, axis)  {x}e = Expand({x}u, times)
            {x}b = Shape<end=1>({x}c)  {x}t = Shape<start=2>({x}c)  {x}s = Concat<axis=0>({x}b, four, {x}t)
            {x}r = Reshape({x}e, {x}s) """
        for x in "kv"
    )
    return parse(
        f"""(float[B,4,S,8] q, float[B,2,S,8] k, float[B,2,S,8] v, float[B,2,P,8] past_k,
             float[B,2,P,8] past_v, bool[B,1,S,T] mask) => (float[B,4,S,8] y{outputs}) {{
            {caches}  kT = Transpose<perm=[0,1,3,2]>(kr)  a = Mul(q, half)  b = Mul(kT, half)
            p = MatMul(a, b)  bias = Where(mask, zero, fill)  s = Add(p, bias)
            w = Softmax(s)  {guard}  y = MatMul(g, vr) }}""",
        axis=[axis],
        times=[2 if each == axis else 1 for each in range(5)],
        four=[4],
        half=0.5,
        zero=0.0,
        fill=fill,
    )


def step(batch, new, past):
    """A mask with holes, and a first row that sees nothing."""
    mask = normal(batch, 1, new, past + new) > -0.5
    mask[:1, :, 0] = False
    sizes = {"q": (4, new), "k": (2, new), "v": (2, new), "past_k": (2, past), "past_v": (2, past)}
    return {"mask": mask} | {x: normal(batch, *sizes[x], 8, seed=i) for i, x in enumerate(sizes)}


STEPS = [step(2, 5, 0), step(3, 1, 6), step(2, 3, 4), step(1, 1, 0), step(0, 2, 3)]


@pytest.mark.parametrize(("fill", "guards"), [(-np.inf, 1), (LOWEST, 0)])
def test_grouped_keys_are_not_copied(fill, guards):
    counts = op_counts(forced(decoder(fill), "simplify", PASS, feeds=STEPS))
    assert (counts["Expand"], counts["IsNaN"]) == (0, guards)


def test_heads_that_are_tiled_are_no_group():
    assert "Expand" in ops(forced(decoder(axis=1), "simplify", PASS, feeds=STEPS))


def test_weights_that_are_an_output_stay():
    assert_untouched(decoder(outputs=", float[B,4,S,T] w"), PASS)


def test_another_replacement_for_nan_is_no_guard():
    assert_untouched(decoder(guard=GUARD.replace("zero", "half")), PASS)


@pytest.mark.parametrize(("outputs", "scales"), [("", 0), (", float[B,2,5,4] q", 1)])
def test_dynamo_spelling(outputs, scales):
    model = parse(
        f"""(float[B,5,8] x, float[B,2,5,4] k, float[B,2,5,4] v) => (float[B,2,5,4] y{outputs}) {{
            l = MatMul(x, W)  r = Reshape(l, heads)  q = Transpose<perm=[0,2,1,3]>(r)
            f = Reshape(k, flat)  t = Transpose<perm=[0,2,1]>(f)  kT = Reshape(t, back)
            a = Mul(q, half)  b = Mul(kT, half)  s = MatMul(a, b)  w = Softmax(s)  {GUARD}
            y = MatMul(g, v) }}""",
        W=normal(8, 8),
        heads=[-1, 5, 2, 4],
        flat=[-1, 5, 4],
        back=[-1, 2, 4, 5],
        half=0.5,
        zero=0.0,
    )
    counts = op_counts(forced(model, PASS))
    assert (counts["Mul"], counts["Reshape"], counts["IsNaN"]) == (scales, 1, 0)


@pytest.mark.parametrize(("fill", "adds"), [(LOWEST, 1), (-1e4, 0)])
@pytest.mark.parametrize("choices", ["p, fill", "fill, p"])
def test_masked_fill_becomes_a_bias(fill, adds, choices):
    model = parse(
        f"""(float[B,2,3,4] q, float[B,2,4,3] k, bool[B,1,1,3] mask) => (float[B,2,3,3] y) {{
            p = MatMul(q, k)  s = Where(mask, {choices})  y = Softmax(s) }}""",
        fill=fill,
    )
    mask = np.array([[0, 0, 0], [1, 0, 1], [1, 1, 1]], bool).reshape(3, 1, 1, 3)
    feeds = {"q": normal(3, 2, 3, 4), "k": normal(3, 2, 4, 3), "mask": mask}
    assert op_counts(forced(model, PASS, feeds=[feeds]))["Add"] == adds


def test_a_fill_that_hides_a_division_by_zero_stays():
    model = parse(
        """(float[1,2,3,4] q, float[1,2,4,3] k, float[1,1,3,3] distance) => (float[1,2,3,3] y) {
            p = MatMul(q, k)  near = Div(p, distance)  own = Equal(distance, zero)
            s = Where(own, fill, near)  y = Softmax(s) }""",
        zero=0.0,
        fill=-np.inf,
    )
    assert_untouched(model, PASS)


@pytest.mark.parametrize(("fill", "adds"), [(-1e30, 0), (-1e300, 1), (-np.inf, 1)])
def test_a_fully_masked_row_in_float64(fill, adds):
    model = parse(
        """(double[1,2,3,4] q, double[1,2,4,3] k, bool[1,1,3,3] mask) => (double[1,2,3,3] y) {
            p = MatMul(q, k)  s = Where(mask, fill, p)  y = Softmax(s) }""",
        fill=np.float64(fill),
    )
    q, k = (normal(1, 2, *shape).astype(np.float64) * 1e8 for shape in ((3, 4), (4, 3)))
    feeds = {"q": q, "k": k, "mask": np.tri(3, dtype=bool)[None, None]}
    assert op_counts(forced(model, PASS, feeds=[feeds]))["Add"] == adds


@pytest.mark.parametrize(("fill", "wheres"), [("lowest", 1), ("scores", 2)])
def test_layers_share_the_filling_of_a_mask(fill, wheres):
    layers = " ".join(
        f"n{i} = Shape<start=3>(x{i})  m{i} = Slice(mask, first, n{i}, axis)"
        f"  b{i} = Where(m{i}, zero, {'lowest' if fill == 'lowest' else f'x{i}'})  y{i} = Add(x{i}, b{i})"
        for i in range(2)
    )
    model = parse(
        f"""(float[1,2,3,S] x0, float[1,2,3,T] x1, bool[1,1,3,U] mask)
            => (float[1,2,3,S] y0, float[1,2,3,T] y1) {{ {layers} }}""",
        first=[0],
        axis=[3],
        zero=0.0,
        lowest=LOWEST,
    )
    feeds = {"x0": normal(1, 2, 3, 4), "x1": normal(1, 2, 3, 2), "mask": normal(1, 1, 3, 6) > 0}
    assert op_counts(forced(model, PASS, "shared-constants", feeds=[feeds]))["Where"] == wheres


def test_a_slice_with_its_bounds_in_attributes_stays():
    model = parse(
        """(float[1,2,3,4] x, bool[1,1,3,6] mask) => (float[1,2,3,4] y, bool[1,1,3,6] z) {
            m = Slice<starts=[0], ends=[4], axes=[3]>(mask)  b = Where(m, zero, lowest)
            y = Add(x, b)  z = Not(mask) }""",
        9,
        zero=0.0,
        lowest=LOWEST,
    )
    assert_untouched(model, PASS)
