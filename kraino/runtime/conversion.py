"""Converts a Keras model to LiteRT's format."""

import re
from collections.abc import Mapping

import keras
import tensorflow as tf

from kraino.runtime.backend import list_gpus
from kraino.runtime.layers import list_all_layers
from kraino.runtime.litert import UNNAMED, CompilationError
from kraino.runtime.tensorflow import suppress_stderr


def convert(model: keras.Model) -> bytes:
    """Return a float32 model of builtin operators that takes one row at a time."""
    if list_gpus() and _list_recurrent_layers(model):
        model = _clone_without_cudnn(model)
    if any(weight.dtype == "float16" for weight in model.weights):
        model = keras.models.clone_model(model, clone_function=_clone_in_float32, recursive=True)
    has_named_inputs = isinstance(model.input, Mapping)
    specs = {
        name: tf.TensorSpec((1, *tensor.shape[1:]), tensor.dtype, name)
        for name, tensor in (model.input if has_named_inputs else {UNNAMED: model.input}).items()
    }

    def forward(inputs: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        outputs = model(inputs if has_named_inputs else inputs[UNNAMED], training=False)
        return dict(outputs) if isinstance(outputs, Mapping) else {UNNAMED: outputs}

    function = tf.function(forward, autograph=False).get_concrete_function(specs)
    trackable = tf.Module()
    trackable.captured = list(function.variables)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function], trackable)
    # Adding it would copy all the weights once more.
    converter.exclude_conversion_metadata = True
    with suppress_stderr():
        try:
            return converter.convert()
        # TensorFlow does not export the converter's error class.
        except Exception as error:
            missing = sorted(set(re.findall(r"'(tf\.\w+)' op is neither", str(error))))
            reason = f"it lacks {', '.join(missing)}" if missing else str(error)[:200]
    raise CompilationError(f"{model.name} cannot be compiled for LiteRT: {reason}.")


def _list_recurrent_layers(model: keras.Model) -> list[keras.Layer]:
    recurrent_types = keras.layers.LSTM | keras.layers.GRU
    return [layer for layer in list_all_layers(model) if isinstance(layer, recurrent_types)]


def _clone_without_cudnn(model: keras.Model) -> keras.Model:
    """Return a copy of the model that uses no cuDNN operation, which LiteRT lacks."""
    copy = keras.models.clone_model(model)
    copy.set_weights(model.get_weights())
    for layer in _list_recurrent_layers(copy):
        layer.use_cudnn = False
    return copy


def _clone_in_float32(layer: keras.Layer) -> keras.Layer:
    """Return a float32 copy of a float16 embedding, which the converter has no operator for."""
    if not isinstance(layer, keras.layers.Embedding) or layer.variable_dtype != "float16":
        return layer
    copy = type(layer).from_config(layer.get_config() | {"dtype": "float32"})
    copy.build()
    copy.set_weights(layer.get_weights())
    return copy
