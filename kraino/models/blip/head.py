"""The small network that adapts frozen BLIP to a data set.

    logit of an answer = a * BLIP's log-probability of its first token
                       + b, if it is BLIP's own answer
                       + a hidden layer's correction

The answers are the training labels, and a last column for BLIP's own answer where that is no
label. The correction starts at zero, so a head that has learned nothing answers as BLIP does.
"""

import math

import keras
import numpy as np
from keras import layers, ops

from kraino.models.blip.settings import OWN_BONUS, BlipRecipe

# Adam moves every weight equally fast. The few that weigh BLIP's scores must go further than
# the hidden layer's, so their inputs are this much larger and they themselves smaller.
_GAIN = 4.0
# Each direction is divided by this power of its variance. Whitening in full would be 0.5.
_WHITENING = 0.45
# Enough for a stable covariance, whatever the data's size.
_MAX_STATE_COUNT = 20_000


def build_head(states: np.ndarray, labels: int, recipe: BlipRecipe) -> keras.Model:
    """Build a model from `HeadAnswerer.make_head_inputs` to logits (batch, labels + 1).

    Args:
        states: The training questions' states, by which all states are whitened.
    """
    columns, seed = labels + 1, recipe.seed
    inputs = {
        "states": keras.Input(states.shape[1:], name="states"),
        **{name: keras.Input((columns,), name=name) for name in ("first_token", "own", "absent")},
    }
    whitening = layers.Dense(states.shape[1], trainable=False, name="whitening")
    x = whitening(inputs["states"])
    whitening.set_weights(compute_whitening_weights(states))
    x = layers.Dropout(recipe.dropout, seed=seed)(x)
    initializer = keras.initializers.GlorotUniform(seed)
    x = layers.Dense(recipe.hidden_size, "relu", kernel_initializer=initializer)(x)
    x = layers.Dropout(recipe.dropout, seed=seed + 1)(x)
    correction = layers.Dense(columns, kernel_initializer="zeros", name="correction")(x)

    blip_scores = ops.stack([inputs["first_token"], inputs["own"]], axis=-1) * _GAIN
    prior_layer = layers.Dense(1, use_bias=False, name="prior")
    prior = ops.squeeze(prior_layer(blip_scores), axis=-1)
    prior_layer.set_weights([np.array([[1], [OWN_BONUS]]) / _GAIN])
    return keras.Model(inputs, prior + correction - 1e4 * inputs["absent"], name="blip_head")


def compute_whitening_weights(states: np.ndarray) -> list[np.ndarray]:
    """Return the kernel and bias of a dense layer that centres and whitens `states`.

    A few directions, which say what kind of question it is, hold most of the variance. What tells
    two X-rays apart lies in weak ones, from which a network would otherwise learn very slowly.
    """
    states = states[:: math.ceil(len(states) / _MAX_STATE_COUNT)].astype(np.float64)
    mean, variance = states.mean(axis=0), states.var(axis=0)
    # The floor keeps a feature that hardly varies in a few rows from being amplified.
    deviation = np.sqrt(variance + 0.01 * variance.mean() + 1e-6)
    standard = (states - mean) / deviation
    variances, directions = np.linalg.eigh(standard.T @ standard / len(states))
    # The 1 does the same for a direction.
    scales = (variances.clip(0) + 1) ** -_WHITENING
    scales /= np.sqrt(np.mean(variances.clip(0) * scales**2) + 1e-2)
    kernel = (directions * scales) @ directions.T / deviation[:, None]
    return [kernel, -mean @ kernel]
