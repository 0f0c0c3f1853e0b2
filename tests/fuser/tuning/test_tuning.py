"""The tuner and the job around it, on a clock that charges each model by its operators."""

from collections import Counter

import pytest

import fuser
from fuser import KEEP, Op, rule, rule_pass
from fuser.graph.queries import walk
from fuser.runtime import Runtime, Session, timing
from tests.support import normal, op_counts, parse

CHAIN = " ".join(f"c{i} = Conv(t{i}, w) t{i + 1} = Relu(c{i})" for i in range(6))
MODEL = parse(f"(float[N, 4, H, W] t0) => (float[N, 4, H, W] t6) {{ {CHAIN} }}", w=normal(4, 4, 1, 1))
SAMPLES = {"t0": normal(1, 4, 6, 6)}


def respelling(default=KEEP, asks=True):
    @rule(Op("Relu", "x"))
    def respell(patch, x):
        if asks and patch.choose("max", "clip", default=default) == "clip":
            return patch.op("Clip", x, min=0.0)
        return patch.op("Max", x, 0.0)

    return rule_pass("respell", "fuse", "", [respell])


@pytest.fixture
def costs(monkeypatch):
    """Set `costs.of` to a function from a model's operator counts to its milliseconds."""
    load = Runtime.load

    class Costs:
        loads = 0

    def counting_load(self, model, **settings):
        session = load(self, model, **settings)
        session.counts = Counter(node.op_type for node in walk(model.graph))
        Costs.loads += 1
        return session

    monkeypatch.setattr(Runtime, "load", counting_load)
    monkeypatch.setattr(
        Session, "time_in_turns", lambda runs, rounds: [[Costs.of(each.counts) for each, _ in runs]] * rounds
    )
    return Costs


def priced(**prices):
    return lambda counts: sum(prices.get(op_type, 1) * count for op_type, count in counts.items())


def optimize(each, **options):
    return fuser.optimize(MODEL, passes=[each], samples=SAMPLES, **options)


def test_the_fastest_option_wins_and_is_reported(costs):
    costs.of = priced(Max=0.7, Clip=0.5)
    result = optimize(respelling())
    assert op_counts(result.model) == {"Conv": 6, "Clip": 6}
    for decision in result.report.decisions.values():
        assert min(decision.milliseconds, key=decision.milliseconds.get) == decision.chosen == "clip"
    assert result.report.latency.speedup == pytest.approx(12 / 9)


@pytest.mark.parametrize("default", [KEEP, "max"])
def test_a_gain_inside_the_noise_keeps_the_default(costs, default):
    costs.of = priced(Clip=0.995)
    assert {each.chosen for each in optimize(respelling(default)).report.decisions.values()} == {default}


def test_equal_regions_are_timed_once(costs):
    costs.of = priced()
    optimize(respelling(), verify=False)
    assert costs.loads < 6 * 4  # two sessions for each of two options, at six places


def test_a_win_in_the_regions_that_loses_on_the_whole_model_is_undone(costs):
    costs.of = lambda counts: priced(Max=0.5 if counts["Conv"] < 6 else 2)(counts)
    result = optimize(respelling())
    assert op_counts(result.model) == op_counts(MODEL)
    assert not result.report.left_out


def test_a_pass_that_makes_the_model_slower_is_left_out(costs):
    costs.of = priced(Max=2)
    result = optimize(respelling(asks=False))
    assert op_counts(result.model) == op_counts(MODEL)
    assert list(result.report.left_out) == ["respell"]


def test_without_tuning_nothing_is_timed_and_choices_take_their_default(costs):
    costs.of = lambda counts: pytest.fail("timed")
    result = optimize(respelling("max"), tune=False)
    assert op_counts(result.model) == {"Conv": 6, "Max": 6}
    assert result.report.latency is None


def test_a_plan_gives_the_same_bytes_on_a_machine_that_disagrees(costs, tmp_path):
    costs.of = priced(Clip=0.5)
    first = optimize(respelling())
    (tmp_path / "plan.json").write_text(first.report.to_json())
    costs.of = priced(Clip=3)
    again = optimize(respelling(), plan=tmp_path / "plan.json")
    assert again.model.SerializeToString() == first.model.SerializeToString()


def test_the_latency_is_that_of_the_model_without_a_wrong_pass(costs):
    @rule(Op("Relu", "x"))
    def spoil(patch, x):
        return patch.op("Abs", x)

    costs.of = priced(Abs=0.1)
    report = optimize(rule_pass("spoil", "fuse", "", [spoil])).report
    assert (list(report.left_out), report.latency.speedup) == (["spoil"], 1)


def test_a_win_that_does_not_repeat_in_fresh_sessions_is_no_win(costs, monkeypatch):
    compare, seen = timing.compare, set()

    def lucky_at_first(runtime, baseline, candidate, *arguments):
        counts = Counter(node.op_type for node in walk(candidate.graph))
        is_region = counts["Conv"] < 6
        costs.of = priced(Max=2 if is_region and candidate in seen else 0.5)
        seen.add(candidate)
        return compare(runtime, baseline, candidate, *arguments)

    monkeypatch.setattr(timing, "compare", lucky_at_first)
    assert {each.chosen for each in optimize(respelling()).report.decisions.values()} == {KEEP}


def test_a_rule_that_loses_on_the_whole_model_is_undone_beside_one_that_wins(costs):
    @rule(Op("Conv", "x", "w"))
    def negate_twice(patch, x, w):
        patch.require(len(patch.root.inputs) == 2)
        patch.choose(default=KEEP)
        return patch.op("Neg", patch.op("Conv", patch.op("Neg", x), w, [0.0] * 4))

    costs.of = lambda counts: priced(Conv=4, Neg=-1, Max=0.5 if counts["Conv"] < 6 else 1.5)(counts)
    passes = [respelling(), rule_pass("negate", "fuse", "", [negate_twice])]
    result = fuser.optimize(MODEL, passes=passes, samples=SAMPLES)
    assert op_counts(result.model) == {"Conv": 6, "Neg": 12, "Relu": 6}
