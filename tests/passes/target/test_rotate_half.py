import numpy as np
import pytest

from tests.choices import assert_untouched, forced
from tests.support import normal, ops, parse


def rotation(axis=-1, middle=4, rest="a = Mul(x, cos)  b = Mul(turned, sin)  y = Add(a, b)"):
    return parse(
        f"""(float[B,2,8,8] x) => (float[B,2,8,8] y) {{
            lower = Slice(x, start, middle, axes)  upper = Slice(x, middle, end, axes)
            negated = Neg(upper)  turned = Concat<axis={axis}>(negated, lower)  {rest} }}""",
        start=[0],
        middle=[middle],
        end=[2**63 - 1],
        axes=[axis],
        cos=0.6,
        sin=0.8,
    )


@pytest.mark.parametrize("model", [rotation(), rotation(axis=3), rotation(middle=3)])
def test_one_matmul(model):
    assert ops(forced(model, "rotate-half")) == ["MatMul", "Mul", "Mul", "Add"]


def test_another_axis_is_left_alone():
    assert_untouched(rotation(axis=2), "rotate-half")


def test_an_infinity_outside_a_rotary_embedding_stays_in_its_place():
    x = normal(1, 2, 8, 8)
    x[..., 0] = np.inf
    assert "MatMul" not in ops(forced(rotation(rest="y = Mul(turned, sin)"), "rotate-half", feeds=[{"x": x}]))
