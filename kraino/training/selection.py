"""Choosing the number of epochs from the validation curve (section 5 of the paper)."""

import dataclasses
from collections.abc import Sequence

from kraino.models.contract import History
from kraino.models.recipe import TrainingRecipe


@dataclasses.dataclass(frozen=True)
class EpochSelection:
    """Reads a growing history. Without validation, all epochs run and the last one is selected."""

    history: History
    recipe: TrainingRecipe

    def select_epoch(self) -> int:
        curve = self._get_curve()
        return find_best_epoch(curve, self.recipe.smoothing) if curve else len(self.history)

    def select_retained_epochs(self) -> set[int]:
        return select_retained_epochs(self._get_curve(), self.recipe.smoothing)

    def should_stop(self) -> bool:
        selected, patience = self.select_epoch(), self.recipe.patience
        if self.history and "likelihood" in self.history[0]:
            # A likelihood that rose for long goes on rising slowly, by less than its noise.
            patience = max(patience, 2 * selected // 3)
        return len(self.history) - selected >= patience

    def _get_curve(self) -> list[float]:
        validated = [entry for entry in self.history if "validation" in entry]
        return [
            entry["likelihood" if "likelihood" in entry else "validation"] for entry in validated
        ]


def find_best_epoch(curve: Sequence[float], width: int, candidate_count: int | None = None) -> int:
    """Return the epoch, from 1, where a box filter over the curve is highest.

    Ties go to the latest epoch: a flat curve on little data is no reason to stop learning.

    Args:
        candidate_count: Consider only the first `candidate_count` epochs.
    """
    radius = width // 2

    def smooth_score(index: int) -> float:
        window = curve[max(0, index - radius) : index + radius + 1]
        return round(sum(window) / len(window), 9)

    return 1 + max(
        reversed(range(len(curve) if candidate_count is None else candidate_count)),
        key=smooth_score,
    )


def select_retained_epochs(curve: Sequence[float], width: int) -> set[int]:
    """Return the epochs that later scores could still make the best."""
    settled = max(0, len(curve) - width // 2)
    unsettled = set(range(settled + 1, len(curve) + 1))
    return unsettled | ({find_best_epoch(curve, width, settled)} if settled else set())
