"""The geometry of the report's line charts."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

WIDTH, HEIGHT = 420, 250
LEFT, RIGHT, TOP, BOTTOM = 48, WIDTH - 14, 12, HEIGHT - 42

Points = Sequence[tuple[float, float]]


class Line(NamedTuple):
    """A series: its points, its colour, and the part of a blended model that it belongs to."""

    points: Points
    colour_index: int
    part: str = ""


@dataclasses.dataclass(frozen=True)
class Chart:
    """Lines and axis ticks in drawing coordinates."""

    x_title: str
    y_title: str
    lines: list[Line]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def make_line_chart(lines: Sequence[Line], x_title: str, y_title: str) -> Chart | None:
    if not lines:
        return None
    xs = _choose_ticks([x for line in lines for x, _ in line.points], min_step=1)
    ys = _choose_ticks([y for line in lines for _, y in line.points], min_step=0.001)

    def scale_x(x: float) -> float:
        return round(LEFT + (x - xs[0]) / (xs[-1] - xs[0]) * (RIGHT - LEFT), 1)

    def scale_y(y: float) -> float:
        return round(BOTTOM - (y - ys[0]) / (ys[-1] - ys[0]) * (BOTTOM - TOP), 1)

    return Chart(
        x_title,
        y_title,
        [
            line._replace(points=[(scale_x(x), scale_y(y)) for x, y in line.points])
            for line in lines
        ],
        [(scale_x(x), f"{x:g}") for x in xs],
        [(scale_y(y), f"{y:g}") for y in ys],
    )


def _choose_ticks(values: list[float], min_step: float) -> list[float]:
    """Choose a few round numbers that span the values."""
    raw_step = max((max(values) - min(values)) / 5, min_step)
    power = 10.0 ** math.floor(math.log10(raw_step))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= raw_step)
    first = math.floor(min(values) / step)
    return [n * step for n in range(first, max(math.ceil(max(values) / step), first + 1) + 1)]
