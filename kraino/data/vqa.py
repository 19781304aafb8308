"""Reads VQA v1 and v2 (Antol et al. 2015, Goyal et al. 2017) from the official JSON or zips."""

import json
import re
import sys
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from kraino.core.errors import KrainoError, format_list
from kraino.core.files import check_unpacked_size
from kraino.data.dataset import Example, Split
from kraino.data.images import ImageFinder

_JSON_NAME = re.compile(
    r"(?P<version>v2_)?(?:(?P<task>OpenEnded|MultipleChoice)_)?"
    r"mscoco_(?P<split>train|val|test|test-dev)\d{4}_(?:questions|annotations)\.json"
)
_ZIP_NAME = re.compile(r"(?:v2_)?(?:Questions|Annotations)_(?:Train|Val|Test)_mscoco\.zip")


# The largest official file unpacks to a tenth of this.
_MAX_UNPACKED_BYTES = 4 * 2**30


class _Document(NamedTuple):
    """One official JSON file, on disk or inside a zip. Annotations have no task."""

    path: Path
    member: str | None
    version: str | None
    task: str | None
    split: str

    def read_records(self, key: str, object_hook: Callable[[dict], object] | None = None) -> Any:
        if self.member is None:
            return json.loads(self.path.read_bytes(), object_hook=object_hook)[key]
        with zipfile.ZipFile(self.path) as archive:
            return json.loads(archive.read(self.member), object_hook=object_hook)[key]


def is_vqa(path: Path) -> bool:
    return bool(_JSON_NAME.fullmatch(path.name) or _ZIP_NAME.fullmatch(path.name))


def read_splits(files: list[Path], finder: ImageFinder, multiple_choice: bool) -> list[Split]:
    """Read the question files among `files`, with the annotations in the same directory."""
    questions = [document for document in _find_documents(files) if document.task]
    if not questions:
        raise KrainoError(f"{format_list(files)}: VQA's annotations need its question files too.")
    if len({document.version for document in questions}) > 1:
        raise KrainoError(
            f"{files[0].parent} holds both VQA v1 and v2. Give each its own directory."
        )
    tasks = {document.task for document in questions}
    task = "MultipleChoice" if multiple_choice or "OpenEnded" not in tasks else "OpenEnded"
    if task not in tasks:
        raise KrainoError(f"{files[0].parent} holds no MultipleChoice question file.")
    siblings = _find_documents(sorted(filter(is_vqa, files[0].parent.iterdir())))
    annotations = {(d.version, d.split): d for d in siblings if not d.task}
    selected = {document.split: document for document in questions if document.task == task}
    return [
        _read_split(document, annotations.get((document.version, name)), finder)
        for name, document in selected.items()
    ]


def _find_documents(files: list[Path]) -> Iterator[_Document]:
    for path in files:
        members: list[str | None] = [None]
        if path.suffix == ".zip":
            try:
                check_unpacked_size(path, _MAX_UNPACKED_BYTES)
                with zipfile.ZipFile(path) as archive:
                    members = [*archive.namelist()]
            except zipfile.BadZipFile:
                raise KrainoError(f"{path} is not a zip file. Download it again.") from None
        for member in members:
            if match := _JSON_NAME.fullmatch(Path(member or path).name):
                yield _Document(path, member, match["version"], match["task"], match["split"])


def _read_split(questions: _Document, annotations: _Document | None, finder: ImageFinder) -> Split:
    labels: dict[int, dict[str, Any]] = {}
    examples = []
    current = annotations or questions
    try:
        if annotations:
            labels = dict(annotations.read_records("annotations", _compact_annotation))
        current = questions
        for record in questions.read_records("questions"):
            image = str(record["image_id"])
            examples.append(
                Example(
                    image=image,
                    question=record["question"],
                    path=finder.find(image, questions.split.removesuffix("-dev")),
                    id=record["question_id"],
                    choices=tuple(map(sys.intern, record.get("multiple_choices", ()))),
                    **labels.get(record["question_id"], {}),
                )
            )
    except (KeyError, TypeError, ValueError, RecursionError, zipfile.BadZipFile) as error:
        raise KrainoError(f"{current.path} is not in VQA's official format: {error!r}") from None
    if not examples:
        raise KrainoError(f"{questions.path} holds no questions.")
    files = tuple(document.path for document in (questions, annotations) if document)
    return Split(questions.split, examples, files=files, official=True)


def _compact_annotation(record: dict[str, Any]) -> object:
    """Shrink records while they are parsed: as dicts, v2's answers take gigabytes."""
    if "answer" in record:
        return sys.intern(record["answer"]), record.get("answer_confidence") == "yes"
    if "answers" in record:
        return record["question_id"], {
            "answers": tuple(answer for answer, _ in record["answers"]),
            "confident_answers": tuple(
                answer for answer, is_confident in record["answers"] if is_confident
            ),
            "question_type": sys.intern(record["question_type"]),
            "answer_type": sys.intern(record["answer_type"]),
        }
    return record
