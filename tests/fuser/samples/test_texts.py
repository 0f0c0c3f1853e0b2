import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import fuser
from fuser import InputError, files
from fuser.options import parse_options
from fuser.runtime import Runtime
from fuser.samples import Samples
from models.samples import SAMPLES
from tests.support import normal, parse, run
from tests.texts import CLS, PAD, SEP, save_tokenizer, text

pytestmark = pytest.mark.usefixtures("command")  # for its empty folder


def encoder(*others, shape="N, S"):
    inputs = ", ".join(f"int64[{shape}] {name}" for name in ("input_ids", *others))
    return parse(
        f"({inputs}) => (float[{shape}, 4] y) {{ y = Gather(table, input_ids) }}", table=normal(512, 4)
    )


def decoder(length="S"):
    """Its cache holds the tokens so far."""
    return parse(
        f"""(int64[N, {length}] input_ids, int64[N, T] attention_mask, int64[N, {length}] position_ids,
             float[N, 1, P, 1] past_0, bool[1] use_cache_branch) => (float[N, 1, T, 1] present_0) {{
            numbers = Cast<to = 1>(input_ids)
            new = Unsqueeze(numbers, axes)
            present_0 = Concat<axis = 2>(past_0, new)
        }}""",
        axes=[1, 3],
    )


def samples(model, content, given="lines.txt", **options):
    onnx.save(model, "model.onnx")
    if not Path("tokenizer.json").exists():
        save_tokenizer(".")
    Path("lines.txt").write_bytes(content if isinstance(content, bytes) else "\n".join(content).encode())
    return Samples(files.load("model.onnx"), parse_options({"samples": given, **options}), Runtime(threads=1))


def fed(found, name="input_ids"):
    return [feeds[name].tolist() for feeds in found.feeds]


def test_an_encoder_gets_padded_batches():
    found = samples(encoder("attention_mask", "token_type_ids"), [text(7, 8), text(9), text(5)])
    assert fed(found) == [[[CLS, 7, 8, SEP], [CLS, 9, SEP, PAD]], [[CLS, 5, SEP]]]
    assert fed(found, "attention_mask")[0] == [[1, 1, 1, 1], [1, 1, 1, 0]]
    assert fed(found, "token_type_ids")[0] == [[0] * 4] * 2
    assert found.describe() == "3 lines (in batches of 2)"


def test_nothing_is_padded_without_a_mask():
    assert fed(samples(encoder(), [text(7, 8), text(9)])) == [[[CLS, 7, 8, SEP]], [[CLS, 9, SEP]]]


@pytest.mark.parametrize("by_option", [False, True])
def test_a_fixed_size_is_filled_and_a_long_text_keeps_its_closing_token(by_option):
    model = encoder("attention_mask", shape="N, S" if by_option else "3, 4")
    found = samples(model, [text(5, 6, 7, 8), text(9)], shape="input_ids=3x4" if by_option else None)
    assert fed(found) == [[[CLS, 5, 6, SEP], [CLS, 9, SEP, PAD], [CLS, 5, 6, SEP]]]


def test_the_tokenizers_settings_apply():
    settings = {"pad_token": "w44", "padding_side": "left", "model_max_length": 4}
    Path("tokenizer_config.json").write_text(json.dumps(settings))
    found = samples(encoder("attention_mask", "position_ids"), [text(5, 6, 7), text(9)])
    assert fed(found) == [[[CLS, 5, 6, SEP], [44, CLS, 9, SEP]]]
    assert fed(found, "position_ids") == [[[0, 1, 2, 3], [0, 0, 1, 2]]]


@pytest.mark.parametrize(
    "content", [b"w7\nw8", b"w7\r\nw8\r\n", b"w7\rw8", b"\xef\xbb\xbfw7\nw8\n", b"\nw7\n \t\n\nw8\n\n"]
)
def test_any_line_ending_and_blank_lines(content):
    assert fed(samples(encoder(), content)) == [[[CLS, 7, SEP]], [[CLS, 8, SEP]]]


