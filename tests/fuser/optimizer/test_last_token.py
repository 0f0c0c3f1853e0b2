import numpy as np
import onnx
import pytest

import fuser
from tests.encoders import VOCABULARY, WIDTH, encoder, masked_feeds
from tests.support import normal, ops, parse, run

FEEDS = [masked_feeds([[0, 1, 1, 1], [1, 1, 1, 1]]), masked_feeds([[1]])]
SETTINGS = {"samples": FEEDS, "threads": 1}


def decoder():
    outputs = f"float[B, S, {VOCABULARY}] logits, float[B, H, S, D] vt2"
    return encoder("logits = MatMul(last, head_weights)", outputs, head_weights=normal(WIDTH, VOCABULARY))


def last_token(model, **options):
    return fuser.optimize(model, last_token=True, **{"tune": False, "strict": True, "threads": 1} | options)


def test_logits_are_the_last_positions_and_caches_stay():
    model = decoder()
    result = last_token(model, samples=FEEDS)
    assert result.report.verification.verified
    assert result.report.passes["select-rows"].rewrites
    onnx.checker.check_model(result.model, full_check=True)
    declared = result.model.graph.output[0].type.tensor_type.shape.dim
    assert [each.dim_param or each.dim_value for each in declared] == ["B", 1, VOCABULARY]
    for feeds in FEEDS:
        (logits, cache), (last, same_cache) = run(model, feeds), run(result.model, feeds)
        np.testing.assert_allclose(last, logits[:, -1:], atol=1e-5)
        np.testing.assert_allclose(same_cache, cache, atol=1e-5)


def test_it_is_timed():
    assert last_token(decoder(), samples=FEEDS, tune=True).report.latency


def test_a_plan_replays_it(tmp_path):
    first = last_token(decoder(), samples=FEEDS, report=tmp_path / "plan.json")
    assert fuser.optimize(decoder(), plan=tmp_path / "plan.json", tune=False, **SETTINGS).model == first.model


def test_compare_judges_by_the_last_position():
    result = last_token(decoder(), samples=FEEDS).model
    assert fuser.compare(decoder(), result, timed=False, **SETTINGS).passed
    head = "all = MatMul(last, head_weights)  logits = Slice(all, axis0, axis1, axis1)"
    outputs = f"float[B, 1, {VOCABULARY}] logits, float[B, H, S, D] vt2"
    first_token = encoder(head, outputs, head_weights=normal(WIDTH, VOCABULARY))
    assert not fuser.compare(decoder(), first_token, timed=False, **SETTINGS).passed


def test_it_reaches_into_the_branches_of_a_merged_decoder():
    model = parse(
        """(int64[B, S] ids, bool cached) => (float[B, S, 20] logits) {
            x = Gather(table, ids)
            logits = If(cached) <
                then_branch = a () => (float[B, S, 20] p) { p = MatMul(x, w) },
                else_branch = b () => (float[B, S, 20] q) { r = Relu(x)  q = MatMul(r, w) }> }""",
        table=normal(20, 4),
        w=normal(4, 20, seed=1),
    )
    result = last_token(model)
    assert result.report.passes["select-rows"].rewrites == 2 and "Slice" not in ops(result.model)
    feeds = {"ids": FEEDS[0]["ids"], "cached": np.array(False)}
    np.testing.assert_allclose(run(result.model, feeds)[0], run(model, feeds)[0][:, -1:], atol=1e-5)


def test_logits_that_are_listed_twice_keep_their_name():
    model = decoder()
    model.graph.output.append(model.graph.output[0])
    result = last_token(model, samples=FEEDS).model
    assert [each.name for each in result.graph.output] == ["logits", "vt2", "logits"]
    np.testing.assert_allclose(run(result, FEEDS[0])[2], run(model, FEEDS[0])[2][:, -1:], atol=1e-5)


def test_another_kind_of_model_is_refused():
    with pytest.raises(fuser.InputError, match="--last-token needs a language model"):
        last_token(encoder())
