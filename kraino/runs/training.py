"""`kraino.train`: from data and a recipe to a run."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kraino.core.console import log
from kraino.core.errors import KrainoError
from kraino.core.outputs import protect_inputs
from kraino.core.paths import PathLike
from kraino.data.dataset import Dataset
from kraino.data.loading import Data, as_dataset
from kraino.data.summary import check_training_columns, get_answer_notes
from kraino.features.screening import drop_unreadable_images
from kraino.models.contract import Family
from kraino.models.registry import FAMILIES, Recipe, create_family, make_recipe
from kraino.runs import storage, workspace
from kraino.runs.fitting import fit_run, log_quality_warnings
from kraino.runs.record import Record
from kraino.runs.run import Run, load
from kraino.runs.updating import compare_runs, resolve_settings
from kraino.runtime.backend import describe_devices, disable_tf32, use_deterministic_ops
from kraino.runtime.tensorflow import import_tensorflow
from kraino.selection.plan import Plan, make_plan
from kraino.training.workers import Workers, get_workers

if TYPE_CHECKING:
    import keras


def train(
    data: Data,
    model: str | None = None,
    *,
    out: PathLike | None = None,
    from_run: Run | PathLike | None = None,
    images: PathLike | None = None,
    overwrite: bool = False,
    skip_bad_images: bool = False,
    tensorboard: PathLike | None = None,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    **settings: object,
) -> Run:
    """Train a model. The same call again resumes it, or returns it if it is finished.

    Args:
        data: A data set, a split to train on, or a name or path for `load_dataset`.
        model: A named model, whose recipe the settings change. `kraino list` shows both.
        out: The run directory. Without one the run is only in memory, until `Run.save`.
        from_run: An earlier run. Its model, settings and way of reading tables are the defaults,
            and `scores["comparison"]` scores both runs on rows that neither was trained on.
        images: The directory of the images, if `data` is a path and they are elsewhere.
        overwrite: Replace another run in `out`, finished or not, or write beside other files.
        skip_bad_images: Leave out the rows whose image is missing or unreadable.
        tensorboard: A directory to write TensorBoard's logs to.
        callbacks: Keras callbacks, added to the `Model.fit` of every network that is trained.
            An epoch's logs hold "loss" and, where rows validate it, "val_accuracy" in percent.
        **settings: The model's settings, such as `question_encoder="gru"` or `epochs=10`.
    """
    base_run = from_run if from_run is None or isinstance(from_run, Run) else load(from_run)
    model, settings = resolve_settings(model, settings, base_run)
    recipe = make_recipe(model, **settings).pin_references()
    family = create_family(recipe)
    dataset = (base_run.load_dataset if base_run else as_dataset)(data, images=images)
    directory = None if out is None else Path(out).expanduser()
    if directory is not None:
        input_paths = [
            *recipe.files().values(),
            *(file for s in dataset.values() for file in s.files),
        ]
        protect_inputs(
            list_output_files(directory, recipe),
            [*input_paths, *(base_run.iter_input_files() if base_run else ())],
        )
        workspace.check_output_directory(directory, overwrite)
    check_training_columns(dataset)
    if skip_bad_images:
        dataset = Dataset(
            drop_unreadable_images(dataset[name]) for name in dataset if name != "test"
        )
    plan = make_plan(dataset, recipe, family.cross_validates)
    for note in get_answer_notes(plan.final):
        log.warning("Note: %s", note)
    key = workspace.TrainingKey.from_splits(recipe, plan.splits, family.prepare(plan.splits))

    # The backend starts only now, so that invalid input fails quickly.
    workers = get_workers()
    from kraino.training.trainer import NetworkTrainer, check_callbacks

    user_callbacks = check_callbacks(callbacks)
    if tensorboard is not None:
        import_tensorflow("--tensorboard")
    if key.find_differences(workers.run_on_chief(key.to_json)):
        raise KrainoError("This worker has other settings or other data than the chief.")
    if directory and workers.run_on_chief(lambda: workspace.is_finished(directory, key, overwrite)):
        log.info("%s is already trained.", directory)
        return load(directory, **{n: p for n, p in recipe.files().items() if recipe.may_change(n)})

    output_directory = directory if workers.is_chief else None
    with (
        workers.convert_worker_errors(),
        workspace.open_checkpoint_directory(output_directory, key, overwrite) as checkpoints,
        use_deterministic_ops(),
        disable_tf32() if recipe.precision == "float32" else contextlib.nullcontext(),
    ):
        log.info("Training %s on %s", model, describe_devices())
        _encode_image_shard(workers, plan, family)
        logs = None if tensorboard is None else Path(tensorboard).expanduser()
        record = Record(model, key.to_json())
        trainer = NetworkTrainer(workers, checkpoints, logs, bool(plan.refit), user_callbacks)
        run = fit_run(family, plan, trainer, record)
        if base_run and (comparison := compare_runs(base_run, run, dataset, plan)):
            run.scores["comparison"] = comparison
        if output_directory is not None:
            storage.write(output_directory, run.to_stored())
            run.folder = output_directory
        workers.wait_for_all()
    log_quality_warnings(run)
    return run


def list_output_files(directory: Path, recipe: Recipe) -> list[Path]:
    """Return every file that training into a directory may replace or remove."""
    names = (storage.MANIFEST, *storage.RECORD_FILES, *FAMILIES[recipe.architecture].file_names)
    return [*(directory / name for name in names), *storage.list_run_files(directory)]


def _encode_image_shard(workers: Workers, plan: Plan, family: Family[Any]) -> None:
    """Encode one shard of the images per worker. A shared `KRAINO_HOME` merges the results."""
    if workers.count == 1:
        return
    rows = plan.train.with_examples(example for split in plan.splits for example in split)
    pairs = zip(rows, rows.get_distinct_images()[1], strict=True)
    if shard := [example for example, image in pairs if image % workers.count == workers.index]:
        family.cache_features(rows.with_examples(shard))
    workers.wait_for_all()
