"""The tuner and the job around it, on a clock that charges each model by its operators."""

from collections import Counter
from itertools import count, pairwise
from types import SimpleNamespace

import numpy as np
import pytest

import fuser
from fuser import KEEP, Op, rule, rule_pass
from fuser.graph.queries import walk
from fuser.reporting.summary import report_facts
from fuser.rewriting.choices import Decision
from fuser.runtime import Runtime, Session, timing
from fuser.tuning import Tuner, confirmed, tuner
from tests.support import normal, op_counts, ops, parse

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
    return lambda counts: sum(prices.get(op_type, 1) * n for op_type, n in counts.items())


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


def chain_of(*channels):
    """Conv and Relu in turns, with regions that all differ."""
    pairs = list(enumerate(pairwise(channels)))
    body = " ".join(f"c{i} = Conv(t{i}, w{i}) t{i + 1} = Relu(c{i})" for i, _ in pairs)
    weights = {f"w{i}": normal(after, before, 1, 1) for i, (before, after) in pairs}
    header = f"(float[N, {channels[0]}, H, W] t0) => (float[N, {channels[-1]}, H, W] t{len(pairs)})"
    return parse(f"{header} {{ {body} }}", **weights)


def allow_one_race(monkeypatch):
    races, race = [], Tuner._race
    monkeypatch.setattr(Tuner, "_race", lambda *given: races.append(1) or race(*given))
    monkeypatch.setattr(
        tuner, "timing", SimpleNamespace(**vars(timing) | {"allowance": lambda _: lambda: not races})
    )


def test_the_time_goes_to_the_largest_stake_and_a_note_counts_the_rest(costs, monkeypatch):
    costs.of = priced(Clip=0.5)
    allow_one_race(monkeypatch)
    result = fuser.optimize(chain_of(4, 5, 64, 6), passes=[respelling()], samples=SAMPLES)
    assert ops(result.model) == ["Conv", "Relu", "Conv", "Clip", "Conv", "Relu"]
    assert any("did not reach 2 of 3 choices" in note for note in result.report.notes)


def test_no_note_speaks_of_the_time_when_it_reached_every_choice(costs):
    costs.of = priced(Clip=0.5)
    assert not any("did not reach" in note for note in optimize(respelling()).report.notes)


@pytest.fixture
def optimize_at_two_sizes(costs, monkeypatch):
    """Takes the passes, and a function from a model's operator counts to their prices at the small size."""

    def optimized(passes, prices_if_small):
        def time_in_turns(runs, rounds):
            is_small = all(array.size < 200 for array in runs[0][1].values())
            prices = prices_if_small if is_small else lambda _: {"Clip": -0.9, "Max": -0.9}
            return [[priced(**prices(each.counts))(each.counts) for each, _ in runs]] * rounds

        monkeypatch.setattr(Session, "time_in_turns", time_in_turns)
        return fuser.optimize(MODEL, passes=passes, samples=[{"t0": normal(1, 4, 40, 40)}, SAMPLES])

    return optimized


@pytest.mark.parametrize("default", [KEEP, "clip"])
@pytest.mark.parametrize(("price_if_small", "expected"), [(0.9, "Clip"), (1.5, "Relu")])
def test_a_choice_that_loses_badly_at_one_size_is_not_taken(
    optimize_at_two_sizes, default, price_if_small, expected
):
    result = optimize_at_two_sizes([respelling(default)], lambda _: {"Clip": price_if_small, "Max": 2})
    assert op_counts(result.model) == {"Conv": 6, expected: 6}
    assert not result.report.left_out


def test_the_summary_has_every_timed_size_and_a_gain_at_one_of_them_counts(optimize_at_two_sizes):
    report = optimize_at_two_sizes([respelling()], lambda _: {"Clip": 0.5, "Max": 2}).report
    assert {sizes: each.speedup for sizes, each in report.other_latencies.items()} == {"t0=1x4x6x6": 12 / 9}
    report.latency.speedup = 1
    summary = "\n".join(fact.text for fact in report_facts(report))
    assert "(1.33x) at t0=1x4x6x6" in summary and "Nothing paid" not in summary
    report.other_latencies.clear()
    assert any("Nothing paid" in fact.text for fact in report_facts(report))


