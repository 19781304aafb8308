"""The first and the last layers of a network that embeds its own words."""

from typing import Any

import keras
import numpy as np

from kraino.core.errors import KrainoError
from kraino.models.settings import EmbeddingSettings

Tensor = Any


def embed_question(
    settings: EmbeddingSettings,
    vocabulary_size: int,
    word_vectors: np.ndarray | None = None,
    *,
    trainable: bool = True,
    spread: float = 0.05,
) -> tuple[Tensor, Tensor]:
    """Return the input "question" (batch, words) and masked embeddings (batch, words, width).

    Args:
        spread: Without `word_vectors`, the embeddings are initialized in [-spread, spread].
    """
    question = keras.Input((None,), dtype="int32", name="question")
    if word_vectors is not None and len(word_vectors) != vocabulary_size:
        raise KrainoError(
            f"word_vectors has {len(word_vectors)} rows, but vocabulary_size is {vocabulary_size}."
        )
    embedding = keras.layers.Embedding(
        vocabulary_size,
        settings.embedding_size if word_vectors is None else word_vectors.shape[1],
        keras.initializers.RandomUniform(-spread, spread),
        mask_zero=True,
        weights=word_vectors,
        trainable=trainable,
        name="word_embedding",
    )
    words = embedding(question)
    return question, keras.layers.Dropout(settings.word_dropout, name="word_dropout")(words)


def compute_logits(joint: Tensor, settings: EmbeddingSettings, count: int) -> Tensor:
    """Map the fused vector `joint` to `count` logits, one per answer."""
    joint = keras.layers.Dropout(settings.dropout, name="dropout")(joint)
    for level in range(1, settings.mlp_layers + 1):
        hidden = keras.layers.Dense(settings.hidden_size, activation="relu", name=f"mlp_{level}")
        joint = keras.layers.Dropout(settings.dropout, name=f"mlp_dropout_{level}")(hidden(joint))
    return keras.layers.Dense(count, dtype="float32", name="logits")(joint)
