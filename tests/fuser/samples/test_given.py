import io
import pickle
import tracemalloc
import zipfile

import numpy as np
import onnx
import pytest

from fuser import InputError, Options, files
from fuser.runtime import Runtime
from fuser.samples import Samples
from tests.support import normal, parse

ONE = parse("(float[N, 3, H] x) => (float[N, 3, H] y) { y = Relu(x) }")
TWO = parse("(float[N, 3] x, int64[N] ids) => (float[N, 3] y) { y = Gather(x, ids) }")


def samples(model, given, **options):
    return Samples(files.load(model), Options(samples=given, **options), Runtime(threads=1))


def write_folder(path, arrays):
    for index, array in enumerate(arrays):
        np.savez(path / f"{index}.NPZ.npz", x=array, label=np.array(1))
    (path / "notes.txt").write_text("stray")
    (path / "._0.npz").write_text("stray")
    np.save(path / "labels.npy", np.arange(3))
    return path


def write_arrays(path, arrays):
    for index, array in enumerate(arrays):
        np.save(path / f"{index}.npy", array)
    return path


def write_data_sets(path, arrays):
    for index, array in enumerate(arrays):
        (folder := path / f"test_data_set_{index}").mkdir()
        onnx.save_tensor(onnx.numpy_helper.from_array(array), folder / "input_0.pb")
        onnx.save_tensor(onnx.numpy_helper.from_array(array), folder / "output_0.pb")
    return str(path)


@pytest.mark.parametrize(
    "store",
    [
        write_folder,
        write_arrays,
        write_data_sets,
        lambda _, arrays: [{"x": array} for array in arrays],
        lambda _, arrays: ({"x": array} for array in arrays),
    ],
)
def test_every_form_gives_the_samples_in_order_and_more_than_once(store, tmp_path):
    arrays = [normal(1, 3, size) for size in range(1, 13)]
    found = samples(ONE, store(tmp_path, arrays))
    assert found.describe() == "12 samples"
    for _ in range(2):
        for feeds, array in zip(found.feeds, arrays, strict=True):
            assert list(feeds) == ["x"]
            np.testing.assert_array_equal(feeds["x"], array)
    assert [feeds["x"].shape[2] for feeds in found.feeds[1::5]] == [2, 7, 12]


def test_one_sample(tmp_path):
    x = normal(1, 3, 4)
    np.save(tmp_path / "a.npy", x)
    np.savez_compressed(tmp_path / "a.npz", x)
    for given in ({"x": x}, x, tmp_path / "a.npy", tmp_path / "a.npz"):
        (feeds,) = samples(ONE, given).feeds
        np.testing.assert_array_equal(feeds["x"], x)


def test_plain_meanings_are_converted():
    (feeds,) = samples(TWO, {"x": np.array([1.0, 2.0, 3.0], ">f8"), "ids": np.int32(0)}).feeds
    assert (feeds["x"].dtype, feeds["x"].tolist()) == (np.float32, [[1, 2, 3]])
    assert (feeds["ids"].dtype, feeds["ids"].tolist()) == (np.int64, [0])


def test_strings_from_a_file(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.array([b"a", "é".encode()]))
    (feeds,) = samples(parse("(string[N] x) => (string[N] y) { y = Identity(x) }"), tmp_path).feeds
    assert feeds["x"].tolist() == ["a", "é"]


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        ({"image": normal(1, 3), "ids": [0]}, "expected 'x', 'ids', found 'image', 'ids'"),
        ({"x": normal(1, 4), "ids": [0]}, r"shape 1x4; expected \?x3"),
        ({"x": normal(1, 3), "ids": ["0"]}, "type str32; expected int64"),
        ({"x": np.zeros((1, 3), np.complex64), "ids": [0]}, "type complex64; expected float32"),
        ({"x": np.array([[None] * 3]), "ids": [0]}, "pickled"),
    ],
)
def test_a_bad_sample_is_named_at_once(sample, message, tmp_path):
    np.savez(tmp_path / "0.npz", x=normal(1, 3), ids=[0])
    np.savez(tmp_path / "1.npz", **sample)
    with pytest.raises(InputError, match=f"1.npz: .*{message}"):
        samples(TWO, tmp_path)


def test_integers_and_floats_stand_for_each_other():
    (feeds,) = samples(TWO, {"x": np.array([[0, 7, 255]], np.uint8), "ids": np.array([-1.0])}).feeds
    assert (feeds["x"].dtype, feeds["x"].tolist()) == (np.float32, [[0, 7, 255]])
    assert (feeds["ids"].dtype, feeds["ids"].tolist()) == (np.int64, [-1])


@pytest.mark.parametrize(
    ("kind", "number"),
    [
        *(("int32", each) for each in (2**40, 0.5, 1e10, np.nan, np.inf)),
        ("uint8", -1.0),
        ("bool", 2),
        ("float", 2**24 + 1),
        ("float16", 70_000),
    ],
)
def test_values_that_do_not_fit_are_refused(kind, number):
    model = parse(f"({kind}[N] x) => ({kind}[N] y) {{ y = Identity(x) }}")
    with pytest.raises(InputError, match=f"sample 0: 'x' has values that do not fit {kind}"):
        samples(model, {"x": np.array([number])}).feeds[0]


def test_max_samples_picks_from_all_over():
    arrays = [{"x": normal(1, 3, size)} for size in range(1, 101)]
    found = samples(ONE, arrays, max_samples=10)
    sizes = [feeds["x"].shape[2] for feeds in found.feeds]
    assert found.describe() == "10 of 100 samples"
    assert sizes == sorted(set(sizes)) and sizes[-1] > 50


def archive_declaring(shape):
    header, archive = io.BytesIO(), io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": shape})
    with zipfile.ZipFile(archive, "w") as members:
        members.writestr("x.npy", header.getvalue())
    return archive.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not a .npz"),
        (pickle.dumps({"x": 1}), "pickled"),
        (archive_declaring((1, 3, 4))[:50], "truncated"),
        (archive_declaring((1, 3, 4)), "truncated"),
        (archive_declaring((1, 3, 10**12)), "limit"),
    ],
    ids=lambda each: each if isinstance(each, str) else "file",  # a zip file's bytes hold the time
)
def test_a_bad_file_is_named_at_once(content, message, tmp_path):
    (tmp_path / "bad.npz").write_bytes(content)
    with pytest.raises(InputError, match=f"bad.npz: .*{message}"):
        samples(ONE, tmp_path)


def test_no_samples_is_an_error(tmp_path):
    for given, message in ((tmp_path, "no samples"), (tmp_path / "gone", "No such file"), ([], "empty")):
        with pytest.raises(InputError, match=message):
            samples(ONE, given)


@pytest.mark.parametrize("from_files", [True, False])
def test_memory_does_not_grow_with_the_number_of_samples(from_files, tmp_path):
    arrays = (np.ones((1, 3, 50_000), np.float32) for _ in range(20))
    given = write_folder(tmp_path, arrays) if from_files else ({"x": array} for array in arrays)
    model = files.load(ONE)
    tracemalloc.start()
    total = sum(feeds["x"].nbytes for feeds in Samples(model, Options(samples=given), Runtime()).feeds)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < total / 3
