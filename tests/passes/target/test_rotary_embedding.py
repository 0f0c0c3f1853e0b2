import pytest

from tests.choices import assert_untouched, forced
from tests.support import normal, op_counts, parse

PASS = "rotary-embedding"
DOUBLED = "both = Concat<axis=-1>(angles, angles)"


def rotary(doubling=DOUBLED, angles="A,1,L,4", middle=4, turn="Neg(upper)"):
    return parse(
        f"""(float[B,2,S,8] x, float[{angles}] angles) => (float[B,2,S,8] y) {{
            {doubling}  cos = Cos(both)  sin = Sin(both)
            lower = Slice(x, start, middle, axes)  upper = Slice(x, middle, end, axes)
            negated = {turn}  turned = Concat<axis=-1>(negated, lower)
            a = Mul(x, cos)  b = Mul(turned, sin)  y = Add(a, b) }}""",
        start=[0],
        middle=[middle],
        end=[2**63 - 1],
        axes=[-1],
    )


@pytest.mark.parametrize(
    ("x", "angles"),
    [
        ((3, 5), (3, 5)),
        ((3, 5), (1, 5)),
        ((3, 5), (3, 1)),
        ((1, 1), (3, 5)),
        ((0, 5), (1, 5)),
        ((2, 0), (2, 0)),
    ],
    ids=["own angles", "one batch", "one position", "x broadcasts", "empty batch", "no tokens"],
)
def test_fused_however_the_angles_broadcast(x, angles):
    feeds = {"x": normal(x[0], 2, x[1], 8), "angles": normal(angles[0], 1, angles[1], 4)}
    counts = op_counts(forced(rotary(), PASS, feeds=[feeds], target="cpu"))
    assert (counts["RotaryEmbedding"], counts["Neg"]) == (1, 0)


@pytest.mark.parametrize(
    "model",
    [
        rotary("other = Abs(angles) both = Concat<axis=-1>(angles, other)"),
        rotary("both = Identity(angles)", angles="A,1,L,8"),
        rotary(angles="A,2,L,4"),
        rotary(middle=3),
        rotary(turn="Abs(upper)"),
    ],
    ids=["unequal halves", "unknown halves", "angles by head", "uneven cut", "no turn"],
)
def test_left_alone(model):
    assert_untouched(model, PASS, target="cpu")
