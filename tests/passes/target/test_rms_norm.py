import onnx
import onnxruntime as ort
import pytest

from tests.choices import assert_untouched, forced
from tests.support import normal, ops, parse

INVERSE = "i = Div(one, r) y = Mul(x, i)"


def rms_norm(ending, axis=-1):
    return parse(
        f"""(float[B,S,8] x) => (float[B,S,8] y) {{
            p = Pow(x, two)  m = ReduceMean<axes=[{axis}]>(p)  e = Add(m, epsilon)
            r = Sqrt(e)  {ending} }}""",
        one=1.0,
        two=2.0,
        epsilon=1e-2,
        scale=normal(8),
    )


@pytest.mark.parametrize(
    "ending", [INVERSE, "y = Div(x, r)", "i = Reciprocal(r) n = Mul(x, i) y = Mul(scale, n)"]
)
def test_onnxruntime_fuses_the_result(ending, tmp_path):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "loaded.onnx")
    ort.InferenceSession(forced(rms_norm(ending), "rms-norm").SerializeToString(), options)
    assert ops(onnx.load(options.optimized_model_filepath)) == ["SimplifiedLayerNormalization"]


@pytest.mark.parametrize("model", [rms_norm(INVERSE, axis=1), rms_norm("n = Div(x, r) y = Mul(n, scale)")])
def test_left_alone(model):
    assert_untouched(model, "rms-norm")
