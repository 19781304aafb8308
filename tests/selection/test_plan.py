import pytest

from kraino import KrainoError
from kraino.data.dataset import Dataset, Example, Split
from kraino.models.registry import make_recipe
from kraino.selection.plan import make_plan


def make_rows(name, image_count, questions_per_image=4):
    examples = [
        Example(f"{name}{image}.jpg", f"question {number}", ("yes",), group=f"{name}{image // 2}")
        for image in range(image_count)
        for number in range(questions_per_image)
    ]
    return Split(name, examples)


@pytest.mark.parametrize(
    ("image_count", "fold_count", "row_count"), [(40, 4, 160), (600, 2, 1200), (2000, 1, 2000)]
)
def test_folds_are_added_until_a_thousand_rows_validate(image_count, fold_count, row_count):
    train = make_rows("train", image_count)
    plan = make_plan(Dataset([train]), make_recipe(), cross_validate=True)
    assert (len(plan.folds), len(set(plan.validated))) == (fold_count, row_count)
    assert plan.refit == train
    for fold in plan.folds:
        assert not {e.group for e in fold.train} & {e.group for e in fold.validation}
        assert not set(fold.train) & set(fold.known_images)
        assert {e.image for e in fold.known_images} <= {e.image for e in fold.train}


@pytest.mark.parametrize(("val_image_count", "fold_count"), [(5, 4), (250, 1)])
def test_every_val_row_validates_once_and_is_never_trained_on(val_image_count, fold_count):
    train, val = make_rows("train", 40), make_rows("val", val_image_count)
    plan = make_plan(Dataset([train, val]), make_recipe(), cross_validate=True)
    assert len(plan.folds) == fold_count
    assert [example for example in plan.validated if example in set(val)] == list(val)
    assert not set(val) & {e for rows in (plan.final, *(f.train for f in plan.folds)) for e in rows}


def test_an_image_with_one_question_holds_out_no_question():
    plan = make_plan(Dataset([make_rows("train", 6, 1)]), make_recipe(), cross_validate=True)
    assert [fold.known_images for fold in plan.folds] == [None] * 3


def test_without_a_refit_there_is_one_holdout():
    plan = make_plan(Dataset([make_rows("train", 40)]), make_recipe(refit=False), True)
    assert [(len(fold.train), len(fold.validation)) for fold in plan.folds] == [(144, 16)]


def test_one_image_is_refused_with_the_remedy():
    with pytest.raises(KrainoError, match="validation_share=0"):
        make_plan(Dataset([make_rows("train", 1)]), make_recipe(), cross_validate=True)
