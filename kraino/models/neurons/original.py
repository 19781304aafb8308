"""Ask Your Neurons (Malinowski, Rohrbach and Fritz 2017, section 3.1 and figure 2).

                      a1    a2    $
                      |     |     |
LSTM -> LSTM -> ... LSTM -> LSTM -> LSTM      one LSTM encodes, then decodes
 |       |            |     |     |
q1      q2            ?     a1    a2          each joined with the image
"""

import keras
import numpy as np

from kraino.models.layers.embedding_and_output import compute_logits
from kraino.models.neurons.encoders import build_question_input, make_recurrent_layer
from kraino.models.neurons.fusion import FUSIONS, build_image_input, embed_image, fuse_steps
from kraino.models.neurons.layers import Prepend
from kraino.models.neurons.parts import make_builder_recipe
from kraino.models.neurons.settings import NeuronsRecipe


def build_original(
    vocabulary_size: int,
    answer_count: int,
    image_dim: int | None = None,
    *,
    word_vectors: np.ndarray | None = None,
    **settings: object,
) -> keras.Model:
    """Build the model that generates its answer item by item. Arguments as for `build_refined`.

    Returns:
        A model from "question", "image" and "answer" (batch, items) to logits of shape
        (batch, items, answer_count + 1). The last id is the end token. The logits at step t
        predict item t and depend only on the items before it, so to train, pass the true items
        and the end token as both input and target. The question's steps produce no output, and so
        no loss.
    """
    recipe = make_builder_recipe("original", image_dim, word_vectors, settings)
    return build_generator(recipe, vocabulary_size, answer_count, image_dim, word_vectors)


def build_generator(
    recipe: NeuronsRecipe,
    vocabulary_size: int,
    answer_count: int,
    image_dim: int | None,
    word_vectors: np.ndarray | None,
    backbone: keras.Model | None = None,
) -> keras.Model:
    """Build the network of figure 2. Seeded weights depend on the order of layer creation."""
    image_at = recipe.image_at if recipe.uses_image else None

    # 1. Embed. words: (batch, length, width), items: (batch, items, width)
    question, words = build_question_input(recipe, vocabulary_size, word_vectors)
    image_inputs = {}
    if image_at:
        image_inputs["image"], image = build_image_input(recipe, image_dim, backbone)
        fusion = FUSIONS[recipe.fusion]()
    answer = keras.Input((None,), dtype="int32", name="answer")
    items = keras.layers.Embedding(answer_count + 1, words.shape[-1], name="item_embedding")(answer)

    # 2. Encode the question, then the answer, with the same recurrent layers.
    if image_at == "first":
        words = Prepend(name="image_first")(words, embed_image(image, words.shape[-1], recipe))
    elif image_at == "every":
        image = embed_image(image, words.shape[-1], recipe)  # (batch, width)
        words, items = fuse_steps(fusion, words, image), fuse_steps(fusion, items, image)
    for level in range(1, recipe.encoder_layers + 1):
        kind = recipe.question_encoder
        layer = make_recurrent_layer(
            kind, recipe, return_sequences=True, return_state=True, name=f"{kind}_{level}"
        )
        words, *state = layer(words)
        items, *_ = layer(items, initial_state=state)
    # The state at the question's end predicts the first item, and each item predicts the next.
    outputs = Prepend(name="question_end")(items, state[0])[:, :-1]  # (batch, items, units)

    # 3. Fuse, unless the image went through the encoder.
    if image_at == "last":
        if recipe.fusion != "concat":
            image = embed_image(image, outputs.shape[-1], recipe)  # (batch, units)
        outputs = fuse_steps(fusion, outputs, image)

    # 4. Classify each step.
    logits = compute_logits(outputs, recipe, answer_count + 1)  # (batch, items, answer_count + 1)
    inputs = {"question": question, "answer": answer, **image_inputs}
    return keras.Model(inputs, logits, name="original")
