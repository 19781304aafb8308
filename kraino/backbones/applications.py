"""The networks of `keras.applications`, each with the preprocessing that it was trained with."""

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from kraino.backbones.backbone import Backbone
from kraino.core.console import log
from kraino.core.downloads import WrongFileError, download
from kraino.core.errors import KrainoError
from kraino.core.files import compute_file_digest
from kraino.core.paths import get_home_directory

if TYPE_CHECKING:
    import keras


class Application(NamedTuple):
    constructor: str
    # Keras' names for the three conventions; "built-in" networks scale their own input.
    preprocessing: str
    last_block_follows: str
    size: int = 224
    # The layer that outputs the features, where that is part of the network's top.
    top_layer: str | None = None


# The suffix that the migration gives to the EfficientNet of a run that was trained without the
# network's input `Rescaling`.
UNSCALED = "-unscaled"

APPLICATIONS = [
    # The paper's fc7 is Keras' fc2.
    *(Application(f"VGG{depth}", "caffe", "fc1", top_layer="fc2") for depth in (16, 19)),
    *(Application(f"ResNet{depth}", "caffe", "conv5_block2_out") for depth in (50, 101, 152)),
    *(Application(f"ResNet{depth}V2", "tf", "conv5_block2_out") for depth in (50, 101, 152)),
    Application("DenseNet121", "torch", "conv5_block15_concat"),
    Application("DenseNet169", "torch", "conv5_block31_concat"),
    Application("DenseNet201", "torch", "conv5_block31_concat"),
    Application("InceptionV3", "tf", "mixed9", 299),
    Application("InceptionResNetV2", "tf", "block8_9_ac", 299),
    Application("Xception", "tf", "block12_sepconv3_bn", 299),
    Application("MobileNet", "tf", "conv_pw_12_relu"),
    Application("MobileNetV2", "tf", "block_15_add"),
    Application("MobileNetV3Small", "built-in", "expanded_conv_9_add"),
    Application("MobileNetV3Large", "built-in", "expanded_conv_13_add"),
    Application("NASNetMobile", "tf", "normal_concat_11"),
    Application("NASNetLarge", "tf", "normal_concat_17", 331),
    Application("EfficientNetB0", "built-in", "block6d_add"),
    Application("EfficientNetB1", "built-in", "block7a_project_bn", 240),
    Application("EfficientNetB2", "built-in", "block7a_project_bn", 260),
    Application("EfficientNetB3", "built-in", "block7a_project_bn", 300),
    Application("EfficientNetB4", "built-in", "block7a_project_bn", 380),
    Application("EfficientNetB5", "built-in", "block7b_add", 456),
    Application("EfficientNetB6", "built-in", "block7b_add", 528),
    Application("EfficientNetB7", "built-in", "block7c_add", 600),
    Application("EfficientNetV2B0", "built-in", "block6g_add"),
    Application("EfficientNetV2B1", "built-in", "block6h_add", 240),
    Application("EfficientNetV2B2", "built-in", "block6i_add", 260),
    Application("EfficientNetV2B3", "built-in", "block6k_add", 300),
    Application("EfficientNetV2S", "built-in", "block6n_add", 384),
    Application("EfficientNetV2M", "built-in", "block7d_add", 480),
    Application("EfficientNetV2L", "built-in", "block7f_add", 480),
    *(
        Application(
            f"ConvNeXt{size}", "built-in", f"convnext_{size.lower()}_stage_3_block_1_identity"
        )
        for size in ("Tiny", "Small", "Base", "Large", "XLarge")
    ),
]


def make_application_backbone(
    application: Application, name: str, weights: Path | None
) -> Backbone:
    weights_id = compute_file_digest(weights) if weights else "imagenet"
    if unscaled := name.endswith(UNSCALED):
        log.warning(
            "Note: %s lacks EfficientNet's input scaling. Train again with backbone=%s.",
            *(name, name.removesuffix(UNSCALED)),
        )
    elif weights and application.constructor.startswith("EfficientNetB"):
        # The bare digest keys stored features that were computed without the input `Rescaling`.
        weights_id += "+rescaling"
    return Backbone(
        name,
        application.size,
        weights_id,
        lambda: _build_model(application, weights, unscaled),
        last_block_follows=application.last_block_follows,
    )


def preprocess(pixels: keras.KerasTensor, convention: str) -> keras.KerasTensor:
    """Apply the equivalent of Keras' `preprocess_input` as serializable layers."""
    import keras

    from kraino.backbones.layers import IMAGENET_MEAN, IMAGENET_STD, standardize

    if convention == "caffe":
        bgr_pixels = keras.ops.flip(pixels, axis=-1)
        return keras.layers.Rescaling(1.0, [-103.939, -116.779, -123.68])(bgr_pixels)
    if convention == "torch":
        return standardize(pixels, IMAGENET_MEAN, IMAGENET_STD)
    return standardize(pixels, (0.5,) * 3, (0.5,) * 3) if convention == "tf" else pixels


def _download_weights(file_name: str, url: str, file_hash: str | None) -> Path:
    """Replace `keras.utils.get_file`, which ignores KRAINO_HOME and prints to standard output."""
    import h5py
    from keras.src.backend.config import keras_home
    from keras.src.utils.file_utils import validate_file

    def verify_file(path: Path) -> None:
        # Keras lists no hash for MobileNet and MobileNetV2.
        if not (validate_file(path, file_hash) if file_hash else h5py.is_hdf5(path)):
            raise WrongFileError("is not the published weights file")

    with contextlib.suppress(OSError, WrongFileError):
        verify_file(cached := Path(keras_home(), "models", file_name).expanduser())
        return cached
    return download(url, get_home_directory() / "downloads" / "keras", verify_file)


def _build_model(application: Application, weights: Path | None, unscaled: bool) -> keras.Model:
    from unittest import mock

    import keras

    from kraino.backbones.layers import build_pooled_model, make_pixel_input

    def get_file(fname: str, origin: str, file_hash: str | None = None, **_: str) -> str:
        return str(weights or _download_weights(fname, origin, file_hash))

    try:
        # A local file replaces only the download: for any `weights` but "imagenet", Keras builds
        # EfficientNet without a `Rescaling` that the published weights need.
        with mock.patch("keras.src.utils.file_utils.get_file", get_file):
            network = getattr(keras.applications, application.constructor)(
                include_top=application.top_layer is not None,
                weights=str(weights) if unscaled else "imagenet",
                input_shape=(application.size, application.size, 3),
            )
    # Keras raises many types of exception for a file of other weights.
    except Exception as error:
        top = "with" if application.top_layer else "without"
        raise KrainoError(
            f"Could not get the weights of {application.constructor}: {error}\n"
            f"Give Keras' file for the network {top} its top: --set backbone_weights=FILE."
        ) from None
    if application.top_layer:
        network = keras.Model(network.input, network.get_layer(application.top_layer).output)
    pixels = make_pixel_input(application.size)
    return build_pooled_model(pixels, network(preprocess(pixels, application.preprocessing)))
