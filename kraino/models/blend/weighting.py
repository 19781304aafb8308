"""Fits a blend's mixtures to its parts' out-of-fold predictions."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from kraino.data.dataset import Split
from kraino.metrics.scores import score_examples
from kraino.models.answering.calibration import fit_temperature
from kraino.models.answering.likelihood import compute_log_likelihoods, make_credit_table
from kraino.models.blend.answerer import BlendAnswerer
from kraino.models.blend.mixing import PRIOR, RULED_OUT, Mixture
from kraino.models.contract import Regime
from kraino.runtime.arrays import log_softmax

PART_WEIGHT_RANGE, PRIOR_WEIGHT_RANGE = (0, 5), (-0.5, 0)
# The standard deviation of the Gaussian prior around each weight's default.
WEIGHT_DEVIATION = 0.2
# A part's default weight falls by a factor of e for each gap of this many points in accuracy.
ACCURACY_SCALE = 15
# Added to each row's likelihood. Without it, the weights favour the part that best ranks the right
# answer where all parts are wrong, and accuracy falls.
LIKELIHOOD_FLOOR = 0.2


@dataclasses.dataclass(frozen=True)
class PartScores:
    """What the parts predict for some held-out rows, over their labels or over their choices.

    Attributes:
        scores: The log-probabilities of each part and of the `PRIOR`: (rows, candidates).
        credits: What each candidate earns, and then a part's own answer: (rows, candidates + 1).
        regimes: The `Regime` of each row.
    """

    scores: Mapping[str, np.ndarray]
    credits: np.ndarray
    regimes: np.ndarray

    def select_regime(self, regime: Regime) -> PartScores:
        rows = self.regimes == regime
        scores = {name: array[rows] for name, array in self.scores.items()}
        return PartScores(scores, self.credits[rows], self.regimes[rows])

    def apply_temperatures(self, temperatures: Mapping[str, float]) -> PartScores:
        divided = {name: log_softmax(self.scores[name] / t) for name, t in temperatures.items()}
        return dataclasses.replace(self, scores={**self.scores, **divided})

    def mix_scores(self, mixture: Mixture) -> np.ndarray:
        return mixture.mix_scores(self.scores, self.credits.shape[1] - 1)

    def score_best(self, mixture: Mixture) -> np.ndarray:
        """Return the credit of each row's likeliest candidate."""
        best = self.mix_scores(mixture).argmax(axis=1)
        return self.credits[np.arange(len(best)), best]


def predict_parts(blend: BlendAnswerer, rows: Split) -> Iterator[PartScores]:
    """Yield the scores of the open questions, and those of the multiple-choice ones."""
    inputs, has_choices = blend.encode_split(rows), np.array([bool(e.choices) for e in rows])
    if len(indices := np.flatnonzero(~has_choices)):
        scores = {
            n: part.compute_log_probabilities(inputs[n], indices) for n, part in blend.parts.items()
        }
        scores[PRIOR] = blend.prior.repeat(len(indices), axis=0)
        examples = rows.with_examples(rows[row] for row in indices.tolist())
        table = make_credit_table(examples, blend.answers, blend.get_own_answers(inputs, indices))
        yield PartScores(scores, table, blend.detect_regimes(inputs, indices))
    if len(indices := np.flatnonzero(has_choices)):
        blend.prepare_choices([example.choices for example in rows])
        width = max(len(example.choices) for example in rows)
        for batch in blend.split_into_batches(inputs, indices):
            examples = rows.with_examples(rows[row] for row in batch.tolist())
            by_part = blend.score_choices_by_part(inputs, batch, [e.choices for e in examples])
            scores = {
                name: _pad_rows(values, width, 0 if name == PRIOR else RULED_OUT)
                for name, values in by_part.items()
            }
            credits = [
                score_examples(rows.with_examples([e] * len(e.choices)), e.choices)
                for e in examples
            ]
            table = _pad_rows(credits, width + 1, 0)
            yield PartScores(scores, table, blend.detect_regimes(inputs, batch))


def score_part(predictions: Sequence[PartScores], name: str) -> float:
    """Return the accuracy of one part alone, in percent."""
    alone = Mixture({name: 1})
    return 100 * float(np.concatenate([p.score_best(alone) for p in predictions]).mean())


def make_default_mixture(accuracies: Mapping[str, float]) -> Mixture:
    """Return weights that sum to 1, and are nearly equal unless a part is far less accurate."""
    weights = np.exp(log_softmax(np.array([*accuracies.values()]) / ACCURACY_SCALE))
    return Mixture(dict(zip(accuracies, weights.tolist(), strict=True)))


def fit_mixture(predictions: Sequence[PartScores], default: Mixture) -> Mixture:
    """Return the weights of highest posterior probability around `default`, and a temperature.

    Few rows hardly move the weights, and many rows decide them. A weight of 0 is left out.
    """
    from scipy.optimize import minimize

    if not (predictions := [prediction for prediction in predictions if len(prediction.credits)]):
        return default
    names = list(predictions[0].scores)
    start = np.array([default.weights.get(name, 0) for name in names])

    def compute_loss(weights: np.ndarray) -> float:
        mixture = Mixture(dict(zip(names, weights.tolist(), strict=True)))
        total = sum(
            compute_log_likelihoods(p.mix_scores(mixture), p.credits, LIKELIHOOD_FLOOR).sum()
            for p in predictions
        )
        return float(((weights - start) ** 2).sum() / (2 * WEIGHT_DEVIATION**2) - total)

    weights = dict(default.weights)
    if len(names) > 2:
        bounds = [PRIOR_WEIGHT_RANGE if name == PRIOR else PART_WEIGHT_RANGE for name in names]
        # The step of the finite differences suits float32.
        result = minimize(compute_loss, start, bounds=bounds, tol=1e-5, options={"eps": 1e-3})
        fitted = {n: w for n, w in zip(names, result.x.round(2).tolist(), strict=True) if w}
        weights = fitted if fitted.keys() - {PRIOR} else weights
    return Mixture(weights, fit_mixture_temperature(predictions, Mixture(weights)))


def fit_mixture_temperature(predictions: Sequence[PartScores], mixture: Mixture) -> float:
    logits = [prediction.mix_scores(mixture) for prediction in predictions]
    width = max(array.shape[1] for array in logits)
    return fit_temperature(
        _pad_rows([row for array in logits for row in array], width, RULED_OUT),
        np.concatenate([prediction.score_best(mixture) for prediction in predictions]),
    )


def _pad_rows(rows: Sequence[Sequence[float] | np.ndarray], width: int, value: float) -> np.ndarray:
    padded = np.full((len(rows), width), value, np.float32)
    for padded_row, row in zip(padded, rows, strict=True):
        padded_row[: len(row)] = np.maximum(row, RULED_OUT)
    return padded
