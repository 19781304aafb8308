"""Mask-aware layers, which make a model's output independent of padding."""

import keras
from keras import ops

from kraino.models.contract import Tensor

_serializable = keras.saving.register_keras_serializable("kraino")


class MaskPreservingLayer(keras.layers.Layer):
    """A layer whose output has the same steps, and so the same mask, as its input."""

    def __init__(self, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.supports_masking = True


@_serializable
class ZeroPadding(MaskPreservingLayer):
    """Sets padded steps to zero, as a convolution sees the steps past a question's end."""

    def call(self, steps: Tensor, mask: Tensor = None) -> Tensor:
        return steps if mask is None else ops.where(mask[..., None], steps, 0)


@_serializable
class WordConvolution(keras.layers.Conv1D):
    """A convolution over words that produces one output per word and keeps the mask."""

    def __init__(self, filters: int, kernel_size: int, **kwargs: object) -> None:
        super().__init__(filters, kernel_size, **{**kwargs, "padding": "same"})
        self.supports_masking = True


@_serializable
class PoolWords(keras.layers.Layer):
    """The "sum", "mean" or "max" over the steps that are not padding."""

    def __init__(self, mode: str = "sum", **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.mode = mode

    def call(self, steps: Tensor, mask: Tensor = None) -> Tensor:
        is_valid = ops.ones_like(steps[..., :1], dtype="bool") if mask is None else mask[..., None]
        if self.mode == "max":
            return ops.max(ops.where(is_valid, steps, -1e4), axis=1)
        total = ops.sum(ops.where(is_valid, steps, 0), axis=1)
        if self.mode == "sum":
            return total
        return total / ops.maximum(ops.sum(ops.cast(is_valid, steps.dtype), axis=1), 1)

    def compute_mask(self, steps: Tensor, mask: Tensor = None) -> None:
        return None

    def get_config(self) -> dict[str, object]:
        return {**super().get_config(), "mode": self.mode}


@_serializable
class RepeatAlong(keras.layers.Layer):
    """Repeats a vector at every step of a sequence, under that sequence's mask."""

    def call(self, steps: Tensor, vector: Tensor) -> Tensor:
        return ops.ones_like(steps[..., :1]) * vector[:, None]

    def compute_mask(self, steps: Tensor, mask: Tensor = None) -> Tensor:
        return mask


@_serializable
class Prepend(keras.layers.Layer):
    """Inserts a vector before the first step of a sequence."""

    def call(self, steps: Tensor, vector: Tensor) -> Tensor:
        return ops.concatenate([vector[:, None], steps], axis=1)

    def compute_mask(self, steps: Tensor, mask: Tensor = None) -> Tensor:
        return None if mask is None else ops.concatenate([ops.ones_like(mask[:, :1]), mask], axis=1)


@_serializable
class CopyMask(keras.layers.Layer):
    """Return `values` with the mask of `steps`, which a user-defined layer may have dropped."""

    def call(self, steps: Tensor, values: Tensor) -> Tensor:
        return ops.copy(values)

    def compute_mask(self, steps: Tensor, mask: Tensor = None) -> Tensor:
        return mask
