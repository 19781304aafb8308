"""Question encoders (section 3.2.1): masked steps (batch, words, width) to (batch, width)."""

from collections.abc import Callable

import keras
import numpy as np

from kraino.models.layers.embedding_and_output import embed_question
from kraino.models.neurons.layers import PoolWords, Tensor, WordConvolution, ZeroPadding
from kraino.models.neurons.registration import make_register_decorator
from kraino.models.neurons.settings import RECURRENT, NeuronsRecipe

Encoder = Callable[[Tensor, NeuronsRecipe], Tensor]


def build_question_input(
    recipe: NeuronsRecipe, vocabulary_size: int, word_vectors: np.ndarray | None
) -> tuple[Tensor, Tensor]:
    """Return the input "question" and its learned or pretrained embeddings (section 6.2.3)."""
    trainable = word_vectors is None or recipe.tune_word_vectors
    return embed_question(
        recipe, vocabulary_size, word_vectors, trainable=trainable, spread=recipe.embedding_spread
    )


def make_recurrent_layer(kind: str, recipe: NeuronsRecipe, **options: object) -> keras.layers.Layer:
    """Return an LSTM (equations 3 to 8) or a GRU (9 to 12), with cuDNN's activations."""
    if kind == "lstm":
        return keras.layers.LSTM(recipe.hidden_size, **options)
    return keras.layers.GRU(recipe.hidden_size, reset_after=recipe.gru_reset == "after", **options)


def _apply_recurrent_stack(steps: Tensor, recipe: NeuronsRecipe, kind: str, depth: int) -> Tensor:
    for level in range(1, depth + 1):
        name = f"{kind}_{level}"
        layer = make_recurrent_layer(kind, recipe, return_sequences=level < depth, name=name)
        if recipe.bidirectional:
            layer = keras.layers.Bidirectional(layer, name=f"bidirectional_{name}")
        steps = layer(steps)
    return steps


def encode_recurrent(words: Tensor, recipe: NeuronsRecipe) -> Tensor:
    """Return the hidden state after the last word."""
    return _apply_recurrent_stack(words, recipe, recipe.question_encoder, recipe.encoder_layers)


def encode_bag_of_words(words: Tensor, recipe: NeuronsRecipe) -> Tensor:
    """Pool the words regardless of their order (equation 13)."""
    pooled = PoolWords(recipe.pooling, name="pooling")(words)
    if recipe.word_vectors is None:
        return pooled
    # With frozen pretrained vectors, nothing but the classifier would learn (section 6.2.3).
    return keras.layers.Dense(recipe.hidden_size, activation="relu", name="hidden")(pooled)


def encode_convolutional(words: Tensor, recipe: NeuronsRecipe) -> Tensor:
    """Concatenate one view per kernel length, and pool over the words (figure 5)."""
    lengths = range(1 if recipe.multi_view else recipe.kernel_size, recipe.kernel_size + 1)
    for level in range(1, recipe.encoder_layers + 1):
        words = ZeroPadding(name=f"zero_padding_{level}")(words)
        views = [
            WordConvolution(recipe.hidden_size, n, activation="relu", name=f"view_{level}_{n}")(
                words
            )
            for n in lengths
        ]
        words = keras.layers.concatenate(views, name=f"views_{level}") if views[1:] else views[0]
    if recipe.pooling in RECURRENT:
        return _apply_recurrent_stack(words, recipe, recipe.pooling, depth=1)
    return PoolWords(recipe.pooling, name="pooling")(words)


ENCODERS: dict[str, Encoder] = {
    "bow": encode_bag_of_words,
    "cnn": encode_convolutional,
    "gru": encode_recurrent,
    "lstm": encode_recurrent,
}
_BUILT_IN = frozenset(ENCODERS)


def register_encoder[LayerClass: type](name: str) -> Callable[[LayerClass], LayerClass]:
    """Register a layer class as `question_encoder=name`.

    The class is instantiated as `YourLayer(units=hidden_size)`. It is called on embeddings of shape
    (batch, words, width) with their `mask`, and returns one vector per question. Register it
    again before you load a run that uses it.

        @kraino.register_encoder("gated")
        class Gated(keras.layers.Layer): ...
    """

    def make_encoder(layer_class: type) -> Encoder:
        def encode(words: Tensor, recipe: NeuronsRecipe) -> Tensor:
            return layer_class(units=recipe.hidden_size)(ZeroPadding(name="zero_padding")(words))

        return encode

    return make_register_decorator(ENCODERS, _BUILT_IN, name, make_encoder)
