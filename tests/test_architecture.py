import ast
import doctest
import importlib
import re
from pathlib import Path

import pytest

import kraino
from kraino.models.registry import FAMILIES

PACKAGE = Path(kraino.__file__).parent
LAYERS = [
    *("core", "data", "metrics", "text", "runtime", "backbones", "features"),
    *("models", "training", "selection", "export", "runs", "analysis", "app"),
]


def collect_imports(layer):
    names = set()
    for path in (PACKAGE / layer).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                names |= {f"{node.module}.{alias.name}" for alias in node.names}
    return names


def test_every_package_is_in_the_layer_order():
    packages = {path.parent.name for path in PACKAGE.glob("*/__init__.py")} - {"weights"}
    assert packages == set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS[:-1])
def test_a_package_imports_only_those_above_it(layer):
    used = {
        [*name.split("."), ""][1]
        for name in collect_imports(layer)
        if name.split(".")[0] == "kraino"
    }
    assert used <= set(LAYERS[: LAYERS.index(layer) + 1])


@pytest.mark.parametrize("layer", LAYERS[: LAYERS.index("text") + 1])
def test_the_upper_packages_need_no_tensorflow(layer):
    banned = {"tensorflow", "keras", "keras_hub"}
    assert not banned & {name.split(".")[0] for name in collect_imports(layer)}


@pytest.mark.parametrize("arguments", [["--help"], ["list"], ["score", "a.txt", "a.txt"]])
def test_light_commands_never_import_tensorflow(python, tmp_path, arguments):
    (tmp_path / "a.txt").write_text("cat\n")
    result = python("-X", "importtime", "-m", "kraino", *arguments)
    assert result.returncode == 0
    assert "kraino.app" in result.stderr
    assert " tensorflow" not in result.stderr
    assert " keras" not in result.stderr


# The list of families with its public names, and the migration of stored runs.
MAY_NAME_ANY = {"models/registry.py", "models/__init__.py", "runs/migration.py"}


def collect_identifier_words(path):
    """Return the words of a file's imports, identifiers and one-word strings, without prose."""
    words = []
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        fields = (getattr(node, field, None) for field in ("module", "name", "id", "attr", "value"))
        words += [text for text in fields if isinstance(text, str) and " " not in text]
    return {word.lower() for text in words for word in re.findall("[A-Z]?[a-z]+", text)}


@pytest.mark.parametrize("family", FAMILIES)
def test_no_code_outside_a_familys_directory_names_it(family):
    files = {path.relative_to(PACKAGE).as_posix(): path for path in PACKAGE.rglob("*.py")}
    naming = {name for name, path in files.items() if family in collect_identifier_words(path)}
    assert "models/registry.py" in naming
    if family == "probe":
        naming.remove("backbones/siglip_network.py")  # SigLIP has a tensor of that name.
    # A blend names the families that it is made of.
    allowed_prefixes = (f"models/{family}/", "models/blend/")
    assert {name for name in naming if not name.startswith(allowed_prefixes)} <= MAY_NAME_ANY


def test_every_public_name_loads():
    assert all(getattr(kraino, name) is not None for name in kraino.__all__)


@pytest.mark.parametrize(
    "module",
    [
        "metrics.wordnet",
        "metrics.wups",
        "text.tokens",
        "models.fda.matching",
        "models.grounded.mirroring",
    ],
)
def test_docstring_examples(module):
    result = doctest.testmod(importlib.import_module(f"kraino.{module}"))
    assert result.attempted
    assert not result.failed
