"""Shared parts of pretrained transformers: layers loaded from a safetensors file, and attention.

Under the bfloat16 policy only the matrix products use bfloat16. The residual stream stays
in float32, so that rounding errors do not accumulate.
"""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import safetensors
from keras import KerasTensor, layers, ops

from kraino.core.errors import KrainoError

type Tensor = KerasTensor

# Added to an attention score, this makes its weight exactly zero.
_MASK_BIAS = -1e9


class Checkpoint:
    """Creates and applies Keras layers whose weights are the tensors under one name prefix."""

    def __init__(self, tensors: safetensors.safe_open, prefix: str, epsilon: float) -> None:
        self._tensors, self._prefix, self._epsilon = tensors, prefix, epsilon

    def __truediv__(self, name: str) -> Checkpoint:
        return Checkpoint(self._tensors, f"{self._prefix}.{name}", self._epsilon)

    def __getitem__(self, name: str) -> np.ndarray:
        return self._tensors.get_tensor(f"{self._prefix}.{name}")

    def dense(self, x: Tensor) -> Tensor:
        return apply_dense(x, self["weight"], self["bias"])

    def norm(self, x: Tensor) -> Tensor:
        layer = layers.LayerNormalization(epsilon=self._epsilon, dtype="float32")
        return apply_with_weights(layer, x, self["weight"], self["bias"])

    def embed(self, ids: Tensor) -> Tensor:
        table = self["weight"]
        layer = layers.Embedding(*table.shape, embeddings_initializer="zeros", dtype="float32")
        return apply_with_weights(layer, ids, table)

    def embed_patches(self, pixels: Tensor) -> Tensor:
        """Map (batch, size, size, 3) to (batch, patches, width)."""
        kernel = self["weight"].transpose(2, 3, 1, 0)
        patch_size, width = len(kernel), kernel.shape[-1]
        layer = layers.Conv2D(width, patch_size, strides=patch_size, dtype="float32")
        patches = apply_with_weights(layer, pixels, kernel, self["bias"])
        return layers.Reshape((-1, width), dtype="float32")(patches)


@contextlib.contextmanager
def open_checkpoint(path: Path, prefix: str, epsilon: float) -> Iterator[Checkpoint]:
    """Yield the tensors whose names start with `prefix`. Layer norms use `epsilon`."""
    try:
        with safetensors.safe_open(path, "numpy") as tensors:
            yield Checkpoint(tensors, prefix, epsilon)
    except safetensors.SafetensorError as error:
        raise KrainoError(
            f"{path.resolve()} is not the expected checkpoint ({error}). Delete it and try again."
        ) from None


def apply_with_weights(layer: layers.Layer, x: Tensor, *weights: Tensor) -> Tensor:
    """Apply a new layer to `x`, and set the layer's weights."""
    output = layer(x)
    for variable, value in zip(layer.weights, weights, strict=True):
        variable.assign(value)
    return output


def apply_dense(x: Tensor, weight: np.ndarray, bias: np.ndarray) -> Tensor:
    """Apply a linear layer whose `weight` is (outputs, inputs), as PyTorch stores it."""
    if x.shape[1] is None:
        # `Dense` would compute shapes as it runs, which cuts LiteRT's graph into many parts.
        layer = layers.EinsumDense(
            "abc,cd->abd", (None, len(bias)), bias_axes="d", kernel_initializer="zeros"
        )
    else:
        layer = layers.Dense(len(bias), kernel_initializer="zeros")
    return ops.cast(apply_with_weights(layer, x, ops.transpose(weight), bias), "float32")


def split_heads(x: Tensor, heads: int) -> Tensor:
    """Map (batch, tokens, width) to (batch, heads, tokens, width / heads)."""
    return ops.transpose(layers.Reshape((-1, heads, x.shape[-1] // heads))(x), (0, 2, 1, 3))


def attend(
    queries: Tensor, keys: Tensor, values: Tensor, mask: Mask | None = None
) -> tuple[Tensor, Tensor]:
    """Apply scaled dot-product attention to tensors that are split into heads.

    Returns:
        The result, (batch, queries, width), and the weights, (batch, heads, queries, keys).
    """
    _, heads, _, head_width = queries.shape
    scores = ops.cast(ops.matmul(queries * head_width**-0.5, ops.swapaxes(keys, 2, 3)), "float32")
    weights = mask.softmax(scores) if mask else ops.softmax(scores)
    attended = ops.transpose(ops.matmul(ops.cast(weights, values.dtype), values), (0, 2, 1, 3))
    return layers.Reshape((-1, heads * head_width))(attended), weights


class Mask:
    """An attention mask.

    Args:
        visible: 1 where a query may attend to a key, and else 0: (batch, 1, queries, keys).
    """

    def __init__(self, visible: Tensor) -> None:
        self._bias = (1 - visible) * _MASK_BIAS
        self._visible_keys = ops.swapaxes(ops.max(visible, axis=2, keepdims=True), 2, 3)

    def softmax(self, scores: Tensor) -> Tensor:
        """Return a softmax that is bit-identical for any number of masked keys.

        The stock softmax sums in SIMD lanes, so masked keys change its last bit, which int8 layers
        amplify to a quantization step. A matrix product sums the keys in order.
        """
        scores = scores + self._bias
        exponentials = ops.exp(scores - ops.max(scores, axis=-1, keepdims=True))
        return exponentials / ops.matmul(exponentials, self._visible_keys)
