"""The cache of networks that were compiled for LiteRT.

A file is written under a temporary name and renamed, so a crash leaves no partial file. It ends
in a checksum, which LiteRT ignores.
"""

import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from kraino.core.console import log, make_progress_bar
from kraino.core.files import compute_value_digest, write_bytes
from kraino.core.paths import get_home_directory
from kraino.runtime.backend import get_backend_name
from kraino.runtime.litert import CompilationError, is_litert_installed
from kraino.runtime.precision import get_precision_key
from kraino.runtime.tensorflow import start_tensorflow

if TYPE_CHECKING:
    import keras

FORMAT_VERSION = 1


def can_compile() -> bool:
    """Return whether networks can be converted for LiteRT, which needs the TensorFlow backend."""
    return is_litert_installed() and get_backend_name() == "tensorflow"


def ensure_compiled_file(
    model: Callable[[], keras.Model], key: str, precision: str, name: str
) -> Path:
    """Return the network's .tflite file. Call `model` only if that is missing or corrupt."""
    digest = compute_value_digest([FORMAT_VERSION, key, get_precision_key(precision)])
    label = re.sub(r"\W+", "-", name)[:40]
    path = get_home_directory() / "compiled" / f"{label}-{precision}-{digest[:16]}.tflite"
    if _verify_checksum(path):
        return path
    start_tensorflow(f"Compiling {name} for LiteRT")
    import filelock

    try:
        # The lock only saves work: a second process waits, and then finds the file.
        with filelock.FileLock(path.with_suffix(".lock")):
            if not _verify_checksum(path):
                log.info("Compiling %s, once for all later uses", name)
                write_bytes(path, memoryview(_append_checksum(_compile(model, precision))))
    except OSError as error:
        raise CompilationError(
            f"Cannot compile {name} into {path.parent}: {error}. Set KRAINO_HOME to a writable "
            "directory, or use --set precision=float."
        ) from None
    return path


def _compile(model: Callable[[], keras.Model], precision: str) -> bytes | bytearray:
    with make_progress_bar("Compiling", total=3, unit=" steps") as bar:
        built = model()
        bar.update()
        from kraino.runtime.conversion import convert
        from kraino.runtime.quantization import quantize

        content = convert(built)
        bar.update()
        return quantize(content) if precision == "int8" else content


def _append_checksum(content: bytes | bytearray) -> bytearray:
    padded = bytearray(content) + bytes(-len(content) % 8)
    padded += _compute_checksum(np.frombuffer(padded, "<u8")).to_bytes(8, "little")
    return padded


def _compute_checksum(words: np.ndarray) -> int:
    """Return a plain sum: every start checks hundreds of megabytes, so a hash is too slow."""
    return (int(words.sum()) + len(words) + 1) % 2**64


def _verify_checksum(path: Path) -> bool:
    try:
        words = np.memmap(path, "<u8", "r")
    # NumPy rejects a file that is empty, or that ends within a word.
    except OSError, ValueError:
        return False
    return _compute_checksum(words[:-1]) == int(words[-1])
