"""The search, the blocklist and the final check, through a toy lossy pass that disturbs Mul nodes."""

import numpy as np
import onnx_ir as ir
import pytest

import fuser
from fuser.accuracy.observe import observe_ranges
from fuser.files import digest_of
from fuser.optimizer.job import Job
from fuser.optimizer.trials import Trials
from fuser.runtime import Runtime, Session
from tests.support import normal, parse

COUNT = 20
ALL = {f"t{i + 1}" for i in range(COUNT)}
SAMPLES = [{"x": normal(2, 8, seed=seed)} for seed in range(6)]


def chain():
    nodes = " ".join(f"t{i + 1} = Mul(t{i}, k{i})" for i in range(COUNT))
    text = f"(float[2,8] x) => (float[2,8] y) {{ t0 = Neg(x) {nodes} y = Neg(t{COUNT}) }}"
    return parse(text, **{f"k{i}": 1.0 for i in range(COUNT)})


def toy(harm, forms=None, worth=None):
    """A form's noise is the square of its share of the harm."""
    forms, worth = forms or {"coarse": 1.0}, worth or {}

    class Disturbance(fuser.Lowering):
        is_for_speed = False

        def __init__(self, model, context, calibrator):
            nodes = [
                node
                for node in model.graph
                if node.op_type == "Mul" and not calibrator.blocklist.blocks(node)
            ]
            self.layers, self.sites = COUNT, [self.site(fuser.label(node), node) for node in nodes]

        def site(self, name, node):
            saved = worth.get(name, 100)
            return fuser.Site(
                name,
                [node],
                {form: fuser.Form(share**2, saved * (1 + share)) for form, share in forms.items()},
                1,
            )

        def apply(self, model, selection, variant, rough):
            for node in model.graph:
                if (name := fuser.label(node)) in selection:
                    factor = np.float32(1 + harm.get(name, 1e-5) * forms[selection[name]])
                    node.inputs[1].const_value = ir.tensor(factor, name=node.inputs[1].name)
            return {name: name for name in selection}

    return fuser.Pass("toy", "precision", "", precisions=("int8",), lowering=Disturbance)


def optimized(lossy, **options):
    return fuser.optimize(
        chain(), passes=[lossy], **{"samples": SAMPLES, "tune": False, "metric": "max", **options}
    )


def forms_of(result):
    return result.report.passes["toy"].details.get("forms", {})


def test_only_the_harmful_nodes_go_back():
    result = optimized(toy({"t3": 0.2, "t17": 0.1, "t9": 0.01}))
    assert ALL - forms_of(result).keys() == {"t3", "t17"}
    assert result.report.verification.largest_error == pytest.approx(0.01, rel=0.05)
    assert any("thin" in note for note in result.report.notes)
    assert "18 of 20 layers are in int8." in " ".join(result.report.notes)


def test_the_budget_is_spent():
    result = optimized(toy(dict.fromkeys(ALL, 0.004)))
    assert len(forms_of(result)) == 12  # 1.004 ** 12 is the last power under 1.05


def test_of_equally_harmful_nodes_the_one_that_gains_most_is_taken():
    result = optimized(toy({"t3": 0.04, "t17": 0.04}, worth={"t17": 5000}))
    assert ALL - forms_of(result).keys() == {"t3"}


def test_a_harmful_node_takes_a_finer_form():
    forms = forms_of(optimized(toy({"t3": 0.2}, forms={"coarse": 1.0, "fine": 0.1})))
    assert forms == dict.fromkeys(ALL, "coarse") | {"t3": "fine"}


def test_each_tolerance_of_the_trade_buys_its_layers():
    lossy = toy({"t3": 0.2, "t17": 0.1})
    first, *others = optimized(lossy).report.trade
    assert (first.layers, others[-1].layers) == (18, COUNT)
    for point in others:
        assert len(forms_of(optimized(lossy, tolerance=point.tolerance))) >= point.layers


def test_a_faster_selection_that_does_not_load_is_left_out_of_the_trade(monkeypatch):
    def unloadable(trials, selection):
        model = trials.applied(selection, rough=True)[0]
        model.graph[0].op_type = "Unknown"
        return model

    monkeypatch.setattr(Trials, "finished", unloadable)
    report = optimized(toy({"t3": 0.2}), tune=True).report
    assert report.verification.verified and [point.layers for point in report.trade] == [COUNT - 1]


