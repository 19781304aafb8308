"""How every benchmark takes its times."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def median_seconds(work: Callable[[], object], repeats: int) -> float:
    """The median of some runs, after one that warms up."""
    work()
    return statistics.median(seconds(work) for _ in range(repeats))


def command(*arguments: object) -> tuple[float, float]:
    """The seconds and the peak gigabytes of one kraino command, on Linux."""
    line = [sys.executable, "-m", "kraino", *map(str, arguments)]
    started = time.perf_counter()
    with subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        notes = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(notes.decode())
    return time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e9


def shown(time: float) -> str:
    return f"{time:.3g} s" if time >= 1 else f"{1000 * time:.3g} ms"
