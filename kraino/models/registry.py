"""Every family, and every named model."""

import inspect
import types
from collections.abc import Callable, Mapping
from typing import Any, Literal

from kraino.core.errors import KrainoError, make_unknown_name_error
from kraino.models.blend.family import Blend
from kraino.models.blip.family import Blip
from kraino.models.contract import Family, NamedModel
from kraino.models.custom.builder import BUILDERS, get_keyword_parameters
from kraino.models.custom.family import Custom
from kraino.models.custom.settings import CustomRecipe, create_recipe
from kraino.models.fda.family import Fda
from kraino.models.grounded.family import Grounded
from kraino.models.neurons.family import Neurons
from kraino.models.probe.family import Probe
from kraino.models.recipe import RECIPES, Recipe
from kraino.models.ridge.family import Ridge

DEFAULT_MODEL = "blend"
DEFAULT_RUN = "blip"


class _FallbackDict[Value](dict[str, Value]):
    """A dict that returns `default` for a missing key, without inserting it."""

    def __init__(self, default: Value) -> None:
        self._default = default

    def __missing__(self, key: str) -> Value:
        return self._default


# The defaults serve `register_model`'s runs, which open whether or not their name is registered.
FAMILIES = _FallbackDict[type[Family[Any]]](Custom)
MODELS = _FallbackDict(NamedModel("A model defined with kraino.register_model", CustomRecipe()))


def register(family: type[Family[Any]]) -> None:
    """Make a family's models available to training, loading and `kraino list`."""
    for name, model in family.models.items():
        MODELS[name] = model
        FAMILIES[model.recipe.architecture] = family
        RECIPES[model.recipe.architecture] = type(model.recipe)


register(Neurons)
register(Fda)
register(Grounded)
register(Blip)
register(Probe)
register(Ridge)
register(Blend)


def register_model[Builder: types.FunctionType](
    name: str, image: Literal["grid", "vector"] | None = "vector"
) -> Callable[[Builder], Builder]:
    """Return a decorator that makes a builder function a model that `kraino.train` accepts.

        @kraino.register_model("san", image="grid")
        def build_san(vocabulary_size, answer_count, image_shape, *, hop_count=2): ...

        kraino.train(data, "san", hop_count=1)

    The builder returns a Keras model from {"question": word ids padded with 0, "image": features}
    to logits of shape (batch, answer_count). Its keyword arguments become the model's settings.

    Args:
        name: The model's name. Registering it again replaces the earlier builder.
        image: "grid" for an `image_shape` of (1 + patches, width), "vector" for (width,), or None
            for a model without the input "image".
    """
    if not isinstance(name, str) or (name in MODELS and name not in BUILDERS):
        raise KrainoError(f"register_model needs a name that no built-in model has, not {name!r}.")

    def register_builder(builder: Builder) -> Builder:
        if not inspect.isfunction(builder):
            raise KrainoError(f"The builder of {name!r} must be a function, not {builder!r}.")
        parameters = get_keyword_parameters(builder).values()
        defaults = {"image": image or "none"} | {p.name: p.default for p in parameters}
        annotations = {p.name: p.annotation for p in parameters if p.annotation is not p.empty}
        description = (inspect.getdoc(builder) or MODELS[""].about).partition("\n")[0]
        MODELS[name] = NamedModel(description, create_recipe(name, defaults, annotations))
        BUILDERS[name] = builder
        return builder

    return register_builder


def restore_recipe(model: str, settings: Mapping[str, object]) -> Recipe:
    """Return a stored run's recipe. A registered model's fields come from `settings` alone."""
    is_custom = settings["architecture"] == CustomRecipe.architecture
    return create_recipe(model, settings, {}) if is_custom else Recipe(**settings)  # type: ignore[arg-type]


def make_recipe(model: str = DEFAULT_MODEL, **settings: object) -> Recipe:
    """Return the recipe of the named `model`, with `settings` applied."""
    if model not in MODELS:
        raise KrainoError(
            f"{make_unknown_name_error('model', model, MODELS)} For a custom model, "
            "pass the file that registers it with --import FILE.py."
        )
    return MODELS[model].recipe.replace(**settings)


def create_family(recipe: Recipe) -> Family[Any]:
    return FAMILIES[recipe.architecture](recipe)
