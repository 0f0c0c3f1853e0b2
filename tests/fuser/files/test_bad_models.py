import os
import pickle
import re
import resource
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from fuser import InputError, files
from tests.support import normal, parse

LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"


def good():
    return parse("(float[64] x) => (float[64] y) { t = Add(x, w)  y = Relu(t) }", w=normal(64))


def refusal(source):
    with pytest.raises(InputError) as caught:
        files.load(source)
    return str(caught.value)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (LFS, "Git LFS pointer"),
        (b"PK\x03\x04\0\0archive/data.pkl", "PyTorch"),
        (pickle.dumps({}), "pickle"),
        (b"\x1c\0\0\0TFL3", "TensorFlow Lite"),
        (b"\x14\0\0\0ORTM", "ORT format"),
        (b"GGUF\3\0", "GGUF"),
        (b'\x20\0\0\0\0\0\0\0{"w"', "safetensors"),
        (b"<!DOCTYPE html>", "HTML"),
        (onnx.printer.to_text(good()).encode(), "text formats"),
    ],
)
def test_another_format_is_named(content, cause, tmp_path):
    (path := tmp_path / "m.onnx").write_bytes(content)
    assert re.match(f"{re.escape(str(path))}: .*{cause}", refusal(path))


def test_what_is_no_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert "No such file" in refusal(tmp_path / "gone.onnx")
    assert "folder" in refusal(tmp_path)
    assert "regular" in refusal(tmp_path / "pipe")


def test_every_truncation_is_refused(tmp_path):
    model = good()
    del model.opset_import[1]
    data = model.SerializeToString()
    for end in range(1, len(data)):
        (path := tmp_path / "m.onnx").write_bytes(data[:end])
        assert "truncated" in refusal(path)


def test_damaged_bytes_never_raise_anything_else(tmp_path):
    data, rng, refused = good().SerializeToString(), np.random.default_rng(0), 0
    for _ in range(600):
        damaged = bytearray(data)
        damaged[rng.choice([*range(70), *range(len(data) - 80, len(data))])] = rng.integers(256)
        (path := tmp_path / "m.onnx").write_bytes(damaged)
        try:
            files.to_proto(files.load(path))
        except InputError:
            refused += 1
    assert refused > 300


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("a = Neg(y)  y = Add(x, a)", "cycle"),
        ("y = Add(x, y)", "cycle"),
        (
            "y = If(x) <then_branch = a () => (p) { p = Neg(y) }, else_branch = b () => (q) { q = Neg(x) }>",
            "cycle",
        ),
        ("y = Add(x, ghost)", "undefined value 'ghost'"),
        ("z = Neg(x)", "output 'y' is undefined"),
        ("y = Neg(x)  y = Abs(x)", "'y' is defined twice"),
        ("y = Conv(x)", "Conv node 'y' lacks its input 'W'"),
        ("y = Cast(x)", "lacks its attribute 'to'"),
        ("y = Softmax<axis = 1.5>(x)", "'axis' of type FLOAT"),
    ],
)
def test_an_invalid_graph_is_refused_in_memory_and_on_disk(body, cause, tmp_path):
    model = parse(f"(float[2] x) => (float[2] y) {{ {body} }}")
    onnx.save(model, tmp_path / "m.onnx")
    assert cause in refusal(model)
    assert cause in refusal(tmp_path / "m.onnx")


@pytest.mark.parametrize(
    ("shape", "cause"),
    [
        ([65], "does not fit"),
        ([10**9], "does not fit"),
        ([10**6] * 2, "limit"),
        ([1] * 99, "limit"),
        ([-8, -8], "negative"),
    ],
)
def test_declared_sizes(shape, cause):
    model = good()
    model.graph.initializer[0].dims[:] = shape
    assert cause in refusal(model)
    model.graph.initializer[0].ClearField("raw_data")
    assert cause in refusal(model)


