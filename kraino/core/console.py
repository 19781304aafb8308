"""Logging and progress bars, both on standard error."""

import logging
import re
import sys
from typing import Any

from tqdm import tqdm

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def escape_control_characters(text: str) -> str:
    """Escape control characters, so that user-supplied text cannot control a terminal."""
    return _CONTROL_CHARACTERS.sub(lambda match: repr(match[0])[1:-1], text)


class _TqdmHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(escape_control_characters(record.getMessage()), file=sys.stderr)


log = logging.getLogger("kraino")
log.setLevel(log.level or logging.INFO)
log.addHandler(_TqdmHandler())
log.propagate = False


class ProgressBar(tqdm):
    """A progress bar that shows only on a terminal, and only if INFO logging is enabled."""

    # huggingface_hub passes `name`, which tqdm rejects.
    def __init__(self, *arguments: object, name: str = "", **options: object) -> None:
        disable = None if log.isEnabledFor(logging.INFO) else True
        options |= {"disable": disable, "leave": False, "dynamic_ncols": True}
        super().__init__(*arguments, **options)


def make_progress_bar(description: str, **options: Any) -> ProgressBar:
    return ProgressBar(desc=description, **options)
