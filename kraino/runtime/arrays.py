"""Array operations that take NumPy arrays and traced tensors alike.

Answering is written once with these. It runs in NumPy, and a SavedModel traces the same code.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

Array = Any


def get_namespace(array: Array) -> Any:
    """Return `numpy` for a NumPy array; for a tensor, `keras.ops`, which has the same functions."""
    if isinstance(array, np.ndarray | np.generic):
        return np
    import keras

    return keras.ops


def cast(array: Array, dtype: str) -> Array:
    xp = get_namespace(array)
    return array.astype(dtype, copy=False) if xp is np else xp.cast(array, dtype)


def log_softmax(logits: Array) -> Array:
    """Return log-probabilities over the last axis."""
    xp = get_namespace(logits)
    shifted = logits - xp.max(logits, axis=-1, keepdims=True)
    return shifted - xp.log(xp.sum(xp.exp(shifted), axis=-1, keepdims=True))


def l2_normalize(vectors: Array) -> Array:
    """Scale `vectors` to length 1 along the last axis. A zero vector stays zero."""
    xp = get_namespace(vectors)
    return vectors / xp.maximum(xp.linalg.norm(vectors, axis=-1, keepdims=True), 1e-7)


def top_k(scores: Array, count: int) -> Array:
    """Return the columns of each row's `count` highest scores, highest first: (rows, count)."""
    xp, count = get_namespace(scores), min(count, scores.shape[1])
    if xp is not np:
        return xp.top_k(scores, count)[1]
    if count == 1:
        return scores.argmax(axis=1)[:, None]
    return np.argsort(-scores, axis=1, kind="stable")[:, :count]


def while_loop(
    condition: Callable[..., Array],
    step: Callable[..., tuple[Array, ...]],
    state: tuple[Array, ...],
    most_steps: int,
) -> tuple[Array, ...]:
    """Repeat `state = step(*state)` while `condition(*state)`. A step may change the shapes."""
    if get_namespace(state[0]) is not np:
        import tensorflow as tf

        shapes = tuple(tf.TensorShape([None] * array.shape.rank) for array in state)
        return tf.while_loop(condition, step, state, shapes, maximum_iterations=most_steps)
    for _ in range(most_steps):
        if not condition(*state):
            break
        state = step(*state)
    return state


def round_up_to_power_of_two(size: int) -> int:
    return 1 << (size - 1).bit_length() if size else 0


def call_with_padded_rows(function: Callable[[Array], Array], inputs: Array) -> Array:
    """Call a row-wise function with row counts that are powers of two, and trim its outputs.

    The input with the fewest rows has one per group, such as an image. Each other input, and each
    output, has equally many consecutive rows per group, such as that image's questions.
    """
    from keras import tree

    counts = [len(array) for array in tree.flatten(inputs)]
    if not (group_count := min(counts)):
        return function(inputs)
    padded_count = round_up_to_power_of_two(group_count)

    def pad(array: np.ndarray) -> np.ndarray:
        rows = np.arange(len(array)).reshape(group_count, -1)
        padding = [(0, round_up_to_power_of_two(size) - size) for size in rows.shape]
        return array[np.pad(rows, padding, "edge").ravel()] if np.any(padding) else array

    def trim(array: np.ndarray) -> np.ndarray:
        groups = array.reshape(padded_count, len(array) // padded_count, *array.shape[1:])
        return groups[:group_count, : max(counts) // group_count].reshape(-1, *array.shape[1:])

    return tree.map_structure(trim, function(tree.map_structure(pad, inputs)))
