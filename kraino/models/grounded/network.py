"""`grounded`: attention that finds the question's words in the image, and reads the answer there.

Patches, words and answers lie in one pretrained space, where a cosine says how well they match.
So the model need not learn what a lamp looks like, only where the question tells it to look.

    "what is left of the lamp"
         | GRU picks anchors: lamp
         v
    where the anchors are -> shifted left, right, above, ... -> attention
                                                                    |
    the answers that the attended patches show + a classifier <-----+

The layer "image_network" has no trained weights, and runs once per image. In "answer_network",
a few small members answer from its outputs. Each has its own loss, and their logits are averaged.
"""

import keras
from keras import layers, ops

from kraino.models.grounded.embeddings import TextEmbeddings
from kraino.models.grounded.layers import (
    SHARPNESS,
    Anchors,
    AttentionMoments,
    Centre,
    MentionedAnswers,
    PerImageMatmul,
    PositionScores,
    RepeatPerQuestion,
    Smooth,
    SpatialOffsets,
)
from kraino.models.grounded.settings import GroundedRecipe
from kraino.models.layers.embedding_and_output import Tensor

ANCHORS, HEADS, KEY_SIZE = 3, 3, 64
# Brings the entries of a unit vector to a size that ordinary initialisers suit.
GAIN = 8.0

Tensors = dict[str, Tensor]


def build_grounded(
    recipe: GroundedRecipe, embeddings: TextEmbeddings, grid_shape: tuple[int, ...]
) -> keras.Model:
    """Build the model. Then adapt the layer "centre", in "image_network", to the training images.

    Returns:
        A model from "question" (questions, words) and "image" (images, 1 + patches, width) to
        logits. The questions come image by image, equally many for each.
    """
    question = keras.Input((None,), dtype="int32", name="question")
    grid = keras.Input(grid_shape, dtype="float16", name="image")
    image = _build_image_network(grid, embeddings)(grid)
    inputs = _make_inputs_like(image | {"question": question})
    outputs = keras.Model(
        inputs, _compute_answer_outputs(inputs, embeddings, recipe), name="answer_network"
    )(image | {"question": question})
    logits = ops.mean(outputs["logits"], axis=1)
    return keras.Model({"question": question, "image": grid}, logits, name="grounded")


def build_member_model(model: keras.Model) -> keras.Model:
    """Build a model with the same weights that outputs logits (questions, members, answers)."""
    image = model.get_layer("image_network")(model.input["image"])
    outputs = model.get_layer("answer_network")(image | {"question": model.input["question"]})
    return keras.Model(model.input, outputs["logits"])


def get_embeddings(model: keras.Model) -> TextEmbeddings:
    """Return the embeddings that a model was built with."""
    image, answer = model.get_layer("image_network"), model.get_layer("answer_network")
    return TextEmbeddings(
        answer.get_layer("word_text_embeddings").get_weights()[0],
        answer.get_layer("member_1").get_layer("word_embedding").input_dim,
        image.get_layer("answer_embeddings").get_weights()[0].T,
        answer.get_layer("mentioned_answers").get_weights()[0],
        ops.convert_to_numpy(image.get_layer("centre").text_mean),
    )


def _build_image_network(grid: Tensor, embeddings: TextEmbeddings) -> keras.Model:
    """Build the model from a grid to its centred patches and their match with each answer."""
    grid = keras.Input(grid.shape[1:], dtype=grid.dtype, name="grid")
    centre = Centre(name="centre")
    whole, patches = centre(grid)
    centre.text_mean.assign(embeddings.centre)
    patches = Smooth(name="smooth")(patches)
    answers = _build_answer_cosines(embeddings)
    matches = answers(patches) * SHARPNESS
    image = {
        "whole": whole,
        "patches": patches,
        "soft_matches": ops.softmax(matches),
        "whole_match": answers(whole) * SHARPNESS,
        "best_match": ops.logsumexp(matches, axis=1),
    }
    return keras.Model(grid, image, name="image_network")


def _compute_answer_outputs(
    inputs: Tensors, embeddings: TextEmbeddings, recipe: GroundedRecipe
) -> Tensors:
    question = inputs["question"]
    table = layers.Embedding(
        *embeddings.words.shape,
        "zeros",
        weights=embeddings.words,
        trainable=False,
        dtype="float16",
        name="word_text_embeddings",
    )
    mentioned = MentionedAnswers(len(embeddings.answers), name="mentioned_answers")
    mentioned.set_weights([embeddings.answer_words])
    inputs = inputs | {
        "embeddings": ops.cast(table(question), "float32"),
        "mentioned": mentioned(question),
    }

    members = []
    for number in range(1, recipe.members + 1):
        member_inputs = _make_inputs_like(inputs)
        outputs = _compute_member_outputs(member_inputs, embeddings, recipe)
        members.append(keras.Model(member_inputs, outputs, name=f"member_{number}")(inputs))
    logits, vectors, attention = (
        ops.stack([member[name] for member in members], axis=1)
        for name in ("logits", "answer_vector", "attention")
    )
    logits += _build_answer_cosines(embeddings)(vectors)
    return {"logits": logits, "attention": ops.mean(attention, axis=1)}


