"""Validation of a recipe's encoder and fusion, and of a public builder's arguments."""

import keras
import numpy as np

from kraino.core.errors import KrainoError, make_unknown_name_error
from kraino.models.neurons.encoders import ENCODERS
from kraino.models.neurons.fusion import FUSIONS
from kraino.models.neurons.settings import MODELS, EncoderSettings, FusionSettings, NeuronsRecipe
from kraino.models.settings import EmbeddingSettings, check_builder_settings


def check_parts(recipe: NeuronsRecipe) -> None:
    """Raise `KrainoError` if the encoder or the fusion is neither built in nor registered."""
    for kind, name, registry in (
        ("encoder", recipe.question_encoder, ENCODERS),
        ("fusion", recipe.fusion, FUSIONS),
    ):
        if name not in registry:
            raise KrainoError(
                f"{make_unknown_name_error(kind, name, registry)} For a custom layer, "
                f"first import the code that calls kraino.register_{kind}({name!r})."
            )


def make_builder_recipe(
    model: str, image_dim: int | None, word_vectors: np.ndarray | None, settings: dict[str, object]
) -> NeuronsRecipe:
    """Return the recipe for a public builder's arguments, and apply `seed` if it is set."""
    default_recipe = MODELS[model].recipe
    assert isinstance(default_recipe, NeuronsRecipe)
    implied: dict[str, object] = {} if image_dim else {"backbone": None, "image_at": "last"}
    if word_vectors is not None:
        implied["word_vectors"] = "<array>"
    recipe = default_recipe.replace(**implied | settings)
    network_settings = {
        name: value for name, value in settings.items() if (name, value) != ("backbone", None)
    }
    check_builder_settings(network_settings, [EmbeddingSettings, EncoderSettings, FusionSettings])
    if recipe.decoder != default_recipe.decoder:
        raise KrainoError("build_refined builds classifiers, and build_original generators.")
    check_parts(recipe)
    if "seed" in settings:
        keras.utils.set_random_seed(recipe.seed)
    return recipe
