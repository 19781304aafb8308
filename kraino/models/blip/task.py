"""The training of the head on cached features."""

import functools
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from kraino.data.dataset import Split
from kraino.metrics.scores import score_examples
from kraino.models.answering.calibration import sample_rows
from kraino.models.answering.likelihood import compute_calibrated_likelihoods, make_credit_table
from kraino.models.blip.head_answerer import HeadAnswerer
from kraino.models.contract import Metrics, Task, Tensor
from kraino.models.stored import StoredNetwork
from kraino.models.words.family import split_evenly
from kraino.text.targets import Targets, compute_reference_weights

if TYPE_CHECKING:
    import keras


class HeadRows:
    """A split with the head's inputs, which are computed once for all epochs."""

    def __init__(self, answerer: HeadAnswerer, split: Split) -> None:
        self._answerer, self.split = answerer, split
        inputs, rows = answerer.encode_split(split), np.arange(len(split))
        self._batches = split_evenly(rows, answerer.batch_size)
        parts = [answerer.make_head_inputs(inputs.get_features(batch)) for batch in self._batches]
        self.arrays = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        for name in ("own", "absent"):
            self.arrays[name] = self.arrays[name].astype(bool)
        self._own_answers = answerer.get_own_answers(inputs, rows)

    def get_batch(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        return {name: array[rows].astype(np.float32) for name, array in self.arrays.items()}

    def compute_logits(self) -> np.ndarray:
        return np.concatenate([self._answerer.head(self.get_batch(rows)) for rows in self._batches])

    @functools.cached_property
    def credits_by_label(self) -> np.ndarray:
        return make_credit_table(self.split, self._answerer.answers, self._own_answers)

    def score_best_answers(self, scores: np.ndarray) -> np.ndarray:
        """Return the credit of each row's highest-scoring answer, from 0 to 1."""
        return np.array(
            score_examples(
                self.split, self._answerer.select_best_answers(scores, self._own_answers)
            )
        )


class HeadTask(Task):
    batch_sizes = (8, 128)
    mixed_precision = False

    def __init__(self, answerer: HeadAnswerer, train: Split, validation: Split | None) -> None:
        self.answerer, self.train = answerer, HeadRows(answerer, train)
        self.validation = HeadRows(answerer, sample_rows(validation)[1]) if validation else None
        answers, strategy = answerer.answers, answerer.recipe.targets
        self.targets = Targets(train, answers, strategy)
        self.size, self.validates = len(self.targets.rows), bool(validation)
        counts = Counter(
            label
            for example in train
            for answer in compute_reference_weights(example, strategy)
            for label in answers.encode(answer)
        )
        self._used_once = np.array([counts[label] == 1 for label in range(len(answers))] + [False])
        self._model: keras.Model | None = None

    def build(self) -> keras.Model:
        from kraino.models.blip.head import build_head

        answerer = self.answerer
        return build_head(self.train.arrays["states"], len(answerer.answers), answerer.recipe)

    def get_loss(self) -> Callable[..., Tensor]:
        import keras

        return keras.losses.CategoricalCrossentropy(from_logits=True)

    def make_batch_indices(self, rng: np.random.Generator, batch_size: int) -> list[np.ndarray]:
        return split_evenly(rng.permutation(self.targets.rows), batch_size)

    def batch(
        self, rows: np.ndarray, rng: np.random.Generator
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        inputs = self.train.get_batch(rows)
        targets = np.pad(self.targets.make_distributions(rows, rng), ((0, 0), (0, 1)))
        # Every training answer is a label, so the last column would never be right, and the head
        # would learn never to give a new answer. But a label that only this row uses would be new
        # without this row. Where BLIP gives such an answer, it moves to the last column.
        row, label = np.nonzero(targets * inputs["own"] * self._used_once)
        for array in (targets, inputs["own"], inputs["absent"]):
            array[row, label], array[row, -1] = array[row, -1], array[row, label]
        return inputs, targets

    def validate(self, model: keras.Model) -> Metrics:
        rows = self.validation
        assert rows
        self.set_model(model)
        logits = rows.compute_logits()
        return {
            "validation": 100 * float(rows.score_best_answers(logits).mean()),
            "likelihood": float(
                compute_calibrated_likelihoods(logits, rows.credits_by_label).mean()
            ),
        }

    def set_model(self, model: keras.Model) -> None:
        if model is not self._model:
            self._model, self.answerer.head = model, StoredNetwork.of(model)