def test_an_input_past_the_limit():
    assert "limit" in refusal(parse("(float[1000000, 1000000] x) => (float y) { y = ReduceSum(x) }"))


def nested(depth):
    model = parse("(bool c) => (bool y) { }")
    graph = model.graph
    for level in range(depth):
        node = graph.node.add(op_type="If", input=["c"], output=[graph.output[0].name])
        for name in ("else_branch", "then_branch"):
            graph = node.attribute.add(name=name, type=onnx.AttributeProto.GRAPH).g
            graph.output.append(helper.make_tensor_value_info(f"{name}{level}", TensorProto.BOOL, []))
            if name == "else_branch" or level == depth - 1:
                graph.node.add(op_type="Not", input=["c"], output=[f"{name}{level}"])
    return model


def test_nesting(tmp_path):
    assert files.to_proto(files.load(nested(24))).graph.node
    for depth in (25, 200):
        (tmp_path / "m.onnx").write_bytes(nested(depth).SerializeToString())
        assert "limit of 24" in refusal(tmp_path / "m.onnx")
        assert "limit of 24" in refusal(nested(depth))


def calling(depth, calls, last):
    model = parse("(float x) => (float y) { y = mine.F0(x) }")
    for level in range(depth):
        callee = f"F{level + 1}" if level < depth - 1 else last
        body = [helper.make_node(callee, [f"v{i}"], [f"v{i + 1}"], domain="mine") for i in range(calls)]
        model.functions.append(helper.make_function("mine", f"F{level}", ["v0"], [f"v{calls}"], body, []))
    return model


@pytest.mark.parametrize(
    ("depth", "calls", "last", "cause"),
    [(3, 1, "F0", "calls itself"), (70, 1, "End", "limit of 64"), (30, 2, "End", "expand")],
)
def test_functions_past_the_limits(depth, calls, last, cause):
    assert cause in refusal(calling(depth, calls, last))


def declaring(*shape):
    model = good()
    model.graph.initializer[0].dims[:] = shape
    return model


@pytest.mark.parametrize(
    "model",
    [nested(200), calling(30, 2, "End"), declaring(2**35), declaring(10**6, 10**6)],
    ids=["nesting", "calls", "128 GiB", "4 TB"],
)
def test_the_command_refuses_within_a_cap_on_memory_and_time(model, tmp_path):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    command = [sys.executable, "-m", "fuser", "optimize", "m.onnx", "out.onnx"]
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}  # each of its threads reserves memory
    done = subprocess.run(command, cwd=tmp_path, env=environment, preexec_fn=cap, capture_output=True)
    assert done.returncode == 2 and done.stderr.startswith(b"fuser: m.onnx")
    assert not (tmp_path / "out.onnx").exists()


def with_weights_at(folder, location):
    model = good()
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location)
    model.graph.initializer[0].ClearField("raw_data")
    folder.mkdir(exist_ok=True)
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    return folder / "m.onnx"


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "missing"), (bytes(255), "too short"), (LFS * 9, "LFS")]
)
def test_a_bad_weights_file_is_named(content, cause, tmp_path):
    if content:
        (tmp_path / "w.bin").write_bytes(content)
    assert re.search(
        rf"m\.onnx: the weights file 'w\.bin' is .*{cause}", refusal(with_weights_at(tmp_path, "w.bin"))
    )


def test_weights_outside_the_folder_are_never_read(tmp_path):
    (other := tmp_path / "other.bin").write_bytes(bytes(256))
    folder = tmp_path / "model"
    assert "absolute" in refusal(with_weights_at(folder, str(other)))
    assert "outside" in refusal(with_weights_at(folder, "sub/../../other.bin"))
    (folder / "link.bin").symlink_to(other)
    (folder / "up").symlink_to(tmp_path)
    assert "link to outside" in refusal(with_weights_at(folder, "link.bin"))
    assert "link to outside" in refusal(with_weights_at(folder, "up/other.bin"))
