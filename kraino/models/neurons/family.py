"""Training and loading the "Ask Your Neurons" models."""

import functools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from kraino.backbones import Backbone, get_backbone
from kraino.core.errors import KrainoError
from kraino.core.files import compute_file_digest
from kraino.data.dataset import Split
from kraino.features.extraction import Extractor
from kraino.models.contract import Files
from kraino.models.encoders.images import BackboneEncoder, NoImage
from kraino.models.neurons.answerers import Generator, NeuronsAnswerer, NeuronsClassifier
from kraino.models.neurons.images import ImportedEncoder, PixelEncoder
from kraino.models.neurons.settings import MODELS, NeuronsRecipe
from kraino.models.words.answerer import STATE_FILE
from kraino.models.words.family import (
    WordFamily,
    WordTask,
    build_answer_vocabulary,
    build_word_vocabulary,
    compute_vectors_digest,
)
from kraino.models.words.inputs import ImageEncoder
from kraino.runtime.backend import start_backend
from kraino.text.targets import NO_LABEL
from kraino.text.tokens import tokenize
from kraino.text.vectors import embed_vocabulary, read_vectors
from kraino.text.vocabulary import AnswerVocabulary, Vocabulary

if TYPE_CHECKING:
    import keras

# The built-in names. Validating any other name has to import Keras.
_ENCODERS, _FUSIONS = ("bow", "cnn", "gru", "lstm"), ("concat", "mean", "product", "sum")


class Neurons(WordFamily[NeuronsRecipe]):
    models = MODELS
    layers = "kraino.models.neurons.layers"

    def __init__(self, recipe: NeuronsRecipe) -> None:
        super().__init__(recipe)
        self._vectors: dict[str, np.ndarray] | None = None
        if recipe.question_encoder not in _ENCODERS or recipe.fusion not in _FUSIONS:
            start_backend()
            from kraino.models.neurons.parts import check_parts

            check_parts(recipe)

    @functools.cached_property
    def images(self) -> ImageEncoder:  # type: ignore[override]
        recipe = self.recipe
        if recipe.image_features:
            return ImportedEncoder(Path(recipe.image_features).expanduser())
        if recipe.backbone is None:
            return NoImage()
        if recipe.train_backbone != "none":
            return PixelEncoder(_get_recipe_backbone(recipe).size)
        return BackboneEncoder(Extractor(_get_recipe_backbone(recipe), precision=recipe.precision))

    def prepare(self, splits: Sequence[Split]) -> object:
        recipe, identity = self.recipe, super().prepare(splits)
        if recipe.word_vectors:
            words = {word for split in splits for e in split for word in tokenize(e.question)}
            self._vectors = read_vectors(recipe.word_vectors, words, recipe.extra_words)
        if recipe.image_features:
            identity = compute_file_digest(Path(recipe.image_features))
        elif recipe.backbone:
            identity = _get_recipe_backbone(recipe).weights_id
        return [identity, compute_vectors_digest(self._vectors)]

    def task(self, recipe: NeuronsRecipe, train: Split, validation: Split | None) -> WordTask:
        words, table = build_word_vocabulary(train), None
        if self._vectors is not None:
            words, table = embed_vocabulary(words, self._vectors, recipe.seed)
        if recipe.decoder == "generator":
            items = build_answer_vocabulary(train, recipe, "each_item")
            return _GeneratorTask(
                Generator(recipe, words, items, self.images), train, validation, table
            )
        classifier = NeuronsClassifier(
            recipe, words, build_answer_vocabulary(train, recipe), self.images
        )
        return _ClassifierTask(classifier, train, validation, table)

    def restore_answerer(
        self, words: Vocabulary, answers: AnswerVocabulary, files: Files
    ) -> NeuronsAnswerer:
        recipe, identity = self.recipe, json.loads(files[STATE_FILE])["image_identity"]
        if bool(recipe.image_features) != (identity == ImportedEncoder.identity):
            raise KrainoError("image_features can only replace the file that a run was trained on.")
        # A run that trained its backbone stores it, and needs no pretrained weights.
        contains_backbone = recipe.train_backbone != "none"
        images = PixelEncoder.from_identity(identity) if contains_backbone else self.images
        answerer_class = Generator if recipe.decoder == "generator" else NeuronsClassifier
        return answerer_class(recipe, words, answers, images)


def _get_recipe_backbone(recipe: NeuronsRecipe) -> Backbone:
    return get_backbone(str(recipe.backbone), recipe.backbone_weights)


class _ClassifierTask(WordTask):
    def __init__(
        self,
        answerer: NeuronsAnswerer,
        train: Split,
        validation: Split | None,
        word_vectors: np.ndarray | None,
    ) -> None:
        super().__init__(answerer, train, validation)
        self._recipe, self._word_vectors = answerer.recipe, word_vectors
        self._trains_backbone = self._recipe.train_backbone != "none"
        if self._trains_backbone:
            self.batch_sizes = (8, 32)
            self.backbone_lr_scale = (
                self._recipe.backbone_learning_rate / self._recipe.learning_rate
            )

    def build(self) -> keras.Model:
        import keras

        from kraino.models.neurons.original import build_generator
        from kraino.models.neurons.refined import build_classifier

        recipe, image = self._recipe, self.inputs.tables.get("image")
        backbone = None
        if self._trains_backbone:
            backbone = _get_recipe_backbone(recipe).build_trainable_model(recipe.train_backbone)
        keras.utils.set_random_seed(recipe.seed)
        sizes = len(self.answerer.words), len(self.answerer.answers)
        width = None if image is None else image.shape[-1]
        builder = build_generator if recipe.decoder == "generator" else build_classifier
        return builder(recipe, *sizes, width, self._word_vectors, backbone)

    def build_training_model(self, model: keras.Model) -> keras.Model:
        from kraino.models.layers.fast_lstm import replace_with_fast_lstm

        return replace_with_fast_lstm(model, self._recipe.precision)

    def backbone_weights(self, model: keras.Model) -> list[keras.Variable]:
        return model.get_layer("backbone").variables if self._trains_backbone else []


class _GeneratorTask(_ClassifierTask):
    """Teacher forcing: the reference items are both an input and the targets."""

    def get_loss(self) -> keras.losses.Loss:
        import keras

        return keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=NO_LABEL)

    def batch(
        self, rows: np.ndarray, rng: np.random.Generator
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        items = self.targets.make_sequences(rows, rng)
        return self.inputs.batch(rows) | {"answer": items.clip(0)}, items
