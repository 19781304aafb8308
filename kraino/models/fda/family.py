"""Training and loading `fda`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from kraino.backbones import get_backbone
from kraino.data.dataset import Split
from kraino.models.contract import Files
from kraino.models.encoders.images import get_image_paths
from kraino.models.fda.answerer import VECTORS_FILE, FdaAnswerer, load_matcher
from kraino.models.fda.crops import CropEncoder
from kraino.models.fda.matching import Matcher, singularize, split_label
from kraino.models.fda.patches import LABELS_FILE, PatchEncoder
from kraino.models.fda.regions import RegionEncoder
from kraino.models.fda.settings import MODELS, FdaRecipe
from kraino.models.words.family import (
    WordFamily,
    WordTask,
    build_answer_vocabulary,
    build_word_vocabulary,
    compute_vectors_digest,
)
from kraino.text.tokens import tokenize
from kraino.text.vectors import read_vectors
from kraino.text.vocabulary import AnswerVocabulary, Vocabulary

if TYPE_CHECKING:
    import keras


class Fda(WordFamily[FdaRecipe]):
    models = MODELS
    file_names = (*WordFamily.file_names, VECTORS_FILE, LABELS_FILE)
    images: RegionEncoder

    def __init__(self, recipe: FdaRecipe) -> None:
        super().__init__(recipe)
        backbone = get_backbone(str(recipe.backbone), recipe.backbone_weights)
        can_label_patches = backbone.text is not None and backbone.labeller is None
        use_patches = recipe.regions == "patches" or (
            recipe.regions == "auto" and can_label_patches
        )
        self.images = (PatchEncoder if use_patches else CropEncoder)(recipe, backbone)
        self._vectors: dict[str, np.ndarray] | None = None

    def prepare(self, splits: Sequence[Split]) -> object:
        identity = super().prepare(splits)
        if self.recipe.word_vectors:
            examples = [example for split in splits for example in split]
            words = {word for example in examples for word in tokenize(example.question)}
            region_labels = {
                region.label for example in examples for region in example.regions or ()
            }
            label_tokens = (
                split_label(label) for label in (*region_labels, *self.images.get_label_names())
            )
            required_words = words.union(map(singularize, words), *label_tokens)
            self._vectors = read_vectors(
                self.recipe.word_vectors, required_words, self.recipe.extra_words
            )
        return [identity, compute_vectors_digest(self._vectors)]

    def cache_features(self, split: Split) -> None:
        images = split.with_examples(split.get_distinct_images()[0])
        if isinstance(self.images, PatchEncoder):
            self.images.extractor.load_lazily(get_image_paths(images))
        else:
            self.images.encode_all(images)

    def task(self, recipe: FdaRecipe, train: Split, validation: Split | None) -> WordTask:
        words, answers = build_word_vocabulary(train), build_answer_vocabulary(train, recipe)
        matcher, images = Matcher.from_vectors(self._vectors), self.images.fit_labels(train)
        return _Task(FdaAnswerer(recipe, words, answers, images, matcher), train, validation)

    def restore_answerer(
        self, words: Vocabulary, answers: AnswerVocabulary, files: Files
    ) -> FdaAnswerer:
        images = self.images.restore_labels(files)
        return FdaAnswerer(self.recipe, words, answers, images, load_matcher(files))


class _Task(WordTask):
    answerer: FdaAnswerer

    def build(self) -> keras.Model:
        import keras

        from kraino.models.fda.network import build_network

        answerer, width = self.answerer, self.inputs.tables["image"].shape[-1]
        keras.utils.set_random_seed(answerer.recipe.seed)
        return build_network(answerer.recipe, len(answerer.words), len(answerer.answers), width)

    def build_training_model(self, model: keras.Model) -> keras.Model:
        from kraino.models.layers.fast_lstm import replace_with_fast_lstm

        return replace_with_fast_lstm(model, self.answerer.recipe.precision)
