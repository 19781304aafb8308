"""Trains and loads a blend."""

import dataclasses
import json
from collections.abc import Mapping, Sequence

from kraino.core.console import log
from kraino.data.dataset import Split
from kraino.models.answering.calibration import sample_rows
from kraino.models.blend.answerer import STATE, BlendAnswerer
from kraino.models.blend.mixing import Mixture, compute_log_prior
from kraino.models.blend.settings import MEMORY_PART, MODELS, PARTS, BlendRecipe
from kraino.models.blend.weighting import (
    PartScores,
    fit_mixture,
    fit_mixture_temperature,
    make_default_mixture,
    predict_parts,
    score_part,
)
from kraino.models.contract import Classifier, Family, Files, Fit, Fold, Regime, Trainer
from kraino.models.recipe import Recipe


@dataclasses.dataclass(frozen=True)
class _BlendFit(Fit):
    answerer: BlendAnswerer
    parts: Mapping[str, Fit] = dataclasses.field(default_factory=dict)


class Blend(Family[BlendRecipe]):
    """Each part trains by a fixed recipe. Only `select` reads the held-out rows."""

    models = MODELS
    file_names = (STATE, *(f"{n}/{file}" for n, part in PARTS.items() for file in part.file_names))
    cross_validates = True

    def prepare(self, splits: Sequence[Split]) -> object:
        recipes = self.recipe.make_part_recipes(splits[0])
        log.info("The blend's parts: %s", ", ".join(recipes))
        self._families = {name: PARTS[name](recipe) for name, recipe in recipes.items()}
        return {name: family.prepare(splits) for name, family in self._families.items()}

    def cache_features(self, split: Split) -> None:
        for family in self._families.values():
            family.cache_features(split)

    def fit(self, train: Split, validation: Split | None, trainer: Trainer) -> Fit:
        fits = {n: f.fit(train, None, trainer.stage(n)) for n, f in self._families.items()}
        equal_weights = Mixture(dict.fromkeys(fits, 1 / len(fits)))
        return self._join_parts(fits, train, [equal_weights, equal_weights])

    def select(self, folds: Sequence[Fold], fits: Sequence[Fit], trainer: Trainer) -> list[Fit]:
        blends = [fit for fit in fits if isinstance(fit, _BlendFit)]
        by_part = {
            name: family.select(folds, [fit.parts[name] for fit in blends], trainer.stage(name))
            for name, family in self._families.items()
        }

        def join_folds(names: Sequence[str], mixtures: Sequence[Mixture]) -> list[_BlendFit]:
            return [
                self._join_parts({name: by_part[name][index] for name in names}, f.train, mixtures)
                for index, f in enumerate(folds)
            ]

        unweighted = join_folds(list(by_part), blends[0].answerer.mixtures)
        for fit in unweighted:
            for classifier in fit.answerer.parts.values():
                classifier.calibration_temperature = None
        fitted, temperatures, accuracies = trainer.run_on_chief(
            lambda: _fit_mixtures(folds, unweighted)
        )
        for fit in unweighted:
            for name, classifier in fit.answerer.parts.items():
                classifier.calibration_temperature = temperatures[name]
        mixtures = [Mixture(**fields) for fields in fitted]
        parts = {
            name: {"validation": accuracy, "weight": mixtures[0].weights.get(name, 0)}
            for name, accuracy in accuracies.items()
        }
        for name, part in parts.items():
            log.info("Part %s: %.2f alone on validation, weight %.2f", name, *part.values())
        used = {MEMORY_PART}.union(*(mixture.weights for mixture in mixtures))
        return [
            dataclasses.replace(fit, scores=fit.scores | {"parts": parts})
            for fit in join_folds([name for name in by_part if name in used], mixtures)
        ]

    def refit(self, first: Fit, rows: Split, trainer: Trainer) -> Fit:
        assert isinstance(first, _BlendFit)
        fits = {
            name: self._families[name].refit(fit, rows, trainer.stage(name))
            for name, fit in first.parts.items()
        }
        return self._join_parts(fits, rows, first.answerer.mixtures)

    def load(self, files: Files) -> BlendAnswerer:
        state, parts = json.loads(files[STATE]), {}
        for name, settings in state["recipes"].items():
            current = self.recipe.make_part_recipe(name)
            changeable = {key: getattr(current, key) for key in settings if current.may_change(key)}
            part_files = {
                f.removeprefix(f"{name}/"): files[f] for f in files if f.startswith(f"{name}/")
            }
            parts[name] = PARTS[name](Recipe(**settings | changeable)).load(part_files)
        mixtures = [Mixture(**fields) for fields in state["mixtures"]]
        return BlendAnswerer(self.recipe, _require_classifiers(parts), mixtures, state["prior"])

    def _join_parts(
        self, fits: Mapping[str, Fit], train: Split, mixtures: Sequence[Mixture]
    ) -> _BlendFit:
        """Join the parts' fits. `mixtures` are for `Regime.NEW_IMAGE` and `Regime.KNOWN_IMAGE`."""
        parts = _require_classifiers({name: fit.answerer for name, fit in fits.items()})
        recipe = self.recipe.replace(parts=",".join(parts))
        for name, part in parts.items():
            recipe = recipe.replace(**part.recipe.differences(self._families[name].recipe))
        mixtures = list(mixtures[: Regime.KNOWN_ROW])
        if MEMORY_PART in parts:
            # This weight undoes the part's temperature, which was fitted on new images.
            mixtures.append(Mixture({MEMORY_PART: parts[MEMORY_PART].calibration_temperature or 1}))
        prior = compute_log_prior(train, next(iter(parts.values())).answers)
        history = [{"part": name, **entry} for name, fit in fits.items() for entry in fit.history]
        first = next(iter(fits.values()))
        answerer = BlendAnswerer(recipe, parts, mixtures, prior)
        return _BlendFit(answerer, history, first.epochs, first.scores, fits)


def _require_classifiers(parts: Mapping[str, object]) -> dict[str, Classifier[object]]:
    classifiers = {name: part for name, part in parts.items() if isinstance(part, Classifier)}
    assert len(classifiers) == len(parts)
    return classifiers


def _fit_mixtures(
    folds: Sequence[Fold], fits: Sequence[_BlendFit]
) -> tuple[list[dict[str, object]], dict[str, float], dict[str, float]]:
    """Return, as JSON, the mixtures and each part's temperature and own accuracy."""

    def predict_folds(held_out: Sequence[Split | None]) -> list[PartScores]:
        pairs = ((fit, rows) for fit, rows in zip(fits, held_out, strict=True) if rows)
        return [p for fit, rows in pairs for p in predict_parts(fit.answerer, sample_rows(rows)[1])]

    validation = predict_folds([fold.validation for fold in folds])
    equal_weights = fits[0].answerer.mixtures[0]
    # Equal weights suit the parts only once each is calibrated.
    temperatures = {
        n: fit_mixture_temperature(validation, Mixture({n: 1})) for n in equal_weights.weights
    }
    predictions = [
        prediction.apply_temperatures(temperatures)
        for prediction in validation + predict_folds([fold.known_images for fold in folds])
    ]
    accuracies = {name: score_part(validation, name) for name in equal_weights.weights}
    default = make_default_mixture(accuracies)
    new = fit_mixture([p.select_regime(Regime.NEW_IMAGE) for p in predictions], default)
    known = fit_mixture([p.select_regime(Regime.KNOWN_IMAGE) for p in predictions], default)
    # Without held-out questions about known images, `known` is the uncalibrated default.
    known = known if known.temperature else new
    return [dataclasses.asdict(new), dataclasses.asdict(known)], temperatures, accuracies
