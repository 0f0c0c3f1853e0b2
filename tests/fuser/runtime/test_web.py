"""`--target web`, on onnxruntime-web under Node and without it."""

import subprocess
from importlib.resources import files as package_files

import numpy as np
import onnx
import pytest

import fuser
from fuser import files
from fuser.errors import RunTimeout
from fuser.graph.names import with_named_nodes
from fuser.runtime import Runtime, web
from fuser.runtime.profiling import kernel_profiles, loaded_graph
from fuser.targets import TARGETS
from fuser.targets.target import WEB
from models.samples import SAMPLES
from tests.support import normal, op_counts, parse, run

VERSION = (package_files("fuser.targets") / "web.txt").read_text().partition(".\n")[0].split()[-1]
SETTINGS = {"target": "web", "threads": 1}
CONVS = parse(
    "(float[1,16,8,8] x) => (float[1,16,8,8] y) { a = Conv(x, w)  b = PRelu(a, s)  y = Conv(b, w) }",
    w=normal(16, 16, 1, 1),
    s=normal(16, 1, 1),
)
FULL_RANGE = parse(
    "(uint8[4,64] x) => (int32[4,32] y) { y = MatMulInteger(x, w) }", w=np.full((64, 32), 127, np.int8)
)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    subprocess.run(["npm", "install", "--ignore-scripts", "--prefix", folder, f"{WEB}@{VERSION}"], check=True)
    return folder


@pytest.fixture(autouse=True)
def look_anew(monkeypatch):
    monkeypatch.delenv("NODE_PATH", raising=False)
    web._package.cache_clear()
    yield
    web._package.cache_clear()


@pytest.fixture
def runtime(project, monkeypatch):
    monkeypatch.chdir(project)
    found = Runtime.for_target(TARGETS["web"], 1)
    assert found.provider == WEB
    return found


@pytest.fixture
def substitute(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    return Runtime.for_target(TARGETS["web"], 1)


def test_without_node_the_cpu_provider_checks_and_says_so(substitute):
    report = fuser.optimize(CONVS, **SETTINGS).report
    assert report.verification.verified and report.verification.provider == "CPUExecutionProvider"
    assert report.latency is None and "not run on onnxruntime-web" in report.notes[0]
    assert "needs Node" in report.notes[0]
    with pytest.raises(fuser.CheckError, match="not run on onnxruntime-web"):
        fuser.optimize(CONVS, strict=True, **SETTINGS)


def test_the_substitute_has_no_blocked_layout(substitute):
    def domains(runtime):
        return {node.domain for node in loaded_graph(runtime, files.load(CONVS)).node}

    assert "com.microsoft.nchwc" in domains(Runtime(threads=1)) - domains(substitute)


def test_no_layout_pass_runs(substitute):
    def stages(**options):
        return {each.stage for each in fuser.optimize(CONVS, tune=False, **options).report.passes.values()}

    assert stages() - stages(target="web") == {"layout"}


def test_the_substitute_names_a_kernel_that_only_it_has(substitute):
    text = "(int64[2] x) => (int64[2] y) { y = Mod(x, n) }"
    assert not substitute.warnings(files.load(parse(text, 17, n=3)))
    assert "Mod" in " ".join(substitute.warnings(files.load(parse(text, 28, n=3))))


def test_the_summary_says_when_a_result_was_shaped_for_x86(substitute, command):
    onnx.save(SAMPLES["pplcnet"].build(), "in.onnx")
    arguments = "optimize", "in.onnx", "out.onnx", "--no-tune", "--no-verify"
    assert "shaped for x86" in command(*arguments).out
    for options in (
        ["--target", "web"],
        ["--target", "cuda"],
        ["--skip", "layout"],
        ["--passes", "simplify"],
    ):
        assert "x86" not in command(*arguments, *options).out


def test_a_speed_that_was_not_timed_is_not_called_too_slow(substitute, command):
    onnx.save(CONVS, "in.onnx")
    outcome = command("compare", "in.onnx", "in.onnx", "--target", "web", "--min-speedup", "0.5")
    assert outcome.code == 1 and "Not timed" in outcome.out and "Too slow" not in outcome.out


@pytest.mark.web
def test_a_package_that_does_not_load_is_named(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "node_modules" / WEB).mkdir(parents=True)
    (tmp_path / "node_modules" / WEB / "index.js").write_text("require('gone')")
    report = fuser.optimize(CONVS, **SETTINGS).report
    assert report.verification.provider == "CPUExecutionProvider" and "Node cannot load" in report.notes[0]


@pytest.mark.web
def test_with_node_but_without_the_package(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    assert "Node does not find it" in Runtime.for_target(TARGETS["web"], 1).substitution


@pytest.mark.web
@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
@pytest.mark.parametrize("name", ["pplcnet", "transformer", "kv-decoder"])
def test_results_are_verified_there(runtime, name, precision):
    options = {"samples": SAMPLES[name].feeds(4, scale=0.3), "tune": False, "strict": True} | SETTINGS
    options |= {} if precision == "fp32" else {"precision": precision, "tolerance": 1}
    result = fuser.optimize(SAMPLES[name].build(), **options)
    report = result.report
    assert (report.verification.provider, report.onnxruntime) == (WEB, VERSION)
    assert precision == "fp32" or report.trade[0].layers
    assert not any(node.domain for node in result.model.graph.node)


@pytest.mark.web
@pytest.mark.parametrize("name", ["ocr-cls", "mtcnn-onet", "magika"])
def test_trained_models_are_verified_there(runtime, name):
    from models.zoo import ZOO

    report = fuser.optimize(ZOO[name].path(), tune=False, strict=True, **SETTINGS).report
    assert report.verification.provider == WEB and not report.left_out


@pytest.mark.web
@pytest.mark.parametrize("threads", [1, 2])
def test_each_command_times_there(runtime, threads):
    options = SETTINGS | {"threads": threads}
    result = fuser.optimize(CONVS, **options)
    assert result.report.latency and fuser.compare(CONVS, result.model, **options).latency
    found = fuser.profile(CONVS, **options)
    assert found.provider == WEB and found.operators.keys() == {"Conv", "PRelu"}
    assert not {"layout", "cpu-fallback"} & {cause.kind for cause in found.causes}


@pytest.mark.web
def test_the_profiles_graph_has_the_nodes_that_ran(runtime):
    """The times of int8's sites rest on this."""
    feeds = SAMPLES["pplcnet"].feeds(2, scale=0.3)
    options = {"precision": "int8", "samples": feeds, "tolerance": 1, "tune": False} | SETTINGS
    result = fuser.optimize(SAMPLES["pplcnet"].build(), **options).model
    (found,) = kernel_profiles(runtime, with_named_nodes(files.load(result)), feeds[:1])
    assert op_counts(result)["QLinearConv"]
    convs = {node.name for node in found.graph.node if node.op_type == "QLinearConv"}
    assert convs == {node.node for node in found.nodes if node.operator == "QLinearConv"}


@pytest.mark.web
def test_full_range_weights_do_not_saturate_there(runtime):
    assert TARGETS["web"].weight_limit == 127
    found = runtime.load(files.load(FULL_RANGE)).run({"x": np.full((4, 64), 255, np.uint8)})
    assert (found["y"] == 64 * 255 * 127).all()


@pytest.mark.web
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "float64", "object"])
def test_tensors_travel_unchanged(runtime, dtype, shape):
    fed = np.arange(int(np.prod(shape))).reshape(shape[::-1]).T  # not contiguous
    fed = np.asarray(np.char.add("é", fed.astype(str)), object) if dtype == "object" else fed.astype(dtype)
    kind = onnx.TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(fed.dtype)).lower()
    model = parse(f"({kind}{list(shape) or ''} x) => ({kind}{list(shape) or ''} y) {{ y = Identity(x) }}")
    np.testing.assert_array_equal(runtime.load(files.load(model)).run({"x": fed})["y"], fed, strict=True)


