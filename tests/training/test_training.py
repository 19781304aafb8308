import dataclasses
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kraino
from kraino import Dataset, KrainoError
from kraino.models.registry import Recipe
from kraino.runtime.backend import describe_devices
from kraino.selection.plan import make_plan
from kraino.training.checkpoints import Checkpoints
from kraino.training.selection import find_best_epoch, select_retained_epochs

QUICK = {"question_encoder": "bow"}


def have_equal_weights(first, second):
    pairs = zip(first.model.get_weights(), second.model.get_weights(), strict=True)
    return all(np.array_equal(a, b) for a, b in pairs)


def replace_fields(split, **fields):
    return split.with_examples(dataclasses.replace(example, **fields) for example in split)


def test_a_single_spike_does_not_select_the_epoch():
    curve = [10, 11, 30, 11, 12, 20, 21, 22, 21, 20, 5]
    assert (find_best_epoch(curve, 1), find_best_epoch(curve, 5)) == (3, 8)
    assert find_best_epoch([7, 7, 7], 3) == 3


@given(st.lists(st.integers(0, 5), min_size=2, max_size=15), st.integers(1, 6))
def test_the_best_epochs_checkpoint_is_always_kept(curve, width):
    best = find_best_epoch(curve, width)
    assert all(
        best in select_retained_epochs(curve[:n], width) for n in range(best, len(curve) + 1)
    )


def test_a_given_val_split_validates_and_can_join_the_refit(shapes):
    data = Dataset([shapes["train"], dataclasses.replace(shapes["test"], name="val")])
    plan = make_plan(data, Recipe())
    assert (plan.validation, plan.refit) == (data["val"], None)
    assert len(make_plan(data, Recipe(train_on_val=True)).refit) == 225


def test_val_rows_that_share_an_image_with_train_never_validate(shapes, capsys):
    train, new = shapes["train"], shapes["test"]
    val = dataclasses.replace(new, name="val", examples=[*train[:6], *new])
    assert list(make_plan(Dataset([train, val]), Recipe()).validation) == list(new)
    assert "6 of the 51 rows of val share" in capsys.readouterr().err
    plan = make_plan(Dataset([train, val[:6]]), Recipe())
    assert not {e.path for e in plan.train} & {e.path for e in plan.validation}
    assert "cut from train instead" in capsys.readouterr().err


def test_the_seed_decides_and_the_test_split_does_not(shapes, train_small):
    first = train_small(shapes, **QUICK)
    other_test = Dataset(
        [shapes["train"], replace_fields(shapes["test"], answers=("x",), question="y")]
    )
    assert have_equal_weights(first, train_small(other_test, **QUICK))
    assert not have_equal_weights(first, train_small(shapes, seed=1, **QUICK))


def test_training_stops_early_and_keeps_the_best_epoch(shapes, train_small, monkeypatch):
    curve = iter([10.0, 30.0, 20.0, 20.0, 99.0])
    with monkeypatch.context() as patch:
        patch.setattr("kraino.models.words.family.compute_primary_metric", lambda *_: next(curve))
        run = train_small(shapes, epochs=9, patience=2, smoothing=1, **QUICK)
    assert (len(run.history), run.scores["epochs"]) == (4, 2)
    train_rows = make_plan(shapes, run.recipe).train
    assert have_equal_weights(run, train_small(train_rows, epochs=2, validation_share=0, **QUICK))


def test_a_refit_is_a_new_model_on_all_of_train(shapes, train_small):
    run = train_small(shapes, epochs=3, refit=True, **QUICK)
    plain = train_small(shapes, epochs=run.scores["epochs"], validation_share=0, **QUICK)
    assert have_equal_weights(run, plain)


def interrupt_after(patch, saves):
    save, count = Checkpoints.save, iter(range(1, 99))

    def save_then_stop(self, *arguments):
        save(self, *arguments)
        if next(count) == saves:
            raise KeyboardInterrupt

    patch.setattr(Checkpoints, "save", save_then_stop)


@pytest.mark.parametrize("saves", [2, 4], ids=["while validating", "while refitting"])
def test_a_resumed_run_equals_an_uninterrupted_one(shapes, train_small, tmp_path, capsys, saves):
    settings = {"epochs": 3, "refit": True, "smoothing": 9, **(QUICK if saves > 2 else {})}
    with pytest.MonkeyPatch.context() as patch:
        interrupt_after(patch, saves)
        with pytest.raises(KeyboardInterrupt):
            train_small(shapes, out=tmp_path, **settings)
    with pytest.raises(KrainoError, match="not finished"):
        kraino.load(tmp_path)
    resumed = train_small(shapes, out=tmp_path, **settings)
    assert "Resuming after epoch" in capsys.readouterr().err
    assert have_equal_weights(resumed, train_small(shapes, **settings))
    assert not (tmp_path / "checkpoint").exists()


