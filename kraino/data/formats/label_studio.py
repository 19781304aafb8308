"""Reads the tasks of Label Studio's full JSON export."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from kraino.data.images import has_image_suffix

# The values of each control, by its from_name.
_Controls = dict[str, list[object]]
_NUMBERED_QUESTION = re.compile(r"q(?:uestion)?_?(\d+)", re.IGNORECASE)


def flatten_tasks(records: Sequence[tuple[int, Mapping[str, Any]]]) -> Iterator[tuple[int, Any]]:
    """Yield each task's data, with a column per control. Other records pass unchanged.

    Each annotation is one reference. A task with several questions yields a record for each,
    with the controls whose `to_name` is that question. A record's only control is its answer.
    """
    tasks = {number: _read_controls(task) for number, task in records if _is_task(task)}
    annotated = {name for controls in tasks.values() for name in controls}
    for number, task in records:
        if number not in tasks:
            yield number, task
            continue
        questions = _find_questions(task["data"], annotated)
        data = {key: value for key, value in task["data"].items() if key not in questions}
        if not questions:
            merged = {k: v for controls in tasks[number].values() for k, v in controls.items()}
            yield number, _add_controls({"id": task.get("id"), **data}, merged)
        for key in filter(task["data"].get, questions):
            record = data | {"id": f"{task.get('id', number)}-{key}", "question": task["data"][key]}
            yield number, _add_controls(record, tasks[number].get(_normalize_name(key), {}))


def _is_task(record: Mapping[str, object]) -> bool:
    return isinstance(record.get("data"), dict) and isinstance(record.get("annotations", []), list)


def _normalize_name(name: str) -> str:
    """Return "q1" for "question1", because a tag's name may differ from its data field's."""
    return f"q{match[1]}" if (match := _NUMBERED_QUESTION.fullmatch(name)) else name


def _find_questions(data: Mapping[str, object], annotated: set[str]) -> list[str]:
    """Return the fields that are numbered questions, else the annotated texts if several."""
    texts = [
        key
        for key, value in data.items()
        if key in annotated and isinstance(value, str) and not has_image_suffix(value.split("?")[0])
    ]
    return list(filter(_NUMBERED_QUESTION.fullmatch, data)) or (texts if len(texts) > 1 else [])


def _read_controls(task: Mapping[str, Any]) -> dict[str, _Controls]:
    """Return a task's controls, by the `to_name` of the object that they annotate."""
    controls: dict[str, _Controls] = defaultdict(lambda: defaultdict(list))
    for annotation in task.get("annotations", []):
        match annotation:
            case {"result": list(results)} if not annotation.get("was_cancelled"):
                for result in results:
                    if values := _extract_values(result):
                        target = _normalize_name(str(result.get("to_name")))
                        controls[target][str(result.get("from_name", "answer"))] += values
    return controls


def _add_controls(record: dict[str, object], controls: _Controls) -> dict[str, object]:
    if len(controls) == 1 and "question" not in controls:
        [name] = controls
        # The control answer1 must not count a second time, as a numbered reference.
        is_numbered = re.fullmatch(r"answer_?\d+", name, re.IGNORECASE)
        return record | ({} if is_numbered else controls) | {"answer": controls[name]}
    return record | controls


def _extract_values(result: object) -> list[object]:
    match result:
        case {"value": {"choices": list(choices)}}:
            # The checkboxes that one annotator selected are the items of one answer.
            return [", ".join(map(str, choices))]
        case {"value": {"text": list(texts)}}:
            return texts
        case {"value": {"text": value} | {"number": value} | {"rating": value}}:
            return [value]
    return []
