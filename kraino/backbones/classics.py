"""AlexNet and GoogLeNet, as Keras graphs whose layers have torchvision's names."""

from pathlib import Path

import keras
import safetensors
import safetensors.numpy
from keras import layers

from kraino.backbones.layers import IMAGENET_MEAN, IMAGENET_STD, make_pixel_input, standardize
from kraino.core.errors import KrainoError

# Per module: the 1x1 branch, the widths of two 3x3 branches, and the pooling branch.
_INCEPTION = {
    "3a": (64, (96, 128), (16, 32), 32),
    "3b": (128, (128, 192), (32, 96), 64),
    "4a": (192, (96, 208), (16, 48), 64),
    "4b": (160, (112, 224), (24, 64), 64),
    "4c": (128, (128, 256), (24, 64), 64),
    "4d": (112, (144, 288), (32, 64), 64),
    "4e": (256, (160, 320), (32, 128), 128),
    "5a": (256, (160, 320), (32, 128), 128),
    "5b": (384, (192, 384), (48, 128), 128),
}


def alexnet() -> keras.Model:
    """Build AlexNet up to fc7 (4096-d)."""
    pixels = make_pixel_input(224)
    x = standardize(pixels, IMAGENET_MEAN, IMAGENET_STD)
    x = layers.ZeroPadding2D(2)(x)
    x = layers.Conv2D(64, 11, strides=4, activation="relu", name="features.0")(x)
    x = layers.MaxPooling2D(3, 2)(x)
    x = layers.Conv2D(192, 5, padding="same", activation="relu", name="features.3")(x)
    x = layers.MaxPooling2D(3, 2)(x)
    for index, filters in ((6, 384), (8, 256), (10, 256)):
        x = layers.Conv2D(filters, 3, padding="same", activation="relu", name=f"features.{index}")(
            x
        )
    x = layers.MaxPooling2D(3, 2)(x)
    # PyTorch flattens with channels first.
    x = layers.Flatten()(layers.Permute((3, 1, 2))(x))
    for index in (1, 4):
        x = layers.Dense(4096, activation="relu", name=f"classifier.{index}")(x)
    return keras.Model(pixels, x, name="backbone")


def googlenet() -> keras.Model:
    """Build GoogLeNet up to its average pool (1024-d)."""
    pixels = make_pixel_input(224)
    # torchvision's pretrained GoogLeNet undoes ImageNet's scaling in favour of this one.
    x = standardize(pixels, (0.5,) * 3, (0.5,) * 3)
    x = _convolve(x, 64, 7, "conv1", strides=2)
    # At these even sizes, "same" pads after the last pixel only, as PyTorch's ceil_mode does.
    x = layers.MaxPooling2D(3, 2, padding="same")(x)
    x = _convolve(_convolve(x, 64, 1, "conv2"), 192, 3, "conv3")
    for module, widths in _INCEPTION.items():
        if module.endswith("a"):
            x = layers.MaxPooling2D(2 if module == "5a" else 3, 2, padding="same")(x)
        x = _apply_inception(x, f"inception{module}", *widths)
    return keras.Model(pixels, layers.GlobalAveragePooling2D()(x), name="backbone")


def _convolve(
    x: keras.KerasTensor, filters: int, size: int, name: str, strides: int = 1
) -> keras.KerasTensor:
    if size > 1:
        x = layers.ZeroPadding2D(size // 2)(x)
    x = layers.Conv2D(filters, size, strides=strides, use_bias=False, name=f"{name}.conv")(x)
    return layers.ReLU()(layers.BatchNormalization(epsilon=1e-3, name=f"{name}.bn")(x))


def _apply_inception(
    x: keras.KerasTensor,
    name: str,
    single: int,
    wide: tuple[int, int],
    narrow: tuple[int, int],
    pooled: int,
) -> keras.KerasTensor:
    branches = [_convolve(x, single, 1, f"{name}.branch1")]
    # The paper's third branch is 5x5, but torchvision's weights are for 3x3.
    for branch, (reduced, filters) in ((f"{name}.branch2", wide), (f"{name}.branch3", narrow)):
        branches.append(
            _convolve(_convolve(x, reduced, 1, f"{branch}.0"), filters, 3, f"{branch}.1")
        )
    pool = layers.MaxPooling2D(3, 1, padding="same")(x)
    return layers.concatenate(
        [*branches, _convolve(pool, pooled, 1, f"{name}.branch4.1")], name=name
    )


def load_torchvision_weights(model: keras.Model, path: Path) -> keras.Model:
    """Load weights from a torchvision state dict that was saved as safetensors."""
    try:
        state = safetensors.numpy.load_file(path)
        for layer in model.layers:
            if not layer.weights:
                continue
            names = ("weight", "bias", "running_mean", "running_var")[: len(layer.weights)]
            first, *rest = (state[f"{layer.name}.{name}"] for name in names)
            layer.set_weights([first.transpose(2, 3, 1, 0) if first.ndim == 4 else first.T, *rest])
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise KrainoError(
            f"{path} is not a safetensors file of this network's torchvision weights ({error!r}). "
            "docs/backbones.md shows how to make one."
        ) from None
    return model
