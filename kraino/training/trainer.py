"""The trainer that model families use: it builds a task's network, trains it, and checkpoints."""

import dataclasses
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

import keras

from kraino.core.console import log
from kraino.core.errors import KrainoError
from kraino.core.files import compute_value_digest
from kraino.models.contract import Task, TrainedNetwork
from kraino.models.recipe import TrainingRecipe
from kraino.runtime.backend import build_model, get_backend_name, list_gpus
from kraino.runtime.precision import resolve_training_precision
from kraino.training import callbacks
from kraino.training.batches import Batches
from kraino.training.checkpoints import Checkpoints
from kraino.training.optimizer import compile_training_model
from kraino.training.selection import EpochSelection
from kraino.training.workers import Workers, use_distributed_step


@dataclasses.dataclass(frozen=True)
class NetworkTrainer:
    """The contract's `Trainer`.

    Attributes:
        checkpoints, tensorboard: The directories of this stage's checkpoints and curves.
        user_callbacks: Keras callbacks added to every `Model.fit`, after validation.
    """

    workers: Workers
    checkpoints: Path
    tensorboard: Path | None = None
    refit_follows: bool = False
    user_callbacks: Sequence[keras.callbacks.Callback] = ()

    def stage(self, name: str) -> NetworkTrainer:
        logs = self.tensorboard and self.tensorboard / name
        return dataclasses.replace(self, checkpoints=self.checkpoints / name, tensorboard=logs)

    def run_on_chief[T](self, decide: Callable[[], T]) -> T:
        return self.workers.run_on_chief(decide)

    def fit(self, task: Task, recipe: TrainingRecipe, epochs: int) -> TrainedNetwork:
        # Mixed precision is faster only on a GPU.
        is_mixed = (
            task.mixed_precision
            and list_gpus()
            and resolve_training_precision(recipe.precision) != "float32"
        )
        with self.workers.scope():
            model = build_model(task.build, "mixed_bfloat16" if is_mixed else "float32")
            trained = compile_training_model(model, task, recipe)
            variables = [*trained.variables, *trained.optimizer.variables]
            checkpoints = Checkpoints(
                self._get_checkpoint_directory(recipe), variables, self.workers
            )
            if checkpoints.get_latest_epoch() > epochs and self.workers.is_chief:
                # A resumed training may choose fewer epochs for its refit than that had run.
                shutil.rmtree(self._get_checkpoint_directory(recipe))
            selection = EpochSelection(checkpoints.restore(), recipe)
            if completed := len(selection.history):
                log.info("Resuming after epoch %s", completed)
            if completed < epochs and not selection.should_stop():
                all_callbacks = self._make_callbacks(model, task, checkpoints, selection)
                fit_model(trained, Batches(task, recipe), range(completed, epochs), all_callbacks)
            checkpoints.restore(selection.select_epoch())
            trained.optimizer.finalize_variable_values(trained.trainable_variables)
        if self.workers.strategy or is_mixed:
            # What is stored is in float32, and on one device.
            weights, model = model.get_weights(), build_model(task.build, "float32")
            model.set_weights(weights)
        return TrainedNetwork(model, selection.history, selection.select_epoch())

    def _make_callbacks(
        self, model: keras.Model, task: Task, checkpoints: Checkpoints, selection: EpochSelection
    ) -> list[keras.callbacks.Callback]:
        result = [callbacks.TerminateOnNonFiniteLoss()]
        if task.validates:
            result += [
                callbacks.Validation(lambda: self.run_on_chief(lambda: task.validate(model)))
            ]
        # The checkpoint follows the user's callbacks, so it holds a learning rate that they set.
        result += [*self.user_callbacks, callbacks.Checkpoint(checkpoints, selection)]
        if self.tensorboard and self.workers.is_chief:
            result += [callbacks.TensorBoard(self.tensorboard, selection.history)]
        return [*result, callbacks.EarlyStopping(selection), callbacks.Progress(selection.history)]

    def _get_checkpoint_directory(self, recipe: TrainingRecipe) -> Path:
        """Return a directory per recipe, since a resumed training may select other settings."""
        changed = {
            field.name: value
            for field in dataclasses.fields(recipe)
            if (value := getattr(recipe, field.name)) != field.default
            and field.name not in ("epochs", "min_confidence")
            and not field.metadata["file"]
        }
        return self.checkpoints / compute_value_digest(changed)[:12]


def check_callbacks(value: object) -> list[keras.callbacks.Callback]:
    """Return the callbacks in `value`, which may be what `Model.fit` takes for `callbacks`."""
    items = [] if value is None else keras.tree.flatten(value)
    if not all(isinstance(item, keras.callbacks.Callback) for item in items):
        raise KrainoError(
            f"callbacks must be instances of keras.callbacks.Callback, not {value!r}."
        )
    return items


def fit_model(
    model: keras.Model,
    batches: Batches,
    epochs: range,
    all_callbacks: list[keras.callbacks.Callback],
) -> None:
    """Run `Model.fit`, fed by tf.data under TensorFlow and by a generator otherwise."""
    if is_tensorflow := get_backend_name() == "tensorflow":
        use_distributed_step(model)
    model.fit(
        batches.distributed(model, epochs) if is_tensorflow else batches.prefetch(epochs),
        initial_epoch=epochs.start,
        epochs=epochs.stop,
        steps_per_epoch=batches.steps,
        callbacks=all_callbacks,
        shuffle=False,
        verbose=0,
    )
