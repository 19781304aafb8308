"""Writing the scores of experiments into docs/results.md."""

import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from experiments import Experiment, Lab

PAGE = Path(__file__).parents[1] / "docs" / "results.md"


def markdown(header: list[str], rows: Iterable[list[str]]) -> str:
    rule = ["---", *["---:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))


def beside(ours: float, theirs: float | None) -> str:
    return f"{ours:.2f}" if theirs is None else f"{ours:.2f} ({theirs:.2f})"


def spread(values: list[float], digits: int = 1) -> str:
    return f"{np.mean(values):.{digits}f} ± {np.std(values, ddof=1):.{digits}f}"


def mean_accuracy(lab: Lab, experiment: Experiment, paper: float | None = None) -> str:
    """The seeds' mean and standard deviation, and then the paper's figure."""
    values = [lab.scores(run)["accuracy"] for run in experiment.seeded()]
    ours = spread(values) if len(values) > 1 else f"{values[0]:.1f}"
    return ours if paper is None else f"{ours} ({paper:.1f})"


def by_answer_type(lab: Lab, experiments: dict[str, tuple[float | None, Experiment]]) -> str:
    """A table of VQA's three answer types, and of the questions about colour."""
    kinds = [("by_answer_type", kind) for kind in ("yes/no", "number", "other")]
    rows = []
    for name, (paper, experiment) in experiments.items():
        seeds = [lab.scores(run) for run in experiment.seeded()]
        means = (
            np.mean([seed[group][kind]["accuracy"] for seed in seeds])
            for group, kind in [*kinds, ("by_type", "color")]
        )
        rows.append([name, mean_accuracy(lab, experiment, paper), *(f"{x:.1f}" for x in means)])
    return markdown(["", "All", "Yes/no", "Number", "Other", "Colours"], rows)


def gain_row(lab: Lab, pairs: list[tuple[Experiment, Experiment]]) -> list[str]:
    """The mean gain of each pair's first run with its standard error, and a verdict.

    The error is that of the images' gains, each averaged over the pairs and the seeds.
    """

    def hits(experiment: Experiment) -> np.ndarray:
        return np.mean([lab.scores(run)["hits_by_image"] for run in experiment.seeded()], axis=0)

    gains = np.mean([hits(better) - hits(worse) for better, worse in pairs], axis=0)
    points = 100 / lab.scores(pairs[0][0].seeded()[0])["questions"]
    gain, error = points * gains.sum(), points * gains.std(ddof=1) * np.sqrt(len(gains))
    verdict = "holds" if gain > 2 * error else "**reversed**" if gain < -2 * error else "not shown"
    return [f"{gain:+.1f} ± {error:.1f}", verdict]


def fill(page: Path, blocks: dict[str, str]) -> None:
    """Put each block between its `<!-- name -->` and the next `<!-- end -->`."""
    text = page.read_text(encoding="utf-8")
    for name, block in blocks.items():
        marked = f"<!-- {name} -->\n{block}\n<!-- end -->"
        text, found = re.subn(f"<!-- {name} -->.*?<!-- end -->", marked, text, flags=re.DOTALL)
        if not found:
            raise SystemExit(f"{page} has no place for {name}.")
    page.write_text(text, encoding="utf-8")
