"""Serialization of trained networks, arrays and JSON values."""

import hashlib
import importlib
import io
import json
import tempfile
import warnings
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from kraino.core.errors import KrainoError
from kraino.runtime.network import Network

if TYPE_CHECKING:
    import keras

MODEL_FILE = "model.keras"


def encode_json(value: object) -> bytes:
    text = json.dumps(value, ensure_ascii=False, indent=1) + "\n"
    return text.encode(errors="backslashreplace")


def encode_npz(**arrays: Any) -> bytes:
    np.savez_compressed(buffer := io.BytesIO(), **arrays)
    return buffer.getvalue()


def decode_npz(content: bytes) -> dict[str, np.ndarray]:
    with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
        return dict(arrays)


class StoredNetwork(Network):
    """A trained network that can be written as, and read from, a `.keras` file."""

    # The file's content, and a digest of the weights in it once the model has been built.
    _content: bytes | None = None
    _saved_digest: str | None = None

    @classmethod
    def of(cls, model: keras.Model) -> StoredNetwork:
        network = cls(lambda: model)
        network._saved_digest = ""
        return network

    @classmethod
    def read(cls, content: bytes, layers: str | None = None) -> StoredNetwork:
        """Return the network in the `.keras` file `content`, without executing code from it.

        Args:
            layers: The module that defines the family's custom Keras layers.
        """

        def build() -> keras.Model:
            if layers:
                importlib.import_module(layers)
            model = _deserialize_model(content)
            network._saved_digest = _compute_weights_digest(model)
            return model

        network = cls(build, hashlib.sha256(content).hexdigest(), name="the trained network")
        network._content = content
        return network

    def to_bytes(self) -> bytes:
        """Return the `.keras` file, which is byte-identical until the weights change."""
        if self._saved_digest is not None and self._saved_digest != (
            digest := _compute_weights_digest(self.model)
        ):
            self._content, self._saved_digest = _serialize_model(self.model), digest
        assert self._content is not None
        return self._content


def _compute_weights_digest(model: keras.Model) -> str:
    digest = hashlib.sha256()
    for weight in model.get_weights():
        digest.update(weight.tobytes())
    return digest.hexdigest()


def _serialize_model(model: keras.Model) -> bytes:
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings(action="ignore"):
        model.save(path := Path(directory, MODEL_FILE))
        return path.read_bytes()


def _deserialize_model(content: bytes) -> keras.Model:
    import keras

    with tempfile.TemporaryDirectory() as directory:
        (path := Path(directory, MODEL_FILE)).write_bytes(content)
        try:
            return keras.saving.load_model(path, compile=False, safe_mode=True)
        except (KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
            reason = str(error).split("\n")[0][:200]
            raise KrainoError(
                f"Keras cannot load the run's {MODEL_FILE} ({reason}). Copy or train it again."
            ) from None
