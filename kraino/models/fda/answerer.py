"""Answering with `fda`: each question reads the objects that it names, then the whole image."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from kraino.data.dataset import Region
from kraino.features.decoding import ImageLike
from kraino.features.drawing import draw_regions
from kraino.features.encoded import EncodedImage, EncodedImages
from kraino.models.contract import Files, ServingGraph
from kraino.models.fda.matching import Matcher
from kraino.models.fda.regions import RegionEncoder
from kraino.models.fda.settings import FdaRecipe
from kraino.models.stored import decode_npz, encode_npz
from kraino.models.words.answerer import WordClassifier
from kraino.models.words.inputs import WordInputs
from kraino.runtime.backend import pad_length
from kraino.text.tokens import tokenize
from kraino.text.vocabulary import AnswerVocabulary, Vocabulary

if TYPE_CHECKING:
    from PIL import Image

VECTORS_FILE = "vectors.npz"


class FdaAnswerer(WordClassifier):
    recipe: FdaRecipe
    images: RegionEncoder
    batch_size = 64
    has_heatmap = True

    def __init__(
        self,
        recipe: FdaRecipe,
        words: Vocabulary,
        answers: AnswerVocabulary,
        images: RegionEncoder,
        matcher: Matcher,
    ) -> None:
        super().__init__(recipe, words, answers, images)
        self.matcher = matcher

    def make_inputs(
        self, questions: Sequence[str], image_rows: np.ndarray, images: EncodedImages
    ) -> WordInputs:
        image_regions = [images.regions[row] for row in image_rows]
        selections = [
            self._select_regions(question, regions)
            for question, regions in zip(questions, image_regions, strict=True)
        ]
        return WordInputs(
            self.encode_words(questions),
            np.arange(len(questions)),
            {"image": _RegionSequences(images, image_rows.tolist(), selections)},
            [
                tuple(regions[index] for index in selection)
                for regions, selection in zip(image_regions, selections, strict=True)
            ],
        )

    def heatmap(self, picture: ImageLike, image: EncodedImage, question: str) -> Image.Image:
        selected = self.get_selected_regions(self.encode_questions(image, [question]), 0)
        return draw_regions(picture, selected, image.size)

    def files(self) -> Files:
        words, vectors = np.array(self.matcher.words, str), self.matcher.vectors
        fda_files = {VECTORS_FILE: encode_npz(words=words, vectors=vectors), **self.images.files()}
        return {**super().files(), **fda_files}

    def build_serving_graph(self) -> ServingGraph:
        from kraino.models.fda.graph import FdaGraph

        return FdaGraph(self)

    def _select_regions(self, question: str, regions: Sequence[Region]) -> list[int]:
        labels = [region.label for region in regions]
        indices = self.matcher.select(tokenize(question), labels, self.recipe.match_threshold)
        return self.images.deduplicate(regions, indices)


def load_matcher(files: Files) -> Matcher:
    stored = decode_npz(files[VECTORS_FILE])
    return Matcher(stored["words"].tolist(), stored["vectors"])


class _RegionSequences:
    """A row per question: the crops that it names, then the whole image, then zeros.

    Args:
        selections: For each question, the indices into its image's regions.
    """

    def __init__(
        self, images: EncodedImages, image_rows: Sequence[int], selections: Sequence[list[int]]
    ) -> None:
        starts = np.cumsum([0, *map(len, images.regions)]).tolist()
        pairs = list(zip(image_rows, selections, strict=True))
        used = sorted({starts[image] + index for image, selection in pairs for index in selection})
        whole = images.parts["whole"][np.arange(len(images.regions))]
        crops = [images.parts["regions"][np.array(used)]] if used else []
        self._table = np.vstack([np.zeros_like(whole[:1]), whole, *crops])
        crop_rows = {crop: 1 + len(whole) + row for row, crop in enumerate(used)}
        self._steps = np.zeros((len(pairs), 1 + max(map(len, selections))), np.int32)
        for steps, (image, selection) in zip(self._steps, pairs, strict=True):
            steps[: len(selection) + 1] = [
                *(crop_rows[starts[image] + index] for index in selection),
                1 + image,
            ]
        self.shape: tuple[int, ...] = (*self._steps.shape, whole.shape[1])

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        steps = self._steps[rows]
        return self._table[pad_length(steps[:, : np.count_nonzero(steps, axis=1).max()], 4)]
