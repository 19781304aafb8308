"""The layers of `grounded`, which find words in an image and look around them.

A batch holds some images and the same number of questions about each, image by image. What
depends only on the image is computed once for all of its questions.
"""

import math

import keras
import numpy as np
from keras import ops

from kraino.models.layers.embedding_and_output import Tensor
from kraino.runtime.arrays import l2_normalize

Shape = tuple[int | None, ...]

_serializable = keras.saving.register_keras_serializable("kraino")

# Cosines between patches and words are small. This makes their softmax pick a few patches.
SHARPNESS = 20.0

# Gaussian kernels: the offset down and right, then each axis's deviation, in 1/14 of a side.
OFFSETS = {
    "on": (0, 0, 0.7, 0.7),
    "around": (0, 0, 2, 2),
    "left": (0, -2.5, 1.5, 1.5),
    "right": (0, 2.5, 1.5, 1.5),
    "far left": (0, -6, 2.5, 3),
    "far right": (0, 6, 2.5, 3),
    "above": (-1.5, 0, 1, 1.5),
    "below": (2, 0, 1.2, 1.5),
    "far above": (-4.5, 0, 2, 2.5),
    "far below": (5, 0, 2, 2.5),
    "same row": (0, 0, 1.2, 5),
    "same column": (0, 0, 5, 1.2),
}


def multiply_per_image(per_question: Tensor, per_image: Tensor, transpose: bool = False) -> Tensor:
    """Multiply each question's rows (questions, n, a) by its image's matrix (images, a, b)."""
    rows = ops.reshape(per_question, (ops.shape(per_image)[0], -1, per_question.shape[-1]))
    product = ops.einsum("ina,iba->inb" if transpose else "ina,iab->inb", rows, per_image)
    return ops.reshape(product, (-1, per_question.shape[1], product.shape[-1]))


def _compute_patch_coordinates(patches: int) -> np.ndarray:
    """Return each patch's row and column, on a scale where the image is 14 wide."""
    side = math.isqrt(patches)
    return (np.mgrid[:side, :side].reshape(2, -1).T + 0.5) * (14 / side)


def _compute_quadratic_basis(patches: int) -> np.ndarray:
    y, x = (_compute_patch_coordinates(patches) / 7 - 1).T
    return np.stack([x, y, x * x, y * y, x * y])


@_serializable
class RepeatPerQuestion(keras.layers.Layer):
    """Repeats each image's vector for each of its questions."""

    def call(self, per_image: Tensor, questions: Tensor) -> Tensor:
        images = ops.shape(per_image)[0]
        return ops.take(
            per_image,
            ops.arange(ops.shape(questions)[0]) // (ops.shape(questions)[0] // images),
            axis=0,
        )

    def compute_output_shape(self, per_image_shape: Shape, questions_shape: Shape) -> Shape:
        return per_image_shape


