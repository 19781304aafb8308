"""The builders, against NumPy versions of the paper's equations."""

import keras
import numpy as np
import pytest
from conftest import RELEASED_MODELS
from scipy.special import expit as sigmoid

from kraino.models import build_original, build_refined
from kraino.runtime.layers import list_all_layers

SIZES = {"embedding_size": 5, "hidden_size": 6}
QUESTIONS = np.array([[3, 4, 5, 6], [7, 8, 0, 0], [9, 0, 0, 0]], np.int32)
IMAGES = np.random.default_rng(0).normal(size=(3, 7)).astype(np.float32)


def randomize_weights(model):
    """Randomize all weights, since the initial zero biases would hide errors."""
    rng = np.random.default_rng(1)
    model.set_weights([rng.normal(0, 0.5, weight.shape) for weight in model.get_weights()])
    return model


def get_layer_weights(model, name):
    return model.get_layer(name).get_weights()


def embed_questions(model):
    return [get_layer_weights(model, "word_embedding")[0][row[row > 0]] for row in QUESTIONS]


def apply_dense(model, name, x):
    kernel, bias = get_layer_weights(model, name)
    return x @ kernel + bias


def run_lstm(steps, kernel, recurrent, bias):
    """Return the hidden state after each step (equations 3 to 8)."""
    h = c = np.zeros(len(recurrent))
    states = []
    for v in steps:
        i, f, g, o = np.split(v @ kernel + h @ recurrent + bias, 4)
        c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
        h = sigmoid(o) * np.tanh(c)
        states.append(h)
    return np.array(states)


def run_gru(steps, kernel, recurrent, bias, reset):
    """Return the last state (equations 9 to 12, or cuDNN's variant of equation 11)."""
    inner, outer = (bias, 0 * bias) if reset == "before" else bias
    h = np.zeros(len(recurrent))
    for v in steps:
        v_u, v_r, v_c = np.split(v @ kernel + inner, 3)
        h_u, h_r, h_c = np.split(h @ recurrent + outer, 3)
        u, r = sigmoid(v_u + h_u), sigmoid(v_r + h_r)
        c = v_c + ((r * h) @ np.split(recurrent, 3, axis=1)[2] if reset == "before" else r * h_c)
        h = u * h + (1 - u) * np.tanh(c)
    return h


def assert_logits(model, joint, **inputs):
    expected = apply_dense(model, "logits", np.array(joint))
    np.testing.assert_allclose(model({"question": QUESTIONS, **inputs}), expected, atol=1e-4)


def test_lstm_follows_equations_3_to_8():
    model = randomize_weights(build_refined(10, 4, **SIZES))
    assert_logits(
        model,
        [
            run_lstm(words, *get_layer_weights(model, "lstm_1"))[-1]
            for words in embed_questions(model)
        ],
    )


@pytest.mark.parametrize("reset", ["before", "after"])
def test_gru_follows_equations_9_to_12(reset):
    model = randomize_weights(
        build_refined(10, 4, question_encoder="gru", gru_reset=reset, **SIZES)
    )
    assert_logits(
        model,
        [
            run_gru(words, *get_layer_weights(model, "gru_1"), reset)
            for words in embed_questions(model)
        ],
    )


@pytest.mark.parametrize("pooling", ["sum", "mean", "max"])
def test_bag_of_words_follows_equation_13(pooling):
    model = randomize_weights(
        build_refined(10, 4, question_encoder="bow", pooling=pooling, **SIZES)
    )
    assert_logits(model, [getattr(np, pooling)(words, axis=0) for words in embed_questions(model)])


@pytest.mark.parametrize("normalize", [True, False])
@pytest.mark.parametrize("fusion", ["concat", "product", "sum", "mean"])
def test_fusions_follow_equations_14_to_16(fusion, normalize):
    settings = {"question_encoder": "bow", "fusion": fusion, "normalize_image": normalize}
    model = randomize_weights(build_refined(10, 4, 7, **settings, **SIZES))
    question = np.array([words.sum(axis=0) for words in embed_questions(model)])
    image = IMAGES / np.linalg.norm(IMAGES, axis=1, keepdims=True) if normalize else IMAGES
    if fusion == "concat":
        joint = np.hstack([question, image])
    else:
        image = apply_dense(model, "visual_embedding", image)
        joint = {
            "product": question * image,
            "sum": question + image,
            "mean": (question + image) / 2,
        }[fusion]
    assert_logits(model, joint, image=IMAGES)


