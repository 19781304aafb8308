"""Training and loading a registered model."""

import functools
import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from kraino.backbones.catalog import get_backbone, get_grid_backbone
from kraino.core.user_code import compute_code_digest
from kraino.data.dataset import Split
from kraino.features.extraction import Extractor
from kraino.models.contract import Files
from kraino.models.custom.answerer import SPEC_FILE, CustomAnswerer
from kraino.models.custom.builder import BUILDERS, ModelSpec
from kraino.models.custom.settings import CustomRecipe
from kraino.models.encoders.images import BackboneEncoder, NoImage
from kraino.models.stored import MODEL_FILE
from kraino.models.words.family import (
    WordFamily,
    WordTask,
    build_answer_vocabulary,
    build_word_vocabulary,
)
from kraino.models.words.inputs import ImageEncoder
from kraino.text.tokens import tokenize
from kraino.text.vocabulary import AnswerVocabulary, Vocabulary

if TYPE_CHECKING:
    import keras


class Custom(WordFamily[CustomRecipe]):  # type: ignore[type-var]
    file_names = (*WordFamily.file_names, SPEC_FILE)

    @functools.cached_property
    def images(self) -> ImageEncoder:  # type: ignore[override]
        recipe, grid = self.recipe, self.recipe.image == "grid"
        if recipe.image == "none":
            return NoImage()
        resolve_backbone = get_grid_backbone if grid else get_backbone
        backbone = resolve_backbone(str(recipe.backbone), recipe.backbone_weights)
        return BackboneEncoder(Extractor(backbone, grid=grid, precision=recipe.precision))

    def prepare(self, splits: Sequence[Split]) -> object:
        # The digest prevents an edited builder from resuming, or returning, an earlier training.
        return [super().prepare(splits), compute_code_digest(BUILDERS[self.recipe.model_name])]

    def task(self, recipe: CustomRecipe, train: Split, validation: Split | None) -> WordTask:
        words, answers = build_word_vocabulary(train), build_answer_vocabulary(train, recipe)
        # One image gives the shape, so a broken builder fails before the others are encoded.
        table = self.images.encode_all(train[:1]).parts.get("whole")
        spec = ModelSpec(len(words), len(answers), None if table is None else table.shape[1:])
        spec.validate(recipe, max(len(tokenize(example.question)) for example in train))
        return _Task(CustomAnswerer(recipe, words, answers, self.images, spec), train, validation)

    def restore_answerer(
        self, words: Vocabulary, answers: AnswerVocabulary, files: Files
    ) -> CustomAnswerer:
        state = json.loads(files[SPEC_FILE])
        spec = ModelSpec(**state["spec"])
        answerer = CustomAnswerer(self.recipe, words, answers, self.images, spec)
        answerer.sample_logits = state["sample_logits"]
        return answerer

    def load(self, files: Files) -> CustomAnswerer:
        answerer = super().load(files)
        assert isinstance(answerer, CustomAnswerer)
        # In a LiteRT export the Keras file is empty, and the compiled network needs no builder.
        if answerer.spec.needs_builder and files[MODEL_FILE]:
            answerer.network.model = answerer.rebuild_model(files[MODEL_FILE])
        return answerer


class _Task(WordTask):
    answerer: CustomAnswerer
    # A user's layers may combine tensors of different dtypes under a mixed policy.
    mixed_precision = False

    def build(self) -> keras.Model:
        import keras

        keras.utils.set_random_seed(self.answerer.recipe.seed)
        return self.answerer.spec.build_model(self.answerer.recipe)

    def batch(
        self, rows: np.ndarray, rng: np.random.Generator
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        inputs, targets = super().batch(rows, rng)
        return self.answerer.adapt_batch(inputs), targets
