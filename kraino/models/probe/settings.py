"""The settings of `probe`."""

import dataclasses
from typing import Literal

from kraino.core.settings import setting
from kraino.models.contract import NamedModel
from kraino.models.settings import BackboneRecipe, LabelSettings


@dataclasses.dataclass(frozen=True, kw_only=True)
class ProbeRecipe(LabelSettings, BackboneRecipe):
    architecture: Literal["probe"] = setting("probe", "The family of the model")


MODELS = {
    "probe": NamedModel(
        "A linear classifier on SigLIP's features for each of a few fixed questions",
        ProbeRecipe(backbone="siglip", answer_unit="common_sets"),
    )
}
