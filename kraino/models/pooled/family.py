"""The base of the families that fit a `PooledClassifier` without a Keras trainer."""

import abc
from collections.abc import Sequence

from kraino.backbones import get_backbone
from kraino.data.dataset import Split
from kraino.features.extraction import Extractor
from kraino.models.answering.calibration import calibrate
from kraino.models.contract import Family, Fit, Trainer
from kraino.models.encoders.images import BackboneEncoder, get_image_paths
from kraino.models.pooled.classifier import PooledClassifier
from kraino.models.settings import BackboneRecipe
from kraino.models.words.family import score_answer_coverage


class PooledFamily[Settings: BackboneRecipe](Family[Settings]):
    def __init__(self, recipe: Settings) -> None:
        super().__init__(recipe)
        backbone = get_backbone(str(recipe.backbone), recipe.backbone_weights)
        self.images = BackboneEncoder(Extractor(backbone, grid=True, precision=recipe.precision))

    @abc.abstractmethod
    def fit_classifier(self, train: Split) -> PooledClassifier:
        """Return an uncalibrated classifier."""

    def prepare(self, splits: Sequence[Split]) -> object:
        super().prepare(splits)
        return self.images.identity

    def cache_features(self, split: Split) -> None:
        self.images.extractor.load_lazily(get_image_paths(split))

    def fit(self, train: Split, validation: Split | None, trainer: Trainer) -> Fit:
        classifier = self.fit_classifier(train)
        if validation:
            calibrate(classifier, validation, classifier.encode_split(validation))
        return Fit(classifier, scores=score_answer_coverage(classifier.answers, train))

    def refit(self, first: Fit, rows: Split, trainer: Trainer) -> Fit:
        assert isinstance(first.answerer, PooledClassifier)
        classifier = self.fit_classifier(rows)
        classifier.calibration_temperature = first.answerer.calibration_temperature
        return Fit(classifier, scores=score_answer_coverage(classifier.answers, rows))
