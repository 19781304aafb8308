import dataclasses
import io
import json
import shutil

import numpy as np
import pytest
import tensorflow as tf
from conftest import RELEASED_MODELS
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

import kraino
from kraino import KrainoError
from kraino.export import images
from kraino.export.check import Sample
from kraino.features.decoding import load_image, load_pixels
from kraino.models.contract import Candidate
from kraino.models.serving.text import Tokenizer, decompose_text
from kraino.text.tokens import split_words

QUESTIONS = ["WHAT colour is the square?!", "Where’s the shape", "Describe it.", "größe 大きさ"]


def make_inputs(run, examples):
    inputs = {"image": [example.path.read_bytes() for example in examples]}
    if run.name == "fda":
        inputs["boxes"] = np.float32([[r.box for r in e.regions] for e in examples])
        inputs["labels"] = [[r.label for r in e.regions] for e in examples]
    return {name: tf.constant(value) for name, value in inputs.items()}


def decode_strings(tensor):
    return [text.decode() for text in tensor.numpy()]


@pytest.fixture(scope="module")
def exported(stored, tmp_path_factory):
    return stored("refined").export(tmp_path_factory.mktemp("export") / "model")


@pytest.mark.parametrize("model", RELEASED_MODELS)
def test_every_model_exports_and_answers_as_predict(model, stored, scenes, tmp_path):
    run = stored(model)
    signatures = tf.saved_model.load(str(run.export(tmp_path / "model"))).signatures
    rows = scenes["test"].with_examples(
        dataclasses.replace(example, question=question)
        for example in scenes["test"][:9:3]
        for question in QUESTIONS
    )
    replies = run.predict(rows)
    questions = tf.constant([example.question for example in rows])
    outputs = signatures["serving_default"](question=questions, **make_inputs(run, rows))
    assert decode_strings(outputs["answer"]) == [reply.answer for reply in replies]
    assert outputs["confidence"].numpy() == pytest.approx([r.confidence for r in replies], abs=0.02)
    assert "größer 大" in decode_strings(outputs["answer"])

    first_inputs = make_inputs(run, rows[:1])
    labels = {"labels": first_inputs.pop("labels")} if "labels" in first_inputs else {}
    two_step_outputs = signatures["answer"](
        question=questions[:4], **signatures["encode"](**first_inputs), **labels
    )
    assert decode_strings(two_step_outputs["answer"]) == decode_strings(outputs["answer"])[:4]


def test_it_loads_with_tensorflow_alone_from_the_directory_that_serving_reads(
    exported, python, shapes, tmp_path
):
    version = shutil.copytree(exported / "1", tmp_path / "alone", symlinks=True)
    script = f"""
import sys
sys.modules["kraino"] = None
import tensorflow as tf
ask = tf.saved_model.load({str(version)!r}).signatures["serving_default"]
image = tf.io.read_file({str(shapes["test"][0].path)!r})
print(ask(image=image[None], question=tf.constant([{QUESTIONS[3]!a}]))["answer"][0].numpy())
"""
    assert python("-c", script, LC_ALL="C").stdout.strip() == str("größer 大".encode())


def test_a_bad_row_fails_no_other_row_of_its_batch(exported, stored, shapes):
    ask = tf.saved_model.load(str(exported)).signatures["serving_default"]
    example = shapes["test"][0]
    photo = example.path.read_bytes()
    rows = [(photo, "?"), (photo, example.question), (b"text", "what"), (photo, "a " * 201)]
    rows.append((photo, "没有"))
    files, questions = map(tf.constant, zip(*rows, strict=True))
    outputs = ask(image=files, question=questions)
    expected = stored("refined").ask(example.path, example.question).answer
    assert decode_strings(outputs["answer"]) == ["", expected, "", "", ""]
    words, image = "A question must have 1 to 200 words.", "The image cannot be read."
    assert decode_strings(outputs["error"]) == [words, "", image, words, ""]


def test_an_export_is_kept_only_if_it_is_complete_and_has_the_same_weights(
    stored, tmp_path, capsys, monkeypatch
):
    def reject_link(*_, **__):
        raise OSError(1, "Operation not permitted")

    for name in ("link", "symlink"):
        monkeypatch.setattr(f"os.{name}", reject_link)
    run, out = kraino.load(stored("question-only").folder), tmp_path / "export"
    run.export(out)
    (out / "saved_model.pb").unlink()
    run.export(out)
    assert (out / "saved_model.pb").read_bytes() == (out / "1/saved_model.pb").read_bytes()
    assert "already holds" not in capsys.readouterr().err
    run.model.set_weights([-weight for weight in run.model.get_weights()])
    with pytest.raises(KrainoError, match="another export"):
        run.export(out)