def test_without_time_the_search_tries_finer_forms_before_fp32():
    result = optimized(toy(dict.fromkeys(ALL, 0.003), {"coarse": 1.0, "fine": 0.05}), time_limit=0)
    assert result.report.verification.verified and forms_of(result).keys() == ALL


def test_when_the_time_is_up_the_result_still_holds_the_budget():
    report = optimized(toy({"t3": 0.2}), time_limit=0).report
    assert report.verification.verified and report.verification.largest_error < 0.05
    assert "reached its --time-limit" in " ".join(report.notes)
    assert 0 < report.trade[0].layers < COUNT


def test_without_samples_nothing_is_judged_by_noise_or_called_verified():
    result = optimized(toy({"t3": 0.2}), samples=None)
    assert forms_of(result).keys() == ALL
    assert not result.report.verification.verified and "--samples" in result.report.verification.reason


def test_a_planned_result_over_the_budget_is_withdrawn(tmp_path):
    optimized(toy({}), report=(plan := tmp_path / "plan.json"))
    careless = toy({"t3": 0.2})
    result = optimized(careless, plan=plan)
    assert result.model.graph.initializer == chain().graph.initializer
    assert any("stays in fp32" in note for note in result.report.notes)
    with pytest.raises(fuser.CheckError, match="over the tolerance"):
        optimized(careless, plan=plan, strict=True)
    assert optimized(careless, plan=plan, verify=False).report.passes["toy"].rewrites == COUNT


def test_unnamed_nodes_are_blocked_by_their_output():
    assert ALL - forms_of(optimized(toy({}), block_nodes=["t2*"])).keys() == {"t2", "t20"}
    assert optimized(toy({}), block_ops=["M?l"]).report.passes["toy"].rewrites == 0


@pytest.mark.parametrize(
    ("option", "nearest"), [({"block_ops": ["Mull"]}, "Mul"), ({"block_nodes": ["t20x"]}, "t20")]
)
def test_a_name_that_matches_nothing_is_refused(option, nearest):
    with pytest.raises(fuser.InputError, match=f"did you mean '{nearest}'"):
        optimized(toy({}), **option)


def test_ranges_skip_a_mask_of_minus_infinity():
    model = parse("(float[2] x) => (float[2] y) { m = Add(x, mask) y = Exp(m) }", mask=[0.0, -np.inf])
    samples = [{"x": np.float32([value, 9])} for value in (-3, 2)]
    ranges = observe_ranges(fuser.files.load(model), Runtime(), samples)
    assert (ranges["m"].low, ranges["m"].high, ranges["m"].finite) == (-3, 2, False)
    assert (ranges["x"].peak, ranges["x"].finite) == (9, True)


def test_a_form_that_is_far_noisier_than_guessed_gives_way_to_the_next(monkeypatch):
    form = fuser.Form
    monkeypatch.setattr(fuser, "Form", lambda noise, saved: form(1.0, saved))
    result = optimized(toy(dict.fromkeys(ALL, 0.03), forms={"fine": 0.01, "coarse": 1.0}))
    assert forms_of(result).keys() == ALL


def test_no_sample_runs_twice_on_one_model(monkeypatch):
    runs, run = [], Session.run

    def counted(session, feeds, *arguments, **options):
        if any(np.array_equal(feeds["x"], each["x"]) for each in SAMPLES):
            runs.append((session._settings.optimized, digest_of(session._model), feeds["x"].tobytes()))
        return run(session, feeds, *arguments, **options)

    def lowered(job, *arguments):
        monkeypatch.setattr(Session, "run", counted)
        return lower(job, *arguments)

    lower = Job._lowered
    monkeypatch.setattr(Job, "_lowered", lowered)
    result = optimized(toy({"t3": 0.2}))
    assert result.report.verification.verified
    assert ALL - forms_of(result).keys() == {"t3"}
    assert len(set(runs)) == len(runs) > 2 * len(SAMPLES)


def test_a_model_that_a_later_pass_has_changed_is_judged_again():
    def spoil(model, context):
        weight = model.graph.initializers["k0"]
        if 1 < weight.const_value.numpy() < 2:
            weight.const_value = ir.tensor(np.float32(2), name="k0")
        return 0

    passes = [toy({}), fuser.Pass("spoil", "target", "", spoil)]
    report = fuser.optimize(chain(), passes=passes, samples=SAMPLES, tune=False, metric="max").report
    assert any("stays in fp32: in int8 y errs by" in note for note in report.notes)
