"""The settings of `blend`, and the recipe that each of its parts gets."""

import dataclasses
from collections.abc import Iterator
from typing import Literal

from kraino.core.settings import setting
from kraino.data.dataset import Split
from kraino.metrics.by_question import find_repeated_questions
from kraino.models.blip.family import Blip
from kraino.models.contract import Family, NamedModel
from kraino.models.grounded.family import Grounded
from kraino.models.grounded.settings import GroundedSettings
from kraino.models.probe.family import Probe
from kraino.models.recipe import Recipe, get_setting_fields
from kraino.models.ridge.family import Ridge

PARTS: dict[str, type[Family[Recipe]]] = {
    "grounded": Grounded,
    "probe": Probe,
    "blip": Blip,
    "ridge": Ridge,
}
# The part that recognises its training rows. It alone answers those.
MEMORY_PART = "ridge"
# A network trains for as many epochs as show it this many rows, within its range and `epochs`.
_ROW_BUDGET = 90_000
_EPOCH_RANGES = {"grounded": (6, 30), "blip": (6, 15)}
# Up to this size every set of items is a label, so that every training answer can be reproduced.
_MAX_WHOLE_ANSWER_ROWS = 1000

# BLIP's head has settings of these names too, but values that suit `grounded` do not suit it.
_NOT_FOR_BLIP = (
    *("batch_size", "dropout", "hidden_size", "learning_rate"),
    *("weight_averaging", "weight_decay"),
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class BlendRecipe(GroundedSettings):
    """The settings of `grounded`, which also reach the other parts where they apply."""

    architecture: Literal["blend"] = setting("blend", "The family of the model")
    parts: str = setting(
        "auto", "Models to blend, as in grounded,blip; auto takes all that suit the data"
    )
    blip_weights: str | None = setting(
        None, "Directory with a copy of Salesforce/blip-vqa-base", after_training=True, file=True
    )

    def find_conflicts(self) -> Iterator[str]:
        if self.parts != "auto" and not set(self.parts.split(",")) <= PARTS.keys():
            yield f"parts must be auto, or some of {','.join(PARTS)}"
        yield from super().find_conflicts()

    def make_part_recipes(self, train: Split) -> dict[str, Recipe]:
        """Return the recipe of each part that suits `train`."""
        recipes = {name: self.make_part_recipe(name) for name in self._select_parts(train)}
        if len(train) <= _MAX_WHOLE_ANSWER_ROWS and self.answer_unit == "common_sets":
            recipes = {name: r.replace(answer_unit="whole") for name, r in recipes.items()}
        for name in recipes.keys() & _EPOCH_RANGES.keys():
            min_epochs, max_epochs = _EPOCH_RANGES[name]
            epochs = min(max_epochs, max(min_epochs, round(_ROW_BUDGET / len(train))))
            recipes[name] = recipes[name].replace(epochs=min(self.epochs, epochs))
        return recipes

    def make_part_recipe(self, name: str) -> Recipe:
        shared = get_setting_fields(get_default_recipe(name)).keys() & get_setting_fields(
            self
        ).keys() - {"architecture"}
        settings = {key: getattr(self, key) for key in shared}
        if name == "blip":
            settings = {key: value for key, value in settings.items() if key not in _NOT_FOR_BLIP}
            settings["backbone_weights"] = self.blip_weights
        return get_default_recipe(name).replace(**settings)

    def _select_parts(self, train: Split) -> list[str]:
        if self.parts != "auto":
            return [name for name in PARTS if name in self.parts.split(",")]
        changed = self.differences(MODELS["blend"].recipe).keys() - {"blip_weights"}
        # These two settings ask for a training that downloads nothing.
        offline = (self.backbone == "tiny" or self.backbone_weights) and not self.blip_weights
        is_suitable = {
            # On a sheet, only a setting that `grounded` alone has asks for that part.
            "grounded": not train.is_sheet
            or changed - get_setting_fields(get_default_recipe("probe")).keys(),
            "probe": find_repeated_questions(train),
            "blip": not (train.is_sheet or offline),
            "ridge": True,
        }
        return [name for name in PARTS if is_suitable[name]]


def get_default_recipe(part: str) -> Recipe:
    return PARTS[part].models[part].recipe


MODELS = {
    "blend": NamedModel(
        "Trains the models that suit the data, and weighs them by cross-validation",
        BlendRecipe().replace(
            **dataclasses.asdict(get_default_recipe("grounded")) | {"architecture": "blend"}
        ),
    )
}
