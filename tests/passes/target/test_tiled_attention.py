import pytest

from tests.choices import assert_untouched, forced
from tests.support import op_counts, parse, random_feeds


def attention(length=601, key_heads=2, scores="s = Div(p, three)"):
    return parse(
        f"""(float[B,2,{length},4] q, float[B,{key_heads},4,{length}] k, float[B,2,{length},3] v)
            => (float[B,2,{length},3] y) {{
            p = MatMul(q, k)  {scores}  w = Softmax(s)  y = MatMul(w, v) }}""",
        three=3.0,
    )


@pytest.mark.parametrize(("option", "tiles"), [("heads", 2), ("blocks", 4)])
def test_tiles(option, tiles):
    model = attention()
    result = forced(model, "tiled-attention", option=option, feeds=[random_feeds(model, 2)])
    assert op_counts(result)["Softmax"] == tiles


@pytest.mark.parametrize(
    "model",
    [attention(16), attention("T"), attention(key_heads=1), attention(scores="s = Add(p, three)")],
    ids=["short", "dynamic", "shared head", "bias"],
)
def test_left_alone(model):
    assert_untouched(model, "tiled-attention")
