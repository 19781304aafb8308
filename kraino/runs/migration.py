"""Migrates runs of earlier formats to the current one, in memory."""

import io
import json
import re
import zipfile
from collections.abc import Iterator
from typing import Any

import numpy as np

from kraino.backbones.applications import UNSCALED
from kraino.models.recipe import RECIPES, get_setting_fields
from kraino.models.stored import MODEL_FILE, decode_npz, encode_json, encode_npz
from kraino.models.words.answerer import ANSWERS_FILE, STATE_FILE, WORDS_FILE

type JsonObject = dict[str, Any]

_CLASSES = {
    "Gather": "PerImageMatmul",
    "LookAround": "SpatialOffsets",
    "Named": "MentionedAnswers",
    "PerQuestion": "RepeatPerQuestion",
    "Whereabouts": "AttentionMoments",
}
# Keras orders a model's weights by its sorted input names, so each new name sorts as the old did.
_LAYERS_AND_TENSORS = {
    "answer_meanings": "answer_embeddings",
    "asked": "question_projection",
    "look_around": "spatial_offsets",
    "meanings": "embeddings",
    "named": "mentioned",
    "named_answers": "mentioned_answers",
    "named_gate": "mention_gate",
    "see": "image_network",
    "seen": "image_projection",
    "shown": "soft_matches",
    "think": "answer_network",
    "word_meanings": "word_text_embeddings",
}
_MODULES = {
    "kraino.models.grounding": "kraino.models.grounded.layers",
    "kraino.models.layers": "kraino.models.neurons.layers",
}


def list_format_1_files(manifest: JsonObject) -> list[str]:
    """Return the files of a run of format 1, whose manifest does not list them."""
    vectors = ["vectors.npz"] * (manifest["recipe"]["architecture"] == "fda")
    return [
        MODEL_FILE,
        WORDS_FILE,
        ANSWERS_FILE,
        "history.json",
        "scores.json",
        "seen.npz",
        *vectors,
    ]


def migrate_format_1(
    manifest: JsonObject, files: dict[str, bytes]
) -> tuple[JsonObject, dict[str, bytes]]:
    old = manifest["recipe"]
    recipe = {
        name: old[name] for name in get_setting_fields(RECIPES[old["architecture"]]) if name in old
    }
    # "auto" did not yet mean int8, and a run keeps the features that it was trained on.
    recipe["precision"] = "float" if old["precision"] == "auto" else old["precision"]
    calibrated = old["decoder"] == "classifier" and "validation" in json.loads(files["scores.json"])
    state = {
        "image_identity": "imported" if old["image_features"] else manifest["image_identity"],
        "calibration_temperature": manifest["softening"] if calibrated else None,
    }
    with zipfile.ZipFile(io.BytesIO(files[MODEL_FILE])) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    _check_vocabularies(json.loads(members["config.json"]), old, files)
    renames = dict(_MODULES)
    if old["architecture"] == "grounded":
        renames |= _CLASSES | _LAYERS_AND_TENSORS
        renames |= {f"kraino>{before}": f"kraino>{after}" for before, after in _CLASSES.items()}
        members["model.weights.h5"] = _rename_weight_groups(members["model.weights.h5"])
    members["config.json"] = re.sub(
        r'"([\w.>]+)"', lambda m: f'"{renames.get(m[1], m[1])}"', members["config.json"].decode()
    ).encode()
    with zipfile.ZipFile(model := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            # Without a date, so that a run gives the same bytes each time.
            archive.writestr(zipfile.ZipInfo(name), content)
    return manifest | {"recipe": recipe}, files | {
        MODEL_FILE: model.getvalue(),
        STATE_FILE: encode_json(state),
    }


def migrate_format_2(manifest: JsonObject, files: dict[str, bytes]) -> dict[str, bytes]:
    """Return the files of format 3, which changes the state of `blend`, `blip` and validation."""
    files = dict(files)
    if "blend.json" in files:
        state = json.loads(files["blend.json"])
        weights, temperature = state.pop("weights"), state.pop("calibration_temperature")
        if len(state["recipes"]) == 1:
            # A single part answered with its own temperature alone.
            weights, temperature = dict.fromkeys(state["recipes"], 1), None
        state["mixtures"] = [{"weights": weights, "temperature": temperature}]
        labels = json.loads(files[f"{next(iter(state['recipes']))}/{ANSWERS_FILE}"])["labels"]
        files["blend.json"] = encode_json({"prior": [0] * len(labels)} | state)
    for name in files.keys() & {STATE_FILE, f"blip/{STATE_FILE}"}:
        if "adapted" in (state := json.loads(files[name])):
            state["head_scale"] = float(state.pop("adapted"))
            files[name] = encode_json(state)
    if "validation.npz" in files:
        arrays = decode_npz(files["validation.npz"])
        # The rows' columns are known only if there was one.
        columns = [fixed["column"] for fixed in manifest.get("fixed_questions") or ()]
        row_count = len(arrays["credits"])
        arrays["columns"] = np.full(row_count, columns[0] if len(columns) == 1 else "")
        files["validation.npz"] = encode_npz(**arrays, clusters=np.arange(row_count))
    return files


def pin_unscaled_backbone(recipe: JsonObject) -> JsonObject:
    """Select the EfficientNet without `Rescaling` that formats 1 and 2 built for local weights."""
    is_frozen = recipe.get("train_backbone", "none") == "none"
    backbone = recipe.get("backbone") or ""
    if is_frozen and backbone.startswith("efficientnetb") and recipe["backbone_weights"]:
        return recipe | {"backbone": backbone + UNSCALED}
    return recipe


def _rename_weight_groups(weights: bytes) -> bytes:
    """Rename the HDF5 groups, which Keras names after each layer's class in snake case."""
    import h5py

    def snake(name: str) -> str:
        return re.sub("(?<=.)([A-Z])", r"_\1", name).lower()

    renames = {snake(before): snake(after) for before, after in _CLASSES.items()}
    with h5py.File(buffer := io.BytesIO(weights), "r+") as file:
        paths: list[str] = []
        file.visit(paths.append)
        for path in paths:
            if match := re.fullmatch(rf"(.*layers/)({'|'.join(renames)})(_\d+)?", path):
                file.move(path, match[1] + renames[match[2]] + (match[3] or ""))
    return buffer.getvalue()


def _check_vocabularies(config: JsonObject, recipe: JsonObject, files: dict[str, bytes]) -> None:
    """Detect another run's vocabulary file by its size, since format 1 has no digests."""
    layers = {layer["name"]: layer for layer in _iter_layer_configs(config)}
    embedding = layers.get("word_meanings") or layers["word_embedding"]
    labels = (layers.get("classifier") or layers["logits"])["units"]
    for name, stored, expected_count in (
        (WORDS_FILE, json.loads(files[WORDS_FILE]), embedding["input_dim"]),
        (
            ANSWERS_FILE,
            json.loads(files[ANSWERS_FILE])["labels"],
            labels - (recipe["decoder"] == "generator"),
        ),
    ):
        if len(stored) != expected_count:
            raise ValueError(f"{name} is not the file that was saved with it")


def _iter_layer_configs(layer: JsonObject) -> Iterator[JsonObject]:
    for inner in layer["config"].get("layers", ()):
        yield from _iter_layer_configs(inner)
    yield layer["config"]
