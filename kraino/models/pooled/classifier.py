"""The base of the classifiers that read an image's pooled grid."""

import abc
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from kraino.data.dataset import Split
from kraino.features.decoding import ImageLike
from kraino.features.encoded import EncodedImage
from kraino.features.pooling import load_pooled, pool_grids
from kraino.models.contract import Classifier, Files
from kraino.models.encoders.images import BackboneEncoder, get_image_paths
from kraino.models.stored import encode_json
from kraino.models.words.answerer import ANSWERS_FILE, STATE_FILE
from kraino.runtime.network import Network
from kraino.text.tokens import tokenize

_BATCH_SIZE = 512


class PooledInputs(NamedTuple):
    """Each question's `get_question_key`, and its image's row in `pooled`."""

    questions: Sequence[str]
    image_rows: np.ndarray
    pooled: np.ndarray


def get_question_key(question: str) -> str:
    return " ".join(tokenize(question))


class PooledClassifier(Classifier[PooledInputs]):
    """Attributes:
    questions: The `get_question_key` of each distinct training question.
    """

    images: BackboneEncoder
    questions: Sequence[str]
    image_part_names = frozenset({"whole"})

    @abc.abstractmethod
    def encode_weights(self) -> Files:
        """Return the stored files that hold the weights."""

    def files(self) -> Files:
        state = {
            "image_identity": self.images.identity,
            "calibration_temperature": self.calibration_temperature,
            "questions": self.questions,
        }
        return {
            **self.encode_weights(),
            ANSWERS_FILE: encode_json(self.answers.to_json()),
            STATE_FILE: encode_json(state),
        }

    def get_example_questions(self) -> list[str]:
        return list(self.questions[:4])

    def get_networks(self) -> list[Network]:
        return self.images.get_networks()

    def encode_image(
        self, image: ImageLike, regions: Iterable[object] | None = None
    ) -> EncodedImage:
        return self.images.encode(image, regions)

    def encode_questions(self, image: EncodedImage, questions: Sequence[str]) -> PooledInputs:
        keys = [get_question_key(question) for question in questions]
        return PooledInputs(keys, np.zeros(len(keys), int), pool_grids(image.parts["whole"]))

    def encode_split(self, split: Split) -> PooledInputs:
        distinct, image_rows = split.get_distinct_images()
        pooled = load_pooled(self.images.extractor, get_image_paths(split.with_examples(distinct)))
        keys = [get_question_key(example.question) for example in split]
        return PooledInputs(keys, np.array(image_rows), pooled)

    def split_into_batches(self, inputs: PooledInputs, rows: np.ndarray) -> Iterator[np.ndarray]:
        return (rows[start : start + _BATCH_SIZE] for start in range(0, len(rows), _BATCH_SIZE))