def test_a_long_file_is_sampled_from_end_to_end():
    found = samples(encoder("attention_mask"), [text(4 + number // 10) for number in range(5000)])
    assert found.describe() == "256 of 5,000 lines (in batches of 8)"
    assert fed(found)[0][0][1] < 50 and fed(found)[-1][-1][1] > 450


def test_a_folder_of_text_files():
    Path("texts").mkdir()
    for name, content in {"a.txt": "w7", "b.TXT": "w8", "README.txt": "w9", "c.csv": "w9"}.items():
        Path("texts", name).write_text(content)
    assert fed(samples(encoder(), [], given="texts")) == [[[CLS, 7, SEP]], [[CLS, 8, SEP]]]


def test_a_model_of_strings_gets_the_lines_themselves():
    model = parse("(string[N] x) => (string[N] y) { y = Identity(x) }")
    assert fed(samples(model, ["né", "two words"]), "x") == [["né"], ["two words"]]


def test_a_decoder_gets_a_prompt_and_steps_on_its_own_cache():
    save_tokenizer(".", wraps=False)
    found = samples(decoder(), [text(11, 12, 13, 14, 15), text(20)])
    assert fed(found) == [[[11, 12]], [[13]], [[14]], [[15]], [[20]]]
    assert fed(found, "position_ids") == [[[0, 1]], [[2]], [[3]], [[4]], [[0]]]
    assert fed(found, "attention_mask") == [[[1] * size] for size in (2, 3, 4, 5, 1)]
    assert fed(found, "use_cache_branch") == [[False], [True], [True], [True], [False]]
    pasts = [feeds["past_0"].ravel().tolist() for feeds in found.feeds]
    assert pasts == [[], [11, 12], [11, 12, 13], [11, 12, 13, 14], []]
    assert found.describe() == "2 lines (2 prompts and 3 cached steps)"


@pytest.mark.parametrize("by_option", [False, True])
def test_a_length_of_one_gives_only_steps(by_option):
    save_tokenizer(".", wraps=False)
    options = {"shape": "input_ids=1x1"} if by_option else {}
    found = samples(decoder("S" if by_option else 1), [text(*range(11, 17))], **options)
    assert fed(found) == [[[14]], [[15]], [[16]]]
    assert found.feeds[0]["past_0"].ravel().tolist() == [11, 12, 13]
    assert found.describe() == "1 line (0 prompts and 3 cached steps)"


def test_the_steps_of_a_real_decoder_continue_its_prompt():
    save_tokenizer(".", wraps=False)
    model, ids = SAMPLES["kv-decoder"].build(), list(range(30, 39))
    feeds = samples(model, [text(*ids)]).feeds
    at = [each.name for each in model.graph.output].index("logits")
    whole = run(model, {**feeds[0], "input_ids": np.array([ids])})[at]
    np.testing.assert_allclose(np.hstack([run(model, each)[at] for each in feeds]), whole, atol=1e-4)


def test_text_feeds_a_decoder_that_is_cut_to_its_last_token(command):
    samples(SAMPLES["kv-decoder"].build(), [text(*range(30, 39))])
    options = ["--samples", "lines.txt", "--last-token", "--passes", "dead-code", "--no-tune", "--strict"]
    assert command("optimize", "model.onnx", "out.onnx", *options).code == 0
    assert fuser.compare("model.onnx", "out.onnx", samples="lines.txt", timed=False).passed


@pytest.mark.parametrize(
    ("model", "content", "options", "message"),
    [
        (encoder(), b" \n\n", {}, "lines.txt: there is no text"),
        (encoder(), b"w7\ncaf\xe9", {}, "lines.txt, line 2: this is not UTF-8"),
        (encoder(), "w7".encode("utf-16"), {}, "lines.txt, line 1: this is not UTF-8"),
        (encoder(), b"w7", {"mean": 0.5}, "--mean is for pictures"),
        (encoder(), b"w7", {"tokenizer": "gone.json"}, "gone.json: no such file"),
        (encoder(), b"w7", {"tokenizer": "lines.txt"}, "lines.txt: .*not the JSON of a tokenizer"),
        (encoder("decoder_input_ids"), b"w7", {}, "cannot feed the input 'decoder_input_ids'.*--preprocess"),
        (parse("(float[N] x) => (float[N] y) { y = Relu(x) }"), b"w7", {}, "cannot feed the input 'x'"),
        (encoder(), b"w7", {"shape": "input_ids=1x1"}, "a length of 1 is too short for text"),
        (encoder(), b"w7", {"given": "model.onnx", "tokenizer": "."}, "model.onnx: not a .npz"),
        (decoder(length=8), b"w7", {}, "'input_ids' is fixed"),
    ],
)
def test_bad_input_is_named(model, content, options, message):
    with pytest.raises(InputError, match=message):
        samples(model, content, **options)


def test_the_tokenizer_is_looked_for_and_then_asked_for():
    Path("repository/onnx").mkdir(parents=True)
    onnx.save(model := encoder(), path := "repository/onnx/model.onnx")
    Path("lines.txt").write_text("w7")
    with pytest.raises(InputError, match="give --tokenizer"):
        fuser.profile(path, samples="lines.txt")
    save_tokenizer("repository")
    assert fuser.profile(path, samples="lines.txt").inputs.startswith("1 line")
    assert fuser.compare(model, model, samples="lines.txt", tokenizer="repository", timed=False).passed


def test_a_token_that_the_model_lacks_names_its_line(command):
    save_tokenizer(".", size=600)
    samples(encoder(), [text(7), text(555)])
    outcome = command("optimize", "model.onnx", "out.onnx", "--samples", "lines.txt", "--no-tune")
    assert outcome.code == 2 and "lines.txt, line 2: the model fails" in outcome.err


@pytest.mark.parametrize("name", ["lines.txt", "tokenizer.json"])
def test_no_output_replaces_what_the_samples_come_from(command, name):
    samples(encoder(), [text(7)])
    before = Path(name).read_bytes()
    assert command("optimize", "model.onnx", name, "--samples", "lines.txt").code == 2
    assert Path(name).read_bytes() == before


@pytest.mark.parametrize("arguments", [("optimize", "out.onnx"), ("compare", "model.onnx"), ("profile",)])
def test_each_command_says_which_size_it_timed(command, arguments):
    samples(encoder(), [text(7, 8, 9), text(7)])
    outcome = command(arguments[0], "model.onnx", *arguments[1:], "--samples", "lines.txt", "--threads", "1")
    assert outcome.code == 0 and "the time is the first one's (input_ids=1x5)" in outcome.out


def test_profile_names_the_line_that_the_model_fails_on():
    save_tokenizer(".", size=600)
    samples(encoder(), [text(555)])
    with pytest.raises(InputError, match=r"does not run here, on lines\.txt, line 1: "):
        fuser.profile("model.onnx", samples="lines.txt")
