"""How a setting is declared, checked, and read from text or a file."""

import ast
import contextlib
import dataclasses
import json
import math
import numbers
import os
import tomllib
import types
import typing
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from kraino.core.errors import KrainoError, make_unknown_name_error
from kraino.core.files import read_json, read_text

_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
TYPE_NAMES = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    object: "a number, text, None, or a list or dict of those",
}


def setting(
    default: object,
    about: str,
    *,
    least: float = 1,
    below: float = math.inf,
    after_training: bool = False,
    file: bool = False,
) -> Any:
    """Declare a field of a group of settings.

    Args:
        least, below: A number must lie in `[least, below)`.
        after_training: The setting changes no weights, so a trained run may take another value.
        file: The value may be the path of a file.
    """
    flags = {"after_training": after_training, "file": file}
    return dataclasses.field(
        default=default, metadata={"about": about, "least": least, "below": below, **flags}
    )


def get_choices(field: dataclasses.Field[Any]) -> tuple[str, ...]:
    """Return the allowed values of a `Literal` setting, or an empty tuple."""
    return typing.get_args(field.type) if typing.get_origin(field.type) is Literal else ()


def validate_setting(field: dataclasses.Field[Any], value: object) -> Any:
    """Convert `value`, which may be a string, to the type of `field`, and check its range."""
    if get_choices(field):
        if value not in get_choices(field):
            raise make_unknown_name_error(field.name, str(value), get_choices(field))
        return value
    kind: Any = field.type
    if isinstance(kind, types.UnionType):
        if value is None or (isinstance(value, str) and value.lower() == "none"):
            return None
        kind = typing.get_args(kind)[0]
    try:
        value = _convert(value, kind)
    except KeyError, TypeError, ValueError:
        raise KrainoError(f"{field.name} must be {TYPE_NAMES[kind]}, not {value!r}.") from None
    least, below = field.metadata["least"], field.metadata["below"]
    if kind in (int, float) and not least <= value < below:
        upper = f" and below {below}" if below < math.inf else ""
        raise KrainoError(f"{field.name} must be at least {least}{upper}, not {value}.")
    return value


def _convert(value: Any, kind: type) -> Any:
    if kind is object:
        with contextlib.suppress(SyntaxError, ValueError):
            value = ast.literal_eval(value) if isinstance(value, str) else value
        return json.loads(json.dumps(value))
    if kind is str:
        return os.fspath(value)
    if kind is bool:
        return _BOOLEANS[str(value).lower()]
    number = numbers.Integral if kind is int else numbers.Real
    if isinstance(value, bool) or not isinstance(value, str | number):
        raise TypeError
    return kind(value)


def parse_pairs(pairs: Iterable[str]) -> dict[str, str]:
    """Read `KEY=VALUE` arguments."""
    parsed = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals:
            raise KrainoError(f"Expected KEY=VALUE, not {pair!r}.")
        parsed[key.strip().replace("-", "_")] = value.strip()
    return parsed


def read_config(path: Path) -> dict[str, Any]:
    """Read settings from a TOML or JSON file."""
    try:
        config = read_json(path) if path.suffix == ".json" else tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise KrainoError(f"{path} is not valid TOML: {error}") from None
    if not isinstance(config, dict):
        raise KrainoError(f'{path} must hold one object of settings, as in {{"epochs": 10}}.')
    return config