def test_the_image_can_be_the_first_word():
    model = randomize_weights(
        build_refined(10, 4, 7, image_at="first", normalize_image=False, **SIZES)
    )
    pairs = zip(apply_dense(model, "visual_embedding", IMAGES), embed_questions(model), strict=True)
    states = [
        run_lstm([image, *words], *get_layer_weights(model, "lstm_1"))[-1] for image, words in pairs
    ]
    assert_logits(model, states, image=IMAGES)


def test_the_original_model_is_one_lstm_over_question_and_answer():
    model = randomize_weights(build_original(10, 4, 7, normalize_image=False, **SIZES))
    answers = np.array([[1, 2, 4], [0, 4, 0], [3, 1, 4]], np.int32)
    joint = []
    for words, items, image in zip(
        embed_questions(model), answers, apply_dense(model, "visual_embedding", IMAGES), strict=True
    ):
        steps = np.vstack([words, get_layer_weights(model, "item_embedding")[0][items]])
        states = run_lstm(
            [np.hstack([step, image]) for step in steps], *get_layer_weights(model, "lstm_1")
        )
        joint.append(states[len(words) - 1 : -1])
    assert_logits(model, joint, image=IMAGES, answer=answers)


ENCODERS = [
    {"question_encoder": "bow", "pooling": "max"},
    {"question_encoder": "bow", "pooling": "mean"},
    {"question_encoder": "cnn", "kernel_size": 4, "encoder_layers": 2},
    {"question_encoder": "cnn", "multi_view": True, "pooling": "max"},
    {"question_encoder": "cnn", "multi_view": True, "pooling": "gru", "bidirectional": True},
    {"question_encoder": "gru", "encoder_layers": 2},
    {"question_encoder": "lstm", "encoder_layers": 2, "bidirectional": True},
]


@pytest.mark.parametrize("image_at", ["last", "first", "every"])
@pytest.mark.parametrize("settings", ENCODERS, ids=lambda s: "-".join(map(str, s.values())))
def test_padding_never_changes_an_answer(settings, image_at):
    model = randomize_weights(build_refined(10, 4, 7, image_at=image_at, **settings, **SIZES))
    batched = model({"question": np.pad(QUESTIONS, ((0, 0), (0, 2))), "image": IMAGES})
    single = model({"question": QUESTIONS[1:2, :2], "image": IMAGES[1:2]})
    np.testing.assert_allclose(batched[1], single[0], atol=1e-4)


@pytest.mark.parametrize("tuned", [False, True])
def test_pretrained_vectors_are_frozen_unless_tuned(tuned):
    vectors = np.random.default_rng(0).normal(size=(10, 3)).astype(np.float32)
    model = build_refined(
        10, 4, word_vectors=vectors, question_encoder="bow", tune_word_vectors=tuned
    )
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit({"question": QUESTIONS}, np.array([0, 1, 2]), verbose=0)
    assert np.array_equal(get_layer_weights(model, "word_embedding")[0], vectors) != tuned
    assert get_layer_weights(model, "hidden")[0].shape[0] == 3


@pytest.mark.parametrize("model", RELEASED_MODELS)
def test_default_recipes_meet_cudnns_conditions(stored, scenes, model):
    run = stored(model)
    layers = [layer for layer in list_all_layers(run.model) if isinstance(layer, keras.layers.RNN)]
    assert layers
    for config in (layer.get_config() for layer in layers):
        assert (config["activation"], config["recurrent_activation"]) == ("tanh", "sigmoid")
        assert (config["recurrent_dropout"], config["unroll"]) == (0, False)
        assert config["use_bias"]
        assert config.get("reset_after", True)

    scene = scenes["test"][0]
    encoded = run.look(scene.path, scene.regions)
    inputs = run.answerer.encode_questions(encoded, ["zebra", "a square, a circle"])
    batch = inputs.batch(np.arange(2))
    masks = [batch["question"] != 0, *([batch["image"].any(axis=-1)] if model == "fda" else [])]
    for mask in masks:
        assert mask[:, 0].all(), "no row is fully masked"
        assert (mask[:, :-1] >= mask[:, 1:]).all(), "padding is on the right"
