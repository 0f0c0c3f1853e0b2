import numpy as np
import onnx
import pytest
from onnx import helper

import fuser
from fuser import InputError
from tests.support import assert_same_answers, normal, ops, parse, random_feeds, rewritten, run

CONSTANTS = {
    "grow": [1, 1, 1.7, 2.5],
    "shrink": [1, 1, 0.6, 0.7],
    "twice": [1.0, 1.0, 2.0, 2.0],
    "none": np.float32([]),
    "four": normal(4) ** 2,
    "w": normal(4, 4, 3, 3),
    "grid": normal(2, 3, 3, 2),
    "rois": np.float32([[0.5, 1, 4, 4]]),
    "first": [0],
    "last": [-1],
    "places": np.ones((1, 1, 1, 1), np.int64),
    "news": normal(1, 1, 1, 1),
}


def model_of(body, opset):
    used = {name: numbers for name, numbers in CONSTANTS.items() if name in body}
    model = parse(f"(float[2, 4, H, W] x) => (float[] y) {{ {body} }}", opset, **used)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    return model


def converted(model, opset):
    return fuser.optimize(model, passes=[], opset=opset, tune=False, verify=False).model


@pytest.mark.parametrize("target", [11, 13, 18, 22])
@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (9, 'y = Pad<mode="edge", pads=[0, 0, 1, 1, 0, 0, 1, 1], value=1.0>(x)'),
        (7, 'y = Upsample<scales = [1.0, 1.0, 2.0, 2.0], mode = "linear">(x)'),
        (7, "y = Upsample<scales = [1.0, 1.0, 1.7, 2.5]>(x)"),
        (9, 'y = Upsample<mode = "linear">(x, grow)'),
        (9, "y = Upsample(x, grow)"),
        (10, "y = Resize(x, grow)"),
        (10, 'y = Resize<mode = "linear">(x, grow)'),
        (10, 'y = Resize<mode = "linear">(x, shrink)'),
        (11, 'y = Resize<mode = "cubic">(x, none, grow)'),
        *(
            (9, f"y = {op}{axis}(x)")
            for op in ("Softmax", "LogSoftmax", "Hardmax")
            for axis in ("", "<axis=3>")
        ),
        (11, "y = Softmax<axis = -2>(x)"),
        (7, "y = BatchNormalization<spatial = 1>(x, four, four, four, four)"),
        (9, "y = Clip<min = 0.0>(x)"),
        (9, "y = Pad<pads = [0, 0, 1, 2, 0, 0, 3, 0], value = 1.5>(x)"),
        (9, 'y = Pad<pads = [0, 0, 1, 2, 0, 0, 3, 0], mode = "reflect">(x)'),
        (9, "y = Slice<starts = [1], ends = [3], axes = [2]>(x)"),
        (9, "y, i = TopK<k = 2>(x)"),
        (9, "y = Dropout<ratio = 0.3>(x)"),
        (9, "y = Scatter(x, places, news)"),
        (9, "a, b = Split<axis = 1>(x)  y = Sub(a, b)"),
        (9, "a, b = Split<axis = 1, split = [1, 3]>(x)  y = Sub(a, b)"),
        (9, "u = Unsqueeze<axes = [0, 3]>(x)  y = Squeeze<axes = [3]>(u)"),
        (9, "s = ReduceSum<axes = [1]>(x)  m = ReduceMean<axes = [2], keepdims = 0>(s)  y = ReduceMax(m)"),
        (9, "c = Conv(x, w)  y = AveragePool<kernel_shape = [2, 2], pads = [1, 1, 1, 1]>(c)"),
        (16, 'y = GridSample<mode = "bicubic">(x, grid)'),
        (17, "s = ReduceSum(x, last)  y = DFT(s)"),
    ],
)
def test_a_converted_operator_keeps_its_answers(opset, body, target):
    model = model_of(body, opset)
    result = converted(model, max(opset, target))
    assert result.opset_import[0].version == max(opset, target)
    for size in (5, 8):
        assert_same_answers(model, result, random_feeds(model, size))


@pytest.mark.parametrize(
    ("opset", "body", "target", "cause"),
    [
        (10, "y = Resize(x, shrink)", 11, "would change its meaning"),
        (6, "y = PRelu(x, four)", 7, "would change its meaning"),
        (
            11,
            'y = Resize<coordinate_transformation_mode = "tf_half_pixel_for_nn">(x, none, twice)',
            13,
            "tf_half",
        ),
        (10, "y = RoiAlign(x, rois, first)", 22, "onnxruntime has no RoiAlign"),
    ],
)
def test_what_a_newer_opset_cannot_say_is_refused(opset, body, target, cause):
    with pytest.raises(InputError, match=cause):
        converted(model_of(body, opset), target)


@pytest.mark.parametrize(
    "body",
    [
        "y = ReduceMean(x, last)",
        "y = Softmax(x)",
        "y = Softmax<axis = 1>(x)",
        "y = LogSoftmax<axis = 1>(x)",
        "y = Hardmax<axis = 1>(x)",
        "y = Hardmax(x)",
        "y = Unsqueeze(x, first)",
        "y = Resize(x, , grow)",
        "c = Constant<value_float = 2.0>()  y = Mul(x, c)",
        "a, y = Split<axis = 2, num_outputs = 2>(x)",
        "y = HardSwish(x)",
    ],
)
@pytest.mark.parametrize("target", [11, 13, 17])
def test_an_older_opset_is_right_or_refused(body, target):
    model = model_of(body, 18)
    try:
        result = converted(model, target)
    except InputError as error:
        assert f"from opset 18 to {target}" in str(error)
        assert target < 17 or "Split" in body
    else:
        assert_same_answers(model, result, random_feeds(model))


