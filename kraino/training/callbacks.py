"""The Keras callbacks of a training: validation, history, checkpoints, stopping and progress."""

import math
import time
from collections.abc import Callable
from pathlib import Path

import keras

from kraino.core.console import log, make_progress_bar
from kraino.core.errors import KrainoError
from kraino.models.contract import History, Metrics
from kraino.runtime.backend import seed_dropout
from kraino.runtime.tensorflow import import_tensorflow
from kraino.training.checkpoints import Checkpoints
from kraino.training.selection import EpochSelection

Logs = dict[str, float]
# The key in Keras' logs of each measure in a history entry.
LOG_KEYS = {"loss": "loss", "validation": "val_accuracy", "likelihood": "val_likelihood"}


class TerminateOnNonFiniteLoss(keras.callbacks.Callback):
    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        if not math.isfinite(logs["loss"]):
            raise KrainoError(
                f"Epoch {epoch + 1}/{self.params['epochs']}: the loss became {logs['loss']}. "
                "Try a lower learning_rate."
            )


class Validation(keras.callbacks.Callback):
    """Adds `validate()` to the logs. It sees the weights' moving average, if there is one."""

    def __init__(self, validate: Callable[[], Metrics]) -> None:
        super().__init__()
        self._validate = validate

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        optimizer = self.model.optimizer
        variables = self.model.trainable_variables if optimizer.use_ema else []
        values = [keras.ops.convert_to_numpy(variable) for variable in variables]
        optimizer.finalize_variable_values(variables)
        logs.update({LOG_KEYS[name]: value for name, value in self._validate().items()})
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)


class Checkpoint(keras.callbacks.Callback):
    """Appends each epoch to the history, and stores the state from which training resumes."""

    def __init__(self, checkpoints: Checkpoints, selection: EpochSelection) -> None:
        super().__init__()
        self._checkpoints, self._selection = checkpoints, selection

    def on_epoch_begin(self, epoch: int, logs: Logs) -> None:
        self._start_time = time.perf_counter()

    def on_train_batch_begin(self, batch: int, logs: Logs) -> None:
        # Not in `on_epoch_begin`: a new data loader draws from PyTorch's generator after that.
        if batch == 0:
            seed_dropout(self._selection.recipe.seed, len(self._selection.history))

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        measures = {name: logs[key] for name, key in LOG_KEYS.items() if key in logs}
        seconds = round(time.perf_counter() - self._start_time, 2)
        history = self._selection.history
        history.append({"epoch": epoch + 1, **measures, "seconds": seconds})
        self._checkpoints.save(history, self._selection.select_retained_epochs())


class EarlyStopping(keras.callbacks.Callback):
    def __init__(self, selection: EpochSelection) -> None:
        super().__init__()
        self._selection = selection

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        if self._selection.should_stop():
            self.model.stop_training = True


class Progress(keras.callbacks.Callback):
    """Shows a progress bar during an epoch, and logs the history's newest entry after it."""

    def __init__(self, history: History) -> None:
        super().__init__()
        self._history = history

    def on_epoch_begin(self, epoch: int, logs: Logs) -> None:
        self._label = f"Epoch {epoch + 1}/{self.params['epochs']}"
        self._bar = make_progress_bar(self._label, total=self.params["steps"], unit=" steps")

    # Overriding `on_train_batch_end` would make Keras wait for the device after every step.
    def on_train_batch_begin(self, batch: int, logs: Logs) -> None:
        self._bar.update()
        if batch + 1 == self.params["steps"]:
            self._bar.close()

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        entry = self._history[-1]
        line = f"{self._label}  loss {entry['loss']:.3f}"
        if "validation" in entry:
            line += f"  validation {entry['validation']:.2f}"
        if "likelihood" in entry:
            line += f"  log-likelihood {entry['likelihood']:.3f}"
        log.info("%s  %.1f s", line, entry["seconds"])


class TensorBoard(keras.callbacks.Callback):
    """Writes the history's newest entry. Keras' own callback needs the tensorboard package."""

    def __init__(self, log_directory: Path, history: History) -> None:
        super().__init__()
        self._log_directory, self._history = log_directory, history

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        tf, entry = import_tensorflow(), dict(self._history[-1])
        step, summary = entry.pop("epoch"), tf.compat.v1.Summary()
        for name, value in entry.items():
            summary.value.add(tag=name, simple_value=value)
        directory = str(self._log_directory)
        writer = tf.summary.create_file_writer(directory, filename_suffix=f".{step:04}")
        with writer.as_default():
            tf.summary.experimental.write_raw_pb(summary.SerializeToString(), step=step)
        writer.close()
