"""The recipe of a registered model: the training settings plus its builder's keyword arguments."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import ClassVar, Literal, Self

from kraino.core.errors import KrainoError
from kraino.core.settings import TYPE_NAMES, setting
from kraino.models.recipe import TrainingRecipe, get_setting_fields
from kraino.models.settings import BackboneRecipe, LabelSettings

# Parameters of `kraino.train`, which a setting of the same name could never be passed through.
_RESERVED_NAMES = ("callbacks", "data", "images", "model", "out", "overwrite")


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class CustomRecipe(LabelSettings, BackboneRecipe, TrainingRecipe):
    """The base of the per-model classes that `create_recipe` makes."""

    model_name: ClassVar[str]
    architecture: Literal["custom"] = setting("custom", "The family of the model")
    image: Literal["grid", "vector", "none"] = setting("vector", "The builder's image input")

    def __eq__(self, other: object) -> bool:
        # A loaded run has a recipe class of its own, so the class is not compared.
        return isinstance(other, CustomRecipe) and vars(self) == vars(other)

    def find_conflicts(self) -> Iterator[str]:
        if self.image != "none" and not self.backbone:
            yield f"image={self.image} needs a backbone"
        yield from super().find_conflicts()

    def pin_references(self) -> Self:
        return self.replace(backbone=None) if self.image == "none" else super().pin_references()


def create_recipe(
    model_name: str, values: Mapping[str, object], annotations: Mapping[str, object]
) -> CustomRecipe:
    """Make a recipe with one new field for each key of `values` that `CustomRecipe` lacks.

    A field's type is its annotation, or else its value's type. Non-scalar types are unchecked JSON.
    """
    fields = []
    for name in (name for name in values if name not in get_setting_fields(CustomRecipe)):
        if name in _RESERVED_NAMES or hasattr(CustomRecipe, name):
            raise KrainoError(f"{name!r} is reserved. Rename that argument of {model_name!r}.")
        field_type = annotations.get(name, type(values[name]))
        field = setting(None, "Keyword argument of the builder", least=-math.inf)
        fields.append((name, field_type if field_type in TYPE_NAMES else object | None, field))
    recipe_class = dataclasses.make_dataclass(
        "CustomRecipe", fields, bases=(CustomRecipe,), frozen=True, kw_only=True, eq=False
    )
    recipe_class.model_name = model_name  # type: ignore[attr-defined]
    return recipe_class(**values)
