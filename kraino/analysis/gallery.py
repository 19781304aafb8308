"""Selects the answers and images that a report shows, within a size limit."""

import base64
import io
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import numpy as np

from kraino.analysis.diagnosis import Diagnosis
from kraino.analysis.subsets import Subsets
from kraino.core.errors import KrainoError
from kraino.data.answers import make_answer_key
from kraino.data.dataset import Split
from kraino.features.decoding import load_thumbnail

MAX_BYTES = 7_000_000
MAX_IMAGES = 800
MAX_CASES_PER_VIEW, MAX_TEXT_LENGTH = 24, 300
# A thumbnail's longer side in pixels. Up to `MAX_LARGE_IMAGES` fit `MAX_BYTES` at the large size.
SMALL_SIDE, LARGE_SIDE, MAX_LARGE_IMAGES = 400, 800, 100
# The maximum number of confusions for one subset, and for all subsets of all runs together.
MAX_CONFUSIONS, MAX_TOTAL_CONFUSIONS = 10, 400
_NO_ANSWER = "(no answer)"


class _View(NamedTuple):
    """A selectable set of rows, with the JSON that the page receives for it."""

    run: int
    rows: np.ndarray
    is_correct: bool
    case_indices: list[int]
    json: dict[str, object]


def build_gallery(
    rows: Split, diagnoses: Sequence[Diagnosis], subsets: Subsets
) -> dict[str, object]:
    """Build the data that report.js shows.

    Returns:
        "views" holds, for each run and for all rows and then each subset, the wrong answers, the
        right answers and each confusion. A view has a "total", and its "cases", most confident
        first, are indices into "cases". A case's "image" is an index into "images".
    """
    per_subset = min(MAX_CONFUSIONS, MAX_TOTAL_CONFUSIONS // (len(diagnoses) * len(subsets.rows)))
    parts = [
        (np.arange(len(rows)), MAX_CONFUSIONS),
        *((r, per_subset) for r in subsets.rows.values()),
    ]
    views = [
        [list(_make_views(rows, run, diagnosis, *part)) for part in parts]
        for run, diagnosis in enumerate(diagnoses)
    ]
    # Fill the views round-robin, so that each gets its first cases before any gets many.
    schedule = [
        (rank * (3 if view.is_correct else 1), index, view, int(row))
        for run_views in views
        for subset_views in run_views
        for index, view in enumerate(subset_views)
        for rank, row in enumerate(view.rows[:MAX_CASES_PER_VIEW])
    ]
    image_count = len({rows[row].path for *_, row in schedule})
    cases = _Cases(rows, diagnoses, LARGE_SIDE if image_count <= MAX_LARGE_IMAGES else SMALL_SIDE)
    for *_, view, row in sorted(schedule, key=lambda entry: entry[:2]):
        if (case := cases.add(view.run, row)) is None:
            break
        view.case_indices.append(case)
    return {
        "views": [
            [[view.json for view in subset_views] for subset_views in run_views]
            for run_views in views
        ],
        "cases": cases.records,
        "images": cases.images,
    }


def truncate_text(text: str, length: int = MAX_TEXT_LENGTH) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"


def strip_directories(name: str) -> str:
    """Reduce a URL, or any platform's path outside the data's directory, to its file name."""
    path = PureWindowsPath(re.sub(r"^(?:https?|file)://[^/]*([^?#]*).*", r"/.\1", name, flags=re.I))
    return path.name if path.anchor or path.parts[:1] in (("~",), ("..",)) else name


def _make_views(
    rows: Split, run: int, diagnosis: Diagnosis, part: np.ndarray, max_confusions: int
) -> Iterator[_View]:
    def make_view(members: np.ndarray, is_correct: bool = False, **fields: str) -> _View:
        cases: list[int] = []
        return _View(
            run, members, is_correct, cases, {"total": len(members), "cases": cases, **fields}
        )

    ordered = part[np.argsort(-diagnosis.confidences[part], kind="stable")]
    wrong = ordered[diagnosis.example_scores[ordered] == 0]
    yield make_view(wrong)
    yield make_view(ordered[diagnosis.example_scores[ordered] > 0], is_correct=True)
    pairs = defaultdict(list)
    for row in wrong.tolist():
        pair = rows[row].answer, diagnosis.answers[row]
        pairs[tuple(make_answer_key(answer, rows.item_separator) for answer in pair)].append(row)
    for members in sorted(pairs.values(), key=len, reverse=True)[:max_confusions]:
        truth, predicted = rows[members[0]].answer, diagnosis.answers[members[0]] or _NO_ANSWER
        yield make_view(
            np.array(members),
            truth=truncate_text(truth, 50),
            predicted=truncate_text(predicted, 50),
        )


class _Cases:
    """The gallery's cases and images, deduplicated."""

    def __init__(self, rows: Split, diagnoses: Sequence[Diagnosis], side: int) -> None:
        self.records: list[dict[str, object]] = []
        self.images: list[str | None] = []
        self._rows, self._diagnoses, self._side, self._byte_count = rows, diagnoses, side, 0
        self._case_indices: dict[tuple[int, int], int] = {}
        self._image_indices: dict[Path | None, int] = {}

    def add(self, run: int, row: int) -> int | None:
        """Return the index of a run's answer to a row, or None once the gallery is full."""
        if (run, row) in self._case_indices:
            return self._case_indices[run, row]
        if self._byte_count > MAX_BYTES or len(self.images) >= MAX_IMAGES:
            return None
        example, diagnosis = self._rows[row], self._diagnoses[run]
        if example.path not in self._image_indices:
            self._image_indices[example.path] = len(self.images)
            self.images.append(thumbnail := _encode_thumbnail(example.path, self._side))
            self._byte_count += len(thumbnail or "")
        source = strip_directories(example.image) + (f", row {example.row}" if example.row else "")
        case = {
            "question": truncate_text(example.column or example.question),
            "truth": truncate_text(example.answer),
            "predicted": truncate_text(diagnosis.answers[row] or _NO_ANSWER),
            "confidence": round(float(diagnosis.confidences[row]), 3),
            "credit": round(float(diagnosis.example_scores[row]), 2),
            "source": source[-MAX_TEXT_LENGTH:],
            "image": self._image_indices[example.path],
        }
        # In the page, each of these characters takes six bytes.
        text = json.dumps(case)
        self._byte_count += len(text) + 5 * sum(map(text.count, "<>&'"))
        self._case_indices[run, row] = len(self.records)
        self.records.append(case)
        return len(self.records) - 1


def _encode_thumbnail(path: Path | None, side: int) -> str | None:
    """Return a data URL, or None if the image is missing or unreadable."""
    if path is None:
        return None
    try:
        load_thumbnail(path, side).save(buffer := io.BytesIO(), "WEBP", quality=60, method=2)
    except KrainoError:  # A blind model is scored without reading any image.
        return None
    return f"data:image/webp;base64,{base64.b64encode(buffer.getvalue()).decode()}"
