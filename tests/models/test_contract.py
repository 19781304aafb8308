"""Every model, and a family that exists only here, goes from training to an export."""

import dataclasses
import itertools
import json
from collections import Counter
from typing import Literal

import keras
import numpy as np
import pytest
import tensorflow as tf

import kraino
from kraino.core.settings import setting
from kraino.features.decoding import load_pixels
from kraino.features.encoded import EncodedImage
from kraino.models import registry
from kraino.models.answering.generation import generate
from kraino.models.contract import (
    Answerer,
    Candidate,
    Family,
    Fit,
    NamedModel,
    ServedAnswers,
    ServingGraph,
    Task,
)
from kraino.models.recipe import RECIPES, TrainingRecipe
from kraino.models.stored import StoredNetwork, encode_json
from kraino.runtime.arrays import get_namespace, log_softmax
from kraino.training.checkpoints import Checkpoints

LETTERS, END = [*" abcdefghijklmnopqrstuvwxyz", ""], 27
# Two views of an image stand in for two backbones.
SIDES = {"coarse": 1, "fine": 4}


@dataclasses.dataclass(frozen=True, kw_only=True)
class SpellerRecipe(TrainingRecipe):
    architecture: Literal["speller"] = setting("speller", "The family of the model")
    units: int = setting(32, "Width of the hidden layer")


def count_bytes(questions):
    """Count each question's bytes, as the family's own tokeniser."""
    return np.float32([np.bincount(list(q.encode()), minlength=256) for q in questions])


class Speller(Answerer):
    """Writes an open answer letter by letter, from the question's bytes and the image's colours."""

    def __init__(self, recipe, network=None):
        self.recipe, self.network = recipe, network

    def encode_image(self, image, regions=None):
        return EncodedImage({name: load_pixels(image, side)[None] for name, side in SIDES.items()})

    def encode_questions(self, image, questions):
        parts = {name: part.repeat(len(questions), 0) for name, part in image.parts.items()}
        return {name: np.float32(x) for name, x in parts.items()} | {
            "bytes": count_bytes(questions)
        }

    def encode_split(self, split):
        rows = [self.encode_questions(self.encode_image(e.path), [e.question]) for e in split]
        return {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}

    def generate_answers(self, inputs, top):
        xp = get_namespace(inputs["bytes"])

        def score_next(rows, letters):
            batch = {name: xp.take(array, rows, axis=0) for name, array in inputs.items()}
            before = xp.pad(letters, ((0, 0), (1, 0)), constant_values=END)
            return log_softmax(self.network(batch | {"letters": before})[:, -1])

        rows = xp.arange(xp.shape(inputs["bytes"])[0])
        first = score_next(rows, xp.zeros((xp.shape(rows)[0], 0), "int32"))
        return generate(first, score_next, top=top, end=END, max_length=14)

    def rank(self, inputs, choices, top):
        pairs = zip(*self.generate_answers(inputs, top), strict=True)
        flat = [Candidate("".join(LETTERS[n] for n in ids), float(np.exp(p))) for ids, p in pairs]
        return [flat[start : start + top] for start in range(0, len(flat), top)]

    def get_networks(self):
        return [self.network]

    @property
    def model(self):
        return self.network.model

    def files(self):
        return {"speller/network.keras": self.network.to_bytes(), "note.json": encode_json("toy")}

    def build_serving_graph(self):
        return SpellerGraph(self)


class SpellerGraph(ServingGraph):
    def __init__(self, speller):
        self.speller = speller
        self.part_shapes = {name: (side, side, 3) for name, side in SIDES.items()}

    def encode(self, resize, inputs):
        return {name: resize(side) for name, side in SIDES.items()}

    def answer(self, questions, parts, top):
        codes = tf.strings.bytes_split(questions)
        codes = codes.with_values(tf.cast(tf.io.decode_raw(codes.values, "uint8")[:, 0], "int32"))
        counts = tf.reduce_sum(codes.with_values(tf.one_hot(codes.values, 256)), axis=1)
        rows = tf.range(tf.size(questions)) % tf.shape(parts["fine"])[0]
        inputs = {name: tf.gather(parts[name], rows) for name in SIDES} | {"bytes": counts}
        letters, totals = self.speller.generate_answers(inputs, top)
        texts = tf.strings.reduce_join(tf.gather(LETTERS, letters), axis=1)
        return ServedAnswers(tf.reshape(texts, (-1, top)), tf.reshape(tf.exp(totals), (-1, top)))


