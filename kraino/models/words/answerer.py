"""The base of the answerers that take word ids and answer from a fixed vocabulary."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from kraino.core.console import log
from kraino.core.errors import format_list
from kraino.data.dataset import Region, Split
from kraino.features.decoding import ImageLike
from kraino.features.encoded import EncodedImage, EncodedImages
from kraino.models.contract import BatchedAnswerer, Classifier, Files
from kraino.models.settings import WordRecipe
from kraino.models.stored import MODEL_FILE, StoredNetwork, encode_json
from kraino.models.words.inputs import ImageEncoder, RegionLike, WordInputs
from kraino.runtime.arrays import Array
from kraino.runtime.network import Network
from kraino.text.tokens import tokenize
from kraino.text.vocabulary import RESERVED, AnswerVocabulary, Vocabulary

if TYPE_CHECKING:
    import keras

WORDS_FILE, ANSWERS_FILE, STATE_FILE = "words.json", "answers.json", "model.json"
FILE_NAMES = (MODEL_FILE, WORDS_FILE, ANSWERS_FILE, STATE_FILE)


class WordAnswerer(BatchedAnswerer[WordInputs]):
    """Encodes questions from construction on, and answers once `use` has set its network.

    Attributes:
        batch_size: The number of questions per inference batch.
    """

    recipe: WordRecipe
    network: StoredNetwork
    calibration_temperature: float | None = None
    batch_size = 256

    def __init__(
        self, recipe: WordRecipe, words: Vocabulary, answers: AnswerVocabulary, images: ImageEncoder
    ) -> None:
        self.recipe, self.words, self.answers, self.images = recipe, words, answers, images
        self._warned_choices: list[str] = []
        self.limits = [
            f"It gives only the {len(answers):,} answers that it was trained on.",
            "It knows only the kinds of pictures and questions that it was trained on.",
        ]

    def use(self, network: StoredNetwork) -> None:
        self.network = network

    @property
    def model(self) -> keras.Model:
        return self.network.model

    def get_networks(self) -> list[Network]:
        return [*self.images.get_networks(), self.network]

    def encode_image(
        self, image: ImageLike, regions: Iterable[RegionLike] | None = None
    ) -> EncodedImage:
        return self.images.encode(image, regions)

    def encode_questions(self, image: EncodedImage, questions: Sequence[str]) -> WordInputs:
        images = EncodedImages(image.parts, [image.regions])
        return self.make_inputs(questions, np.zeros(len(questions), int), images)

    def encode_split(self, split: Split) -> WordInputs:
        distinct, rows = split.get_distinct_images()
        images = self.images.encode_all(split.with_examples(distinct))
        return self.make_inputs([example.question for example in split], np.array(rows), images)

    def make_inputs(
        self, questions: Sequence[str], image_rows: np.ndarray, images: EncodedImages
    ) -> WordInputs:
        """Pair each question with the image at its row."""
        tables = {name: images.parts[part] for part, name in self.images.input_names.items()}
        return WordInputs(self.encode_words(questions), image_rows, tables)

    def encode_words(self, questions: Sequence[str]) -> np.ndarray:
        return self.words.encode([tokenize(question) for question in questions])

    def split_into_batches(self, inputs: WordInputs, rows: np.ndarray) -> Iterator[np.ndarray]:
        rows = inputs.sort_by_length(rows)
        return (
            rows[start : start + self.batch_size] for start in range(0, len(rows), self.batch_size)
        )

    def prepare_choices(self, choices: Sequence[Sequence[str]]) -> None:
        distinct_choices = dict.fromkeys(choice for row in choices for choice in row)
        missing = self.answers.find_missing_labels(distinct_choices)
        # Validation passes the same choices after every epoch, and one warning is enough.
        if missing and missing != self._warned_choices:
            self._warned_choices = missing
            log.warning("The model never learned these choices: %s.", format_list(missing))

    def unknown_words(self, question: str) -> tuple[str, ...]:
        return tuple(word for word in dict.fromkeys(tokenize(question)) if word not in self.words)

    def get_selected_regions(self, inputs: WordInputs, row: int) -> tuple[Region, ...]:
        return inputs.regions[row] if inputs.regions else ()

    def get_example_questions(self) -> list[str]:
        rng, known_words = np.random.default_rng(0), self.words.words[len(RESERVED) :][:60]
        return [
            " ".join(rng.choice(known_words, size).tolist()).title() + "?" for size in (1, 4, 7, 12)
        ]

    def files(self) -> Files:
        state = {
            "image_identity": self.images.identity,
            "calibration_temperature": self.calibration_temperature,
        }
        return {
            MODEL_FILE: self.network.to_bytes(),
            WORDS_FILE: encode_json(self.words.words),
            ANSWERS_FILE: encode_json(self.answers.to_json()),
            STATE_FILE: encode_json(state),
        }


class WordClassifier(WordAnswerer, Classifier[WordInputs]):
    """A word answerer whose network outputs one logit per label."""

    def logits(self, batch: dict[str, Array]) -> Array:
        """Return logits (questions, labels) for a `WordInputs.batch`, as arrays or tensors."""
        return self.network(batch)

    def compute_batch_logits(self, inputs: WordInputs, rows: np.ndarray) -> np.ndarray:
        return self.logits(inputs.batch(rows))
