"""The settings of `fda`."""

import dataclasses
from collections.abc import Iterator
from typing import Literal

from kraino.core.settings import setting
from kraino.models.contract import NamedModel
from kraino.models.settings import EmbeddingSettings, WordRecipe

BUILT_IN_DETECTOR = "proposals"


@dataclasses.dataclass(frozen=True, kw_only=True)
class FdaRecipe(EmbeddingSettings, WordRecipe):
    architecture: Literal["fda"] = setting("fda", "The family of the model")
    regions: Literal["crops", "patches", "auto"] = setting(
        "crops", "Encode each box's crop, as the paper does, or pool patches; auto pools SigLIP's"
    )
    detector: str = setting(
        BUILT_IN_DETECTOR,
        "Finds boxes where none are given; or a registered name",
        after_training=True,
    )
    max_regions: int = setting(
        24, "Maximum regions per image; 0 sees the whole image alone", least=0
    )
    crop_size: int = setting(128, "Side that crops are resized to, for a ResNet", least=32)
    word_vectors: str | None = setting(
        None, "File of the word vectors by which words select labels", file=True
    )
    match_threshold: float = setting(
        0.5, "A word selects the labels whose cosine similarity to it exceeds this", least=0
    )

    def find_conflicts(self) -> Iterator[str]:
        if not self.backbone:
            yield "fda needs a backbone"
        yield from super().find_conflicts()


MODELS = {
    "fda": NamedModel(
        "Focused Dynamic Attention: an LSTM reads the objects that the question names",
        FdaRecipe(
            backbone="siglip",
            regions="auto",
            embedding_size=300,
            hidden_size=512,
            top_answers=1000,
            learning_rate=2e-3,
            dropout=0.5,
        ),
    )
}
