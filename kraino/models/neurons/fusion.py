"""The image's input, and its fusion with the question (section 3.2.3)."""

from collections.abc import Callable

import keras

from kraino.core.errors import KrainoError
from kraino.models.neurons.layers import CopyMask, RepeatAlong, Tensor
from kraino.models.neurons.registration import make_register_decorator
from kraino.models.neurons.settings import NeuronsRecipe

FUSIONS: dict[str, Callable[[], keras.layers.Layer]] = {
    "concat": keras.layers.Concatenate,  # equation 14
    "product": keras.layers.Multiply,  # equation 15
    "sum": keras.layers.Add,  # equation 16
    "mean": keras.layers.Average,
}
_BUILT_IN = frozenset(FUSIONS)


def register_fusion[LayerClass: type](name: str) -> Callable[[LayerClass], LayerClass]:
    """Register a layer class as `fusion=name`.

    It is instantiated without arguments and called on the list `[question, image]`, two tensors
    of one shape. Register it again before you load a run that uses it.
    """
    return make_register_decorator(FUSIONS, _BUILT_IN, name, lambda layer_class: layer_class)


def build_image_input(
    recipe: NeuronsRecipe, image_dim: int | None, backbone: keras.Model | None
) -> tuple[Tensor, Tensor]:
    """Return the input "image" and its features (batch, image_dim)."""
    if backbone is not None:
        image = keras.Input(backbone.input_shape[1:], name="image")
        # Batch normalisation keeps its pretrained statistics, which small batches would distort.
        features = backbone(image, training=False)
    elif image_dim:
        features = image = keras.Input((image_dim,), name="image")
    else:
        raise KrainoError("Pass image_dim, or backbone=None for a model without the image.")
    if recipe.normalize_image:
        features = keras.layers.UnitNormalization(name="l2_norm")(features)
    return image, features


def embed_image(features: Tensor, width: int, recipe: NeuronsRecipe) -> Tensor:
    """Project `features` to (batch, width) with the paper's W_ve, the CNN's new last layer."""
    # A factor near zero would suppress the question too, so a product's factor starts near one.
    bias = "ones" if recipe.fusion == "product" and recipe.image_at != "first" else "zeros"
    return keras.layers.Dense(width, bias_initializer=bias, name="visual_embedding")(features)


def fuse_steps(fusion: keras.layers.Layer, steps: Tensor, image: Tensor) -> Tensor:
    """Fuse `image` (batch, width) with each of `steps` (batch, steps, width), keeping the mask."""
    return CopyMask()(steps, fusion([steps, RepeatAlong()(steps, image)]))
