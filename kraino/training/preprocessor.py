"""`kraino.Preprocessor`: from questions about images to arrays, for a plain Keras model."""

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from kraino.core.errors import KrainoError
from kraino.core.paths import PathLike
from kraino.data.dataset import Split
from kraino.features.image_features import image_features
from kraino.runtime.backend import start_backend
from kraino.runtime.tensorflow import import_tensorflow
from kraino.text.tokens import tokenize
from kraino.text.vocabulary import PADDING, AnswerVocabulary, Vocabulary

if TYPE_CHECKING:
    import tensorflow as tf

UNKNOWN_ANSWER = "<unknown>"
type Batch = tuple[dict[str, tf.Tensor], tf.Tensor, tf.Tensor]


class Preprocessor:
    """Indexes the words and answers of a training split, and encodes any split with them.

        preprocessor = kraino.Preprocessor(data["train"], backbone="resnet50")
        model = kraino.models.build_refined(*preprocessor.sizes)
        model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
        model.fit(preprocessor.dataset(data["train"], shuffle=True), epochs=10)

    Args:
        backbone: The network that encodes the images; None for a model without them.
        grid: Encode each image as (1 + patches, width), and not as one vector.
        top_answers: How many of the most frequent answers get a label.
        backbone_weights, precision: As for `kraino.image_features`.

    Attributes:
        words: The training questions' vocabulary.
        answers: The answer that each label stands for. The last, "<unknown>", is for all others.
    """

    def __init__(
        self,
        train: Split,
        backbone: str | None = "resnet50",
        *,
        grid: bool = False,
        top_answers: int = 2000,
        backbone_weights: PathLike | None = None,
        precision: str = "auto",
    ) -> None:
        if not (isinstance(train, Split) and train):
            raise KrainoError('Give a split with some rows, such as data["train"].')
        train.require_answers()
        self.words = Vocabulary.from_questions(tokenize(example.question) for example in train)
        self._labels = AnswerVocabulary.from_answers(
            (example.answer for example in train), train.item_separator, "whole", top_answers
        )
        self.answers = [*self._labels.labels, UNKNOWN_ANSWER]
        self._first_row, self._backbone = train[:1], backbone
        self._options: dict[str, Any] = {
            "grid": grid,
            "backbone_weights": backbone_weights,
            "precision": precision,
        }

    @functools.cached_property
    def sizes(self) -> tuple[int, int, int | tuple[int, ...] | None]:
        """The numbers of words and answers, then an image vector's width or a grid's shape."""
        shape = self._compute_features(self._first_row).shape[1:] if self._backbone else (None,)
        return len(self.words), len(self.answers), shape if len(shape) > 1 else shape[0]

    def dataset(
        self, split: Split, batch_size: int = 128, *, shuffle: bool = False, seed: int = 0
    ) -> tf.data.Dataset:
        """Return batches of inputs, labels and weights, which `fit`, `evaluate` and `predict` take.

        The inputs are "question" (batch, words) and "image", a vector or a grid per row. No row is
        left out. A row with an out-of-vocabulary answer gets the last label and the weight 0, so it
        adds no loss, and Keras' accuracy counts it as wrong.

        Args:
            shuffle: Reshuffle the rows in each epoch.
        """
        if not split:
            raise KrainoError(f"The split {split.name!r} has no rows.")
        words = self.words.encode([tokenize(example.question) for example in split])
        known = [self._labels.encode(e.answer) if e.answers else [] for e in split]
        labels = np.array([ids[0] if ids else len(self._labels) for ids in known], np.int32)
        # Each image's features are held once, however many questions it has.
        images, image_rows = split.get_distinct_images()
        features = self._compute_features(split.with_examples(images)) if self._backbone else None

        start_backend()
        import_tensorflow("Preprocessor.dataset")
        import tensorflow as tf

        table = None if features is None else tf.constant(features)

        def make_batch(words: tf.Tensor, image_rows: tf.Tensor, labels: tf.Tensor) -> Batch:
            longest = tf.reduce_max(tf.math.count_nonzero(words != PADDING, axis=1))
            inputs = {"question": words[:, :longest]}
            if table is not None:
                inputs["image"] = tf.cast(tf.gather(table, image_rows), "float32")
            return inputs, labels, tf.cast(labels < len(self._labels), "float32")

        rows = tf.data.Dataset.from_tensor_slices((words, np.array(image_rows), labels))
        rows = rows.shuffle(len(split), seed) if shuffle else rows
        return rows.batch(batch_size).map(make_batch).prefetch(2)

    def _compute_features(self, split: Split) -> np.ndarray:
        return image_features(split, str(self._backbone), **self._options)
