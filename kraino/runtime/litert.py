"""Runs a compiled network on LiteRT, a row at a time. Nothing here imports TensorFlow."""

import collections
import contextlib
import functools
import importlib.util
import locale
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from kraino.core.errors import KrainoError
from kraino.runtime.devices import get_core_count
from kraino.runtime.tensorflow import suppress_stderr

# The name, in a compiled file, of a model's only input or output.
UNNAMED = "array"
# Each interpreter holds its own copy of the weights, so further cores become its threads.
MAX_INTERPRETERS = 4

type Arrays = np.ndarray | Mapping[str, np.ndarray]
# A signature runner, and the dtype of each of its inputs.
type Runner = tuple[Callable[..., dict[str, np.ndarray]], dict[str, type]]


class CompilationError(KrainoError):
    """A network could not be compiled, or its file could not be stored."""


@functools.cache
def is_litert_installed() -> bool:
    return importlib.util.find_spec("ai_edge_litert") is not None


class CompiledNetwork:
    """A .tflite file that any number of threads can call.

    Rows go through one by one, so a row's output never depends on its batch. A single row gets all
    the cores. Several rows are distributed among interpreters, which run independently.

    Args:
        file: Returns the file's path. It is called again if the file has been deleted meanwhile.
    """

    def __init__(self, file: Callable[[], Path]) -> None:
        self._file, self._path, self._lock = file, file(), threading.Lock()
        # The interpreters that are not in use, by their number of threads.
        self._idle: dict[int, list[Runner]] = collections.defaultdict(list)
        # LiteRT passes a path as UTF-8 to C calls that expect the locale's encoding, such as a
        # Windows code page. If the two differ, the file is read here instead of memory-mapped.
        name = os.fspath(self._path)
        can_open = name.encode(errors="replace") == name.encode(locale.getencoding(), "ignore")
        self._content = None if can_open else self._path.read_bytes()

    def __call__(self, inputs: Arrays) -> Arrays:
        arrays = inputs if isinstance(inputs, Mapping) else {UNNAMED: inputs}
        count = max(map(len, arrays.values()))
        if any(not len(array) or count % len(array) for array in arrays.values()):
            sizes = {name: len(array) for name, array in arrays.items()}
            raise ValueError(f"Each input's number of rows must divide the largest: {sizes}")
        workers = min(get_core_count(), MAX_INTERPRETERS) if count > 1 else 1

        def run(row: int) -> dict[str, np.ndarray]:
            with self._acquire_runner(get_core_count() // workers) as (runner, dtypes):
                row_inputs = {
                    name: arrays[name][row * len(arrays[name]) // count] for name in dtypes
                }
                return runner(
                    **{name: np.asarray(x, dtypes[name])[None] for name, x in row_inputs.items()}
                )

        if count == 1:
            outputs = run(0)
        else:
            with ThreadPoolExecutor(workers) as pool:
                rows = list(pool.map(run, range(count)))
            outputs = {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}
        return outputs.get(UNNAMED, outputs)

    @contextlib.contextmanager
    def _acquire_runner(self, threads: int) -> Iterator[Runner]:
        with self._lock:
            idle = self._idle[threads]
            if not idle and not self._path.exists():
                self._path = self._file()
            runner = idle.pop() if idle else _open_runner(self._content or self._path, threads)
        yield runner
        idle.append(runner)


_first_open = threading.Lock()


def _open_runner(file: Path | bytes, threads: int) -> Runner:
    """Return a callable that runs the file, and the type of each of its inputs."""
    from ai_edge_litert.interpreter import Interpreter

    source = {"model_content": file} if isinstance(file, bytes) else {"model_path": file}
    interpreter = Interpreter(**source, num_threads=threads)
    # LiteRT logs its CPU kernels once per process, directly to file descriptor 2.
    if _first_open.acquire(blocking=False):
        with suppress_stderr(), contextlib.suppress(RuntimeError):
            interpreter.allocate_tensors()
    runner = interpreter.get_signature_runner()
    return runner, {name: details["dtype"] for name, details in runner.get_input_details().items()}
