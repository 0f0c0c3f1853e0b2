import os
import resource
import signal
import stat

import numpy as np
import onnx
import pytest

import fuser
from fuser import InputError, files, limits
from fuser.files.atomic import check_writable
from fuser.files.save import proto_weights_folder
from tests.support import normal, parse, run, save

X = {"x": normal(1, 512)}


def layer(seed=0):
    text = "(float[1, 512] x) => (float[1, 512] y) { t = MatMul(x, w)  y = Mul(t, two) }"
    return parse(text, w=normal(512, 512, seed=seed), two=2.0)


def save_external(model, path, location="weights.bin"):
    onnx.save(model, path, format="protobuf", save_as_external_data=True, location=location)
    return path


def assert_is_layer(source, seed=0):
    model = source if isinstance(source, onnx.ModelProto) else onnx.load(source, format="protobuf")
    np.testing.assert_allclose(run(model, X)[0], run(layer(seed), X)[0], atol=1e-3)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(params=["one file", "two files"])
def size(request, monkeypatch):
    if request.param == "two files":
        for name in ("ONE_FILE_BYTES", "IN_MEMORY_BYTES", "RESIDENT_BYTES"):
            monkeypatch.setattr(limits, name, 0)
    return request.param


@pytest.mark.parametrize("name", ["m.onnx", "模型 ü..ONNX", "m.json", "n" * 250])
def test_in_place_keeps_the_shared_weights_the_permissions_and_the_result(name, size, tmp_path):
    path = save_external(layer(), tmp_path / name)
    path.chmod(0o640)
    old_weights = (tmp_path / "weights.bin").read_bytes()
    result = fuser.optimize(path, tune=False, strict=True)
    for _ in range(2):
        result.save(path)
        assert_is_layer(path)
    assert (tmp_path / "weights.bin").read_bytes() == old_weights
    new = [each for each in tmp_path.iterdir() if each.name != "weights.bin"]
    assert [stat.S_IMODE(each.stat().st_mode) for each in new] == [0o640] * (1 + (size == "two files"))
    assert_is_layer(fuser.optimize(result.model, tune=False).model if size == "one file" else path)


def test_a_result_outlives_the_files_that_it_came_from(tmp_path):
    result = fuser.optimize(save_external(layer(), tmp_path / "m.onnx"), passes=[], tune=False)
    (tmp_path / "weights.bin").unlink()
    assert_is_layer(result.model)


def test_a_large_proto_refers_to_weights_that_fuser_finds_again(monkeypatch, tmp_path):
    monkeypatch.setattr(limits, "ONE_FILE_BYTES", 0)
    proto = fuser.optimize(layer(), tune=False).model
    assert proto.ByteSize() < 1000
    fuser.optimize(proto, tune=False).save(tmp_path / "m.onnx")
    assert_is_layer(tmp_path / "m.onnx")
    onnx.load_external_data_for_model(proto, str(proto_weights_folder()))
    assert_is_layer(proto)


def test_a_hugging_face_cache_is_read_and_never_written_through(size, tmp_path):
    (blobs := tmp_path / "blobs").mkdir()
    (snapshot := tmp_path / "snapshot").mkdir()
    save_external(layer(), blobs / "model", "m.onnx_data").rename(blobs / "1a")
    (blobs / "m.onnx_data").rename(blobs / "2b")
    (snapshot / "m.onnx").symlink_to("../blobs/1a")
    (snapshot / "m.onnx_data").symlink_to("../blobs/2b")
    before = contents(blobs)
    fuser.optimize(snapshot / "m.onnx", tune=False, strict=True).save(snapshot / "m.onnx")
    assert contents(blobs) == before
    assert_is_layer(snapshot / "m.onnx")


def test_the_weights_of_the_original_are_not_a_destination(tmp_path):
    model = files.load(save_external(layer(), tmp_path / "m.onnx"))
    with pytest.raises(InputError, match="weights of the original"):
        save(model, tmp_path / "weights.bin")
    assert_is_layer(tmp_path / "m.onnx")


def test_a_full_disk_changes_nothing(size, tmp_path):
    save(files.load(layer(1)), tmp_path / "m.onnx")
    before, model = contents(tmp_path), files.load(layer())
    soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, hard))
    try:
        with pytest.raises(InputError, match=r"m\.onnx: cannot write"):
            save(model, tmp_path / "m.onnx")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft, hard))
        signal.signal(signal.SIGXFSZ, handler)
    assert contents(tmp_path) == before


def test_the_old_model_is_whole_until_the_last_step(size, tmp_path, monkeypatch):
    save(files.load(layer(1)), path := tmp_path / "m.onnx")
    replace = os.replace

    def interrupted_at_the_end(source, destination):
        assert_is_layer(path, seed=1)
        if destination == path:
            raise KeyboardInterrupt
        replace(source, destination)

    monkeypatch.setattr(os, "replace", interrupted_at_the_end)
    with pytest.raises(KeyboardInterrupt):
        save(files.load(layer()), path)
    assert_is_layer(path, seed=1)
    assert not list(tmp_path.glob(".*"))


def test_check_writable(tmp_path):
    check_writable(tmp_path / "m.onnx")
    assert contents(tmp_path) == {}
    os.mkfifo(tmp_path / "pipe")
    for name, cause in (
        ("gone/m.onnx", "does not exist"),
        ("", "folder"),
        ("pipe", "regular"),
        ("n" * 300, "long"),
    ):
        with pytest.raises(InputError, match=cause):
            check_writable(tmp_path / name)