def test_a_win_that_loses_at_one_size_only_on_the_whole_model_is_undone(optimize_at_two_sizes):
    result = optimize_at_two_sizes(
        [respelling()], lambda counts: {"Clip": 0.9 if counts["Conv"] < 6 else 1.5, "Max": 2}
    )
    assert op_counts(result.model) == op_counts(MODEL)
    assert not result.report.left_out


def test_a_pass_that_loses_at_one_size_is_left_out_alone(optimize_at_two_sizes):
    @rule(Op("Conv", "x", "w"))
    def add_bias(patch, x, w):
        patch.require(len(patch.root.inputs) == 2)
        return patch.op("Conv", x, w, [0.0] * 4)

    passes = [respelling(asks=False), rule_pass("bias", "fuse", "", [add_bias])]
    assert list(optimize_at_two_sizes(passes, lambda _: {"Max": 1.5}).report.left_out) == ["respell"]


@pytest.mark.parametrize(
    ("side", "price_if_small", "options", "clips"),
    [
        (192, 1.5, {}, 0),
        (192, 1, {}, 6),
        (192, 1.5, {"fix_shape": True}, 6),
        (90, 1.5, {}, 6),
    ],
)
def test_wins_are_undone_that_lose_on_a_smaller_image(
    costs, monkeypatch, side, price_if_small, options, clips
):
    def time_in_turns(runs, rounds):
        is_small = all(array.shape[2:] != (side, side) for array in runs[0][1].values())
        price = priced(Clip=price_if_small if is_small else 0.5, Max=2)
        return [[price(each.counts) for each, _ in runs]] * rounds

    monkeypatch.setattr(Session, "time_in_turns", time_in_turns)
    result = fuser.optimize(MODEL, passes=[respelling()], samples={"t0": normal(1, 4, side, side)}, **options)
    assert op_counts(result.model).get("Clip", 0) == clips
    assert any("6 choices went back" in note for note in result.report.notes) == (not clips)


def test_only_the_narrowest_wins_are_undone_for_a_smaller_image(costs, monkeypatch):
    def time_in_turns(runs, rounds):
        def price(session, feeds):
            if all(array.shape[2:] == (64, 64) for array in feeds.values()):
                return priced(Clip=0.9 if session.counts["Clip"] < 3 else 2)(session.counts)
            is_wide = any(array.shape[1] == 64 for array in feeds.values())
            return priced(Clip=0.95 if is_wide else 0.5, Max=2)(session.counts)

        return [[price(*each) for each in runs]] * rounds

    monkeypatch.setattr(Session, "time_in_turns", time_in_turns)
    result = fuser.optimize(
        chain_of(4, 5, 64, 6), passes=[respelling()], samples={"t0": normal(1, 4, 192, 192)}
    )
    assert ops(result.model) == ["Conv", "Clip", "Conv", "Clip", "Conv", "Relu"]


@pytest.mark.parametrize("disturbed", [0, 1, 2])
def test_one_disturbed_timing_of_the_whole_model_undoes_no_win(costs, monkeypatch, disturbed):
    compare, calls = timing.compare, count()

    def disturbed_once(runtime, baseline, *arguments):
        is_whole = sum(node.op_type == "Conv" for node in baseline.graph) == 6
        costs.of = priced(Clip=3 if is_whole and next(calls) == disturbed else 0.5)
        return compare(runtime, baseline, *arguments)

    monkeypatch.setattr(timing, "compare", disturbed_once)
    assert op_counts(optimize(respelling()).model) == {"Conv": 6, "Clip": 6}


def test_choices_that_pay_only_together_are_taken_together(costs):
    costs.of = lambda counts: priced(Clip=0.5 if counts["Clip"] == 6 else 0.999, Max=2)(counts)
    assert op_counts(optimize(respelling()).model) == {"Conv": 6, "Clip": 6}


