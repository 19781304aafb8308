"""Answer questions about images.

    data = kraino.load_dataset("daquar")
    run = kraino.train(data, model="refined", out="runs/refined")
    run.evaluate(data["test"])
    run.ask("kitchen.jpg", "what is on the stove?").answer

Names load on first use, so that reading data and scoring never wait for TensorFlow.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

from kraino.core.errors import KrainoError
from kraino.core.version import VERSION as __version__

# TensorFlow reads this once, when it is first imported.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

if TYPE_CHECKING:
    from kraino import metrics, models, text
    from kraino.analysis.auditing import audit
    from kraino.analysis.baselines import baselines
    from kraino.analysis.reporting import report
    from kraino.data.dataset import Dataset, Example, Region, Split
    from kraino.data.holdout import hold_out
    from kraino.data.loading import load_dataset, questions_about
    from kraino.data.shapes import draw_scenes, draw_shapes
    from kraino.features.encoded import EncodedImage
    from kraino.features.image_features import image_features
    from kraino.metrics.scores import score
    from kraino.models import register_detector, register_encoder, register_fusion
    from kraino.models.registry import Recipe, register_model
    from kraino.runs.answer import Answer
    from kraino.runs.run import Run, load
    from kraino.runs.training import train
    from kraino.training.preprocessor import Preprocessor

_MODULE_BY_NAME = {
    "Answer": "runs.answer",
    "Dataset": "data.dataset",
    "EncodedImage": "features.encoded",
    "Example": "data.dataset",
    "Preprocessor": "training.preprocessor",
    "Recipe": "models.registry",
    "Region": "data.dataset",
    "Run": "runs.run",
    "Split": "data.dataset",
    "audit": "analysis.auditing",
    "baselines": "analysis.baselines",
    "draw_scenes": "data.shapes",
    "draw_shapes": "data.shapes",
    "hold_out": "data.holdout",
    "image_features": "features.image_features",
    "load": "runs.run",
    "load_dataset": "data.loading",
    "questions_about": "data.loading",
    "register_detector": "models",
    "register_encoder": "models",
    "register_fusion": "models",
    "register_model": "models.registry",
    "report": "analysis.reporting",
    "score": "metrics.scores",
    "train": "runs.training",
}

__all__ = [
    "Answer",
    "Dataset",
    "EncodedImage",
    "Example",
    "KrainoError",
    "Preprocessor",
    "Recipe",
    "Region",
    "Run",
    "Split",
    "__version__",
    "audit",
    "baselines",
    "draw_scenes",
    "draw_shapes",
    "hold_out",
    "image_features",
    "load",
    "load_dataset",
    "metrics",
    "models",
    "questions_about",
    "register_detector",
    "register_encoder",
    "register_fusion",
    "register_model",
    "report",
    "score",
    "text",
    "train",
]


def __getattr__(name: str) -> Any:
    if name in ("metrics", "models", "text"):
        return importlib.import_module(f"kraino.{name}")
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'kraino' has no attribute {name!r}")
    return getattr(importlib.import_module(f"kraino.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
