"""Imports TensorFlow without its log lines, and only where it is needed."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Iterator
from types import ModuleType

from kraino.core.errors import KrainoError


def import_tensorflow(feature: str = "This operation") -> ModuleType:
    """Return the `tensorflow` module, under any Keras backend.

    Args:
        feature: What needs TensorFlow, as the subject of the error message.
    """
    is_first = "tensorflow" not in sys.modules
    try:
        with suppress_stderr() if is_first else contextlib.nullcontext():
            import tensorflow as tf

            tf.config.list_physical_devices()
    except ImportError as error:
        raise KrainoError(f"{feature} needs TensorFlow, which fails to import: {error}") from None
    tf.get_logger().setLevel("ERROR")
    return tf


def start_tensorflow(feature: str = "This operation") -> None:
    """Start the backend for code that traces Keras models with TensorFlow."""
    from kraino.runtime.backend import get_backend_name, start_backend

    if (name := get_backend_name()) != "tensorflow":
        raise KrainoError(
            f"{feature} needs Keras' TensorFlow backend, not {name}: set KERAS_BACKEND=tensorflow. "
            "A run loads under any backend."
        )
    start_backend()


@contextlib.contextmanager
def suppress_stderr() -> Iterator[None]:
    """Suppress output to file descriptor 2, such as C++ logs, unless the block raises."""
    original = os.dup(2)
    with tempfile.TemporaryFile() as captured:
        os.dup2(captured.fileno(), 2)
        try:
            yield
        except Exception:
            captured.seek(0)
            os.write(original, captured.read())
            raise
        finally:
            os.dup2(original, 2)
            os.close(original)
