"""Reads the conversations that vision-language models are tuned on. Each turn becomes a row."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from kraino.core.errors import KrainoError
from kraino.data.answers import fold_text
from kraino.data.formats.cells import to_cell
from kraino.data.formats.table import to_column_name

FIELDS = ("conversations", "conversation", "messages", "texts")
IMAGE_FIELDS = ("image", "images")

_ROLES = {
    **dict.fromkeys(("human", "user"), "user"),
    **dict.fromkeys(("gpt", "assistant", "model", "bot"), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),
}
_PLACEHOLDER = re.compile(r"\s*<\|?image(?:[_ ]?\d+)?\|?>\s*")


def find_field(keys: Collection[str]) -> str | None:
    """Return the field that holds a conversation, unless the record has a question of its own."""
    field = next((field for field in FIELDS if field in keys), None)
    return None if field is None or "question" in map(to_column_name, keys) else field


def is_replaced(key: str) -> bool:
    """Return whether the turns of a conversation replace a record's field."""
    return bool(re.fullmatch(r"images?|question|answer(s|\d*)", to_column_name(key)))


def expand_records(
    path: Path, records: Iterable[tuple[int, Mapping[str, object]]]
) -> Iterator[tuple[int, Mapping[str, object]]]:
    """Yield a record per question of each conversation. Other records pass unchanged."""
    for number, record in records:
        field = find_field(record)
        if field is None or not isinstance(turns := record[field], list):
            yield number, record
            continue
        try:
            exchanges, turn_images = _parse_turns(turns)
        except KeyError, TypeError, AttributeError, IndexError:
            raise KrainoError(
                f"{path}, row {number}: a conversation must be a list of turns, in which each "
                "of the assistant's follows one of the user's."
            ) from None
        fields = {k: v for k, v in record.items() if k != field and not is_replaced(k)}
        if image := next(
            (v for k, v in record.items() if v and to_column_name(k) in IMAGE_FIELDS), turn_images
        ):
            fields["image"] = image
        for turn, (question, answer) in enumerate(exchanges, 1):
            row = fields | {"question": question, "answer": answer}
            if len(exchanges) > 1 and record.get("id") is not None:
                row["id"] = f"{record['id']}-{turn}"
            yield number, row


def _parse_turns(turns: list[Any]) -> tuple[list[list[str]], list[object]]:
    """Return each question with its answer, and the images that the turns themselves name."""
    exchanges: list[list[str]] = []
    images: list[object] = []
    previous_role = None
    for turn in turns:
        if turn.get("user") is not None:
            exchanges.append(
                [_extract_text(turn["user"], images), _extract_text(turn["assistant"], images)]
            )
            continue
        role = _ROLES[fold_text(turn.get("role") or turn["from"])]
        text = _extract_text(turn["content"] if "content" in turn else turn["value"], images)
        if role == "user" and previous_role != "user":
            exchanges.append(["", ""])
        if role != "system":
            side = role == "assistant"
            exchanges[-1][side] = f"{exchanges[-1][side]} {text}".strip()
        previous_role = role
    return exchanges, images


def _extract_text(content: Any, images: list[object]) -> str:
    """Return a turn's text, and append the images among its parts to `images`."""
    if isinstance(content, list):
        for part in content:
            image = next(filter(None, map(part.get, ("image", "image_url", "url", "path"))), None)
            if image and image not in images:
                images.append(image)
        content = " ".join(part["text"] for part in content if part.get("text"))
    elif isinstance(content, bool | int | float):
        content = to_cell(content)
    return _PLACEHOLDER.sub(" ", content or "").strip()
