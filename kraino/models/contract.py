"""The interfaces that a model family implements. The rest of kraino depends only on these.

A `Family` trains or loads an `Answerer`. To train a Keras network it passes a `Task` to the
`Trainer`. To be exported as a SavedModel, the answerer provides a `ServingGraph`.
"""

import abc
import dataclasses
import enum
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Final, NamedTuple, Protocol

import numpy as np

from kraino.core.console import make_progress_bar
from kraino.data.dataset import Region, Split
from kraino.features.decoding import ImageLike
from kraino.features.encoded import EncodedImage
from kraino.models.recipe import Recipe, TrainingRecipe
from kraino.runtime.arrays import Array, get_namespace, log_softmax, top_k
from kraino.runtime.network import Network
from kraino.text.vocabulary import AnswerVocabulary

if TYPE_CHECKING:
    import keras
    from PIL import Image

Tensor = Any
# Stored files by name. A name may include a directory, as in "part/model.keras".
Files = Mapping[str, bytes]
# A network's accuracy as "validation" and, optionally, a "likelihood" that selects the epoch.
Metrics = dict[str, float]
# An entry per epoch: "epoch", "loss", "seconds" and, if it was validated, its metrics.
History = list[dict[str, Any]]


class Candidate(NamedTuple):
    answer: str
    confidence: float


class Regime(enum.IntEnum):
    """How much of a row a model has seen in training."""

    NEW_IMAGE = 0
    KNOWN_IMAGE = 1
    KNOWN_ROW = 2


class NamedModel(NamedTuple):
    about: str
    recipe: Recipe


class Answerer[Inputs](abc.ABC):
    """A model that is ready to answer. It works in NumPy, and runs its networks as `Network`s.

    `Inputs` is its representation of encoded questions and images, opaque to other code.

    Attributes:
        recipe: Its settings, with every choice that validation made filled in.
        limits: User-facing sentences that state its limitations.
        uses_image: False for a blind model.
        takes_pictures: False for a model that takes imported image features.
        has_heatmap: Whether `heatmap` draws anything.
        supported_questions: The only questions that it answers, if it is restricted to a fixed set.
    """

    recipe: Recipe
    limits: Sequence[str] = ()
    uses_image = True
    takes_images = True
    has_heatmap = False
    supported_questions: Sequence[str] = ()

    @abc.abstractmethod
    def encode_image(self, image: ImageLike, regions: Iterable[Any] | None = None) -> EncodedImage:
        """Encode one image, without the cache."""

    @abc.abstractmethod
    def encode_questions(self, image: EncodedImage, questions: Sequence[str]) -> Inputs:
        """Encode some questions about one image."""

    @abc.abstractmethod
    def encode_split(self, split: Split) -> Inputs:
        """Encode a split's questions and images, through the feature cache."""

    @abc.abstractmethod
    def rank(
        self, inputs: Inputs, choices: Sequence[Sequence[str]], top: int
    ) -> list[list[Candidate]]:
        """Return each question's `top` answers, best first, from its choices if it has any.

        A question's answers never depend on the other questions.
        """

    @abc.abstractmethod
    def files(self) -> Files:
        """Return the files from which `Family.load` restores this model."""

    @abc.abstractmethod
    def build_serving_graph(self) -> ServingGraph:
        """Build the TensorFlow implementation of the model, for a SavedModel."""

    def get_networks(self) -> list[Network]:
        """Return every network that inference runs, frozen or trained."""
        return []

    @property
    def model(self) -> keras.Model | None:
        """The Keras model that was trained, if there is one."""
        return None

    @property
    def calibrated(self) -> bool:
        """Whether its confidences were calibrated on validation rows."""
        return False

    def unknown_words(self, question: str) -> tuple[str, ...]:
        """Return the question's out-of-vocabulary words."""
        return ()

    def get_selected_regions(self, inputs: Inputs, row: int) -> tuple[Region, ...]:
        """Return the regions that the model reads for one question, in order."""
        return ()

    def heatmap(self, preview: ImageLike, image: EncodedImage, question: str) -> Image.Image:
        """Draw the model's attention on `preview`, which may be a smaller copy of the image."""
        raise NotImplementedError

    def get_example_questions(self) -> list[str]:
        """Return a few in-vocabulary questions, on which an export is checked."""
        return ["What is it?", "How many people are there?", "What colour is the thing on top?"]


