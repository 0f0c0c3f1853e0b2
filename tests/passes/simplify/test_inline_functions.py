import onnx
import pytest

from tests.support import ops, rewritten

FUNCTIONS = """
<domain: "local", opset_import: ["": 17]>
Leak <slope: float = 0.5> (a) => (b) { t = Neg(a)  b = LeakyRelu<alpha: float = @slope>(t) }
<domain: "local", opset_import: ["": 17, "local": 1]>
Twice (a) => (b) { t = local.Leak<slope=0.1>(a)  b = local.Leak(t) }
<domain: "local", opset_import: ["": 17]>
Limit (a, low) => (b, c) { b = Clip(a, low)  c = Abs(a) }
"""


def model(nodes):
    header = '<ir_version: 10, opset_import: ["": 17, "local": 1]> test (float[N, 3] x) => (float[N, 3] y)'
    return onnx.parser.parse_model(f"{header} {{ {nodes} }} {FUNCTIONS}")


@pytest.mark.parametrize(
    ("nodes", "wanted"),
    [
        ("y = local.Leak<slope=0.2>(x)", "Neg LeakyRelu"),
        ("t = local.Leak(x)  y = Add(t, x)", "Neg LeakyRelu Add"),
        ("y = local.Twice(x)", "Neg LeakyRelu Neg LeakyRelu"),
        ("p, q = local.Limit(x)  y = Sub(p, q)", "Clip Abs Sub"),
    ],
    ids=["an attribute", "a default", "nested calls", "an absent input"],
)
def test_a_call_becomes_the_body(nodes, wanted):
    result = rewritten(model(nodes), "inline-functions")
    assert ops(result) == wanted.split() and not result.functions


def test_the_default_pipeline_sees_inside_a_function():
    assert ops(rewritten(model("p, q = local.Limit(x)  y = Relu(q)"))) == ["Abs", "Relu"]
