import dataclasses

import numpy as np
import pytest

import kraino
from kraino import KrainoError
from kraino.models.registry import make_recipe


def test_settings_may_be_given_as_text():
    recipe = make_recipe("refined", epochs="3", dropout="0", refit="False", backbone="none")
    assert (recipe.epochs, recipe.dropout, recipe.refit, recipe.backbone) == (3, 0.0, False, None)


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        ("refind", {}, "Did you mean 'refined'"),
        ("refined", {"epoch": 3}, "Did you mean 'epochs'"),
        ("grounded", {"question_encoder": "gru"}, "no setting of this model, only of neurons"),
        ("refined", {"mirror": "off"}, "no setting of this model, only of grounded"),
        ("refined", {"epochs": 0}, "at least 1"),
        ("refined", {"epochs": 2.5}, "a whole number"),
        ("refined", {"dropout": "nan"}, "below 1"),
        ("refined", {"refit": "perhaps"}, "true or false"),
        ("refined", {"image_at": "middle"}, "Unknown image_at"),
        ("refined", {"question_encoder": "bow", "bidirectional": True}, "recurrent layer"),
        ("refined", {"question_encoder": "bow", "pooling": "lstm"}, "no order"),
        ("refined", {"multi_view": True}, "needs question_encoder=cnn"),
        ("refined", {"tune_word_vectors": True}, "needs word_vectors"),
        ("refined", {"temperature": 1}, "decoder=generator"),
        ("refined", {"image_features": "f.h5", "backbone": "tiny"}, "only one"),
        ("original", {"question_encoder": "cnn"}, "one-way lstm or gru"),
        ("original", {"bidirectional": True}, "one-way lstm or gru"),
        ("original", {"targets": "soft"}, "one answer at a time"),
        ("question-only", {"train_backbone": "all"}, "need a backbone"),
    ],
)
def test_invalid_settings_are_refused(model, settings, message):
    with pytest.raises(KrainoError, match=message):
        make_recipe(model, **settings)


def test_recipe_makes_the_settings_of_any_family():
    assert kraino.Recipe() == make_recipe("refined")
    assert kraino.Recipe(fusion="product").replace(epochs=3).fusion == "product"
    recipe = kraino.Recipe(architecture="grounded", backbone="siglip", members=2)
    assert isinstance(recipe, kraino.Recipe)
    assert kraino.Recipe(**dataclasses.asdict(recipe)) == recipe
    assert "question_encoder" not in dataclasses.asdict(recipe)


@pytest.mark.parametrize("name", ["refined", "original", "fda"])
def test_a_builder_obeys_its_seed_and_refuses_what_it_cannot_use(name):
    def build_weights(**settings):
        model = getattr(kraino.models, f"build_{name}")(9, 3, 4, hidden_size=4, **settings)
        return np.concatenate([weight.ravel() for weight in model.get_weights()])

    assert np.array_equal(build_weights(seed=1), build_weights(seed=1))
    assert not np.array_equal(build_weights(seed=1), build_weights(seed=2))
    with pytest.raises(KrainoError, match="cannot use learning_rate"):
        build_weights(learning_rate=0.1)
