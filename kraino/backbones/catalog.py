"""Every backbone by name. A name pins its weights."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from kraino.backbones import applications, hub, siglip, tiny
from kraino.backbones.backbone import Backbone
from kraino.core.errors import KrainoError, make_unknown_name_error
from kraino.core.files import compute_file_digest
from kraino.core.paths import PathLike

if TYPE_CHECKING:
    import keras

_RESNET50 = hub.Published(
    "timm/resnet50.a1_in1k",
    "767268603ca0cb0bfe326fa87277f19c419566ef",
    "754fc2b170fd51c97ea4b1504c27bbc4d18a3121e3d9397f217884c956ef9dac",
    timm_resnet=True,
)
_RESNET18 = hub.Published(
    "timm/resnet18.a1_in1k",
    "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "16c9a60769a4387ccef400d030bb67cecc7185ee65ec4b6945ab1cdb24f6494f",
    timm_resnet=True,
)
_DINOV2 = hub.Published(
    "facebook/dinov2-small",
    "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "8177b752e72242a704f18545d7ee47166b7275dd158af971259a1b6fcd7f9d12",
)
_VIT = hub.Published(
    "google/vit-base-patch16-224",
    "3f49326eb077187dfe1c2a2bb15fbd74e6ab91e3",
    "840f6efebb4916dbebd1c8fd8c228bd0605659184fc9f9030f259f13170d633d",
)


class Entry(NamedTuple):
    about: str
    make: Callable[[str, Path | None], Backbone]


def _make_published_entry(checkpoint: hub.Published | siglip.Published, features: str) -> Entry:
    return Entry(f"{checkpoint.repository}, {features}", checkpoint.backbone)


def _make_torchvision_backbone(
    last_block_follows: str, name: str, weights: Path | None
) -> Backbone:
    if weights is None:
        raise KrainoError(
            f"{name} needs torchvision's weights as a file: --set backbone_weights=FILE. "
            "docs/backbones.md shows how to make it."
        )

    def build() -> keras.Model:
        from kraino.backbones import classics

        return classics.load_torchvision_weights(getattr(classics, name)(), weights)

    return Backbone(
        name, 224, compute_file_digest(weights), build, last_block_follows=last_block_follows
    )


def _make_tiny_backbone(name: str, weights: Path | None) -> Backbone:
    if weights is not None:
        raise KrainoError("The tiny backbone takes no backbone_weights.")
    return Backbone(
        name,
        tiny.SIZE,
        "designed-1",
        tiny.build,
        tiny.build_grid,
        lambda precision: tiny.HashedTextTower(),
        labeller=tiny.ColourLabeller(),
        last_block_follows="colours_and_edges",
    )


def _get_application_name(constructor: str) -> str:
    # The plain "resnet50" is timm's, whose weights are better.
    return "resnet50-keras" if constructor == "ResNet50" else constructor.lower()


BACKBONES = {
    "siglip": _make_published_entry(siglip.SIGLIP, "768-d, with patches and text"),
    "siglip-384": _make_published_entry(siglip.SIGLIP_384, "768-d, with finer patches and text"),
    "siglip2": _make_published_entry(siglip.SIGLIP2, "768-d, with patches and text"),
    "resnet50": _make_published_entry(_RESNET50, "2048-d"),
    "resnet18": _make_published_entry(_RESNET18, "512-d"),
    "dinov2-small": _make_published_entry(_DINOV2, "384-d"),
    "vit-base": _make_published_entry(_VIT, "768-d"),
    "tiny": Entry("Colours and edge directions; nothing to download", _make_tiny_backbone),
    "alexnet": Entry(
        "fc7, 4096-d; needs a file of torchvision's weights",
        functools.partial(_make_torchvision_backbone, "classifier.1"),
    ),
    "googlenet": Entry(
        "1024-d; needs a file of torchvision's weights",
        functools.partial(_make_torchvision_backbone, "inception5a"),
    ),
    **{
        _get_application_name(application.constructor): Entry(
            f"keras.applications.{application.constructor}",
            functools.partial(applications.make_application_backbone, application),
        )
        for application in applications.APPLICATIONS
    },
}


def get_backbone(name: str, weights: PathLike | None = None) -> Backbone:
    """Find a backbone. Its network is built only when it is first used.

    Args:
        name: A key of `BACKBONES`, "hf://OWNER/REPOSITORY", or "keras-hub:PRESET".
        weights: A file or directory of weights, instead of the published ones.
    """
    path = None if weights is None else Path(weights).expanduser()
    if path is not None and not path.exists():
        raise KrainoError(f"The backbone weights {path} do not exist.")
    if name in BACKBONES:
        return BACKBONES[name].make(name, path)
    if name.startswith("efficientnetb") and name.removesuffix(applications.UNSCALED) in BACKBONES:
        return BACKBONES[name.removesuffix(applications.UNSCALED)].make(name, path)
    if not name.startswith(("hf://", "keras-hub:")):
        raise make_unknown_name_error("backbone", name, BACKBONES)
    if path is not None:
        return hub.load_from_directory(name, path)
    if name.startswith("keras-hub:"):
        return hub.load_from_preset(name, name.removeprefix("keras-hub:"))
    repository, _, revision = name.removeprefix("hf://").partition("@")
    return hub.load_from_repository(repository, revision or "main")


def get_grid_backbone(name: str, weights: PathLike | None = None) -> Backbone:
    """Return `get_backbone`'s result with a `build_grid`: its own, or the input of its pooling."""
    backbone = get_backbone(name, weights)
    if name.startswith(("alexnet", "vgg")):
        raise KrainoError(f"{name} ends in dense layers and gives no grid. Use resnet50 or siglip.")

    def build_grid() -> keras.Model:
        import keras

        model = backbone.build()
        grid = keras.ops.cast(model.operations[-1].input, "float32")
        # A transformer's tokens already start with the class token.
        if len(grid.shape) == 4:
            cells = keras.layers.Reshape((-1, grid.shape[-1]), dtype="float32")(grid)
            grid = keras.ops.concatenate([model.output[:, None], cells], axis=1)
        return keras.Model(model.input, grid, name="backbone")

    return dataclasses.replace(backbone, build_grid=backbone.build_grid or build_grid)
