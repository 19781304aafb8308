"""Trains and loads `grounded`."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from kraino.backbones import get_backbone
from kraino.core.console import log
from kraino.data.dataset import Split
from kraino.features.extraction import Extractor
from kraino.metrics.significance import is_significant
from kraino.models.answering.calibration import sample_rows
from kraino.models.answering.likelihood import compute_calibrated_likelihoods, make_credit_table
from kraino.models.contract import Files, Fit, Fold, Trainer
from kraino.models.encoders.text import TextSpace
from kraino.models.grounded.answerer import GroundedAnswerer
from kraino.models.grounded.embeddings import select_common_words
from kraino.models.grounded.images import GridEncoder
from kraino.models.grounded.mirroring import OPPOSITES
from kraino.models.grounded.settings import MODELS, GroundedRecipe
from kraino.models.grounded.task import GroundedTask
from kraino.models.words.family import WordFamily, build_answer_vocabulary, build_word_vocabulary
from kraino.text.vocabulary import AnswerVocabulary, Vocabulary


class Grounded(WordFamily[GroundedRecipe]):
    models = MODELS
    layers = "kraino.models.grounded.layers"
    images: GridEncoder

    def __init__(self, recipe: GroundedRecipe) -> None:
        super().__init__(recipe)
        backbone = get_backbone(str(recipe.backbone), recipe.backbone_weights)
        self._text = TextSpace(backbone, recipe.precision)
        extractor = Extractor(backbone, grid=True, precision=recipe.precision)
        self.images = GridEncoder(extractor, mirror=recipe.mirror == "on")

    def fit(self, train: Split, validation: Split | None, trainer: Trainer) -> Fit:
        recipe = self.recipe.replace(mirror="off") if self.recipe.mirror == "auto" else self.recipe
        return self.task(recipe, train, validation).run(trainer, recipe.epochs)

    def select(self, folds: Sequence[Fold], fits: Sequence[Fit], trainer: Trainer) -> list[Fit]:
        """Resolve `mirror=auto`: turn it on if answering from both views gains significantly.

        The mirror is wrong for text, X-rays and more. Where it is right, even a network that was
        trained without it answers better from both views than from one.
        """
        if self.recipe.mirror != "auto":
            return list(fits)
        recipe, mirrored_fits = self.recipe.replace(mirror="on"), []
        gains: list[float] = []
        images: list[str] = []
        for fold, fit in zip(folds, fits, strict=True):
            single_view = fit.answerer
            assert isinstance(single_view, GroundedAnswerer)
            both_views = self._make_answerer(recipe, single_view.words, single_view.answers)
            both_views.use(single_view.network)
            both_views.calibration_temperature = single_view.calibration_temperature
            mirrored_fits.append(dataclasses.replace(fit, answerer=both_views))
            if fold.validation:
                rows = sample_rows(fold.validation)[1]
                gains.extend(
                    _compute_likelihoods(both_views, rows) - _compute_likelihoods(single_view, rows)
                )
                images.extend(rows.get_content_keys())
        is_beneficial = trainer.run_on_chief(lambda: is_significant(gains, images))
        log.info(
            "Also looking at the mirror image changes the log-likelihood by %+.3f, so mirror=%s",
            *(np.mean(gains), "on" if is_beneficial else "off"),
        )
        if not is_beneficial:
            return list(fits)
        if trainer.refit_follows:
            return mirrored_fits
        return [self.refit(mirrored_fits[0], folds[0].train, trainer), *mirrored_fits[1:]]

    def task(self, recipe: GroundedRecipe, train: Split, validation: Split | None) -> GroundedTask:
        common = select_common_words(self._text, recipe.extra_words)
        words = Vocabulary([*build_word_vocabulary(train).words, *OPPOSITES, *common])
        answerer = self._make_answerer(recipe, words, build_answer_vocabulary(train, recipe))
        return GroundedTask(answerer, train, validation)

    def restore_answerer(
        self, words: Vocabulary, answers: AnswerVocabulary, files: Files
    ) -> GroundedAnswerer:
        return GroundedAnswerer(self.recipe, words, answers, self.images, self._text)

    def _make_answerer(
        self, recipe: GroundedRecipe, words: Vocabulary, answers: AnswerVocabulary
    ) -> GroundedAnswerer:
        images = GridEncoder(self.images.extractor, mirror=recipe.mirror == "on")
        return GroundedAnswerer(recipe, words, answers, images, self._text)


def _compute_likelihoods(answerer: GroundedAnswerer, rows: Split) -> np.ndarray:
    scores = answerer.compute_log_probabilities(answerer.encode_split(rows), np.arange(len(rows)))
    return compute_calibrated_likelihoods(scores, make_credit_table(rows, answerer.answers))
