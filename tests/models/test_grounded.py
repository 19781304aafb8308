import dataclasses
import json

import numpy as np
import pytest
from PIL import Image

from kraino import Dataset, KrainoError
from kraino.analysis.diagnosis import shuffle_images
from kraino.metrics.calibration import compute_calibration_error
from kraino.models.answering.calibration import fit_temperature
from kraino.models.grounded.layers import OFFSETS, Smooth, SpatialOffsets
from kraino.models.grounded.network import build_member_model
from kraino.training.trainer import NetworkTrainer


def test_offsets_shift_a_peak_in_their_named_direction():
    impulse = np.zeros((1, 1, 196), np.float32)
    impulse[..., 7 * 14 + 7] = 1
    maps = dict(zip(("as is", *OFFSETS), np.array(SpatialOffsets()(impulse))[0], strict=True))
    peaks = {name: divmod(int(values.argmax()), 14) for name, values in maps.items()}
    assert peaks["as is"] == peaks["on"] == (7, 7)
    assert (peaks["far left"], peaks["far right"], peaks["below"]) == ((7, 1), (7, 13), (9, 7))


def test_smoothing_reaches_only_near_patches():
    patches = np.zeros((1, 196, 2), np.float32) + np.float32([1, 0])
    patches[0, 0] = 0, 1
    second = np.array(Smooth()(patches))[0, :, 1].reshape(14, 14)
    assert second[0, 1] == pytest.approx(second[1, 0])
    assert second[0, 1] > 0.05 > 1e-6 > second[5, 5]


def test_accuracy_depends_on_the_image(shapes, train_small):
    run = train_small(
        shapes, "grounded", epochs=20, hidden_size=16, learning_rate=5e-3, dropout=0.1
    )
    assert run.evaluate(shapes["test"])["accuracy"] > 60
    assert run.evaluate(shuffle_images(shapes["test"]))["accuracy"] < 45


def test_ask_agrees_with_predict(stored, shapes):
    run, rows = stored("grounded"), shapes["test"][:8]
    together = run.predict(rows)
    alone = [run.ask(example.path, example.question) for example in rows]
    assert [r.answer for r in alone] == [r.answer for r in together]
    assert [r.confidence for r in alone] == pytest.approx(
        [r.confidence for r in together], abs=2e-3
    )


def test_members_differ_and_are_averaged(stored, shapes):
    run = stored("grounded")
    batch = run.answerer.encode_split(shapes["test"][:3]).batch(np.arange(3), 3, ["image"])
    logits = np.array(build_member_model(run.model)(batch))
    assert not np.allclose(logits[:, 0], logits[:, 1], atol=0.01)
    assert logits.mean(axis=1) == pytest.approx(np.array(run.model(batch)), abs=1e-4)


def test_a_mirrored_image_gets_the_mirrored_answer(stored, shapes):
    example = shapes["test"][2]
    image = Image.open(example.path).resize((64, 64))
    plain = stored("grounded").ask(image, example.question)
    flipped = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    mirrored = stored("grounded").ask(flipped, example.question)
    assert {plain.answer.split()[1], mirrored.answer.split()[1]} == {"left", "right"}
    assert mirrored.confidence == pytest.approx(plain.confidence, abs=1e-3)


@pytest.mark.parametrize(
    ("sides", "right_count", "expected"),
    [(("left", "right"), 1, "on"), (("links", "rechts"), 12, "off")],
)
def test_the_mirror_is_taken_only_where_it_helps(shapes, train_small, sides, right_count, expected):
    """In English the mirror supplies the side that training lacks. In German it falsifies both."""
    location_rows = shapes["train"][2::3]
    left, right = (
        [
            dataclasses.replace(e, answers=(side,))
            for e in location_rows
            if e.answer.endswith(english)
        ]
        for side, english in zip(sides, ("left", "right"), strict=True)
    )
    train = location_rows.with_examples(left[:20] + right[:right_count])
    val = dataclasses.replace(location_rows, name="val", examples=left[20:22] + right[-12:])
    settings = {"mirror": "auto", "epochs": 7, "batch_size": 4, "learning_rate": 3e-3}
    assert train_small(Dataset([train, val]), "grounded", **settings).recipe.mirror == expected


def test_a_clear_gain_from_both_views_goes_straight_to_the_refit(shapes, train_small, monkeypatch):
    trainings, fit = [], NetworkTrainer.fit

    def record_fit(trainer, task, recipe, epochs):
        trainings.append((recipe.mirror, task.validates))
        return fit(trainer, task, recipe, epochs)

    monkeypatch.setattr(NetworkTrainer, "fit", record_fit)
    monkeypatch.setattr("kraino.models.grounded.family.is_significant", lambda *_, **__: True)
    settings = {"mirror": "auto", "epochs": 1, "refit": True, "validation_share": 0.4}
    run = train_small(shapes["train"], "grounded", **settings)
    assert trainings == [("off", True), ("on", False)]
    assert run.recipe.mirror == "on"
    assert run.answerer.calibration_temperature


def test_a_rows_new_choices_change_no_other_row(stored, shapes):
    run, example = stored("grounded"), shapes["test"][0]
    choice_sets = [
        ("red", "teal"),
        ("red", "green"),
        ("blue", "mauve"),
        ("ochre", "teal", "red"),
        (),
    ]
    rows = shapes["test"].with_examples(
        dataclasses.replace(example, choices=c) for c in choice_sets
    )
    alone = [
        run.predict(rows[index : index + 1])[0].confidence for index in reversed(range(len(rows)))
    ]
    assert [reply.confidence for reply in run.predict(rows)] == pytest.approx(alone[::-1], abs=1e-5)


def test_choices_may_name_answers_that_training_never_saw(stored, shapes):
    run, example = stored("grounded"), shapes["test"][0]
    reply = run.ask(example.path, example.question, choices=["teal", "mauve"])
    assert {candidate.answer for candidate in reply.top} == {"teal", "mauve"}
    assert sum(candidate.confidence for candidate in reply.top) == pytest.approx(1)
    assert reply.top[1].confidence > 0


def test_ask_draws_a_heat_map_and_never_over_the_image(cli, stored, shapes, tmp_path):
    example = shapes["test"][0]
    command = ["ask", example.path, "where is the zebra", "--run", stored("grounded").folder]
    result = cli(*command, "--heatmap", tmp_path / "map.png", "--json")
    assert json.loads(result.stdout)[0]["unknown_words"] == ["zebra"]
    drawn, plain = (np.asarray(Image.open(path)) for path in (tmp_path / "map.png", example.path))
    assert drawn.shape == plain.shape
    assert drawn.mean() < plain.mean()
    assert "which this command reads" in cli(*command, "--heatmap", example.path).stderr


def test_a_backbone_that_reads_no_text_is_refused(shapes, train_small):
    with pytest.raises(KrainoError, match="such as siglip"):
        train_small(shapes, "grounded", backbone="resnet50")


def test_the_temperature_undoes_overconfidence():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(4000, 5)) * 2
    truths = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    hits = (logits.argmax(axis=1) == truths).astype(float)
    assert fit_temperature(2 * logits, hits) == pytest.approx(2, rel=0.1)


def test_calibration_error_is_the_mean_gap_within_bins():
    assert compute_calibration_error([0.9, 0.9, 0.3, 0.3], [1, 0, 0, 0]) == pytest.approx(0.35)
