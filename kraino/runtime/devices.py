"""The CPU: the number of cores that this process may use, and bfloat16 support."""

import contextlib
import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path

from kraino.core.errors import KrainoError

_CGROUP_ROOT, _PROCESS_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def get_core_count() -> int:
    """Return `KRAINO_THREADS`, or else the cores that the affinity and cgroup quotas allow."""
    if not (value := os.environ.get("KRAINO_THREADS", "").strip()):
        return min([os.process_cpu_count() or 1, *_read_cpu_quotas()])
    if not value.isdecimal() or int(value) < 1:
        raise KrainoError(f"KRAINO_THREADS must be a positive integer, not {value!r}.")
    return int(value)


@functools.cache
def _read_cpu_quotas() -> list[int]:
    """Return the quota of each cgroup that limits this process, rounded up to whole cores."""
    quotas = []
    for paths in _list_quota_files():
        # An unlimited cgroup has the quota "max" in version 2, and -1 in version 1.
        with contextlib.suppress(OSError, ValueError):
            quota, period = (int(word) for path in paths for word in path.read_bytes().split())
            quotas += [math.ceil(quota / period)] * (quota > 0)
    return quotas


def _list_quota_files() -> Iterator[list[Path]]:
    yield [_CGROUP_ROOT / "cpu" / f"cpu.cfs_{name}_us" for name in ("quota", "period")]
    with contextlib.suppress(OSError):
        cgroup = Path(os.fsdecode(_PROCESS_CGROUPS.read_bytes()).partition("0::/")[2].strip())
        yield from ([_CGROUP_ROOT / level / "cpu.max"] for level in (cgroup, *cgroup.parents))


@functools.cache
def cpu_has_bfloat16() -> bool:
    path = Path("/proc/cpuinfo")
    return path.exists() and "avx512_bf16" in path.read_text(encoding="utf-8")
