"""The settings of `ridge`."""

import dataclasses
from typing import Literal

from kraino.core.settings import setting
from kraino.models.contract import NamedModel
from kraino.models.settings import BackboneRecipe, LabelSettings


@dataclasses.dataclass(frozen=True, kw_only=True)
class RidgeRecipe(LabelSettings, BackboneRecipe):
    architecture: Literal["ridge"] = setting("ridge", "The family of the model")


MODELS = {
    "ridge": NamedModel(
        "Answers as the training rows with similar questions and images do",
        RidgeRecipe(backbone="siglip", answer_unit="common_sets"),
    )
}
