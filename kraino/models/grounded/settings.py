"""The settings of `grounded`."""

import dataclasses
from collections.abc import Iterator
from typing import Literal

from kraino.core.settings import setting
from kraino.models.contract import NamedModel
from kraino.models.settings import WordRecipe


@dataclasses.dataclass(frozen=True, kw_only=True)
class GroundedSettings(WordRecipe):
    """The settings that `grounded` and `blend` share."""

    members: int = setting(1, "Networks trained side by side, whose answers are averaged")
    mirror: Literal["off", "on", "auto"] = setting(
        "off", "Also see images mirrored, with left and right swapped; auto tries it on validation"
    )
    spatial_anchors: bool = setting(True, "Look around the locations of the question's words")
    answer_matching: bool = setting(True, "Score answers against the patches in text space")

    def find_conflicts(self) -> Iterator[str]:
        if not self.backbone:
            yield "grounded needs a backbone"
        yield from super().find_conflicts()


@dataclasses.dataclass(frozen=True, kw_only=True)
class GroundedRecipe(GroundedSettings):
    architecture: Literal["grounded"] = setting("grounded", "The family of the model")


MODELS = {
    "grounded": NamedModel(
        "Finds the question's words among SigLIP's patches and reads the answer there",
        GroundedRecipe(
            backbone="siglip",
            mirror="auto",
            extra_words=1000,
            answer_unit="common_sets",
            hidden_size=96,
            learning_rate=1e-3,
            dropout=0.3,
            weight_decay=0.05,
            epochs=50,
        ),
    )
}
