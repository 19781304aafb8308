"""One directory per model family, behind `contract`. Each builder returns a plain Keras model.

The names are imported lazily, so that inference does not wait for Keras to import.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kraino.models.fda.network import build_fda
    from kraino.models.fda.regions import register_detector
    from kraino.models.grounded.embeddings import TextEmbeddings
    from kraino.models.grounded.network import build_grounded
    from kraino.models.neurons.encoders import register_encoder
    from kraino.models.neurons.fusion import register_fusion
    from kraino.models.neurons.original import build_original
    from kraino.models.neurons.refined import build_refined

_MODULES = {
    "TextEmbeddings": "grounded.embeddings",
    "build_fda": "fda.network",
    "build_grounded": "grounded.network",
    "build_original": "neurons.original",
    "build_refined": "neurons.refined",
    "register_detector": "fda.regions",
    "register_encoder": "neurons.encoders",
    "register_fusion": "neurons.fusion",
}

__all__ = [
    "TextEmbeddings",
    "build_fda",
    "build_grounded",
    "build_original",
    "build_refined",
    "register_detector",
    "register_encoder",
    "register_fusion",
]


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'kraino.models' has no attribute {name!r}")
    return getattr(importlib.import_module(f"kraino.models.{_MODULES[name]}"), name)