class BatchedAnswerer[Inputs](Answerer[Inputs]):
    """An answerer that takes its open questions, then its multiple-choice ones, in batches."""

    @abc.abstractmethod
    def split_into_batches(self, inputs: Inputs, rows: np.ndarray) -> Iterator[np.ndarray]:
        """Split some rows into batches, in any order."""

    @abc.abstractmethod
    def rank_open_answers(
        self, inputs: Inputs, rows: np.ndarray, top: int
    ) -> list[list[Candidate]]:
        """Return the `top` answers of each row of one batch."""

    @abc.abstractmethod
    def score_choices(
        self, inputs: Inputs, rows: np.ndarray, choices: Sequence[Sequence[str]]
    ) -> list[np.ndarray]:
        """Return each choice's log-probability, per row; -inf if the model cannot output it."""

    def prepare_choices(self, choices: Sequence[Sequence[str]]) -> None:
        """Precompute, for the choices of all rows, what would be slow batch by batch."""

    def rank(
        self, inputs: Inputs, choices: Sequence[Sequence[str]], top: int
    ) -> list[list[Candidate]]:
        self.prepare_choices(choices)
        has_choices = np.array([bool(row_choices) for row_choices in choices])
        ranked: list[list[Candidate]] = [[]] * len(choices)
        with make_progress_bar("Answering", total=len(choices), unit=" questions", delay=2) as bar:
            for mask in (~has_choices, has_choices):
                for rows in (
                    self.split_into_batches(inputs, np.flatnonzero(mask)) if mask.any() else ()
                ):
                    row_choices = [choices[row] for row in rows]
                    if row_choices[0]:
                        scores = self.score_choices(inputs, rows, row_choices)
                        results = [
                            rank_choices(*x, top) for x in zip(row_choices, scores, strict=True)
                        ]
                    else:
                        results = self.rank_open_answers(inputs, rows, top)
                    for row, result in zip(rows, results, strict=True):
                        ranked[row] = result
                    bar.update(len(rows))
        return ranked


def rank_choices(choices: Sequence[str], scores: np.ndarray, top: int) -> list[Candidate]:
    """Return the `top` likeliest choices, with their probability among the choices."""
    has_finite_score = np.isfinite(scores).any()
    confidences = np.exp(log_softmax(scores)) if has_finite_score else np.zeros(len(choices))
    return [
        Candidate(choices[index], float(confidences[index]))
        for index in top_k(scores[None], top)[0]
    ]


