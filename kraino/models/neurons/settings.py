"""The settings and the named models of "Ask Your Neurons"."""

import dataclasses
from collections.abc import Iterator
from typing import Literal, Self

from kraino.core.settings import setting
from kraino.models.contract import NamedModel
from kraino.models.settings import EmbeddingSettings, WordRecipe

RECURRENT = ("lstm", "gru")


@dataclasses.dataclass(frozen=True, kw_only=True)
class EncoderSettings:
    """The question encoder (section 3.2.1)."""

    question_encoder: str = setting("lstm", "bow, cnn, gru, lstm, or a name that you registered")
    encoder_layers: int = setting(1, "Stacked recurrent or convolutional layers")
    bidirectional: bool = setting(False, "Recurrent layers read both ways")
    gru_reset: Literal["after", "before"] = setting(
        "after", "Reset gate after the matrix product (cuDNN), or before it (equation 11)"
    )
    pooling: Literal["sum", "mean", "max", "lstm", "gru"] = setting(
        "sum", "How bow and cnn pool over the words; lstm and gru are for cnn"
    )
    kernel_size: int = setting(3, "Words that a CNN kernel spans")
    multi_view: bool = setting(False, "Use every kernel length up to kernel_size")
    embedding_spread: float = setting(
        0.05, "Learned embeddings start within this of zero; 0.5 speeds up an LSTM", least=0
    )
    tune_word_vectors: bool = setting(False, "Fine-tune the pretrained vectors")

    def find_encoder_conflicts(self) -> Iterator[str]:
        encoder = self.question_encoder
        if self.pooling != "sum" and encoder not in ("bow", "cnn"):
            yield f"pooling is for bow and cnn, not for {encoder}"
        if self.pooling in RECURRENT and encoder == "bow":
            yield "a bag of words has no order, so it pools by sum, mean or max"
        if self.bidirectional and not (encoder in RECURRENT or self.pooling in RECURRENT):
            yield f"bidirectional needs a recurrent layer, and {encoder} has none"
        if self.encoder_layers > 1 and encoder not in (*RECURRENT, "cnn"):
            yield f"encoder_layers is for cnn, gru and lstm, not for {encoder}"
        if self.multi_view and encoder != "cnn":
            yield "multi_view needs question_encoder=cnn"


@dataclasses.dataclass(frozen=True, kw_only=True)
class FusionSettings:
    """The fusion of image and question (section 3.2.3), and the answer decoder (3.2.4)."""

    fusion: str = setting("sum", "concat, mean, product, sum, or a name that you registered")
    image_at: Literal["last", "first", "every"] = setting(
        "last", "Fuse after the last word, show it as a first word, or fuse with every word"
    )
    decoder: Literal["classifier", "generator"] = setting(
        "classifier", "Pick one answer, or generate a set of items"
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class GeneratorSettings:
    """How a generator decodes its answer (equation 2)."""

    max_answer_items: int = setting(8, "Maximum items in a generated answer", after_training=True)
    repeat_items: bool = setting(False, "A generator may repeat an item", after_training=True)
    temperature: float = setting(
        0.0, "A generator samples at this temperature; 0 is greedy", least=0, after_training=True
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class NeuronsRecipe(
    GeneratorSettings, FusionSettings, EncoderSettings, EmbeddingSettings, WordRecipe
):
    architecture: Literal["neurons"] = setting("neurons", "The family of the model")
    word_vectors: str | None = setting(
        None, "File of pretrained word vectors; none learns them", file=True
    )
    keep_question_mark: bool = setting(False, "End each question with a '?' token")
    image_features: str | None = setting(
        None,
        "HDF5 or NumPy file of features, in place of a backbone",
        after_training=True,
        file=True,
    )
    train_backbone: Literal["none", "last_block", "all"] = setting(
        "none", "Part of the backbone to train jointly, from pixels"
    )
    backbone_learning_rate: float = setting(1e-4, "Step size for a trained backbone", least=1e-9)

    @property
    def uses_image(self) -> bool:
        return bool(self.backbone or self.image_features)

    def replace(self, **settings: object) -> Self:
        if settings.get("image_features"):
            settings.setdefault("backbone", None)
        return super().replace(**settings)

    def without_sampling(self) -> Self:
        return self.replace(temperature=0)

    def find_conflicts(self) -> Iterator[str]:
        if self.decoder == "generator":
            if self.question_encoder not in RECURRENT or self.bidirectional:
                yield "a generator shares its encoder, which must be a one-way lstm or gru"
            if self.targets in ("all", "soft"):
                yield f"a generator learns one answer at a time, not targets={self.targets}"
        elif self.temperature or self.repeat_items:
            yield "temperature and repeat_items need decoder=generator"
        yield from self.find_encoder_conflicts()
        if self.tune_word_vectors and not self.word_vectors:
            yield "tune_word_vectors needs word_vectors"
        if self.image_features and self.backbone:
            yield "image_features replaces the backbone, so set only one of the two"
        if not self.backbone and (self.backbone_weights or self.train_backbone != "none"):
            yield "backbone_weights and train_backbone need a backbone"
        if not self.uses_image and self.image_at != "last":
            yield f"image_at={self.image_at} needs a backbone or image_features"
        yield from super().find_conflicts()


MODELS = {
    "refined": NamedModel(
        "Refined Ask Your Neurons (section 3.2): LSTM, sum with the image, classifier",
        NeuronsRecipe(),
    ),
    "original": NamedModel(
        "Ask Your Neurons (section 3.1): one LSTM reads image and question, then writes the answer",
        NeuronsRecipe(
            decoder="generator",
            image_at="every",
            fusion="concat",
            keep_question_mark=True,
            dropout=0.5,
        ),
    ),
    "question-only": NamedModel(
        "The refined model without the image, which shows how far the data's biases go",
        NeuronsRecipe(backbone=None),
    ),
}
