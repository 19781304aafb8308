"""The settings of `blip`."""

import dataclasses
from typing import Literal

from kraino.core.settings import setting
from kraino.models.contract import NamedModel
from kraino.models.recipe import TrainingRecipe
from kraino.models.settings import LabelSettings

# Added to the logit of BLIP's own answer before training, so that it wins among answers that start
# with the same token.
OWN_BONUS = 0.5


@dataclasses.dataclass(frozen=True, kw_only=True)
class BlipRecipe(LabelSettings, TrainingRecipe):
    architecture: Literal["blip"] = setting("blip", "The family of the model")
    backbone_weights: str | None = setting(
        None, "Directory with a copy of Salesforce/blip-vqa-base", after_training=True, file=True
    )
    # The default is that of runs stored without this setting.
    clean_questions: bool = setting(False, "Delete the punctuation that BLIP's training deleted")
    hidden_size: int = setting(512, "Units of the head's hidden layer")
    dropout: float = setting(0.6, "Dropout before each layer of the head", least=0, below=1)


MODELS = {
    "blip": NamedModel(
        "BLIP, which knows everyday photos. It answers untrained, and training adds a small head",
        BlipRecipe(learning_rate=1e-3, weight_decay=1.0, epochs=40, clean_questions=True),
    )
}
