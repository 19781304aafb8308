"""The commands that train: `demo`, `train` and `audit`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import kraino
from kraino.app import output
from kraino.app.options import (
    DataArgument,
    Json,
    Overwrite,
    ReadingOptions,
    Settings,
    SkipBadImages,
    WordVectors,
    add_reading_options,
    parse_assignments,
)

if TYPE_CHECKING:
    from kraino.metrics.scores import Scores

Model = Annotated[str | None, typer.Option(metavar="NAME", help="See `kraino list`.")]
Backbone = Annotated[str | None, typer.Option(metavar="NAME", help="See `kraino list`.")]
FromRun = Annotated[
    str | None, typer.Option("--from", metavar="RUN", help="Take this run's settings and columns.")
]
Epochs = Annotated[int | None, typer.Option(metavar="N", help="The maximum number of epochs.")]
Seed = Annotated[int | None, typer.Option(metavar="N", help="The random seed.")]
Config = Annotated[Path | None, typer.Option(metavar="FILE", help="TOML or JSON settings.")]


def demo(
    out: Annotated[Path | None, typer.Option(metavar="RUN", help="Keep the run here.")] = None,
    as_json: Json = False,
) -> None:
    """Draw coloured shapes, train on them, and answer questions. Needs no download."""
    from kraino.app.demo import run_demo

    def print_text(result: Scores) -> None:
        output.print_score_table({"unseen images": result, "without the image": result["blind"]})
        output.print_line(f"\nAbout {result['image']}:")
        output.print_answers(result["answers"])

    output.print_result(run_demo(out), as_json, print_text)


@add_reading_options
def train(
    data: DataArgument,
    out: Annotated[Path, typer.Option(metavar="RUN", help="The directory for the trained run.")],
    model: Model = None,
    from_run: FromRun = None,
    backbone: Backbone = None,
    word_vectors: WordVectors = None,
    epochs: Epochs = None,
    seed: Seed = None,
    config: Config = None,
    settings: Settings = None,
    overwrite: Overwrite = False,
    skip_bad_images: SkipBadImages = False,
    tensorboard: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write TensorBoard logs here.")
    ] = None,
    as_json: Json = False,
    *,
    options: ReadingOptions,
) -> None:
    """Train a model. The same command again resumes it."""
    from kraino.core.outputs import protect_inputs
    from kraino.models.registry import make_recipe
    from kraino.runs.training import list_output_files

    base_run = kraino.load(from_run) if from_run else None
    flags = {"backbone": backbone, "word_vectors": word_vectors, "epochs": epochs, "seed": seed}
    model, resolved = _resolve_settings(base_run, config, flags | {"model": model}, settings)
    protect_inputs(list_output_files(out, make_recipe(model, **resolved)), [config])
    run = kraino.train(
        (base_run.load_dataset if base_run else kraino.load_dataset)(data, **options),
        model,
        out=out,
        from_run=base_run,
        overwrite=overwrite,
        skip_bad_images=skip_bad_images,
        tensorboard=tensorboard,
        **resolved,
    )
    output.print_result({"run": str(out), **run.scores}, as_json, output.print_training_result)


@add_reading_options
def audit(
    data: DataArgument,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The table of suspect labels.")],
    folds: Annotated[
        int, typer.Option(metavar="N", min=2, help="The number of models to train.")
    ] = 5,
    model: Model = None,
    from_run: FromRun = None,
    backbone: Backbone = None,
    word_vectors: WordVectors = None,
    epochs: Epochs = None,
    seed: Seed = None,
    config: Config = None,
    settings: Settings = None,
    overwrite: Overwrite = False,
    skip_bad_images: SkipBadImages = False,
    as_json: Json = False,
    *,
    options: ReadingOptions,
) -> None:
    """Cross-validate, and list the labels that are probably wrong."""
    from kraino.core.outputs import protect_inputs

    base_run = kraino.load(from_run) if from_run else None
    flags = {"backbone": backbone, "word_vectors": word_vectors, "epochs": epochs, "seed": seed}
    model, resolved = _resolve_settings(base_run, config, flags | {"model": model}, settings)
    protect_inputs([out], [config, *(base_run.iter_input_files() if base_run else ())])
    audit_result = kraino.audit(
        (base_run.load_dataset if base_run else kraino.load_dataset)(data, **options),
        model,
        out=out,
        folds=folds,
        overwrite=overwrite,
        skip_bad_images=skip_bad_images,
        **resolved,
    )

    def print_text(result: Scores) -> None:
        output.print_scores(result)
        output.print_line(
            f"\n{len(audit_result.suspects):,} labels to check, most doubtful first, are in {out}"
        )

    output.print_result(
        audit_result.scores | {"suspects": len(audit_result.suspects), "out": str(out)},
        as_json,
        print_text,
    )


def _resolve_settings(
    base_run: kraino.Run | None,
    config: Path | None,
    flags: dict[str, object],
    settings: list[str] | None,
) -> tuple[str, dict[str, Any]]:
    """Return the model and its settings. Precedence: `--set`, flags, `--config`, `--from`."""
    from kraino.core.settings import read_config
    from kraino.models.registry import make_recipe
    from kraino.runs.updating import resolve_settings

    resolved = read_config(config) if config else {}
    resolved |= {
        name: value for name, value in flags.items() if value is not None
    } | parse_assignments(settings)
    model, resolved = resolve_settings(resolved.pop("model", None), resolved, base_run)
    # Validate the settings before any data is read or fetched.
    make_recipe(model, **resolved)
    return model, resolved
