"""The LSTM that shares work between questions must train exactly as the stock one does."""

import numpy as np
import pytest
import tensorflow as tf

import kraino
from kraino.models.layers import fast_lstm

QUESTIONS = np.array([[3, 4, 5, 6], [3, 4, 7, 0], [3, 4, 0, 0], [8, 0, 0, 0], [3, 4, 5, 6]])


def compute_outputs_and_gradients(model, batch, weights):
    with tf.GradientTape() as tape:
        logits = model(batch)
        loss = tf.reduce_sum(tf.sin(logits))
    return [np.array(tf.convert_to_tensor(x)) for x in (logits, *tape.gradient(loss, weights))]


@pytest.mark.parametrize("name", ["refined", "fda"])
@pytest.mark.parametrize(
    ("layer_name", "precision", "tolerance"),
    [
        ("PrefixLSTMOverWords", "float32", 1e-5),
        ("PrefixLSTMOverWords", "bfloat16", 3e-2),
        ("UnmaskedLSTM", "float32", 1e-5),
    ],
)
def test_outputs_and_gradients_equal_the_stock_layers(
    monkeypatch, name, layer_name, precision, tolerance
):
    is_unmasked = layer_name == "UnmaskedLSTM"
    monkeypatch.setattr(fast_lstm, "list_gpus", lambda: ["GPU"] * is_unmasked)
    if is_unmasked:
        monkeypatch.setattr(fast_lstm, "get_backend_name", lambda: "torch")
    model = getattr(kraino.models, f"build_{name}")(9, 4, 6, hidden_size=5, embedding_size=3)
    image = np.random.default_rng(0).random((5, 3, 6), np.float32)
    image[1:3, 1:] = 0
    batch = {"question": QUESTIONS, "image": image if name == "fda" else image[:, 0]}
    fast_model = fast_lstm.replace_with_fast_lstm(model, precision)
    assert "question_lstm" not in {layer.name for layer in fast_model.layers}
    assert layer_name in {type(layer).__name__ for layer in fast_model.layers}
    assert "lstm_1" not in {layer.name for layer in fast_model.layers}
    fast, stock = (
        compute_outputs_and_gradients(m, batch, model.trainable_weights)
        for m in (fast_model, model)
    )
    for actual, expected in zip(fast, stock, strict=True):
        assert np.linalg.norm(actual - expected) <= tolerance * np.linalg.norm(expected)
