"""Training and loading a word answerer: the vocabularies, the batches and the loss."""

import abc
import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from kraino.core.console import log
from kraino.core.errors import KrainoError
from kraino.data.dataset import Split
from kraino.metrics.scores import compute_primary_metric
from kraino.models.answering.calibration import calibrate
from kraino.models.contract import Family, Files, Fit, Metrics, Task, Trainer
from kraino.models.settings import LabelSettings, WordRecipe
from kraino.models.stored import MODEL_FILE, StoredNetwork
from kraino.models.words.answerer import (
    ANSWERS_FILE,
    FILE_NAMES,
    STATE_FILE,
    WORDS_FILE,
    WordAnswerer,
    WordClassifier,
)
from kraino.models.words.inputs import ImageEncoder
from kraino.text.targets import Targets, compute_reference_weights
from kraino.text.tokens import tokenize
from kraino.text.vocabulary import AnswerVocabulary, Vocabulary

if TYPE_CHECKING:
    import keras

# Questions are sorted by length within buckets of this many batches. A larger bucket wastes less
# time on padding, but fills a batch with questions of one kind.
BUCKET_BATCH_COUNT = 3


class WordTask(Task):
    """The training of one word answerer's network. By default it is a classifier."""

    def __init__(self, answerer: WordAnswerer, train: Split, validation: Split | None) -> None:
        self.answerer, self.train, self.validation = answerer, train, validation
        self.validation_inputs = answerer.encode_split(validation) if validation else None
        self.inputs = answerer.encode_split(train)
        self.targets = Targets(train, answerer.answers, answerer.recipe.targets)
        self.size, self.validates = len(self.targets.rows), bool(validation)
        self._model: keras.Model | None = None

    def run(self, trainer: Trainer, epochs: int) -> Fit:
        """Train the network, attach it to the answerer, and calibrate a classifier."""
        answerer, answers = self.answerer, self.answerer.answers
        log.info(
            "Training on %s questions (%s words, %s answers)%s",
            *(f"{len(collection):,}" for collection in (self.train, answerer.words, answers)),
            f", validating on {len(self.validation):,}" if self.validation else "",
        )
        model, history, selected_epoch = trainer.fit(self, answerer.recipe, epochs)
        self._use(model)
        if self.validation and isinstance(answerer, WordClassifier):
            calibrate(answerer, self.validation, self.validation_inputs)
        return Fit(answerer, history, selected_epoch, score_answer_coverage(answers, self.train))

    def get_loss(self) -> keras.losses.Loss:
        import keras

        return keras.losses.CategoricalCrossentropy(from_logits=True)

    def make_batch_indices(self, rng: np.random.Generator, batch_size: int) -> list[np.ndarray]:
        batches = split_evenly(rng.permutation(self.targets.rows), batch_size)
        for start in range(0, len(batches), BUCKET_BATCH_COUNT):
            bucket = batches[start : start + BUCKET_BATCH_COUNT]
            rows = self.inputs.sort_by_length(np.concatenate(bucket))
            batches[start : start + BUCKET_BATCH_COUNT] = np.array_split(rows, len(bucket))
        return batches

    def batch(
        self, rows: np.ndarray, rng: np.random.Generator
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        return self.inputs.batch(rows), self.targets.make_distributions(rows, rng)

    def validate(self, model: keras.Model) -> Metrics:
        assert self.validation and self.validation_inputs  # noqa: PT018
        self._use(model)
        choices = [example.choices for example in self.validation]
        ranked = self.answerer.rank(self.validation_inputs, choices, 1)
        return {
            "validation": compute_primary_metric(
                self.validation, [best.answer for (best,) in ranked]
            )
        }

    def _use(self, model: keras.Model) -> None:
        if model is not self._model:
            self._model = model
            self.answerer.use(StoredNetwork.of(model))


def split_evenly(rows: np.ndarray, batch_size: int) -> list[np.ndarray]:
    """Split `rows` into near-equal batches, since a small last one has a noisy gradient."""
    return np.array_split(rows, min(len(rows), math.ceil(rows.size / batch_size)))


class WordFamily[Settings: WordRecipe](Family[Settings]):
    """A family whose models are word answerers.

    Attributes:
        layers: The module that defines its custom Keras layers, which loading must import.
        images: Encodes the images, for all models of one training.
    """

    file_names: ClassVar[Sequence[str]] = FILE_NAMES
    layers: ClassVar[str | None] = None
    images: ImageEncoder

    @abc.abstractmethod
    def task(self, recipe: Settings, train: Split, validation: Split | None) -> WordTask:
        """Return the training task of a new answerer, with vocabularies from `train` alone."""

    @abc.abstractmethod
    def restore_answerer(
        self, words: Vocabulary, answers: AnswerVocabulary, files: Files
    ) -> WordAnswerer:
        """Return the answerer of a stored run, without its network."""

    def prepare(self, splits: Sequence[Split]) -> object:
        if self.recipe.backbone:
            super().prepare(splits)
        return self.images.identity

    def cache_features(self, split: Split) -> None:
        self.images.encode_all(split.with_examples(split.get_distinct_images()[0]))

    def fit(self, train: Split, validation: Split | None, trainer: Trainer) -> Fit:
        return self.task(self.recipe, train, validation).run(trainer, self.recipe.epochs)

    def refit(self, first: Fit, rows: Split, trainer: Trainer) -> Fit:
        validated: Any = first.answerer
        task = self.task(validated.recipe, rows, None)
        task.answerer.calibration_temperature = validated.calibration_temperature
        return task.run(trainer, first.epochs)

    def load(self, files: Files) -> WordAnswerer:
        words = Vocabulary(json.loads(files[WORDS_FILE]))
        answerer = self.restore_answerer(
            words, AnswerVocabulary(**json.loads(files[ANSWERS_FILE])), files
        )
        state = json.loads(files[STATE_FILE])
        require_identity(answerer.images, state["image_identity"], self.recipe.backbone)
        answerer.calibration_temperature = state["calibration_temperature"]
        answerer.use(StoredNetwork.read(files[MODEL_FILE], self.layers))
        return answerer


def build_word_vocabulary(split: Split) -> Vocabulary:
    return Vocabulary.from_questions(tokenize(example.question) for example in split)


def build_answer_vocabulary(
    split: Split, recipe: LabelSettings, unit: str | None = None
) -> AnswerVocabulary:
    """Return the most frequent labels of `split`, under the `LabelSettings` of `recipe`."""
    return AnswerVocabulary.from_answers(
        (
            answer
            for example in split
            for answer in compute_reference_weights(example, recipe.targets)
        ),
        split.item_separator,
        unit or recipe.answer_unit,
        recipe.top_answers,
    )


def score_answer_coverage(answers: AnswerVocabulary, train: Split) -> dict[str, float]:
    """Return the percentage of training answers that `answers` does not cover, as a score."""
    outside_count = sum(not answers.covers(example.answer) for example in train)
    return {"answers_outside_vocabulary": 100 * outside_count / len(train)}


def require_identity(images: ImageEncoder, stored: str | None, backbone: str | None) -> None:
    if not images.has_identity(stored):
        raise KrainoError(
            f"The run was trained on other weights of {backbone}. "
            "Pass the weights that it was trained on: --set backbone_weights=FILE."
        )


def compute_vectors_digest(vectors: Mapping[str, np.ndarray] | None) -> str:
    """Return a digest of `vectors`, which is independent of their file's path."""
    digest = hashlib.sha256()
    for word, vector in (vectors or {}).items():
        digest.update(word.encode() + vector.tobytes())
    return digest.hexdigest()
