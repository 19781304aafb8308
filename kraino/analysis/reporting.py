"""Writes one self-contained HTML file that shows how good runs are, and where they go wrong."""

from collections.abc import Sequence
from pathlib import Path

from kraino.analysis import charts
from kraino.analysis.comparison import group_runs_by_recipe, make_distinct_names
from kraino.analysis.findings import Findings
from kraino.analysis.gallery import strip_directories, truncate_text
from kraino.analysis.intervals import NEGLIGIBLE_POINTS, classify_difference
from kraino.analysis.rendering import Templates
from kraino.analysis.thresholds import compute_coverage_curve
from kraino.core.errors import KrainoError, format_list
from kraino.core.files import write_bytes
from kraino.core.outputs import protect_inputs
from kraino.core.paths import PathLike
from kraino.data.dataset import Dataset, Split
from kraino.data.loading import Data
from kraino.features.screening import drop_unreadable_images
from kraino.runs.run import Run, load

_GENERATOR_TAG = b'<meta name="generator" content="kraino report">'


def report(
    runs: Run | PathLike | Sequence[Run | PathLike],
    out: PathLike,
    *,
    data: Data | None = None,
    split: str | None = None,
    min_confidence: float | None = None,
    overwrite: bool = False,
    skip_bad_images: bool = False,
    **options: object,
) -> Path:
    """Write the report on one run, or on several side by side.

    Args:
        data: What to score on. Without it, the report holds only what training recorded.
        min_confidence: A threshold in [0, 1), whose effect to show.
        overwrite: Replace a file that is not an earlier report.
        **options: Passed to `load_dataset`.
    """
    path = Path(out).expanduser()
    sources = runs if isinstance(runs, Sequence) and not isinstance(runs, str) else [runs]
    loaded_runs = [run if isinstance(run, Run) else load(run) for run in sources]
    if not loaded_runs:
        raise KrainoError("A report needs at least one run.")
    if min_confidence is not None:
        min_confidence = loaded_runs[0].recipe.replace(min_confidence=min_confidence).min_confidence
    table_run = next((run for run in loaded_runs if run.record.table_options), loaded_runs[0])
    dataset = Dataset([]) if data is None else table_run.load_dataset(data, **options)
    _check_destination(path, overwrite, loaded_runs, dataset)

    groups = group_runs_by_recipe(loaded_runs)
    context = _build_training_context(loaded_runs, groups)
    if data is not None:
        all_rows = dataset.get_scoring_split(split)
        rows = drop_unreadable_images(all_rows) if skip_bad_images else all_rows
        rows.require_answers()
        other_splits = {name: other for name, other in dataset.items() if name != rows.name}
        if (
            skip_bad_images
            and "val" in other_splits
            and any(run.validation is None for run in loaded_runs)
        ):
            other_splits["val"] = drop_unreadable_images(other_splits["val"])
        findings = Findings(loaded_runs, groups, rows, Dataset(other_splits.values()))
        context |= _build_scoring_context(findings, groups, min_confidence)
        context["image_warning"] = _describe_missing_images(all_rows, rows)

    templates = Templates("kraino.analysis")
    script_hash = templates.compute_csp_hash("report.js")
    html = templates.render(
        "report.html", **context, script_hash=script_hash, frame=charts, truncate_text=truncate_text
    )
    write_bytes(path, html.encode(errors="backslashreplace"))
    return path


def _check_destination(path: Path, overwrite: bool, runs: list[Run], dataset: Dataset) -> None:
    if not path.exists():
        return
    for run in runs:
        for split in (None, *dataset.values()):
            protect_inputs([path], run.iter_input_files(split))
    if path.is_dir():
        raise KrainoError(f"{path} is a directory. Name a file, as in --out report.html.")
    with path.open("rb") as file:
        if not overwrite and _GENERATOR_TAG not in file.read(400):
            raise KrainoError(
                f"{path} exists and is not a report. Choose another --out, or pass --overwrite."
            )


def _describe_missing_images(all_rows: Split, scored_rows: Split) -> str | None:
    """Name the images that `skip_bad_images` excluded, or else those that were not found."""
    if excluded_count := len(all_rows) - len(scored_rows):
        scored = {example.image for example in scored_rows}
        names = list(dict.fromkeys(e.image for e in all_rows if e.image not in scored))
        problem = (
            f"The scores exclude {excluded_count:,} of the {len(all_rows):,} questions, because "
            "their images are missing or unreadable"
        )
    elif names := scored_rows.find_missing_images():
        problem = f"{len(names):,} of the images were not found. Name their directory with --images"
    else:
        return None
    return (
        f"{problem}: {format_list(truncate_text(strip_directories(name), 80) for name in names)}."
    )


def _build_training_context(runs: list[Run], groups: list[list[int]]) -> dict[str, object]:
    """Collect what the runs recorded. The runs of a group share its index, and so its colour."""
    names = make_distinct_names(runs)
    group_by_run = {run: index for index, group in enumerate(groups) for run in group}
    entries = [
        {
            "name": name,
            "run": run,
            "group": group_by_run[index],
            "changes": _get_changed_settings(run),
        }
        for index, (name, run) in enumerate(zip(names, runs, strict=True))
    ]

    def make_curves(key: str) -> list[charts.Line]:
        lines: dict[tuple[int, str], list[tuple[float, float]]] = {}
        for index, run in enumerate(runs):
            for entry in run.history:
                if entry["stage"] == "first" and key in entry:
                    line = lines.setdefault((index, entry.get("part", "")), [])
                    line.append((entry["epoch"], entry[key]))
        return [
            charts.Line(points, group_by_run[run], part) for (run, part), points in lines.items()
        ]

    return {
        "runs": entries,
        "groups": [[names[run] for run in group] for group in groups],
        "loss": charts.make_line_chart(make_curves("loss"), "Epoch", "Training loss"),
        "validation": charts.make_line_chart(
            make_curves("validation"), "Epoch", "Validation score (%)"
        ),
    }


def _get_changed_settings(run: Run) -> dict[str, object]:
    """Return the changed settings without directories in paths, since reports are shared."""
    return {
        setting: strip_directories(value) if isinstance(value, str) else value
        for setting, value in run.changed_settings.items()
    }


def _build_scoring_context(
    findings: Findings, groups: list[list[int]], min_confidence: float | None
) -> dict[str, object]:
    curves = [
        charts.Line(compute_coverage_curve(findings.diagnoses[run]), index)
        for index, group in enumerate(groups)
        for run in group
    ]
    advice = findings.recommend_thresholds()
    return {
        "findings": findings,
        "negligible_points": NEGLIGIBLE_POINTS,
        "classify_difference": classify_difference,
        "advice": advice,
        "effects": findings.measure_thresholds(min_confidence),
        "coverage": charts.make_line_chart(curves, "Questions answered (%)", "Score on those (%)"),
        "script_data": findings.build_gallery() | {"effects": [a and a.effects for a in advice]},
    }
