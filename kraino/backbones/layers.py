"""Wraps a network in its preprocessing and its pooling."""

from collections.abc import Sequence

import keras
import numpy as np
from keras import ops

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


def make_pixel_input(size: int) -> keras.KerasTensor:
    return keras.Input((size, size, 3), dtype="float32", name="pixels")


def standardize(
    pixels: keras.KerasTensor, mean: Sequence[float], std: Sequence[float]
) -> keras.KerasTensor:
    """Map [0, 255] to (value / 255 - mean) / std, per channel."""
    scale, offset = 1 / (255 * np.array(std)), -np.array(mean) / np.array(std)
    # Not `Rescaling`, which fails in a process that blocks the import of TensorFlow.
    return pixels * scale.astype(np.float32) + offset.astype(np.float32)


def build_pooled_model(pixels: keras.KerasTensor, output: keras.KerasTensor) -> keras.Model:
    """Pool `output` to one vector: a grid's mean, or a transformer's class token."""
    if len(output.shape) == 4:
        output = ops.mean(ops.cast(output, "float32"), axis=(1, 2))
    elif len(output.shape) == 3:
        output = output[:, 0]
    return keras.Model(pixels, output, name="backbone")