@pytest.fixture
def unfinished(shapes, train_small, tmp_path):
    """A training of three epochs that stopped after two, and its checkpoints' content."""
    with pytest.MonkeyPatch.context() as patch:
        interrupt_after(patch, 2)
        with pytest.raises(KeyboardInterrupt):
            train_small(shapes, out=tmp_path, epochs=3, **QUICK)
    return lambda: {path: path.read_bytes() for path in tmp_path.rglob("*.h5")}


def test_another_training_discards_a_checkpoint_only_on_request(
    unfinished, shapes, train_small, tmp_path, capsys
):
    before, rows = unfinished(), shapes["train"]
    changed = rows.with_examples([*replace_fields(rows[:1], answers=("pink",)), *rows[1:]])
    for data, settings, reason in [
        (changed, {"epochs": 3}, "the data"),
        (shapes, {"epochs": 3, "seed": 1}, "seed"),
        (shapes, {"epochs": 1}, "epochs"),
    ]:
        with pytest.raises(KrainoError, match=f"unfinished training that differs in {reason}"):
            train_small(data, out=tmp_path, **settings, **QUICK)
    assert before
    assert unfinished() == before
    train_small(changed, out=tmp_path, overwrite=True, **QUICK)
    assert "Resuming" not in capsys.readouterr().err


def test_more_epochs_and_a_newer_setting_resume(unfinished, shapes, train_small, tmp_path, capsys):
    stamp = tmp_path / "checkpoint/kraino-training.json"
    older = json.loads(stamp.read_text())
    del older["settings"]["mlp_layers"]
    stamp.write_text(json.dumps(older))
    resumed = train_small(shapes, out=tmp_path, epochs=5, **QUICK)
    assert "Resuming after epoch 2" in capsys.readouterr().err
    assert have_equal_weights(resumed, train_small(shapes, epochs=5, **QUICK))


def test_a_run_without_validation_warns_that_it_is_not_calibrated(shapes, train_small, capsys):
    run = train_small(shapes, "question-only", validation_share=0, **QUICK)
    stderr = capsys.readouterr().err
    assert "not calibrated" in stderr
    assert f"Training question-only on {describe_devices()}" in stderr
    run.with_settings(min_confidence=0.5)
    assert "not calibrated" in capsys.readouterr().err


def test_out_overwrites_nothing_without_the_flag(shapes, train_small, tmp_path, capsys):
    (tmp_path / "thesis.txt").write_text("mine")
    with pytest.raises(KrainoError, match="holds other files"):
        train_small(shapes, out=tmp_path, **QUICK)
    first = train_small(shapes, out=tmp_path, overwrite=True, **QUICK)
    with pytest.raises(KrainoError, match="finished run that differs in seed"):
        train_small(shapes, out=tmp_path, seed=1, **QUICK)
    assert have_equal_weights(first, train_small(shapes, out=tmp_path, **QUICK))
    assert "already trained" in capsys.readouterr().err
    assert (tmp_path / "thesis.txt").read_text() == "mine"


def test_missing_images_are_listed_before_any_work(shapes, train_small, tmp_path):
    with pytest.raises(KrainoError, match=r"not found: images/0.*--images"):
        train_small(replace_fields(shapes["train"], path=None), out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_training_warns_when_many_answers_are_out_of_vocabulary(shapes, train_small, capsys):
    run = train_small(shapes, "question-only", top_answers=3, **QUICK)
    assert run.scores["answers_outside_vocabulary"] > 50
    assert "fall outside the model's answers" in capsys.readouterr().err


def test_a_loss_that_is_not_finite_stops_training(shapes, train_small):
    with pytest.raises(KrainoError, match="the loss became"):
        train_small(shapes, learning_rate=1e30, fusion="product", **QUICK)


def test_the_original_model_learns_answers_of_two_items(shapes, train_small):
    rows = shapes["train"]
    pairs = [
        dataclasses.replace(rows[n], question="describe it", answers=(f"{rows[n].answer}, thing",))
        for n in range(0, len(rows), 3)
    ]
    data = dataclasses.replace(rows, examples=[*pairs, *rows[::3]], item_separator=",")
    settings = {
        "embedding_size": 32,
        "hidden_size": 32,
        "learning_rate": 0.02,
        "validation_share": 0,
    }
    run = train_small(data, "original", epochs=20, dropout=0, word_dropout=0, **settings)
    scores = run.evaluate(data)["by_answer_words"]
    assert min(scores["1"]["accuracy"], scores["2"]["accuracy"]) > 80
    assert run.answerer.encode_words(["describe it"])[0, -1] == 2
