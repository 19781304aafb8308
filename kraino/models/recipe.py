"""The recipe: all settings of one model, composed of small groups."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, Self

from kraino.core.errors import KrainoError, format_list, make_unknown_name_error
from kraino.core.settings import setting, validate_setting

# Each family's subclass of `Recipe`, added by the registry. The first is the default.
RECIPES: dict[str, type[Recipe]] = {}


@dataclasses.dataclass(frozen=True, kw_only=True)
class AnsweringSettings:
    """How a run computes its answers, and when it gives none."""

    min_confidence: float = setting(
        0.0, "Abstain below this confidence", least=0, below=1, after_training=True
    )
    precision: Literal["auto", "int8", "float", "float32", "bfloat16"] = setting(
        "auto", "What large networks compute in; auto suits the hardware", after_training=True
    )
    seed: int = setting(0, "Seed of every random choice", least=0, below=2**31, after_training=True)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ValidationSettings:
    """Which rows validate a model, and which the final model learns from."""

    validation_share: float = setting(
        0.1,
        "Fraction of train held out if there is no val split; 0 skips validation and calibration",
        least=0,
        below=1,
    )
    refit: bool = setting(True, "Train again with the held-out rows, for the chosen epochs")
    train_on_val: bool = setting(False, "The final model also trains on the data's own val split")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recipe(AnsweringSettings, ValidationSettings):
    """A validated, immutable set of settings. `kraino list MODEL` shows a model's own.

    Each family has a subclass that adds its groups of settings. `Recipe(...)` makes the one that
    `architecture` names; without arguments it is the model `refined`.
    """

    architecture: str = setting("", "The family of the model, which --model chooses")

    def __new__(cls, **settings: object) -> Self:
        if cls is not Recipe:
            return super().__new__(cls)
        family = str(settings.get("architecture", next(iter(RECIPES))))
        if family not in RECIPES:
            raise make_unknown_name_error("architecture", family, RECIPES)
        return super().__new__(RECIPES[family])  # type: ignore[return-value]

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            object.__setattr__(self, field.name, validate_setting(field, getattr(self, field.name)))
        if conflict := next(self.find_conflicts(), None):
            raise KrainoError(f"These settings do not go together: {conflict}.")

    def find_conflicts(self) -> Iterator[str]:
        """Yield a message for each incompatible combination of settings. Families extend it."""
        if self.train_on_val and not self.refit and self.validation_share:
            yield "train_on_val needs refit, or validation_share=0"

    def replace(self, **settings: Any) -> Self:
        """Return a copy with `settings` applied. Values may be strings, which are parsed."""
        for name in (name for name in settings if name not in get_setting_fields(self)):
            if families := [
                family
                for family, recipe_class in RECIPES.items()
                if name in get_setting_fields(recipe_class)
            ]:
                raise KrainoError(
                    f"{name} is no setting of this model, only of {format_list(families)}. "
                    "`kraino list MODEL` shows a model's settings."
                )
            raise make_unknown_name_error("setting", name, get_setting_fields(self))
        return dataclasses.replace(self, **settings)

    def differences(self, other: Recipe) -> dict[str, Any]:
        """Return the settings of this recipe that differ from those of `other`."""
        pairs = dataclasses.asdict(self).items()
        return {name: value for name, value in pairs if (name, value) not in vars(other).items()}

    def may_change(self, name: str) -> bool:
        """Return whether the setting `name` can be changed after training."""
        return (
            name in get_setting_fields(self)
            and get_setting_fields(self)[name].metadata["after_training"]
        )

    def without_sampling(self) -> Self:
        """Return a copy under which answering is deterministic."""
        return self

    def files(self) -> dict[str, Path]:
        """Return the existing files and directories that settings refer to, by setting name."""
        values = {
            n: getattr(self, n) for n, f in get_setting_fields(self).items() if f.metadata["file"]
        }
        paths = {name: Path(value).expanduser() for name, value in values.items() if value}
        return {name: path for name, path in paths.items() if path.exists()}

    def pin_references(self) -> Self:
        """Return a copy whose names and paths depend on neither time nor working directory."""
        return self.replace(**{name: path.absolute() for name, path in self.files().items()})


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingRecipe(Recipe):
    """The recipe of a family that trains a network. The trainer reads these settings."""

    epochs: int = setting(30, "Maximum epochs; validation selects the best one")
    batch_size: int | None = setting(None, "Questions per step; none picks 8 to 512 by data size")
    learning_rate: float = setting(3e-3, "Adam's step size", least=1e-9)
    weight_decay: float = setting(0.0, "AdamW's decay of weight matrices", least=0)
    weight_averaging: float = setting(
        0.98, "Momentum of the moving average of the weights, which the run keeps", least=0, below=1
    )
    smoothing: int = setting(5, "Epochs in the box filter over the validation curve")
    patience: int = setting(6, "Stop this many epochs after the best one")


def get_setting_fields(settings: Any) -> dict[str, dataclasses.Field[object]]:
    """Return the dataclass fields of a recipe or settings group, by name."""
    return {field.name: field for field in dataclasses.fields(settings)}