class SpellerTask(Task):
    def __init__(self, recipe, train):
        self.recipe, self.size, self.inputs = (
            recipe,
            len(train),
            Speller(recipe).encode_split(train),
        )
        letter_ids = [[*map(LETTERS.index, example.answer)] for example in train]
        self.letters = np.int32([[END, *ids, *[END] * (14 - len(ids))] for ids in letter_ids])

    def build(self):
        keras.utils.set_random_seed(self.recipe.seed)
        inputs = {name: keras.Input((side, side, 3), name=name) for name, side in SIDES.items()}
        colours = [keras.layers.Flatten()(view) / 64 - 3.5 for view in inputs.values()]
        inputs["bytes"] = keras.Input((256,), name="bytes")
        joint = keras.layers.concatenate([*colours, inputs["bytes"]])
        state = keras.layers.Dense(self.recipe.units, "tanh")(joint)
        inputs["letters"] = keras.Input((None,), dtype="int32", name="letters")
        letters = keras.layers.Embedding(len(LETTERS), 8)(inputs["letters"])
        steps = keras.layers.GRU(self.recipe.units, return_sequences=True)(letters, state)
        return keras.Model(inputs, keras.layers.Dense(len(LETTERS))(steps))

    def get_loss(self):
        return keras.losses.SparseCategoricalCrossentropy(from_logits=True)

    def make_batch_indices(self, rng, batch_size):
        return np.array_split(rng.permutation(self.size), -(-self.size // batch_size))

    def batch(self, rows, rng):
        inputs = {name: array[rows] for name, array in self.inputs.items()}
        return inputs | {"letters": self.letters[rows, :-1]}, self.letters[rows, 1:]


class Spelling(Family):
    models = {"speller": NamedModel("Spells", SpellerRecipe(epochs=8, learning_rate=0.02))}  # noqa: RUF012
    file_names = ("speller/network.keras", "note.json")

    def fit(self, train, validation, trainer):
        task = SpellerTask(self.recipe, train)
        model, history, epochs = trainer.fit(task, self.recipe, self.recipe.epochs)
        return Fit(Speller(self.recipe, StoredNetwork.of(model)), history, epochs)

    def load(self, files):
        return Speller(self.recipe, StoredNetwork.read(files["speller/network.keras"]))


@pytest.fixture
def speller(monkeypatch):
    for table in (registry.FAMILIES, registry.MODELS, RECIPES):
        monkeypatch.setitem(table, "speller", None)
    registry.register(Spelling)


def assert_export_matches_run(run, example, questions, directory):
    ask = tf.saved_model.load(str(run.export(directory))).signatures["serving_default"]
    inputs = {"image": [example.path.read_bytes()], "question": questions}
    if "boxes" in ask.structured_input_signature[1]:
        inputs["boxes"] = np.float32([[region.box for region in example.regions]])
        inputs["labels"] = [[region.label for region in example.regions]]
    outputs = ask(**{name: tf.constant(value) for name, value in inputs.items()})
    replies = run.ask(run.look(example.path, example.regions), questions)
    assert [answer.decode() for answer in outputs["answer"].numpy()] == [r.answer for r in replies]
    assert outputs["confidence"].numpy() == pytest.approx([r.confidence for r in replies], abs=0.02)


def test_a_new_family_trains_resumes_saves_loads_answers_and_exports(
    speller, shapes, tmp_path, capsys, cli, monkeypatch
):
    settings = {"units": 48, "weight_averaging": 0}
    save = Checkpoints.save

    def stop_after_two(self, history, keep):
        save(self, history, keep)
        if len(history) == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoints, "save", stop_after_two)
        with pytest.raises(KeyboardInterrupt):
            kraino.train(shapes, "speller", out=tmp_path / "run", **settings)
    kraino.train(shapes, "speller", out=tmp_path / "run", **settings)
    assert "Resuming after epoch 2" in capsys.readouterr().err

    run, uninterrupted = kraino.load(tmp_path / "run"), kraino.train(shapes, "speller", **settings)
    assert run.predict(shapes, top=2) == uninterrupted.predict(shapes, top=2)
    assert run.evaluate(shapes)["accuracy"] > 25
    assert json.loads(cli("list", "speller", "--json").stdout)["settings"]["units"]["default"] == 32
    assert cli("report", run.folder, "--out", tmp_path / "report.html").returncode == 0
    questions = [example.question for example in shapes["test"][:3]]
    assert_export_matches_run(run, shapes["test"][0], questions, tmp_path / "export")


@pytest.mark.parametrize("model", registry.MODELS)
def test_every_model_trains_saves_loads_and_exports(model, scenes, train_small, tmp_path):
    # Without validation, a blend keeps all of its parts.
    run = train_small(scenes["train"][:80], model, out=tmp_path / "run", validation_share=0)
    if isinstance(run.recipe, TrainingRecipe):
        pairs = [pair for pair in itertools.pairwise(run.history) if pair[1]["epoch"] > 1]
        assert pairs
        assert all(after["loss"] < before["loss"] for before, after in pairs)
    else:
        # A model with no epochs has no loss history, so its fit to the training rows is checked.
        rows = scenes["train"][:80]
        majority_count = Counter(example.answer for example in rows).most_common(1)[0][1]
        assert run.evaluate(rows)["accuracy"] > 100 * majority_count / len(rows) + 10
    rows, reloaded = scenes["test"][:6], kraino.load((tmp_path / "run").rename(tmp_path / "moved"))
    assert reloaded.recipe == run.recipe
    assert reloaded.predict(rows, top=3) == run.predict(rows, top=3)
    questions = [example.question for example in rows[:3]]
    assert_export_matches_run(reloaded, rows[0], questions, tmp_path / "export")
