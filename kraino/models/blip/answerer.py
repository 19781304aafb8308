"""BLIP as it was published. It needs no training, and generates its answers token by token."""

import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from kraino.core.errors import KrainoError
from kraino.data.dataset import Split
from kraino.features.decoding import ImageLike
from kraino.features.drawing import draw_heatmap
from kraino.features.encoded import EncodedImage
from kraino.models.blip.heatmap import compute_patch_relevance
from kraino.models.blip.inputs import PART, BlipEncoder, BlipInputs, FileInputs, ImageInputs
from kraino.models.blip.settings import BlipRecipe
from kraino.models.blip.tokenizer import DELETED_PUNCTUATION
from kraino.models.contract import BatchedAnswerer, Candidate, Files, ServingGraph
from kraino.models.encoders.images import BackboneEncoder, get_image_paths
from kraino.runtime.network import Network
from kraino.text.tokens import tokenize

if TYPE_CHECKING:
    from PIL import Image


class BlipAnswerer(BatchedAnswerer[BlipInputs]):
    """Its confidence is BLIP's own probability of the whole answer.

    Attributes:
        batch_size: How many questions it answers between two updates of a progress bar.
    """

    recipe: BlipRecipe
    has_heatmap = True
    batch_size = 32
    limits: Sequence[str] = (
        "It learned from English questions about everyday photos, and guesses on anything else.",
        "It reads text in pictures poorly, and answers even where the picture holds no answer.",
    )

    def __init__(self, recipe: BlipRecipe, encoder: BlipEncoder) -> None:
        self.recipe, self.encoder, self.blip = recipe, encoder, encoder.blip
        self._is_unknown = functools.lru_cache(2**16)(self._has_unknown_piece)

    def get_networks(self) -> list[Network]:
        blip = self.blip
        text = [blip.image_memory, blip.question_encoder, blip.decoder, blip.output_layer]
        return [self.encoder.extractor.network, *text]

    def encode_image(
        self, image: ImageLike, regions: Iterable[object] | None = None
    ) -> EncodedImage:
        encoded = BackboneEncoder(self.encoder.extractor).encode(image, regions)
        return EncodedImage({PART: encoded.parts["whole"]}, encoded.size)

    def encode_questions(self, image: EncodedImage, questions: Sequence[str]) -> BlipInputs:
        if PART not in image.parts:
            raise KrainoError("Another model encoded this image. Encode it with this run's `look`.")
        questions = [self._clean_question(question) for question in questions]
        return ImageInputs(self.encoder, questions, image.parts[PART])

    def encode_split(self, split: Split) -> BlipInputs:
        distinct, rows = split.get_distinct_images()
        images = get_image_paths(split.with_examples(distinct))
        questions = [self._clean_question(example.question) for example in split]
        return FileInputs(self.encoder, questions, rows, images)

    def split_into_batches(self, inputs: BlipInputs, rows: np.ndarray) -> Iterator[np.ndarray]:
        rows = inputs.sort_by_image(rows)
        return (rows[i : i + self.batch_size] for i in range(0, len(rows), self.batch_size))

    def rank_open_answers(
        self, inputs: BlipInputs, rows: np.ndarray, top: int
    ) -> list[list[Candidate]]:
        if top == 1:
            # The features hold the greedy answer, and they may be cached.
            _, answers, scores = inputs.get_features(rows)
            generated = list(zip(answers[:, None], scores[:, None], strict=True))
        else:
            packs = (
                inputs.encode_rows(*pack).generate_answers(top)
                for pack in inputs.pack_rows(rows, top)
            )
            generated = [pair for pack in packs for pair in zip(*pack, strict=True)]
        decode = self.blip.tokenizer.decode
        return [
            [*map(Candidate, map(decode, answers), np.exp(scores).tolist(), strict=True)]
            for answers, scores in generated
        ]

    def score_choices(
        self, inputs: BlipInputs, rows: np.ndarray, choices: Sequence[Sequence[str]]
    ) -> list[np.ndarray]:
        return [
            inputs.encode_rows(row).score_phrases(
                [self.encode_choice(choice) for choice in row_choices]
            )
            for row, row_choices in zip(rows, choices, strict=True)
        ]

    def encode_answer(self, answer: str) -> list[int]:
        """Return BLIP's tokens for an answer, such as DAQUAR's "night_stand"."""
        return self.blip.tokenizer.encode(answer.replace("_", " "))

    def encode_choice(self, choice: str) -> list[int]:
        """Return the tokens of `choice`; none, for a probability of 0, if BLIP lacks its script."""
        tokens, max_length = self.encode_answer(choice), self.blip.tokenizer.max_length - 1
        if len(tokens) > max_length:
            raise KrainoError(
                f"The choice {choice[:60]!r}... is too long; the limit is {max_length} word pieces."
            )
        return [] if self.blip.tokenizer.is_foreign(tokens) else tokens

    def unknown_words(self, question: str) -> tuple[str, ...]:
        return tuple(filter(self._is_unknown, dict.fromkeys(tokenize(question))))

    def heatmap(self, preview: ImageLike, image: EncodedImage, question: str) -> Image.Image:
        relevance = compute_patch_relevance(
            self.encoder, image.parts[PART], self._clean_question(question)
        )
        return draw_heatmap(preview, relevance)

    def files(self) -> Files:
        return {}

    def build_serving_graph(self) -> ServingGraph:
        from kraino.models.blip.graph import BlipGraph

        return BlipGraph(self)

    def _clean_question(self, question: str) -> str:
        return (
            re.sub(DELETED_PUNCTUATION, "", question) if self.recipe.clean_questions else question
        )

    def _has_unknown_piece(self, word: str) -> bool:
        return self.blip.tokenizer.unknown in self.blip.tokenizer.encode(word)
