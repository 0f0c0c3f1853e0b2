import numpy as np
import pytest

from fuser import InputError, Options, RunError, files
from fuser.runtime import Runtime
from fuser.samples import Samples
from tests.support import normal, parse


def samples(model, **options):
    return Samples(files.load(model), Options(**options), Runtime(threads=1))


def shapes(feeds):
    return {name: array.shape for name, array in feeds.items()}


def convolution():
    return parse("(float[N, C, H, W] x) => (float[N, 2, H, W] y) { y = Conv(x, w) }", w=normal(2, 3, 1, 1))


@pytest.mark.parametrize("dynamic", [{"dim_value": -1}, {"dim_param": "?"}, {}])
def test_images_get_a_realistic_size_and_a_second_one(dynamic):
    model = convolution()
    for dim in model.graph.input[0].type.tensor_type.shape.dim:
        dim.CopyFrom(type(dim)(**dynamic))
    found = samples(model)
    assert found.describe() == "random inputs (x=1x3x224x224)"
    assert shapes(found.other_sizes[0]) == {"x": (2, 3, 96, 160)}
    np.testing.assert_array_equal(found.feeds[0]["x"], samples(model).feeds[0]["x"])


def test_all_variations_are_tried_in_one_session(monkeypatch):
    found = samples(parse("(float[N] a, float[N] b) => (float[N] y) { y = Add(a, b) }"))
    assert found.exist
    loads, load = [], Runtime.load
    monkeypatch.setattr(Runtime, "load", lambda *given, **named: loads.append(1) or load(*given, **named))
    assert len(found.variations) > len(found.other_sizes) == 1 and len(loads) == 1


def test_the_first_size_that_runs_is_taken():
    model = parse("(float[N, 3, H, W] x) => (float[N, 3, 48, W] y) { y = Add(x, rows) }", rows=normal(48, 1))
    assert shapes(samples(model).feeds[0]) == {"x": (1, 3, 48, 320)}


def test_a_decoder_gets_ids_in_range_and_a_mask_over_cache_and_input():
    model = parse(
        """(int64[b, s] ids, float[b, total] attention_mask, float[b, p, 4] past_key, int64[b] lengths)
        => (float[b, total, 4] y, int64[b] z) {
            flat = Identity(ids)  new = Gather(table, flat)  all = Concat<axis=1>(past_key, new)
            column = Unsqueeze(attention_mask, last)  y = Mul(all, column)  z = Neg(lengths) }""",
        table=normal(7, 4),
        last=[2],
    )
    found = samples(model, shape={"ids": (3, 40)})
    (first,), (second,) = found.feeds, found.other_sizes
    assert shapes(first) == {
        "ids": (3, 40),
        "attention_mask": (3, 72),
        "past_key": (3, 32, 4),
        "lengths": (3,),
    }
    assert set(first["ids"].flat) == set(range(7))
    assert first["lengths"].tolist() == [40] * 3
    assert first["attention_mask"].all() and not second["attention_mask"].all()


def test_inputs_avoid_nan():
    assert (samples(parse("(float[9] x) => (float[9] y) { y = Log(x) }")).feeds[0]["x"] > 0).all()


def test_strings_sequences_and_optionals():
    model = parse(
        """(string[N] s, seq(float[2]) q, optional(float[2]) o) => (string[N] t, float[M] c, bool h)
        { t = Identity(s)  c = ConcatFromSequence<axis=0>(q)  h = OptionalHasElement(o) }"""
    )
    (feeds,) = samples(model).feeds
    assert isinstance(feeds["s"][0], str) and len(feeds["q"]) == 3 and feeds["o"].shape == (2,)


def test_static_and_fixed_models_have_no_second_size():
    assert samples(parse("(float[2] x) => (float[2] y) { y = Neg(x) }")).other_sizes == []
    assert samples(convolution(), fix_shape=True).other_sizes == []


def test_a_second_size_keeps_the_users_settings():
    model = parse("(float[N, 2] x, float[1] gain) => (float[N, 2] y) { y = Mul(x, gain) }")
    (second,) = samples(model, samples={"x": normal(2, 2), "gain": [7.0]}).other_sizes
    assert second["gain"].tolist() == [7] and second["x"].shape == (3, 2)


def test_nothing_runs_until_feeds_are_needed():
    found = Samples(files.load(convolution()), Options(shape={"x": (1, 3, 5, 6)}), runtime=None)
    assert found.shapes == [{"x": (1, 3, 5, 6)}]


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ({"xx": (1,)}, "did you mean 'x'"),
        ({"x": (1, 3)}, "cannot be 1x3"),
        ({"x": (1, 3, 10**6, 10**6)}, "limit"),
    ],
)
def test_a_bad_shape_option(shape, message):
    with pytest.raises(InputError, match=message):
        samples(convolution(), shape=shape)


def test_a_model_that_runs_at_no_size():
    model = parse("(float[N, M] x) => (float[1013] y) { y = Reshape(x, shape) }", shape=[1013])
    with pytest.raises(RunError, match="give --samples or --shape"):
        samples(model).describe()
    with pytest.raises(InputError, match="this --shape"):
        list(samples(model, shape={"x": (2, 2)}).feeds)


def test_sizes_that_are_inputs_are_sane():
    text = "(float[1, 3, 8, 8] x, int64[4] wanted, float[2] image_size) => (float[N, C, H, W] y, float[2] z)"
    (feeds,) = samples(parse(text + "{ y = Resize(x, , , wanted)  z = Neg(image_size) }")).feeds
    assert feeds["wanted"].tolist() == [1, 3, 64, 64] and feeds["image_size"].tolist() == [224, 224]


def test_a_cache_gets_the_head_size_of_its_attention():
    model = parse(
        """(float[B, S, 64] q, float[B, S, 32] k, float[B, 2, P, D] past_key, float[B, 2, P, D] past_value)
        => (float[B, S, 64] y) { y, a, b = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2>
        (q, k, k, past_key, past_value, last, total) }""",
        last=np.int32([32]),
        total=np.int32(33),
    )
    assert samples(model).shapes[0]["past_key"] == (1, 2, 32, 16)