@pytest.mark.parametrize("fault", ["missing", "second", "confidence"])
def test_the_check_holds_even_where_every_confidence_is_tiny(stored, fault, monkeypatch):
    answerer = kraino.load(stored("question-only").folder).answerer
    candidates = [Candidate("a", 0.01), Candidate("b", 0.005)]
    monkeypatch.setattr(answerer, "rank", lambda *_: [candidates] * 4)
    sample = Sample.from_answerer(answerer)
    sample.check(answerer, [candidates] * 4)
    exported = {
        "missing": [Candidate("c", 0.01), candidates[1]],
        "second": [Candidate("b", 0.02), candidates[0]],
        "confidence": [Candidate("a", 0.02), candidates[1]],
    }
    with pytest.raises(KrainoError, match="discarded"):
        sample.check(answerer, [exported[fault]] * 4)


def test_an_export_replaces_nothing_without_overwrite(cli, stored, exported, tmp_path):
    assert cli("export", stored("refined").folder, "--out", exported).returncode == 0
    assert "--overwrite" in cli("export", stored("original").folder, "--out", exported).stderr
    (tmp_path / "notes.txt").write_text("mine")
    result = cli("export", stored("refined").folder, "--out", tmp_path, "--overwrite", "--json")
    assert "holds other files" in result.stderr


def test_an_export_that_disagrees_is_discarded(stored, tmp_path, monkeypatch):
    monkeypatch.setattr("kraino.export.check.MAX_DIFFERENCE", -1)
    with pytest.raises(KrainoError, match="discarded"):
        stored("question-only").export(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_imported_features_export_as_an_input(shapes, train_small, tmp_path):
    names = sorted({example.image for example in shapes["train"]})
    features = np.random.default_rng(0).random((len(names), 5), np.float32)
    np.savez(tmp_path / "f.npz", names=names, features=features)
    run = train_small(shapes["train"], image_features=tmp_path / "f.npz", question_encoder="cnn")
    ask = tf.saved_model.load(str(run.export(tmp_path / "model"))).signatures["serving_default"]
    outputs = ask(encoding=tf.constant(features[:1]), question=tf.constant(["where"]))
    assert decode_strings(outputs["answer"]) == [run.ask(features[0], "where").answer]


def encode_image(mode, kind, **options):
    blocks = Image.fromarray(np.random.default_rng(0).integers(0, 256, (3, 5, 4), np.uint8))
    image = blocks.resize((50, 30), Image.Resampling.BILINEAR)
    image = (image if "A" in mode else image.convert("RGB")).convert(mode)
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def make_exif(orientation, endian="<"):
    exif = Image.Exif()
    exif.endian, exif[ExifTags.Base.Orientation] = endian, orientation
    return exif


FILES = {
    **{f"{mode} jpeg": encode_image(mode, "JPEG") for mode in ("RGB", "L", "CMYK")},
    **{f"{mode} png": encode_image(mode, "PNG") for mode in ("RGB", "RGBA", "L", "LA", "P", "1")},
    **{f"turned {n}": encode_image("RGB", "JPEG", exif=make_exif(n)) for n in range(1, 9)},
    "big-endian tag": encode_image("RGB", "JPEG", exif=make_exif(6, ">")),
    "turned png": encode_image("RGB", "PNG", exif=make_exif(6)),
    "progressive": encode_image("RGB", "JPEG", progressive=True),
    "4-bit png": encode_image("P", "PNG", bits=4),
    "transparent palette": encode_image("P", "PNG", transparency=130),
    "gif": encode_image("P", "GIF"),
    "transparent gif": encode_image("P", "GIF", transparency=130),
    "bmp": encode_image("RGB", "BMP"),
    "webp": encode_image("RGBA", "WEBP", lossless=True),
}


@pytest.mark.parametrize("name", FILES)
def test_the_graph_decodes_the_same_pixels_as_pillow(name):
    pixels = images.decode(tf.constant(FILES[name]))
    assert np.abs(pixels.numpy() - np.asarray(load_image(FILES[name]), int)).max() <= 2
    for size in (16, 64):
        assert np.abs(images.resize(pixels, size) - load_pixels(FILES[name], size)).max() <= 3


@given(st.lists(st.text("aZ9 '’s-?_éÉİßΣς大がｆñйน้한", max_size=12), min_size=1, max_size=5))
def test_the_graph_tokenizes_like_python(questions):
    words = Tokenizer().words(tf.constant(questions)).to_list()
    expected = [[decompose_text(word).encode() for word in split_words(text)] for text in questions]
    assert words == expected, json.dumps(questions)
