"""A plan belongs to its model, lifts no guard and overrides no option."""

import json

import pytest

import fuser
from tests.support import normal, op_counts, parse

SAMPLES = [{"x": normal(4, 32, seed=seed)} for seed in range(8)]


def network(seed=0):
    return parse(
        """(float[N, 32] x) => (float[N, 32] y) { h = MatMul(x, w)  e = Exp(h)  t = Tanh(e)
        y = MatMul(t, v) }""",
        w=normal(32, 32, seed=seed) / 8,
        v=normal(32, 32, seed=seed + 1),
    )


def optimize(model, **options):
    return fuser.optimize(model, **{"samples": SAMPLES, "tune": False, **options})


def kept(result):
    return set(result.report.passes["float-to-half"].details["kept_in_fp32"])


@pytest.fixture
def plan(tmp_path):
    return tmp_path / "plan.json"


def test_it_fits_a_retrained_model_and_no_other(plan):
    optimize(network(), report=plan)
    assert optimize(network(seed=5), plan=plan).report.verification.verified
    (other := network()).graph.node[1].op_type = "Sin"
    with pytest.raises(fuser.InputError, match="another model"):
        optimize(other, plan=plan)


def test_an_edited_plan_lifts_no_guard(plan):
    first = optimize(network(), precision="fp16", report=plan)
    stored = json.loads(plan.read_text())
    stored["decisions"]["float-to-half"]["chosen"] |= {"forms": {"e": "half"}, "others": "first"}
    plan.write_text(json.dumps(stored))
    assert "e" in kept(optimize(network(), plan=plan)) == kept(first)


@pytest.mark.parametrize("options", [{"block_nodes": "y"}, {"tolerance": 1e-9}])
def test_options_outrank_the_plan(plan, options):
    optimize(network(), precision="int8", tolerance=1, report=plan)
    assert op_counts(optimize(network(), plan=plan).model)["MatMulInteger"] == 2
    assert op_counts(optimize(network(), plan=plan, **options).model)["MatMulInteger"] < 2


def test_a_calibrated_plan_asks_for_its_samples(plan):
    model = parse(
        "(float[1, 16, 4, 4] x) => (float[1, 8] y) { c = Conv(x, k)  f = Flatten(c)  y = MatMul(f, w) }",
        k=normal(16, 16, 3, 3),
        w=normal(64, 8),
    )
    optimize(model, samples={"x": normal(1, 16, 4, 4)}, precision="int8", tolerance=1, report=plan)
    with pytest.raises(fuser.InputError, match="--samples"):
        optimize(model, samples=None, plan=plan)


def test_samples_outrank_a_plan_that_had_none(plan):
    optimize(network(), precision="int8", samples=None, report=plan)
    assert optimize(network(), plan=plan).report.decisions["int8"].chosen["calibrated"]


def test_a_named_metric_outranks_a_plan_that_had_a_function(plan):
    first = optimize(network(), precision="int8", metric=lambda *_: 1.0, tolerance=0.5, report=plan)
    assert not op_counts(first.model)["MatMulInteger"]
    assert op_counts(optimize(network(), plan=plan, metric="cosine").model)["MatMulInteger"]
