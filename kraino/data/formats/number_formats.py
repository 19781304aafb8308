"""Formats a workbook's number, date or time by its number format, with English conventions.

A format with a condition, an exponent, a scale, a fixed denominator, elapsed time or fractions of
a second counts as General.
"""

import contextlib
import datetime
import functools
import itertools
import re
from decimal import ROUND_HALF_UP, Context, Decimal
from fractions import Fraction
from typing import Any

_TOKEN = re.compile(r'"[^"]*"|[\\_*].|\[[^\]]*\]|general|am/pm|e[+-]|y+|m+|d+|h+|s+|.', re.I | re.S)
_UNSUPPORTED = re.compile(r"\[[<=>]|[0#?]([eE][+-]|,(?![0#?])|/[1-9])|s\.0")
_DIGITS = ("0", "#", "?")
_MONTHS = "January February March April May June July August September October November December"
_DAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday"
# These built-in formats follow the reader's locale, so the file does not say how they look.
_LOCAL_DATES = {"mm-dd-yy": "yyyy-mm-dd", "m/d/yy h:mm": "yyyy-mm-dd hh:mm"}


def format_cell(value: Any, number_format: str | None) -> str:
    """Return the text that a spreadsheet shows for a value.

    >>> format_cell(0.5, "0%"), format_cell(7, "000"), format_cell(1234.5, '"$"#,##0.00')
    ('50%', '007', '$1,234.50')
    """
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, bool):
        return str(value).upper()
    code = number_format or "General"
    if not isinstance(value, int | float):
        tokens = _parse_sections(code)[0]
        is_plain = tokens == ["General"] or isinstance(value, datetime.timedelta)
        return str(value) if is_plain else _format_datetime(value, tokens)
    # The sections are for positive numbers, negative numbers and zero.
    sections, index = _parse_sections(code), 1 if value < 0 else 2 if value == 0 else 0
    has_section = index < len(sections) and "@" not in sections[index]
    tokens, needs_sign = sections[index if has_section else 0], value < 0 and not has_section
    # A spreadsheet keeps 15 digits.
    text = _format_number(
        abs(Decimal(value if isinstance(value, int) else f"{value:.15g}")), tokens
    )
    return ("-" if needs_sign and re.search("[1-9]", text) else "") + " ".join(text.split())


def parse_cell(text: str, number_format: str) -> object:
    """Return a number, date or boolean that `format_cell` renders as `text`, or None.

    >>> parse_cell("50%", "0%"), parse_cell("007", "000"), parse_cell("007", "General")
    (0.5, 7.0, None)
    """
    from openpyxl.styles.numbers import is_date_format

    candidates: list[object] = [True, False]
    if is_date_format(number_format):
        months = [n for n, name in enumerate(_MONTHS.split(), 1) if name[:3] in text]
        fields = [*months, *map(int, re.findall(r"\d{1,4}", text))]
        for year, month, day in itertools.permutations([*fields, 1, 1, 1][:3]):
            with contextlib.suppress(ValueError, TypeError):
                year += 2000 if year < 30 else 1900 if year < 100 else 0
                candidates.append(datetime.datetime(year, month, day, *fields[3:]))  # type: ignore[arg-type]
    elif match := re.search(r"\d*\.?\d+", text.replace(",", "")):
        number = float(Decimal(match[0]) / 100 ** text.count("%"))
        candidates += [number, -number]
    return next((value for value in candidates if format_cell(value, number_format) == text), None)


@functools.lru_cache(maxsize=256)
def _parse_sections(code: str) -> list[list[str]]:
    sections: list[list[str]] = [[]]
    code = "General" if _UNSUPPORTED.search(code) else _LOCAL_DATES.get(code, code)
    for token in _TOKEN.findall(code):
        if token == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    return sections


def _format_literal(token: str) -> str:
    if token.startswith("[$"):
        return token[2:-1].partition("-")[0]
    return {'"': token[1:-1], "\\": token[1:], "_": " ", "*": "", "[": ""}.get(token[0], token)


