"""Checkpoints from which training resumes exactly."""

import io
import json
from collections.abc import Collection, Sequence
from pathlib import Path

import h5py
import keras

from kraino.core.errors import KrainoError
from kraino.core.files import write_bytes
from kraino.models.contract import History
from kraino.training.workers import Workers


class Checkpoints:
    """One file per kept epoch: the given variables, and the history up to that epoch.

    A model's `variables` include the dropout seeds, which Keras' own weight files omit.
    """

    def __init__(
        self, directory: Path, variables: Sequence[keras.Variable], workers: Workers
    ) -> None:
        self._directory, self._variables, self._workers = directory, variables, workers

    def save(self, history: History, keep: Collection[int] = ()) -> None:
        """Store the newest epoch, then delete the others except those in `keep`."""
        if not self._workers.is_chief:
            return
        with h5py.File(buffer := io.BytesIO(), "w") as file:
            file["history"] = json.dumps(history)
            for index, variable in enumerate(self._variables):
                file[str(index)] = keras.ops.convert_to_numpy(variable)
        write_bytes(self._get_path(len(history)), buffer.getbuffer())
        for epoch in self._list_epochs():
            if epoch != len(history) and epoch not in keep:
                self._get_path(epoch).unlink()

    def get_latest_epoch(self) -> int:
        """Return the last stored epoch, or 0."""
        return self._workers.run_on_chief(lambda: max(self._list_epochs(), default=0))

    def restore(self, epoch: int | None = None) -> History:
        """Load an epoch, by default the newest, and return its history: empty if there is none."""
        epoch = epoch or self.get_latest_epoch()
        if not epoch:
            return []
        stored = self._workers.bytes_from_chief(self._get_path(epoch).read_bytes)
        try:
            with h5py.File(io.BytesIO(stored), "r") as file:
                for index, variable in enumerate(self._variables):
                    variable.assign(file[str(index)][()])
                return json.loads(file["history"][()])
        except (OSError, KeyError, ValueError) as error:
            raise KrainoError(
                f"The checkpoint {self._get_path(epoch)} is damaged ({error}). "
                f"Delete {self._directory} to train this stage from its start."
            ) from None

    def _list_epochs(self) -> list[int]:
        return [
            int(path.stem.removeprefix("epoch-")) for path in self._directory.glob("epoch-*.h5")
        ]

    def _get_path(self, epoch: int) -> Path:
        return self._directory / f"epoch-{epoch:04}.h5"
