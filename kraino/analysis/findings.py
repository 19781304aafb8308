"""The statistics that a report shows for runs on one split."""

from collections.abc import Sequence

import numpy as np

from kraino.analysis import thresholds
from kraino.analysis.baselines import predict_blind_baselines
from kraino.analysis.diagnosis import Diagnosis, diagnose_run
from kraino.analysis.gallery import build_gallery
from kraino.analysis.intervals import assign_units, estimate_difference, estimate_mean
from kraino.analysis.subsets import partition_rows
from kraino.data.dataset import Dataset, Split
from kraino.metrics.scores import score, score_examples
from kraino.runs.run import Run

# Finding nearest questions compares every pair of a training question and a scored one.
MAX_QUESTION_PAIRS = 50_000_000


class Findings:
    """Runs on one split. A group holds the indices of runs that differ only in seed.

    Attributes:
        diagnoses: One per run.
        ranking: The groups' indices, from the best mean score to the worst.
        best_run: The index of the best run of the best group.
        subsets: The columns, questions or question types, by the best group's ascending score.
        in_sample: The subsets whose commonest answer was fitted on the scored rows.
    """

    def __init__(
        self, runs: Sequence[Run], groups: list[list[int]], rows: Split, other_splits: Dataset
    ) -> None:
        """Predict `rows` with each run. `other_splits` may hold a train and a val split."""
        self.rows, self._runs, self._groups = rows, runs, groups
        self._val = other_splits.get("val")
        self.diagnoses = [diagnose_run(run, rows, other_splits.get("train")) for run in runs]
        self._scores = np.array([diagnosis.example_scores for diagnosis in self.diagnoses])
        self._units = assign_units(rows)
        self.image_count = len(set(rows.get_content_keys()))

        scores = self.diagnoses[0].scores
        self.metric = "vqa_accuracy" if "vqa_accuracy" in scores else "accuracy"
        self.has_wups = scores["wups_applies"]
        self.ranking = sorted(range(len(groups)), key=lambda i: -self._scores[groups[i]].mean())
        best = groups[self.ranking[0]]
        self.best_run = max(best, key=lambda run: self._scores[run].mean())
        subsets, example_scores = partition_rows(rows), self._scores[best].mean(axis=0)
        worst_first = sorted(subsets.rows.items(), key=lambda item: example_scores[item[1]].mean())
        self.subsets = subsets._replace(rows=dict(worst_first))

        train = other_splits.get("train")
        train = train.with_examples(e for e in train if e.answers) if train else None
        train_subsets = partition_rows(train).rows if train else {}
        self.in_sample = self.subsets.rows.keys() - train_subsets.keys()
        self._mode_answers = self._predict_subset_modes(train, train_subsets)
        self._baseline_answers = {"commonest": self._mode_answers}
        if train and not rows.is_sheet:
            self._baseline_answers = _predict_baselines(train, rows)
        self._baseline_scores = {
            name: np.array(score_examples(rows, a)) for name, a in self._baseline_answers.items()
        }

    def score_groups(self) -> list[dict[str, object]]:
        """Score each group, with the mean over its seeds."""
        return [self._score_group([self.diagnoses[run] for run in group]) for group in self._groups]

    def score_baselines(self) -> dict[str, dict[str, object]]:
        return {
            name: {
                "estimate": estimate_mean(self._baseline_scores[name], self._units),
                "wups": score(self.rows, answers)["wups_0.9"] if self.has_wups else None,
            }
            for name, answers in self._baseline_answers.items()
        }

    def compare_best_group(self) -> list[dict[str, object]]:
        """Compare the best group with each other group, and with the best baseline."""
        scores = [self._scores[group] for group in self._groups]
        best, *others = self.ranking
        baseline = max(self._baseline_scores, key=lambda name: self._baseline_scores[name].mean())
        gain = estimate_difference(
            scores[best].mean(axis=0)[None], self._baseline_scores[baseline][None], self._units
        )
        gaps = {i: estimate_difference(scores[best], scores[i], self._units) for i in others}
        verdicts = [{"best": best, "other": index, "gap": gap} for index, gap in gaps.items()]
        return [*verdicts, {"best": best, "baseline": baseline, "gap": gain}]

    def score_subsets(self) -> list[dict[str, object]]:
        """Score each group on each subset, beside the subset's own commonest answer."""
        mode_scores = np.array(score_examples(self.rows, self._mode_answers))
        means = [self._scores[group].mean(axis=0) for group in self._groups]
        return [
            {
                "name": name,
                "questions": len(indices),
                "estimates": [estimate_mean(mean[indices], self._units[indices]) for mean in means],
                "held_out": [self._get_validation_score(group, name) for group in self._groups],
                "commonest": self._mode_answers[indices[0]],
                "baseline": 100 * mode_scores[indices].mean(),
            }
            for name, indices in self.subsets.rows.items()
        ]

    def recommend_thresholds(self) -> list[thresholds.Advice | None]:
        pairs = zip(self._runs, self.diagnoses, strict=True)
        return [
            thresholds.recommend_thresholds(run, self.rows, diagnosis, self._val)
            for run, diagnosis in pairs
        ]

    def measure_thresholds(self, min_confidence: float | None) -> list[thresholds.Effect | None]:
        """Return the effect of `min_confidence` on each run; if None, of the run's own setting."""
        values = (
            run.recipe.min_confidence if min_confidence is None else min_confidence
            for run in self._runs
        )
        return [
            thresholds.measure_threshold(threshold, diagnosis.confidences, diagnosis.example_scores)
            if threshold
            else None
            for threshold, diagnosis in zip(values, self.diagnoses, strict=True)
        ]

    def build_gallery(self) -> dict[str, object]:
        return build_gallery(self.rows, self.diagnoses, self.subsets)

    def _predict_subset_modes(
        self, train: Split | None, train_subsets: dict[str, np.ndarray]
    ) -> list[str]:
        """Predict each subset's most frequent answer in `train`, or else in the scored rows."""
        answers = np.empty(len(self.rows), object)
        for name, indices in self.subsets.rows.items():
            source, source_indices = (
                (train, train_subsets[name])
                if train and name in train_subsets
                else (self.rows, indices)
            )
            subset = source.with_examples(source[row] for row in source_indices.tolist())
            answers[indices] = subset.commonest_answers()[0][0]
        return answers.tolist()

    def _get_validation_score(self, group: list[int], subset: str) -> float | None:
        """Return a subset's recorded validation score, if the scored rows overlap training."""
        recorded = [self._runs[run].scores.get("validation") or {} for run in group]
        entries = [scores.get("by_question", {}).get(subset) for scores in recorded]
        if all(entries) and any(self.diagnoses[run].overlap_count for run in group):
            return float(np.mean([entry["accuracy"] for entry in entries]))
        return None

    def _score_group(self, seeds: list[Diagnosis]) -> dict[str, object]:
        example_scores = np.array([diagnosis.example_scores for diagnosis in seeds])
        by_seed, mean = 100 * example_scores.mean(axis=1), example_scores.mean(axis=0)
        entry: dict[str, object] = {
            "estimate": estimate_mean(mean, self._units),
            "spread": (by_seed.std(ddof=1), by_seed.min(), by_seed.max()) if seeds[1:] else None,
            "wups": np.mean([diagnosis.scores["wups_0.9"] for diagnosis in seeds]),
            "calibration": np.mean([diagnosis.scores["calibration_error"] for diagnosis in seeds]),
        }
        if seeds[0].shuffled_scores is not None:
            shuffled = np.array([diagnosis.shuffled_scores for diagnosis in seeds]).mean(axis=0)
            entry["shuffled"] = estimate_mean(shuffled, self._units)
            entry["image_gain"] = estimate_difference(mean[None], shuffled[None], self._units)
        return entry


def _predict_baselines(train: Split, rows: Split) -> dict[str, list[str]]:
    """Return the baselines' answers, without "nearest-question" above `MAX_QUESTION_PAIRS`."""
    if len(train) * len(rows) <= MAX_QUESTION_PAIRS:
        return predict_blind_baselines(train, rows)
    answers = predict_blind_baselines(train, rows, neighbours=np.zeros((len(rows), 1), int))
    del answers["nearest-question"]
    return answers
