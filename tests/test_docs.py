"""The manual matches the product, and its examples run."""

import filecmp
import re
import shlex
import wave
from dataclasses import fields
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

import fuser
from models.feeds import save_feeds
from models.samples import SAMPLES
from scripts import passes_page
from tests.support import normal, parse
from tests.texts import save_tokenizer, text

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RECIPES = ROOT / "docs/recipes.md"


def examples(page):
    """Its Python blocks, and the `fuser` and `cmp` commands in its other blocks, in order."""
    for language, block in re.findall(
        r"^```(\w+)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE
    ):
        if language == "python":
            yield block
        elif language in ("sh", "yaml"):
            found = re.findall(r"^(?: *- run: )?((?:fuser|cmp) .*)", block.replace("\\\n", ""), re.MULTILINE)
            yield from (shlex.split(line, comments=True) for line in found)


def save_pictures(classifier):
    """mobilenetv2.onnx is a small classifier of a fixed size, and photos/ holds its inputs as JPEGs."""
    model = onnx.ModelProto.FromString(classifier.SerializeToString())
    for axis in model.graph.input[0].type.tensor_type.shape.dim[2:]:
        axis.dim_value = 64
    onnx.save(model, "mobilenetv2.onnx")
    Path("photos").mkdir()
    for index, feeds in enumerate(SAMPLES["pplcnet"].feeds(16, scale=0.5)):
        pixels = np.clip(feeds["image"][0].transpose(1, 2, 0) * 58 + 114, 0, 255)
        Image.fromarray(pixels.astype(np.uint8)).save(f"photos/{index}.jpg")


def save_texts():
    """Small generated models stand in for the two exports."""
    for folder, name in {"distilbert": "transformer", "smollm2": "kv-decoder"}.items():
        Path(folder).mkdir()
        onnx.save(SAMPLES[name].build(), f"{folder}/model.onnx")
        save_tokenizer(folder)
    rng = np.random.default_rng(0)
    Path("lines.txt").write_text("\n".join(text(*rng.integers(4, 512, size)) for size in range(6, 22, 2)))


def save_sounds():
    onnx.save(parse("(float[N, T] x) => (float[N, T] y) { y = Tanh(x) }"), "speech.onnx")
    Path("clips").mkdir()
    with wave.open("clips/a.wav", "wb") as clip:
        clip.setparams((1, 2, 16000, 0, "NONE", ""))
        clip.writeframes((normal(20000) * 3000).astype(np.int16).tobytes())


@pytest.fixture
def workplace(command):
    """What examples take for granted: in.onnx with the input x, each kind of samples, and an application."""
    model, feeds = SAMPLES["pplcnet"].build(), [{"x": each["image"]} for each in SAMPLES["pplcnet"].feeds(8)]
    model.graph.input[0].name = model.graph.node[0].input[0] = "x"
    onnx.save(model, "in.onnx")
    save_feeds(feeds, Path("samples"))
    save_pictures(model)
    save_texts()
    save_sounds()
    session = onnxruntime.InferenceSession("in.onnx")
    return {"session": session, "run_the_application": lambda: [session.run(None, each) for each in feeds]}


@pytest.mark.docs
@pytest.mark.parametrize("page", [page for page in PAGES if any(examples(page))], ids=lambda page: page.name)
def test_examples_run(page, command, workplace):
    run_elsewhere = list(examples(RECIPES)) if page.name == "README.md" else []
    for example in (each for each in examples(page) if each not in run_elsewhere):
        if isinstance(example, str):
            exec(compile(example, page.name, "exec"), workplace)
        elif example[0] == "cmp":
            assert filecmp.cmp(*example[1:], shallow=False)
        elif page == RECIPES and example[1] == "optimize":  # timing may leave such small models in fp32
            outcome = command(*example[1:], "--no-tune", "--strict")
            assert outcome.code == 0 and "layers are in int8" in outcome.out, (example, outcome)
        else:
            outcome = command(*example[1:])
            assert outcome.code == 0, (example, outcome)
    for name in [name for name in workplace if name.startswith("test_")]:
        workplace[name]()


def test_the_list_of_passes_is_current():
    assert passes_page.PAGE.read_text("utf-8") == passes_page.page(), "run python scripts/passes_page.py"


@pytest.mark.parametrize("name", ["optimize", "compare", "profile", "inspect", "passes"])
def test_every_option_is_described(command, name):
    options = set(re.findall(r"^  (--[\w-]+)", command(name, "--help").out, re.MULTILINE))
    described = set(re.findall(r"--[\w-]+", (ROOT / "docs/command-line.md").read_text("utf-8")))
    assert options and options <= described


def test_every_key_of_the_report_is_described():
    page = (ROOT / "docs/report.md").read_text("utf-8")
    assert [each.name for each in fields(fuser.Report) if f"`{each.name}`" not in page] == []


def test_every_exported_name_is_described():
    pages = " ".join((ROOT / "docs" / name).read_text("utf-8") for name in ("python-api.md", "pass-api.md"))
    assert [name for name in fuser.__all__ if not re.search(rf"`(fuser\.)?{name}\b", pages)] == []
