"""A registered model inside a SavedModel."""

from collections.abc import Callable, Mapping

from kraino.models.contract import Tensor
from kraino.models.words.answerer import WordClassifier
from kraino.models.words.graph import WordGraph, gather_per_question


class CustomGraph(WordGraph):
    def __init__(self, answerer: WordClassifier, image_shape: tuple[int, ...] | None) -> None:
        super().__init__(answerer)
        self.part_shapes = {"whole": tuple(image_shape)} if image_shape else {}

    def encode(
        self, resize: Callable[..., Tensor], inputs: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        extractor = self.answerer.images.extractor
        return {"whole": extractor.encode(resize(extractor.backbone.size)[None])[0]}

    def batch(self, words: Tensor, ids: Tensor, parts: Mapping[str, Tensor]) -> dict[str, Tensor]:
        image = {"image": gather_per_question(parts["whole"], ids)} if self.part_shapes else {}
        return super().batch(words, ids, parts) | image