def _compute_member_outputs(
    inputs: Tensors, embeddings: TextEmbeddings, recipe: GroundedRecipe
) -> Tensors:
    question, patches = inputs["question"], inputs["patches"]
    summary, anchors = _encode_question(
        question, inputs["embeddings"], embeddings.trained_words, recipe
    )
    dropped = layers.SpatialDropout1D(0.75 * recipe.dropout)(patches)
    keys = layers.Dense(KEY_SIZE, name="keys")(dropped) * GAIN
    heads = _attend(summary, anchors, patches, keys, recipe)
    attended = ops.concatenate(
        [PerImageMatmul()(heads, keys), GAIN * AttentionMoments()(heads)], axis=-1
    )
    joint = _fuse(summary, attended, inputs["whole"], question, recipe)

    # The classifier covers what cosines cannot: counts, yes and no, and the answer priors.
    logits = layers.Dense(len(embeddings.answers), name="classifier")(joint)
    logits -= (2 + 2 * _project_question(summary, 1, "mention_gate")) * inputs["mentioned"]
    head_gates = 1 / HEADS
    if recipe.answer_matching:
        head_gates += _project_question(summary, HEADS, "head_gates")[..., None]
        soft_matches = ops.log(PerImageMatmul()(heads, inputs["soft_matches"]) + 1e-8)
        logits += ops.sum(head_gates * soft_matches, axis=1)
        for name, start in (("whole_match", 0.2), ("best_match", 0.3)):
            gate = start + _project_question(summary, 1, f"{name}_gate")
            logits += gate * RepeatPerQuestion()(inputs[name], question)
    # A prediction in the text space, through which a rare answer learns from those like it.
    answer_vector = 5 * _project_question(joint, patches.shape[-1], "answer_vector")
    attention = ops.sum(head_gates * heads, axis=1)
    return {"logits": logits, "answer_vector": answer_vector, "attention": attention}


def _encode_question(
    question: Tensor, embeddings: Tensor, trained_words: int, recipe: GroundedRecipe
) -> tuple[Tensor, Tensor]:
    """Return the question's summary, and the embeddings of its anchor words."""
    size, mask = recipe.hidden_size, ops.not_equal(question, 0)
    # Pretrained vectors hardly tell "left" from "right", so training's words also learn one.
    learned = layers.Embedding(trained_words, size, "zeros", name="word_embedding")(
        ops.where(question < trained_words, question, 0)
    )
    words = learned + layers.Dense(size, name="word_projection")(embeddings) * GAIN
    states = layers.Bidirectional(layers.GRU(size, return_sequences=True), name="gru")(
        layers.Dropout(recipe.word_dropout)(words), mask=mask
    )
    summary = ops.max(ops.where(mask[..., None], states, -1.0), axis=1)
    anchor_scores = layers.Dense(ANCHORS, name="anchor_scores")(states)
    anchors = Anchors(name="anchors")(anchor_scores, embeddings, question)
    return layers.Dropout(recipe.dropout / 2)(summary), anchors


def _attend(
    summary: Tensor, anchors: Tensor, patches: Tensor, keys: Tensor, recipe: GroundedRecipe
) -> Tensor:
    """Return each head's patch weights: by content, by position, and around the anchors."""

    def project_per_head(width: int, name: str) -> Tensor:
        return ops.reshape(_project_question(summary, HEADS * width, name), (-1, HEADS, width))

    scores = PerImageMatmul(transpose=True)(project_per_head(KEY_SIZE, "queries"), keys) * (
        2 / KEY_SIZE**0.5
    )
    scores += PositionScores(patches.shape[1])(project_per_head(5, "positions"))
    if recipe.spatial_anchors:
        cosines = PerImageMatmul(transpose=True)(anchors, patches)
        around = SpatialOffsets(name="spatial_offsets")(ops.softmax(cosines * SHARPNESS))
        # As logarithms, maps multiply: left of the lamp, and on the table.
        around = ops.log(around + 0.05) / 1.5
        scores += ops.matmul(project_per_head(around.shape[1], "offsets"), around)
        scores += ops.matmul(project_per_head(ANCHORS, "anchor_weights"), 10 * cosines)
    # In training some patches are hidden, so that no answer rests on a single one.
    visible = layers.Dropout(recipe.dropout / 2)(ops.ones_like(scores[:, :1]))
    return layers.Softmax(name="heads")(scores + ops.log(visible + 1e-9))


def _fuse(
    summary: Tensor, attended: Tensor, whole: Tensor, question: Tensor, recipe: GroundedRecipe
) -> Tensor:
    size = recipe.hidden_size
    scene = layers.Dense(size, name="scene")(layers.Dropout(recipe.dropout)(whole * GAIN))
    image = ops.concatenate(
        [layers.Flatten()(attended), RepeatPerQuestion()(scene, question)], axis=-1
    )
    image = layers.Dense(2 * size, "tanh", name="image_projection")(
        layers.Dropout(recipe.dropout)(image)
    )
    question_projection = layers.Dense(2 * size, "relu", name="question_projection")(summary)
    return layers.Dropout(recipe.dropout)(question_projection * (1 + image))


def _project_question(summary: Tensor, width: int, name: str) -> Tensor:
    """Project `summary` linearly. It starts near zero, so that attention starts uniform."""
    small = keras.initializers.VarianceScaling(0.01, "fan_avg")
    return layers.Dense(width, kernel_initializer=small, name=name)(summary)


def _build_answer_cosines(embeddings: TextEmbeddings) -> layers.Layer:
    """Build a layer of cosines with each answer. Nested models cannot share one."""
    count, width = embeddings.answers.shape
    layer = layers.Dense(count, use_bias=False, trainable=False, name="answer_embeddings")
    layer.build((None, width))
    layer.set_weights([embeddings.answers.T])
    return layer


def _make_inputs_like(tensors: Tensors) -> Tensors:
    return {
        name: keras.Input(tensor.shape[1:], dtype=tensor.dtype, name=name)
        for name, tensor in tensors.items()
    }
