"""The batches and the loss of `grounded`."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from kraino.data.dataset import Split
from kraino.metrics.scores import compute_primary_metric
from kraino.models.answering.calibration import sample_rows
from kraino.models.answering.likelihood import compute_calibrated_likelihoods, make_credit_table
from kraino.models.contract import Metrics, Tensor
from kraino.models.grounded.answerer import GroundedAnswerer
from kraino.models.grounded.embeddings import make_embeddings
from kraino.models.words.family import WordTask, split_evenly
from kraino.runtime.backend import pad_length

if TYPE_CHECKING:
    import keras

# Work on a grid is shared by this many questions at most. More would leave few images in a batch.
QUESTIONS_PER_GRID = 8
# Enough for a stable mean, whatever the data's size.
CENTRING_IMAGES = 200
# Padding costs this network little, and compiling it for another length costs much.
MIN_PADDED_WORDS = 32


class GroundedTask(WordTask):
    answerer: GroundedAnswerer
    batch_sizes = (32, 64)
    # The network sums exponentials, which need float32.
    mixed_precision = False

    def __init__(self, answerer: GroundedAnswerer, train: Split, validation: Split | None) -> None:
        super().__init__(answerer, train, validation)
        words = self.inputs.words
        max_word_id = max(
            words.max(), answerer.mirrored_words[words].max() * answerer.images.mirror
        )
        self._embeddings = make_embeddings(
            answerer.text, answerer.words, 1 + int(max_word_id), answerer.answers.labels
        )

    def build(self) -> keras.Model:
        import keras

        from kraino.models.grounded.network import build_grounded

        grids, recipe = self.inputs.tables["image"], self.answerer.recipe
        keras.utils.set_random_seed(recipe.seed)
        model = build_grounded(recipe, self._embeddings, grids.shape[1:])
        sample = np.arange(0, grids.shape[0], math.ceil(grids.shape[0] / CENTRING_IMAGES))
        model.get_layer("image_network").get_layer("centre").adapt(grids[sample])
        return model

    def build_training_model(self, model: keras.Model) -> keras.Model:
        from kraino.models.grounded.network import build_member_model

        return build_member_model(model)

    def validate(self, model: keras.Model) -> Metrics:
        assert self.validation
        if any(example.choices for example in self.validation):
            return super().validate(model)
        self._use(model)
        rows, sample = sample_rows(self.validation)
        scores = self.answerer.compute_log_probabilities(self.validation_inputs, rows)  # type: ignore[arg-type]
        table = make_credit_table(sample, self.answerer.answers)
        return {
            "validation": compute_primary_metric(
                sample, self.answerer.select_best_answers(scores, ())
            ),
            "likelihood": float(compute_calibrated_likelihoods(scores, table).mean()),
        }

    def get_loss(self) -> Callable[..., Tensor]:
        from keras import ops

        # A loss on the members' mean would let them co-adapt, which correlates their errors.
        def mean_member_loss(targets: Tensor, logits: Tensor) -> Tensor:
            return ops.mean(-ops.sum(targets[:, None] * ops.log_softmax(logits), axis=-1), axis=1)

        return mean_member_loss

    def make_batch_indices(self, rng: np.random.Generator, batch_size: int) -> list[np.ndarray]:
        """Return batches of row indices, each of shape (images, questions about each)."""
        max_group_size = min(QUESTIONS_PER_GRID, batch_size // 8 or 1)
        by_size = self.inputs.groups(rng.permutation(self.targets.rows), max_group_size)
        return [
            batch
            for groups in by_size.values()
            for batch in split_evenly(rng.permutation(groups), batch_size)
        ]

    def batch(
        self, rows: np.ndarray, rng: np.random.Generator
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Return inputs and targets. With `mirror`, half of the batches are flipped."""
        rows, answerer = rows.ravel(), self.answerer
        per_image, targets = (
            self.inputs.get_group_size(rows),
            self.targets.make_distributions(rows, rng),
        )
        is_mirrored = answerer.images.mirror and rng.random() < 0.5
        table = "mirrored" if is_mirrored else "image"
        batch = self.inputs.batch(rows, per_image, [table])
        question = pad_length(batch["question"], MIN_PADDED_WORDS)
        if is_mirrored:
            question = answerer.mirrored_words[question]
            targets = targets[:, answerer.mirrored_labels]
        return {"question": question, "image": batch[table]}, targets
