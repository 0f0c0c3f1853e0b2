"""Tells what kind of samples the user gave, and has them read."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import onnx_ir as ir

from fuser.errors import InputError
from fuser.options import PICTURE_OPTIONS, Options
from fuser.runtime import Runtime
from fuser.samples import stored
from fuser.samples.fitting import checked_shapes
from fuser.samples.preprocess import from_function
from fuser.samples.selection import Amounts, files_under, picked, share, suffix
from fuser.samples.stored import Dataset, Stored
from fuser.samples.texts import from_texts, takes_text

_PICKLES = (".pkl", ".pickle", ".pt", ".pth")
_KINDS = (
    "pictures such as JPEG or PNG, .txt files for a model of text, "
    "or in the folder itself .npz files, .npy files or test_data_set_N folders"
)


def find(
    model: ir.Model, inputs: Sequence[ir.Value], options: Options, runtime: Runtime, most: Amounts
) -> Dataset:
    """The samples that `options` names. `inputs` are those that a sample may feed."""
    if not isinstance(options.samples, str | os.PathLike):
        options.refuse(["preprocess"], "needs the path of a file or a folder as samples")
        return _of_arrays(stored.in_memory(options.samples), options)
    if count := options.max_samples:
        most = Amounts(count, count, count)
    path = Path(options.samples)
    with stored.reading(path):
        path.stat()
    if options.preprocess is not None:
        options.refuse(
            [*PICTURE_OPTIONS, "tokenizer"], "cannot go with --preprocess, which does all the work"
        )
        return from_function(path, most.files, inputs, options.preprocess)

    is_folder = path.is_dir()
    arrays = stored.in_folder(path, inputs) if is_folder else []
    wants_pictures = any(getattr(options, name) for name in PICTURE_OPTIONS)
    if not wants_pictures and any(_fits(each, inputs) for each in arrays):
        return _of_arrays(arrays, options)
    from fuser.samples.pictures import PICTURE_FORMATS, from_pictures  # spares other runs Pillow's import

    files = files_under(path) if is_folder else [str(path)]
    pictures = [each for each in files if suffix(each) in PICTURE_FORMATS]
    texts = [each for each in files if suffix(each) == ".txt"]
    if texts and (not is_folder or (takes_text(model) and not arrays)):
        options.refuse(PICTURE_OPTIONS, "is for pictures, and these samples are text")
        return from_texts(texts, most, model, options, runtime)
    if len(pictures) > (0 if wants_pictures else len(arrays)):  # any arrays are then labels or the like
        options.refuse(["tokenizer"], "is for text, and these samples are pictures")
        return from_pictures(pictures, most.files, model, options)
    if not is_folder:
        arrays = [stored.numpy_file(path, inputs)]
        arrays[0].peek()  # a file of another kind is the fault to name, and not an option that goes with it
    if arrays:
        return _of_arrays(arrays, options)
    if pickles := [each for each in files if suffix(each) in _PICKLES]:
        raise InputError(f"{pickles[0]}: {stored.PICKLED}")
    kinds = ", ".join(kind for kind, _ in Counter(filter(None, map(suffix, files))).most_common(3))
    raise InputError(
        f"{path}: no samples here{kinds and f', only {kinds} files'}; expected {_KINDS}. "
        "--preprocess reads any other kind"
    )


def _fits(sample: Stored, inputs: Sequence[ir.Value]) -> bool:
    try:
        checked_shapes(sample.label, sample.peek(), inputs)
    except InputError:
        return False
    return True


def _of_arrays(found: Sequence[Stored], options: Options) -> Dataset:
    options.refuse([*PICTURE_OPTIONS, "tokenizer"], "does not apply to arrays, which are fed as they are")
    used = picked(found, options.max_samples or len(found))
    return Dataset(used, share(len(used), len(found), "sample"))