class Classifier[Inputs](BatchedAnswerer[Inputs]):
    """An answerer that gives each label of a fixed vocabulary a probability.

    It may have one column more than labels, for an open answer that it generates.

    Attributes:
        calibration_temperature: The divisor of the logits, or None if uncalibrated.
        image_part_names: The parts of an `EncodedImage` that it reads, if another classifier with
            the same backbone can provide them.
    """

    answers: AnswerVocabulary
    calibration_temperature: float | None = None
    image_part_names: frozenset[str] | None = None

    @abc.abstractmethod
    def compute_batch_logits(self, inputs: Inputs, rows: np.ndarray) -> np.ndarray:
        """Return the logits of one batch: (rows, labels)."""

    @property
    def calibrated(self) -> bool:
        return self.calibration_temperature is not None

    def calibrate(self, logits: Array) -> Array:
        """Convert logits to calibrated log-probabilities."""
        return log_softmax(logits / (self.calibration_temperature or 1))

    def compute_log_probabilities(self, inputs: Inputs, rows: np.ndarray) -> np.ndarray:
        """Return the calibrated log-probabilities of any distinct rows: (rows, labels)."""
        batches = list(self.split_into_batches(inputs, rows))
        logits = np.concatenate([self.compute_batch_logits(inputs, batch) for batch in batches])
        position = np.empty(rows.max() + 1, int)
        position[np.concatenate(batches)] = np.arange(len(rows))
        return self.calibrate(logits[position[rows]])

    def select_top_labels(self, logits: Array, top: int) -> tuple[Array, Array]:
        """Return the ids of each row's `top` labels, and their confidences: both (rows, top)."""
        xp, scores = get_namespace(logits), self.calibrate(logits)
        best = top_k(scores, min(top, len(self.answers)))
        return best, xp.exp(xp.take_along_axis(scores, best, axis=1))

    def detect_regimes(self, inputs: Inputs, rows: np.ndarray) -> np.ndarray:
        """Return each row's `Regime`, as far as the classifier can detect its training rows."""
        return np.zeros(len(rows), np.int32)

    def get_own_answers(self, inputs: Inputs, rows: np.ndarray) -> list[str]:
        """Return each row's answer for the extra column, or [] if there is no such column."""
        return []

    def select_best_answers(self, scores: np.ndarray, own_answers: Sequence[str]) -> list[str]:
        """Return the answer with each row's highest score."""
        best = enumerate(scores.argmax(axis=1))
        return [self._get_answer(column, row, own_answers) for row, column in best]

    def rank_open_answers(
        self, inputs: Inputs, rows: np.ndarray, top: int
    ) -> list[list[Candidate]]:
        best, confidences = self.select_top_labels(self.compute_batch_logits(inputs, rows), top)
        extra = self.get_own_answers(inputs, rows)
        return [
            [
                Candidate(self._get_answer(column, row, extra), p)
                for column, p in zip(*pair, strict=True)
            ]
            for row, pair in enumerate(zip(best.tolist(), confidences.tolist(), strict=True))
        ]

    def score_choices(
        self, inputs: Inputs, rows: np.ndarray, choices: Sequence[Sequence[str]]
    ) -> list[np.ndarray]:
        scores = self.calibrate(self.compute_batch_logits(inputs, rows))
        return [
            self.answers.compute_answer_scores(*pair) for pair in zip(choices, scores, strict=True)
        ]

    def _get_answer(self, column: int, row: int, own_answers: Sequence[str]) -> str:
        return self.answers.labels[column] if column < len(self.answers) else own_answers[row]


class ServedAnswers(NamedTuple):
    """The outputs of `ServingGraph.answer`.

    Attributes:
        answers: Strings of shape (questions, top), best first.
        confidences: Their confidences, of the same shape.
        understood: False for each question of which the model knows no word.
    """

    answers: Tensor
    confidences: Tensor
    understood: Tensor = True