@pytest.mark.web
def test_weights_in_a_file_of_their_own(runtime, monkeypatch):
    monkeypatch.setattr("fuser.limits.WEB_IN_MEMORY_BYTES", 0)
    model, feeds = (
        parse("(float[1,64] x) => (float[1,64] y) { y = MatMul(x, w) }", w=normal(64, 64)),
        {"x": normal(1, 64)},
    )
    np.testing.assert_allclose(runtime.load(files.load(model)).run(feeds)["y"], *run(model, feeds), atol=1e-4)


@pytest.mark.web
def test_a_model_that_the_cpu_provider_would_map_may_have_weights_in_its_branches(runtime, monkeypatch):
    monkeypatch.setattr("fuser.limits.IN_MEMORY_BYTES", 0)
    ones = ", ".join(["1"] * 4096)
    branch = f"g () => (float[4096] z) <float[4096] w = {{{ones}}}> {{ z = Add(x, w) }}"
    branches = f"then_branch = {branch}, else_branch = {branch}"
    model = parse(f"(float[4096] x, bool flag) => (float[4096] y) {{ y = If(flag) <{branches}> }}")
    feeds = {"x": normal(4096), "flag": np.array(True)}
    np.testing.assert_array_equal(runtime.load(files.load(model)).run(feeds)["y"], feeds["x"] + 1)


@pytest.mark.web
def test_what_javascript_cannot_hold_is_not_verified(runtime):
    model = parse("(float[2] x) => (seq(float[2]) y) { a = Identity(x)  y = SequenceConstruct(a, a) }")
    verification = fuser.optimize(model, **SETTINGS).report.verification
    assert not verification.verified and verification.reason.endswith("only tensors, and 'y' is not one")


@pytest.mark.web
def test_an_endless_run_times_out_and_other_sessions_go_on(runtime):
    text = """(float[1] x, bool c) => (float[1] y) { y = Loop("", c, x) <
        body = b (int64 i, bool go, float[1] v) => (bool on, float[1] w) {
            on = Identity(go)  w = Neg(v) } > }"""
    first, second = (runtime.load(files.load(parse(text))) for _ in range(2))
    with pytest.raises(RunTimeout):
        first.run({"x": normal(1), "c": np.array(True)}, seconds=0.5)
    assert second.run({"x": normal(1), "c": np.array(False)})["y"] == normal(1)
