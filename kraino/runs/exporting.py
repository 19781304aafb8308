"""Exports a run, as a SavedModel or for LiteRT."""

import dataclasses
from pathlib import Path
from typing import Any

from kraino.core.console import log
from kraino.core.errors import KrainoError, make_unknown_name_error
from kraino.core.files import compute_value_digest, write_bytes
from kraino.export import litert
from kraino.export.card import CARD_FILE, Card
from kraino.export.folder import write_export
from kraino.export.vendoring import compute_package_digest
from kraino.models.contract import Answerer
from kraino.models.recipe import get_setting_fields
from kraino.models.registry import MODELS, create_family
from kraino.models.stored import encode_json
from kraino.runs import storage
from kraino.runs.record import Record
from kraino.runs.storage import StoredRun
from kraino.runtime.litert import is_litert_installed
from kraino.runtime.tensorflow import start_tensorflow
from kraino.text.fixed_questions import FixedQuestions

FORMATS = ("savedmodel", "litert")
# In a LiteRT export: the run's directory, and the list in it of the Keras files that were omitted.
RUN, KERAS_FILES = "run", "left-out.json"


def export_run(run: StoredRun, out: Path, overwrite: bool, format: str = "savedmodel") -> None:
    if format not in FORMATS:
        raise make_unknown_name_error("format", format, FORMATS)
    if format == "litert" and not is_litert_installed():
        raise KrainoError("A LiteRT export needs the package ai-edge-litert, which is missing.")
    if (recipe := run.recipe.without_sampling()) != run.recipe:
        log.warning("Note: an export gives the likeliest answer, where the run samples one.")
    int8 = format == "litert" and recipe.precision != "float32"
    if int8 and recipe.precision in ("float", "bfloat16"):
        log.warning(
            "Note: the export's pretrained networks have 8-bit weights, so a few answers may "
            "differ from the run's. --set precision=float32 makes a larger export without that."
        )
    run = run._replace(recipe=recipe.replace(precision="int8" if int8 else "float32"))
    answerer, record = _load_answerer(run), run.record
    if format == "litert" and not answerer.takes_images:
        raise KrainoError(
            "A LiteRT export answers about image files, and this run takes imported features. "
            "Use --format savedmodel."
        )
    fixed = FixedQuestions.from_json(record.fixed_questions) if record.fixed_questions else None
    description, limits = MODELS[record.name].about, list(answerer.limits)
    card = Card(
        record.name,
        description,
        record.questions,
        fixed,
        record.scores,
        limits,
        recipe.min_confidence,
    )
    settings, files = dataclasses.asdict(run.recipe), storage.compute_digests(run.files)
    code = compute_package_digest() if format == "litert" else None
    source = compute_value_digest([format, settings, files, dataclasses.asdict(card), code])

    def write(directory: Path) -> None:
        start_tensorflow("An export")
        if format == "litert":
            storage.write(directory / RUN, _strip_for_inference(run))
            # A unique package name lets one program use several exports.
            package = f"kraino_{source[:8]}"
            text = card.render_litert_readme(
                litert.write(lambda: _load_answerer(run), directory, package, fixed)
            )
        else:
            from kraino.export import saved_model

            # A directory with a numeric name is itself a version for TensorFlow Serving.
            saved_model.write(answerer, directory, not out.name.isdecimal(), fixed)
            takes_regions = answerer.build_serving_graph().takes_regions
            text = card.render_saved_model_readme(answerer.takes_images, takes_regions)
        write_bytes(directory / CARD_FILE, text.encode(errors="backslashreplace"))

    write_export(out, source, overwrite, write)


def _load_answerer(run: StoredRun) -> Answerer[Any]:
    return create_family(run.recipe).load(run.files)


def _strip_for_inference(run: StoredRun) -> StoredRun:
    """Return the run without its Keras files, its training record and local paths."""
    omitted = [name for name in run.files if name.endswith(".keras")]
    files = {name: content for name, content in run.files.items() if name not in omitted}
    file_settings = [
        name for name, field in get_setting_fields(run.recipe).items() if field.metadata["file"]
    ]
    paths = {name: Path(path).name for name in file_settings if (path := getattr(run.recipe, name))}
    record = Record(run.record.name, fixed_questions=run.record.fixed_questions)
    return StoredRun(
        run.recipe.replace(**paths), record, files | {KERAS_FILES: encode_json(omitted)}
    )