class ServingGraph(abc.ABC):
    """An answerer inside a TensorFlow graph. Only string handling is reimplemented here.

    Attributes:
        part_shapes: The shape of each named part of one encoded image. The last part may have an
            unknown first dimension.
        resources: The lookup tables that the graph uses, which must be saved with it.
        takes_regions: Whether callers give "boxes" with an image and "labels" with a question.
    """

    part_shapes: Mapping[str, tuple[int | None, ...]]
    resources: Sequence[object] = ()
    takes_regions = False

    @abc.abstractmethod
    def encode(
        self, resize: Callable[..., Tensor], inputs: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        """Return the named parts of one image, without a batch dimension.

        Args:
            resize: `resize(size, box=None)` returns the image, or a box in it, as float32 pixels
                of shape (size, size, 3).
            inputs: The image's "size" (width, height) and, with `takes_regions`, its "boxes".
        """

    @abc.abstractmethod
    def answer(self, questions: Tensor, parts: Mapping[str, Tensor], top: int) -> ServedAnswers:
        """Answer a vector of strings. `parts` hold one image per question, or one for all.

        With `takes_regions`, `parts` also hold each image's "labels".
        """


class Task(abc.ABC):
    """One Keras network to train, with its data.

    Attributes:
        size: The number of training questions.
        batch_sizes: The minimum and maximum batch size, if the recipe sets no `batch_size`.
        mixed_precision: Whether the network can train in bfloat16 on a GPU.
        validates: Whether there are rows for `validate` to score.
        backbone_lr_scale: The learning rate of `backbone_weights`, as a fraction of the others'.
    """

    size: int
    batch_sizes = (8, 512)
    mixed_precision = True
    validates = False
    backbone_lr_scale = 1.0

    @abc.abstractmethod
    def build(self) -> keras.Model:
        """Build a new network, with the same initial weights each time."""

    @abc.abstractmethod
    def get_loss(self) -> Callable[..., Tensor]:
        """Return a Keras loss of a batch's targets and the outputs of `build_training_model`."""

    @abc.abstractmethod
    def make_batch_indices(self, rng: np.random.Generator, batch_size: int) -> list[np.ndarray]:
        """Return one epoch's batches as row indices. The batch count does not depend on `rng`.

        Several devices split a batch along its first axis, so rows that must stay together share
        an entry of that axis.
        """

    @abc.abstractmethod
    def batch(self, rows: np.ndarray, rng: np.random.Generator) -> tuple[Any, np.ndarray]:
        """Return the network's inputs and the targets for `rows`."""

    def validate(self, model: keras.Model) -> Metrics:
        """Score the network's current weights. Higher is better."""
        raise NotImplementedError

    def build_training_model(self, model: keras.Model) -> keras.Model:
        """Return the model that `Model.fit` runs. It has the same weights and inputs."""
        return model

    def backbone_weights(self, model: keras.Model) -> list[keras.Variable]:
        """Return the pretrained weights."""
        return []


class TrainedNetwork(NamedTuple):
    model: keras.Model
    history: History
    epochs: int


class Trainer(Protocol):
    """Trains networks on one device or many, with checkpoints. `kraino.training` provides it."""

    @property
    def refit_follows(self) -> bool:
        """Whether these networks only make choices, and a refit then replaces them."""

    def stage(self, name: str) -> Trainer:
        """Return a trainer with separate checkpoints. Each network needs its own stage."""

    def fit(self, task: Task, recipe: TrainingRecipe, epochs: int) -> TrainedNetwork:
        """Train for at most `epochs`, and keep the weights of the epoch that validation chose."""

    def run_on_chief(self, decide: Callable[[], object]) -> Any:
        """Call `decide` on the first worker only, and broadcast its JSON result to all workers."""


class Fold(NamedTuple):
    """The rows that one model learns from, and the rows that are held out to validate it.

    Attributes:
        validation: Rows that share no image and no group with `train`.
        known_images: Other questions about the images of `train`.
    """

    train: Split
    validation: Split | None = None
    known_images: Split | None = None


@dataclasses.dataclass(frozen=True)
class Fit:
    """The result of training.

    Attributes:
        epochs: How many epochs the weights were trained for.
        scores: Family-specific metrics, which are added to the run's scores.
    """

    answerer: Answerer[Any]
    history: History = dataclasses.field(default_factory=list)
    epochs: int = 0
    scores: dict[str, Any] = dataclasses.field(default_factory=dict)


class Family[FamilyRecipe: Recipe](abc.ABC):
    """Trains and loads the models of one recipe. Constructing one must not import Keras.

    Attributes:
        models: The named models, whose recipes are all of one class.
        file_names: Every file that its answerers may store.
        cross_validates: Whether `fit` ignores `validation`, and leaves every choice to `select`.
            Small data is then validated on several folds.
    """

    models: ClassVar[Mapping[str, NamedModel]]
    file_names: ClassVar[Sequence[str]]
    cross_validates: ClassVar[bool] = False

    def __init__(self, recipe: FamilyRecipe) -> None:
        self.recipe: Final = recipe

    def prepare(self, splits: Sequence[Split]) -> object:
        """Reject data that cannot be trained on, before any long work.

        Returns:
            JSON that identifies what determines the trained weights besides the settings and the
            rows, such as the backbone's weights.
        """
        for split in splits:
            split.require_images()
        return None

    def cache_features(self, split: Split) -> None:  # noqa: B027
        """Encode a split's images into the cache ahead of training."""

    @abc.abstractmethod
    def fit(self, train: Split, validation: Split | None, trainer: Trainer) -> Fit:
        """Learn from `train`. Choose epochs and options, and calibrate, on `validation`."""

    def select(self, folds: Sequence[Fold], fits: Sequence[Fit], trainer: Trainer) -> list[Fit]:
        """Make the choices that the held-out rows of all folds support, and apply them to each."""
        return list(fits)

    def refit(self, first: Fit, rows: Split, trainer: Trainer) -> Fit:
        """Learn from `rows`, which include the validation rows, with the choices of `first`."""
        return dataclasses.replace(first, history=[])

    @abc.abstractmethod
    def load(self, files: Files) -> Answerer[Any]:
        """Restore the answerer from `files`. Its networks are built only when they first run."""
