"""Trains and loads `blip`."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from kraino.core.console import log
from kraino.core.errors import KrainoError
from kraino.data.dataset import Split
from kraino.models.answering.calibration import calibrate, sample_rows
from kraino.models.answering.likelihood import compute_calibrated_likelihoods, make_credit_table
from kraino.models.blip.answerer import BlipAnswerer
from kraino.models.blip.head_answerer import ANSWERS, STATE, HeadAnswerer
from kraino.models.blip.inputs import BlipEncoder
from kraino.models.blip.pretrained import PretrainedBlip
from kraino.models.blip.settings import MODELS, BlipRecipe
from kraino.models.blip.task import HeadTask
from kraino.models.contract import Family, Files, Fit, Fold, Trainer
from kraino.models.stored import MODEL_FILE, StoredNetwork
from kraino.models.words.family import build_answer_vocabulary
from kraino.text.vocabulary import AnswerVocabulary

HEAD_SCALES = (0.0, 0.25, 0.5, 0.75, 1.0)


class Blip(Family[BlipRecipe]):
    models = MODELS
    file_names = (MODEL_FILE, ANSWERS, STATE)

    def __init__(self, recipe: BlipRecipe) -> None:
        directory = Path(recipe.backbone_weights).expanduser() if recipe.backbone_weights else None
        self._encoder = BlipEncoder(PretrainedBlip(directory, recipe.precision))
        super().__init__(recipe)

    def prepare(self, splits: Sequence[Split]) -> object:
        super().prepare(splits)
        return self._encoder.blip.backbone.weights_id

    def cache_features(self, split: Split) -> None:
        if split:
            BlipAnswerer(self.recipe, self._encoder).encode_split(split).get_features(np.arange(0))

    def fit(self, train: Split, validation: Split | None, trainer: Trainer) -> Fit:
        return self._train_head(self._make_task(train, validation), trainer, self.recipe.epochs)

    def select(self, folds: Sequence[Fold], fits: Sequence[Fit], trainer: Trainer) -> list[Fit]:
        """Choose `head_scale` by likelihood. Where BLIP is good, a head on few rows only harms."""
        heads = [fit.answerer for fit in fits if isinstance(fit.answerer, HeadAnswerer)]
        pairs = [(h, f.validation) for h, f in zip(heads, folds, strict=True) if f.validation]

        def choose_scale() -> float:
            likelihoods = np.sum([_score_head_scales(head, rows) for head, rows in pairs], axis=0)
            return HEAD_SCALES[likelihoods.argmax()]

        scale = trainer.run_on_chief(choose_scale)
        log.info("Validation gives the head %.2f of its effect on BLIP's own answers.", scale)
        for head in heads:
            head.head_scale = scale
        for head, rows in pairs:
            calibrate(head, rows, head.encode_split(rows))
        return list(fits)

    def refit(self, first: Fit, rows: Split, trainer: Trainer) -> Fit:
        assert isinstance(first.answerer, HeadAnswerer)
        task = self._make_task(rows, None)
        task.answerer.calibration_temperature = first.answerer.calibration_temperature
        task.answerer.head_scale = first.answerer.head_scale
        return self._train_head(task, trainer, first.epochs)

    def load(self, files: Files) -> BlipAnswerer:
        if not files:
            return BlipAnswerer(self.recipe, self._encoder)
        state = json.loads(files[STATE])
        if state["image_identity"] != self._encoder.blip.backbone.weights_id:
            raise KrainoError(
                "The run was trained on other weights of BLIP. "
                "Give the ones it was trained on: --set backbone_weights=DIRECTORY."
            )
        answers = AnswerVocabulary(**json.loads(files[ANSWERS]))
        answerer = HeadAnswerer(self.recipe, self._encoder, answers)
        answerer.calibration_temperature = state["calibration_temperature"]
        answerer.head, answerer.head_scale = (
            StoredNetwork.read(files[MODEL_FILE]),
            state["head_scale"],
        )
        return answerer

    def _make_task(self, train: Split, validation: Split | None) -> HeadTask:
        answerer = HeadAnswerer(
            self.recipe, self._encoder, build_answer_vocabulary(train, self.recipe)
        )
        return HeadTask(answerer, train, validation)

    def _train_head(self, task: HeadTask, trainer: Trainer, epochs: int) -> Fit:
        log.info(
            "Training BLIP's head on %s questions (%s answers)",
            *(f"{number:,}" for number in (task.size, len(task.answerer.answers))),
        )
        model, history, chosen = trainer.fit(task, self.recipe, epochs)
        task.set_model(model)
        return Fit(task.answerer, history, chosen)


def _score_head_scales(head: HeadAnswerer, validation: Split) -> list[float]:
    """Return the log-likelihood of the validation answers under each of `HEAD_SCALES`."""
    rows = sample_rows(validation)[1]
    inputs, indices, endpoints = head.encode_split(rows), np.arange(len(rows)), []
    for scale in (0.0, 1.0):
        head.head_scale = scale
        endpoints.append(head.compute_log_probabilities(inputs, indices))
    table = make_credit_table(rows, head.answers, head.get_own_answers(inputs, indices))
    return [
        float(
            compute_calibrated_likelihoods(
                (1 - scale) * endpoints[0] + scale * endpoints[1], table
            ).sum()
        )
        for scale in HEAD_SCALES
    ]
