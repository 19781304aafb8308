"""The devices and machines that train together, on `tf.distribute`."""

import contextlib
import dataclasses
import functools
import json
import os
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from kraino.core.console import log
from kraino.core.errors import KrainoError
from kraino.runtime.backend import get_backend_name, list_gpus, start_backend
from kraino.runtime.tensorflow import start_tensorflow

if TYPE_CHECKING:
    import keras


@dataclasses.dataclass(frozen=True)
class Workers:
    """The processes of one training, as one of them sees it.

    Attributes:
        strategy: Distributes each step. None defers to the caller's scope, if any.
        index: This process's rank. Worker 0, the chief, alone reads and writes the run directory.
    """

    strategy: Any = None
    index: int = 0
    count: int = 1

    @property
    def is_chief(self) -> bool:
        return self.index == 0

    def scope(self) -> contextlib.AbstractContextManager[object]:
        return self.strategy.scope() if self.strategy else contextlib.nullcontext()

    def run_on_chief[T](self, make: Callable[[], T]) -> T:
        """Call `make` on the chief only. All workers wait for its result, which must be JSON."""
        if self.count == 1:
            return make()
        return json.loads(self.bytes_from_chief(lambda: json.dumps(make()).encode()))

    def bytes_from_chief(self, make: Callable[[], bytes]) -> bytes:
        if self.count == 1:
            return make()
        data = make() if self.is_chief else b""
        size = int(self._broadcast(np.array([len(data)], np.int64))[0])
        words = np.frombuffer(data.ljust(size + 8 - size % 8, b"\0"), np.int64)
        return self._broadcast(words).tobytes()[:size]

    def wait_for_all(self) -> None:
        self.run_on_chief(lambda: None)

    def _broadcast(self, values: np.ndarray) -> np.ndarray:
        import tensorflow as tf

        per_replica = self.strategy.experimental_distribute_values_from_function(
            lambda replica: tf.constant(values * (replica.replica_id_in_sync_group == 0))
        )
        return self.strategy.reduce("SUM", per_replica, axis=None).numpy()

    @contextlib.contextmanager
    def convert_worker_errors(self) -> Iterator[None]:
        """Raise `KrainoError` when a worker becomes unavailable."""
        if self.count == 1:
            yield
            return
        import tensorflow as tf

        try:
            yield
        except (tf.errors.UnavailableError, tf.errors.AbortedError) as error:
            raise KrainoError(
                f"A worker was lost ({error.message.splitlines()[0]}). "
                "Start all workers again to resume."
            ) from None


def get_workers() -> Workers:
    """Return all workers that `TF_CONFIG` names, else all GPUs, else this process alone."""
    if os.environ.get("TF_CONFIG"):
        start_tensorflow("TF_CONFIG")
    start_backend()
    if get_backend_name() != "tensorflow":
        return Workers()
    import tensorflow as tf

    if tf.distribute.has_strategy():
        return Workers()
    if os.environ.get("TF_CONFIG"):
        return _join_cluster()
    return Workers(tf.distribute.MirroredStrategy()) if len(list_gpus()) > 1 else Workers()


def use_distributed_step(model: keras.Model) -> None:
    """Make `model.fit` run Keras' `train_step` on each replica of the current strategy, if any.

    Keras' own wrapper reduces the first batch and each step's logs across the replicas, which
    fails for replicas with different shapes, and for several workers (Keras issue 20585).
    """
    import tensorflow as tf

    strategy = tf.distribute.get_strategy()

    @tf.function(autograph=False)
    def train_function(iterator: tf.data.Iterator) -> dict[str, tf.Tensor]:
        logs = strategy.run(model.train_step, args=(next(iterator),))
        return strategy.experimental_local_results(logs)[0]

    model.train_function = train_function
    model._maybe_symbolic_build = lambda **_: None


@functools.cache
def _join_cluster() -> Workers:
    import tensorflow as tf

    try:
        config = json.loads(os.environ["TF_CONFIG"])
        jobs, task = config["cluster"], config["task"]
        chiefs = len(jobs.get("chief", ()))
        worker = task["index"] + (chiefs if task["type"] == "worker" else 0)
        workers = chiefs + len(jobs.get("worker", ()))
        log.info("Worker %s of %s is waiting for the others.", worker + 1, workers)
        return Workers(tf.distribute.MultiWorkerMirroredStrategy(), worker, workers)
    except (KeyError, TypeError, ValueError) as error:
        raise KrainoError(f"TF_CONFIG does not describe a cluster and a task: {error!r}") from None