def test_everything_else_survives_a_conversion():
    model = parse(
        """(bool c, float[2, 64] x) => (float[2] y) {
            p = MatMul(x, w)  t = mine.F(p)
            y = If(c) <then_branch = a () => (float[2] u) { u = ReduceSum<axes = [1], keepdims = 0>(t) },
                       else_branch = b () => (float[2] v) { v = ReduceMax<axes = [1], keepdims = 0>(t) }>
        }""",
        11,
        w=normal(64, 64),
    )
    body = [helper.make_node("Softmax", ["a"], ["b"], axis=0)]
    model.functions.append(helper.make_function("mine", "F", ["a"], ["b"], body, model.opset_import))
    model.opset_import.append(helper.make_opsetid("mine", 1))

    def holders(model):
        branch = model.graph.node[-1].attribute[0].g
        return [
            model,
            model.graph,
            model.graph.node[0],
            model.graph.input[1],
            branch.node[-1],
            branch.output[0],
        ]

    for holder in holders(model):
        holder.doc_string = "doc"
        holder.metadata_props.add(key="k", value="v")
    result = fuser.optimize(model, passes=[], opset=21, tune=False, strict=True).model
    onnx.checker.check_model(result, full_check=True)
    assert [(each.doc_string, len(each.metadata_props)) for each in holders(result)] == [("doc", 1)] * 6
    for flag in (True, False):
        assert_same_answers(model, result, {"c": np.array(flag), "x": normal(2, 64)})


@pytest.mark.parametrize(("opset", "cause"), [(6, "between"), (999, "between"), (13, "HardSwish")])
def test_an_impossible_opset_is_refused(opset, cause):
    with pytest.raises(InputError, match=cause):
        fuser.optimize(model_of("y = HardSwish(x)", 14), opset=opset)


def test_legacy_broadcasting_is_converted_before_any_pass_reads_it():
    text = """(float[1, 4, 4, 4] x) => (float[1, 4, 4, 4] y)
        { c = Conv(x, w)  y = Add<broadcast = 1, axis = 1>(c, b) }"""
    w, b, x = normal(4, 4, 1, 1), normal(4), normal(1, 4, 4, 4)
    result = fuser.optimize(parse(text, 6, w=w, b=b), tune=False)
    assert "rose from 6 to 7" in result.report.notes[0]
    assert ops(result.model) == ["Conv"]
    want = np.einsum("oi,nihw->nohw", w[..., 0, 0], x) + b[:, None, None]
    np.testing.assert_allclose(run(result.model, {"x": x})[0], want, atol=1e-5)


@pytest.mark.parametrize(
    ("old", "new", "text", "cause"),
    [
        (
            18,
            21,
            "(float[1, 4, 3] x) => (float[1, 4, 3] y) { y = GroupNormalization<num_groups=2>(x, k, k) }",
            "GroupN",
        ),
        (10, 13, "(float[2] x) => (float[2] y, bool[2] mask) { y, mask = Dropout(x) }", "Dropout"),
        (8, 7, "(float[N, 2] x) => (float[N, 2] y) { y = Sum(x, k) }", "Sum"),
        (12, 11, "(double[2] x) => (double[2] y) { y = Clip(x) }", "Clip"),
    ],
)
def test_what_would_change_its_meaning_is_refused(old, new, text, cause):
    with pytest.raises(fuser.InputError, match=cause):
        fuser.optimize(parse(text, old, k=normal(2)), opset=new, verify=False, tune=False)


@pytest.mark.parametrize("shape", [(2, 4, 5, 6), (2, 4, 0, 6), (0, 4, 1, 6), (2, 4, 3, 0)])
def test_an_old_softmax_takes_empty_tensors(shape):
    model = parse("(float[N, 4, K, W] x) => (float[N, 4, K, W] y) { y = Softmax<axis=1>(x) }", 11)
    rewritten(model, opset=13, feeds={"x": normal(*shape)})


@pytest.mark.parametrize("opset", [9, 11])
def test_an_old_softmax_needs_no_known_rank(opset):
    text = "(float[24] x, int64[R] shape) => (float[24] y) { r = Reshape(x, shape)  s = Softmax<axis=1>(r)"
    model = parse(text + " y = Reshape(s, flat) }", opset, flat=[24])
    rewritten(model, opset=13, feeds={"x": normal(24), "shape": np.array([2, 3, 4])})


def test_signed_activations_load_in_opset_21():
    model = parse(
        """(float[1, 4, 6] x) => (float[1, 6, 4] y) { q = QuantizeLinear(x, s, z)
        d = DequantizeLinear(q, s, z)
        g = Sigmoid(d)  r = QuantizeLinear(g, s, z)  e = DequantizeLinear(r, s, z)
        y = Transpose<perm=[0, 2, 1]>(e) }""",
        13,
        s=0.05,
        z=np.int8(-3),
    )
    assert fuser.optimize(model, opset=21, tune=False, strict=True).report.verification.verified