@_serializable
class PerImageMatmul(keras.layers.Layer):
    """Maps patch weights to a weighted mean or, transposed, vectors to cosines with patches."""

    def __init__(self, transpose: bool = False, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.transpose = transpose

    def call(self, per_question: Tensor, per_image: Tensor) -> Tensor:
        return multiply_per_image(per_question, per_image, self.transpose)

    def compute_output_shape(self, per_question_shape: Shape, per_image_shape: Shape) -> Shape:
        return (*per_question_shape[:2], per_image_shape[1 if self.transpose else 2])

    def get_config(self) -> dict[str, object]:
        return {**super().get_config(), "transpose": self.transpose}


@_serializable
class Centre(keras.layers.Layer):
    """Subtracts the training mean, which would dominate the cosines, and normalises.

    A grid (images, 1 + patches, width) gives the whole image (images, width), which has its own
    mean, and the patches (images, patches, width).
    """

    def build(self, shape: Shape) -> None:
        self.means = self.add_weight((2, shape[-1]), "zeros", trainable=False, name="means")
        # Kept here, though only answers added after training need it.
        self.text_mean = self.add_weight(shape[-1:], "zeros", trainable=False, name="text_mean")

    def call(self, grid: Tensor) -> tuple[Tensor, Tensor]:
        grid = ops.normalize(ops.cast(grid, self.compute_dtype))
        return ops.normalize(grid[:, 0] - self.means[0]), ops.normalize(grid[:, 1:] - self.means[1])

    def adapt(self, grids: np.ndarray) -> None:
        grids = l2_normalize(grids.astype(np.float32))
        self.means.assign(np.stack([grids[:, 0].mean(axis=0), grids[:, 1:].mean(axis=(0, 1))]))


@_serializable
class Smooth(keras.layers.Layer):
    """Adds to each patch the mean of those around it, since one alone is noisy."""

    def call(self, patches: Tensor) -> Tensor:
        count, width = patches.shape[1:]
        side = math.isqrt(count)
        line = _compute_patch_coordinates(count)[:side, 1]
        blur = np.exp(-0.5 * ((line[:, None] - line) / 0.8) ** 2).round(6)
        blur = (blur / blur.sum(axis=1, keepdims=True)).astype(self.compute_dtype)
        down = ops.matmul(blur, ops.reshape(patches, (-1, side, side * width)))
        across = ops.matmul(blur, ops.reshape(down, (-1, side, width)))
        return ops.normalize(patches + ops.reshape(across, (-1, count, width)))


@_serializable
class Anchors(keras.layers.Layer):
    """Attends to words of the question, and outputs their normalised mean embeddings."""

    def compute_mask(self, *_: object) -> None:
        return None

    def call(self, scores: Tensor, embeddings: Tensor, question: Tensor) -> Tensor:
        weights = ops.softmax(ops.where(question[..., None] > 0, 2 * scores, -1e4), axis=1)
        anchors = ops.einsum("qtk,qtd->qkd", weights, embeddings)
        return anchors * ops.rsqrt(ops.sum(anchors**2, axis=-1, keepdims=True) + 1e-4)


@_serializable
class SpatialOffsets(keras.layers.Layer):
    """Maps (questions, n, patches) to (questions, n * 13, patches): as is, and at each offset."""

    def call(self, maps: Tensor) -> Tensor:
        count, patches = maps.shape[1:]
        coordinates = _compute_patch_coordinates(patches)
        steps = coordinates[None] - coordinates[:, None]
        kernels = [np.eye(patches)] + [
            np.exp(-0.5 * (((steps - offset[:2]) / offset[2:]) ** 2).sum(axis=-1))
            for offset in OFFSETS.values()
        ]
        # Denormal numbers in the far tails would slow a CPU down many times.
        table = np.hstack(kernels).round(6).astype(self.compute_dtype)
        moved = ops.reshape(
            ops.matmul(ops.reshape(maps, (-1, patches)), table), (-1, count * len(kernels), patches)
        )
        return moved / (ops.max(moved, axis=-1, keepdims=True) + 1e-3)


@_serializable
class PositionScores(keras.layers.Layer):
    """Maps five coefficients per head to a quadratic over the image, such as "top left"."""

    def __init__(self, patches: int, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.patches = patches

    def call(self, coefficients: Tensor) -> Tensor:
        return ops.matmul(
            coefficients, _compute_quadratic_basis(self.patches).astype(self.compute_dtype)
        )

    def get_config(self) -> dict[str, object]:
        return {**super().get_config(), "patches": self.patches}


@_serializable
class AttentionMoments(keras.layers.Layer):
    """Maps weights over the patches to their five first and second spatial moments."""

    def call(self, weights: Tensor) -> Tensor:
        return ops.matmul(
            weights, _compute_quadratic_basis(weights.shape[-1]).T.astype(self.compute_dtype)
        )


@_serializable
class MentionedAnswers(keras.layers.Layer):
    """Outputs 1 for each answer that the question mentions, since that is rarely the right one."""

    def __init__(self, answers: int, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.answers = answers
        self.words = self.add_weight(
            (2, answers), "zeros", dtype="int32", trainable=False, name="words"
        )

    def call(self, question: Tensor) -> Tensor:
        matches = ops.any(ops.equal(question[:, :, None, None], self.words), axis=1)
        return ops.cast(ops.all(matches, axis=1), self.compute_dtype)

    def get_config(self) -> dict[str, object]:
        return {**super().get_config(), "answers": self.answers}