def _format_number(value: Decimal, tokens: list[str]) -> str:
    if not any(token in _DIGITS for token in tokens):
        plain = f"{value:f}"
        return "".join(
            plain if t.lower() in ("general", "@") else _format_literal(t) for t in tokens
        )
    value *= 100 ** tokens.count("%")
    if "/" in tokens[1:] and tokens[tokens.index("/") - 1] in _DIGITS:
        return _format_fraction(value, "".join(map(_format_literal, tokens)))
    digit_indices = [index for index, token in enumerate(tokens) if token in _DIGITS] or [0]
    point = tokens.index(".") if "." in tokens[: digit_indices[-1] + 2] else digit_indices[-1] + 1
    whole, decimals = (
        [index for index in digit_indices if index < point],
        [index for index in digit_indices if index > point],
    )
    commas = [
        index for index, token in enumerate(tokens) if token == "," and index > digit_indices[0]
    ]
    rounded = value.quantize(Decimal(10) ** -len(decimals), ROUND_HALF_UP, Context(prec=999))
    left, _, right = f"{rounded:f}".partition(".")
    left = left.lstrip("0").zfill(sum(tokens[index] == "0" for index in whole))
    right = right.rstrip("0").ljust(sum(tokens[index] == "0" for index in decimals), "0")
    if commas:
        left = re.sub(r"(?<=\d)(?=(\d{3})+$)", ",", left)
    parts = [
        "" if index in digit_indices or index in commas else _format_literal(t)
        for index, t in enumerate(tokens)
    ]
    for index, digit in zip(decimals, right, strict=False):
        parts[index] = digit
    for index in whole[:0:-1]:
        left, parts[index] = left[:-1], left[-1:]
    first = whole[0] if whole else point
    return "".join([*parts[:first], left, *parts[first:]])


def _format_fraction(value: Decimal, code: str) -> str:
    def format_match(match: re.Match[str]) -> str:
        nearest = Fraction(value).limit_denominator(10 ** len(match[2]) - 1)
        whole, rest = divmod(nearest, 1) if match[1] else (0, nearest)
        return f"{whole or ''} {rest.numerator}/{rest.denominator}" if rest else str(whole)

    return re.sub(r"([0#?]+ +)?[0#?]+/([0#?]+)", format_match, code, count=1)


def _format_datetime(value: datetime.date | datetime.time, tokens: list[str]) -> str:
    if isinstance(value, datetime.time):
        timestamp = datetime.datetime.combine(datetime.date(1899, 12, 30), value)
    else:
        timestamp = datetime.datetime.fromisoformat(value.isoformat())
    codes = [token.lower() for token in tokens]
    month, day = _MONTHS.split()[timestamp.month - 1], _DAYS.split()[timestamp.weekday()]
    texts = {"yy": f"{timestamp:%y}", "ddd": day[:3], "dddd": day, "mmm": month[:3], "mmmm": month}
    texts["am/pm"] = "AM" if timestamp.hour < 12 else "PM"
    hour = (timestamp.hour % 12 or 12) if "am/pm" in codes else timestamp.hour
    numbers = {
        "y": timestamp.year,
        "m": timestamp.month,
        "d": timestamp.day,
        "h": hour,
        "s": timestamp.second,
    }
    parts, previous = [], ""
    for index, code in enumerate(codes):
        if code in texts or code[0] not in numbers:
            parts.append(texts.get(code) or _format_literal(tokens[index]))
            continue
        following = next((later[0] for later in codes[index + 1 :] if later[0] in numbers), "")
        # "m" is the minute after hours or before seconds, and the month elsewhere.
        is_minute = code[0] == "m" and (previous == "h" or following == "s")
        parts.append(f"{timestamp.minute if is_minute else numbers[code[0]]:0{min(len(code), 2)}}")
        previous = code[0]
    return "".join(parts)
