"""The input pipeline. An epoch's batches depend only on the seed and the epoch's index."""

import collections
import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

import keras
import numpy as np

from kraino.models.contract import Task, Tensor
from kraino.models.recipe import TrainingRecipe
from kraino.runtime.backend import compiles_per_shape

if TYPE_CHECKING:
    import tensorflow as tf

Batch = tuple[Tensor, np.ndarray]
PREFETCHED_BATCHES = 2


class Batches:
    """A task's shuffled batches.

    Attributes:
        steps: The number of batches in an epoch.
    """

    def __init__(self, task: Task, recipe: TrainingRecipe) -> None:
        self._task, self._seed = task, recipe.seed
        min_size, max_size = task.batch_sizes
        # By default, a power of two that gives small data enough steps.
        default_size = min(max_size, 2 ** int(math.log2(max(min_size, task.size / 40))))
        self._size = recipe.batch_size or default_size
        self._first_epoch = task.make_batch_indices(np.random.default_rng(0), self._size)
        self.steps = len(self._first_epoch)

    def generate(
        self, epochs: range, replicas: range = range(1), replica_count: int = 1
    ) -> Iterator[Batch]:
        """Yield, for each step of `epochs`, the shard of each of `replicas`."""
        for epoch in epochs:
            rng = np.random.default_rng([self._seed, epoch])
            batches = self._task.make_batch_indices(rng, self._size)
            batches = equalize_sizes(batches) if compiles_per_shape() else batches
            for index in rng.permutation(self.steps):
                shards = shard_batch(batches[index], replica_count)
                yield from (self._task.batch(shards[replica], rng) for replica in replicas)

    def prefetch(self, epochs: range) -> Iterator[Batch]:
        """Yield the batches of `epochs`, which a background thread prepares."""
        batches = self.generate(epochs)
        with ThreadPoolExecutor(1) as pool:
            pending = collections.deque(
                pool.submit(next, batches, None) for _ in range(PREFETCHED_BATCHES)
            )
            while batch := pending.popleft().result():
                pending.append(pool.submit(next, batches, None))
                yield batch

    def distributed(self, model: keras.Model, epochs: range) -> tf.distribute.DistributedDataset:
        """Return the batches of `epochs` as tf.data, split among the strategy's replicas."""
        import tensorflow as tf

        targets = self._task.batch(self._first_epoch[0], np.random.default_rng(0))[1]
        signature = (
            {name: tf.TensorSpec(x.shape, x.dtype) for name, x in model.input.items()},
            tf.TensorSpec([None] * targets.ndim, targets.dtype),
        )

        def make_dataset(context: tf.distribute.InputContext) -> tf.data.Dataset:
            count = context.num_replicas_in_sync // context.num_input_pipelines
            local_replicas = range(
                context.input_pipeline_id * count, (context.input_pipeline_id + 1) * count
            )
            return tf.data.Dataset.from_generator(
                lambda: self.generate(epochs, local_replicas, context.num_replicas_in_sync),
                output_signature=signature,
            ).prefetch(PREFETCHED_BATCHES * count)

        return tf.distribute.get_strategy().distribute_datasets_from_function(make_dataset)


def equalize_sizes(batches: list[np.ndarray]) -> list[np.ndarray]:
    """Repeat one entry in each batch that is one short of another, which halves the shapes."""
    shapes = {batch.shape for batch in batches}
    return [
        np.concatenate([batch, batch[:1]])
        if (len(batch) + 1, *batch.shape[1:]) in shapes
        else batch
        for batch in batches
    ]


def shard_batch(batch: np.ndarray, replicas: int) -> list[np.ndarray]:
    """Split a batch along its first axis. Entries repeat where a replica would get none."""
    if len(batch) < replicas:
        batch = batch[np.arange(replicas) % len(batch)]
    return np.array_split(batch, replicas)
