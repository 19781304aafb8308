"""The export as one TensorFlow SavedModel, from image bytes and question strings to answers."""

import logging
import os
import shutil
import warnings
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kraino.core.errors import KrainoError
from kraino.export.check import Sample
from kraino.export.graph import Signature, build_saved_module
from kraino.models.contract import Answerer, Candidate
from kraino.runtime.layers import list_all_layers
from kraino.text.fixed_questions import FixedQuestions


def write(
    answerer: Answerer[Any], directory: Path, versioned: bool, fixed: FixedQuestions | None = None
) -> None:
    """Write the SavedModel, and check it.

    Args:
        answerer: A copy of the model whose networks are not built yet.
        versioned: Also put it in the numbered directory that TensorFlow Serving looks for.
        fixed: The only questions that it may answer, if it was trained on a sheet.
    """
    logging.getLogger("absl").setLevel(logging.ERROR)
    # On the CPU and without cuDNN, whose operations a server may lack.
    with tf.device("CPU"):
        for network in answerer.get_networks():
            for layer in list_all_layers(network.model):
                if isinstance(layer, keras.layers.LSTM | keras.layers.GRU):
                    layer.use_cudnn = False
        try:
            with warnings.catch_warnings(action="ignore"):
                module, signatures = build_saved_module(answerer, fixed)
                tf.saved_model.save(module, str(directory), signatures)
        except tf.errors.OpError as error:
            raise KrainoError(f"Could not write the export: {error.message}") from None
        loaded = tf.saved_model.load(str(directory))
        _verify_signature(answerer, fixed, loaded.signatures["serving_default"])
    if versioned:
        (directory / "1").mkdir()
        _link_or_copy(directory / "saved_model.pb", directory / "1" / "saved_model.pb")
        shutil.copytree(
            directory / "variables", directory / "1" / "variables", copy_function=_link_or_copy
        )


def _link_or_copy(source: str | Path, target: str | Path) -> None:
    """Create a hard link, or a copy on file systems without links, such as exFAT."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


def _verify_signature(
    answerer: Answerer[Any], fixed: FixedQuestions | None, signature: Signature
) -> None:
    specs = signature.structured_input_signature[1]
    sample = Sample.from_answerer(
        answerer, specs["encoding"].shape[1] if "encoding" in specs else None, fixed
    )
    inputs = {
        "question": sample.questions,
        "image": [sample.image],
        "encoding": [sample.image],
        "labels": [[label for label, _ in sample.regions]],
        "boxes": np.array([[box for _, box in sample.regions]], np.float32),
    }
    outputs = signature(**{name: tf.convert_to_tensor(inputs[name]) for name in specs})
    rows = zip(outputs["top_answers"].numpy(), outputs["top_confidences"].numpy(), strict=True)
    sample.check(
        answerer, [[Candidate(a.decode(), p) for a, p in zip(*row, strict=True)] for row in rows]
    )
