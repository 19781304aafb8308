"""A small backbone with designed filters and no pretrained weights, for the demo and for tests.

It measures, on a coarse grid, how much of each colour and of each edge direction there is.
"""

import hashlib
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from kraino.backbones.backbone import Labeller, TextTower

if TYPE_CHECKING:
    import keras

SIZE = 64
DIRECTIONS = 12
WIDTH = 6 + DIRECTIONS
CELLS, GRID_CELLS = 3, 4


def build() -> keras.Model:
    import keras

    pixels, global_features, cells = _build_feature_maps(CELLS)
    features = keras.ops.concatenate(
        [global_features * CELLS**2, keras.layers.Flatten()(cells)], axis=-1
    )
    return keras.Model(pixels, keras.ops.sqrt(features + 1e-6), name="backbone")


def build_grid() -> keras.Model:
    import keras

    pixels, global_features, cells = _build_feature_maps(GRID_CELLS)
    rows = [global_features[:, None], keras.layers.Reshape((GRID_CELLS**2, WIDTH))(cells)]
    return keras.Model(pixels, keras.ops.sqrt(keras.ops.concatenate(rows, axis=1) + 1e-4))


class HashedTextTower(TextTower):
    """Embeds each text as a deterministic hash, which carries no meaning."""

    key = "hashed"

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        hashes = b"".join(hashlib.shake_128(text.encode()).digest(WIDTH) for text in texts)
        return np.frombuffer(hashes, np.int8).reshape(-1, WIDTH).astype(np.float32)

    def list_common_words(self) -> list[str]:
        return []


class ColourLabeller(Labeller):
    """Labels a crop with its dominant colour channel."""

    names = ("red", "green", "blue")

    def label(self, features: np.ndarray) -> list[str]:
        strongest = features[:, :6].reshape(-1, 3, 2).min(axis=2).argmax(axis=1)
        return [self.names[channel] for channel in strongest]


def _build_feature_maps(
    cells: int,
) -> tuple[keras.KerasTensor, keras.KerasTensor, keras.KerasTensor]:
    from keras import layers

    from kraino.backbones.layers import make_pixel_input, standardize

    pixels = make_pixel_input(SIZE)
    x = standardize(pixels, (0.0,) * 3, (1.0,) * 3)
    x = _make_fixed_convolution(_make_contrast_filters(), "colours_and_edges")(x)
    x = _make_fixed_convolution(_make_sharpening_filters(), "sharpened")(x)
    return (
        pixels,
        layers.GlobalAveragePooling2D()(x),
        layers.AveragePooling2D(x.shape[1] // cells)(x),
    )


def _make_fixed_convolution(kernel: np.ndarray, name: str) -> keras.Layer:
    from keras import layers

    size, _, channels, filters = kernel.shape
    layer = layers.Conv2D(filters, size, activation="relu", use_bias=False, name=name)
    layer.build((None, None, None, channels))
    layer.set_weights([kernel])
    return layer


def _make_contrast_filters() -> np.ndarray:
    """Measure six colour contrasts, such as red over green, and the gradient in each direction."""
    y, x = np.mgrid[-2:3, -2:3]
    blur = np.exp(-(x**2 + y**2) / 2.5)
    blur /= blur.sum()
    channel = np.eye(3)
    colours = [
        blur[..., None] * (channel[a] - channel[b]) for a, b in itertools.permutations(range(3), 2)
    ]
    angles = 2 * np.pi * np.arange(DIRECTIONS) / DIRECTIONS
    edges = [(blur * (x * np.cos(a) + y * np.sin(a)))[..., None] * np.ones(3) for a in angles]
    return np.stack(colours + edges, axis=-1)


def _make_sharpening_filters() -> np.ndarray:
    """Keep the colours, and only the gradient direction that exceeds its neighbours."""
    identity = np.eye(DIRECTIONS)
    neighbours = np.roll(identity, 1, axis=0) + np.roll(identity, -1, axis=0)
    kernel = np.eye(WIDTH)
    kernel[6:, 6:] = 30 * (identity - 0.55 * neighbours)
    return kernel[None, None]
