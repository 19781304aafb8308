"""Refined Ask Your Neurons (Malinowski, Rohrbach and Fritz 2017, section 3.2 and figure 4).

question -> embedding -> question encoder -+
                                           +-> fusion -> classifier
image features -> L2 norm -> embedding ----+
"""

import keras
import numpy as np

from kraino.models.layers.embedding_and_output import compute_logits
from kraino.models.neurons.encoders import ENCODERS, build_question_input
from kraino.models.neurons.fusion import FUSIONS, build_image_input, embed_image, fuse_steps
from kraino.models.neurons.layers import Prepend
from kraino.models.neurons.parts import make_builder_recipe
from kraino.models.neurons.settings import NeuronsRecipe


def build_refined(
    vocabulary_size: int,
    answer_count: int,
    image_dim: int | None = None,
    *,
    word_vectors: np.ndarray | None = None,
    **settings: object,
) -> keras.Model:
    """Build the model that encodes question and image separately, fuses them, and classifies.

    Args:
        vocabulary_size: The number of word ids, including 0 for padding.
        answer_count: The number of answer labels.
        image_dim: The width of the image features. None builds a question-only model.
        word_vectors: Pretrained embeddings of shape (vocabulary_size, width).
        **settings: Settings of the network, such as `question_encoder` and `fusion`, and `seed`
            for its initial weights.

    Returns:
        A model from `{"question": (batch, words), "image": (batch, image_dim)}` to logits of
        shape (batch, answer_count). Pad questions with 0 on the right.
    """
    recipe = make_builder_recipe("refined", image_dim, word_vectors, settings)
    return build_classifier(recipe, vocabulary_size, answer_count, image_dim, word_vectors)


def build_classifier(
    recipe: NeuronsRecipe,
    vocabulary_size: int,
    answer_count: int,
    image_dim: int | None,
    word_vectors: np.ndarray | None,
    backbone: keras.Model | None = None,
) -> keras.Model:
    """Build the network of figure 4. Seeded weights depend on the order of layer creation."""
    image_at = recipe.image_at if recipe.uses_image else None
    inputs = {}

    # 1. Embed. words: (batch, length, width), image: (batch, image_dim)
    inputs["question"], words = build_question_input(recipe, vocabulary_size, word_vectors)
    if image_at:
        inputs["image"], image = build_image_input(recipe, image_dim, backbone)
        fusion = FUSIONS[recipe.fusion]()

    # 2. Encode. Two variants pass the image through the encoder, and skip step 3.
    if image_at == "first":
        image = embed_image(image, words.shape[-1], recipe)  # (batch, width)
        words = Prepend(name="image_first")(words, image)  # (batch, 1 + length, width)
    elif image_at == "every":
        image = embed_image(image, words.shape[-1], recipe)  # (batch, width)
        words = fuse_steps(fusion, words, image)  # (batch, length, fused_width)
    encoding = ENCODERS[recipe.question_encoder](words, recipe)  # (batch, units)

    # 3. Fuse. Concatenation needs no common width, so equation 14 has no image embedding.
    if image_at == "last":
        if recipe.fusion != "concat":
            image = embed_image(image, encoding.shape[-1], recipe)  # (batch, units)
        encoding = fusion([encoding, image])  # (batch, fused_width)

    # 4. Classify.
    logits = compute_logits(encoding, recipe, answer_count)  # (batch, answer_count)
    return keras.Model(inputs, logits, name="refined")
