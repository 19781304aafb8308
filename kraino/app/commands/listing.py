"""`kraino list`: the models, the backbones and the settings."""

from typing import Annotated, Any

import typer

from kraino.app import output
from kraino.app.options import Json

# For each setting: its default, help text and choices.
type Descriptions = dict[str, dict[str, Any]]


def list_(
    model: Annotated[
        str | None, typer.Argument(metavar="[MODEL]", help="Show this model's own settings.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Show every model and backbone, or one model's settings and defaults."""
    from kraino.backbones import BACKBONES
    from kraino.core.paths import find_shipped_runs
    from kraino.models.registry import MODELS

    if model is not None:
        entries = {"model": model, "settings": _describe_settings(model)}
        output.print_result(entries, as_json, output.print_catalog)
        return
    entries = {
        "models": {name: model.about for name, model in MODELS.items()},
        "shipped": {name: str(directory) for name, directory in find_shipped_runs().items()},
        "backbones": {name: entry.about for name, entry in BACKBONES.items()},
        "settings": _describe_all_settings(list(MODELS)),
    }
    output.print_result(entries, as_json, output.print_catalog)
    if not as_json:
        output.print_line(
            "\n`kraino list MODEL` shows one model's settings, with its own defaults."
        )


def _describe_settings(model: str) -> Descriptions:
    from kraino.core.settings import get_choices
    from kraino.models.recipe import get_setting_fields
    from kraino.models.registry import make_recipe

    recipe = make_recipe(model)
    return {
        name: {
            "default": getattr(recipe, name),
            "about": field.metadata["about"],
            "choices": get_choices(field),
        }
        for name, field in get_setting_fields(recipe).items()
        if name != "architecture"
    }


def _describe_all_settings(models: list[str]) -> Descriptions:
    """Return each setting, with its default per model, and the common default if all agree."""
    merged: Descriptions = {}
    for model in models:
        for name, setting in _describe_settings(model).items():
            entry = merged.setdefault(name, setting | {"defaults": {}})
            entry["defaults"][model] = setting["default"]
    for setting in merged.values():
        if any(value != setting["default"] for value in setting["defaults"].values()):
            setting["default"] = "by model"
        if len(setting["defaults"]) < len(models):
            setting["about"] += f" ({', '.join(setting['defaults'])})"
    return merged
