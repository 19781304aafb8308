"""Focused Dynamic Attention (Ilievski, Yan and Feng 2016).

    question -> embedding -> question LSTM -> tanh -+
                                                    x -> fully connected -> answers
    named objects, whole image -> image LSTM -> ReLU +

Which objects a question names is decided before the network: see `matching.py`.
"""

import keras
from keras import layers

from kraino.models.fda.settings import MODELS, FdaRecipe
from kraino.models.layers.embedding_and_output import compute_logits, embed_question
from kraino.models.settings import EmbeddingSettings, check_builder_settings

# Scales a unit vector's entries up to a magnitude that affects an LSTM's gates.
IMAGE_GAIN = 4.0


def build_fda(
    vocabulary_size: int, answer_count: int, image_dim: int, **settings: object
) -> keras.Model:
    """Build the model that reads the named objects in order, then the whole image.

    Args:
        **settings: Settings of the network, such as `hidden_size`, and `seed` for its initial
            weights.

    Returns:
        A model from "question" (batch, words) and "image" (batch, steps, image_dim) to logits
        of shape (batch, answer_count). Pad both with zeros on the right.
    """
    recipe = MODELS["fda"].recipe.replace(**settings)
    assert isinstance(recipe, FdaRecipe)
    check_builder_settings(settings, [EmbeddingSettings])
    if "seed" in settings:
        keras.utils.set_random_seed(recipe.seed)
    return build_network(recipe, vocabulary_size, answer_count, image_dim)


def build_network(
    recipe: EmbeddingSettings, vocabulary_size: int, answer_count: int, image_dim: int
) -> keras.Model:
    # Each factor of a product scales the other's gradient, so both are initialized away from zero:
    # the words by `spread`, the image by its bias. Otherwise the model memorizes the images.
    question, words = embed_question(recipe, vocabulary_size, spread=0.5)
    question_state = layers.LSTM(recipe.hidden_size, name="question_lstm")(words)

    image = keras.Input((None, image_dim), name="image")
    steps = image
    if recipe.normalize_image:
        steps = layers.UnitNormalization(name="l2_norm")(steps) * IMAGE_GAIN
    steps = layers.Dropout(recipe.dropout, name="image_dropout")(steps)
    is_valid_step = keras.ops.any(keras.ops.not_equal(image, 0), axis=-1)
    image_state = layers.LSTM(recipe.hidden_size, bias_initializer="ones", name="image_lstm")(
        steps, mask=is_valid_step
    )

    joint = layers.Activation("tanh")(question_state) * layers.ReLU()(image_state)
    logits = compute_logits(joint, recipe, answer_count)
    return keras.Model({"question": question, "image": image}, logits, name="fda")
