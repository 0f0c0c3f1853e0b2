import pytest

from tests.choices import assert_untouched, forced
from tests.support import ops, parse


def rotation(axis=-1, middle=4):
    return parse(
        f"""(float[B,2,8,8] x) => (float[B,2,8,8] y) {{
            lower = Slice(x, start, middle, axes)  upper = Slice(x, middle, end, axes)
            negated = Neg(upper)  y = Concat<axis={axis}>(negated, lower) }}""",
        start=[0],
        middle=[middle],
        end=[2**63 - 1],
        axes=[axis],
    )


@pytest.mark.parametrize("model", [rotation(), rotation(axis=3), rotation(middle=3)])
def test_one_matmul(model):
    assert ops(forced(model, "rotate-half")) == ["MatMul"]


def test_another_axis_is_left_alone():
    assert_untouched(rotation(axis=2), "rotate-half")