def test_the_time_for_confirming_goes_to_the_group_with_most_at_stake():
    decisions = {
        "small@a": Decision("apply", KEEP, {KEEP: 1, "apply": 0.5}),
        **{f"many@{n}": Decision(KEEP, KEEP, {KEEP: 1, "apply": 1}) for n in range(5)},
        **{f"large@{n}": Decision(KEEP, KEEP, {KEEP: 9, "apply": 9}) for n in range(2)},
    }
    clock = iter([True, False, False])
    built = confirmed(decisions, decisions, dict, lambda *_: SimpleNamespace(faster=True), clock.__next__)
    assert [key for key, each in built.items() if each.chosen != KEEP] == ["small@a", "large@0", "large@1"]


@pytest.mark.parametrize("time_runs_out", [False, True])
def test_choices_are_timed_in_the_branch_that_the_samples_take(costs, monkeypatch, time_runs_out):
    def branch(name):
        return f"g () => (float[N, 4, H, W] {name}) {{ {name}c = Conv(t0, w) {name} = Relu({name}c) }}"

    model = parse(
        "(float[N, 4, H, W] t0, bool flag) => (float[N, 4, H, W] y)"
        f" {{ y = If<then_branch = {branch('a')}, else_branch = {branch('b')}>(flag) }}",
        w=normal(4, 4, 1, 1),
    )
    costs.of = priced(Clip=0.5)
    if time_runs_out:
        allow_one_race(monkeypatch)
    result = fuser.optimize(model, passes=[respelling()], samples=SAMPLES | {"flag": np.array(True)})
    branches = {
        each.name: [node.op_type for node in each.g.node] for each in result.model.graph.node[0].attribute
    }
    assert branches == {"then_branch": ["Conv", "Clip"], "else_branch": ["Conv", "Relu"]}
    assert [note for note in result.report.notes if "choices" in note] == [
        "These inputs gave no way to time 1 of 2 choices. They took their defaults."
    ]


def test_one_disturbed_timing_leaves_out_no_pass(costs, monkeypatch):
    compare, calls = timing.compare, count()

    def disturbed_at_first(*arguments):
        costs.of = priced(Max=1 if next(calls) else 3)
        return compare(*arguments)

    monkeypatch.setattr(timing, "compare", disturbed_at_first)
    result = optimize(respelling(asks=False))
    assert op_counts(result.model) == {"Conv": 6, "Max": 6}
    assert not result.report.left_out


@pytest.mark.parametrize("sizes", ["N, 4, S, S", "N, 4, H, W"], ids=["shared names", "own names"])
@pytest.mark.parametrize("ending", ["Identity(r)", "If(flag) <then_branch = {0}, else_branch = {0}>"])
def test_a_choice_is_timed_while_its_pass_has_nodes_out_of_order(costs, sizes, ending):
    @rule(Op("Sin", Op("Neg", Op("Abs", "x", name="first", shared=True), shared=True)))
    def from_afar(patch, x, first):
        return {first.outputs[0]: patch.op("Max", x, patch.op("Neg", x))}

    @rule(Op("Relu", "x"))
    def respell(patch, x):
        patch.choose(default=KEEP)
        return patch.op("Max", x, 0.0)

    ending = ending.format("branch () => (float[N, 4, ?, ?] z) { z = Cos(r) }")
    body = f"a = Abs(x) n = Neg(a) t = Tanh(n) s = Sin(n) p = Add(s, t) r = Relu(p) y = {ending}"
    model = parse(f"(float[{sizes}] x, bool flag) => (float[N, 4, ?, ?] y) {{ {body} }}")
    costs.of = priced(Relu=100)
    options = {"samples": {"x": normal(1, 4, 6, 6), "flag": np.array(True)}, "strict": True}
    result = fuser.optimize(model, passes=rule_pass("both", "fuse", "", [from_afar, respell]), **options)
    assert op_counts(result.model)["Max"] == 2
