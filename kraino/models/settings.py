"""The groups of settings that several families share."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Literal, Self

from kraino.backbones import get_backbone
from kraino.core.errors import KrainoError, format_list
from kraino.core.settings import setting
from kraino.models.recipe import Recipe, TrainingRecipe, get_setting_fields


@dataclasses.dataclass(frozen=True, kw_only=True)
class LayerSettings:
    """The width and the dropout of a network."""

    hidden_size: int = setting(256, "Recurrent units, or feature maps per CNN view")
    dropout: float = setting(0.7, "Dropout before the answer layer", least=0, below=1)
    word_dropout: float = setting(0.2, "Dropout on the word embeddings", least=0, below=1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class EmbeddingSettings(LayerSettings):
    """The layers of a network that embeds the words itself, and reads an image as vectors."""

    embedding_size: int = setting(128, "Width of learned word embeddings")
    normalize_image: bool = setting(True, "Scale image features to unit L2 norm")
    mlp_layers: int = setting(0, "Hidden layers before the answer layer", least=0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class LabelSettings:
    """The answer vocabulary and the training targets."""

    top_answers: int = setting(2000, "How many of the most frequent answers or items get a label")
    answer_unit: Literal["whole", "first_item", "each_item", "common_sets"] = setting(
        "each_item", "What a classifier learns from an answer of several items"
    )
    targets: Literal["frequent", "random", "confident", "all", "soft"] = setting(
        "frequent", "What is learned from several reference answers"
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class BackboneRecipe(Recipe):
    """The recipe of a model that reads a backbone's features."""

    backbone: str | None = setting("resnet50", "Network that encodes the image; none is blind")
    backbone_weights: str | None = setting(
        None, "File or directory of weights for the backbone", after_training=True, file=True
    )

    def pin_references(self) -> Self:
        recipe = super().pin_references()
        if recipe.backbone is None:
            return recipe
        return recipe.replace(backbone=get_backbone(recipe.backbone, recipe.backbone_weights).name)


@dataclasses.dataclass(frozen=True, kw_only=True)
class WordRecipe(LayerSettings, LabelSettings, BackboneRecipe, TrainingRecipe):
    """The recipe of a network that reads word ids."""

    extra_words: int = setting(
        20_000, "Common words to know beside training's, from pretrained vectors", least=0
    )


def check_builder_settings(settings: Mapping[str, object], groups: Iterable[type]) -> None:
    """Raise `KrainoError` for any of `settings` that is neither `seed` nor a field of `groups`."""
    supported = {"seed", *(name for group in groups for name in get_setting_fields(group))}
    if unsupported := [name for name in settings if name not in supported]:
        raise KrainoError(
            f"A builder makes only the network, so it cannot use {format_list(unsupported)}. "
            f"Pass that to kraino.train. The builder takes {', '.join(sorted(supported))}."
        )
