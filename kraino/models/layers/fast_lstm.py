"""Replaces a model's LSTMs, for training, by equivalents that are faster on the current device."""

import keras
from keras import ops

from kraino.models.contract import Tensor
from kraino.runtime.backend import get_backend_name, list_gpus
from kraino.runtime.precision import resolve_training_precision


def replace_with_fast_lstm(model: keras.Model, precision: str) -> keras.Model:
    """Return a model over the same weights, with faster LSTMs where only last states are used.

    Args:
        precision: The recipe's setting.
    """
    is_tensorflow = get_backend_name() == "tensorflow"
    has_lstm = any(type(layer) is keras.layers.LSTM for layer in model.layers)
    # TensorFlow dispatches a masked LSTM to cuDNN automatically, and the other backends never do.
    if not has_lstm or is_tensorflow == bool(list_gpus()):
        return model

    def call(layer: keras.Layer, *args: Tensor, **kwargs: Tensor) -> Tensor:
        if type(layer) is not keras.layers.LSTM or layer.return_sequences:
            return layer(*args, **kwargs)
        if not is_tensorflow:
            return UnmaskedLSTM(layer)(args[0], kwargs["mask"])
        from kraino.models.layers.prefix_lstm import PrefixLSTMOverSteps, PrefixLSTMOverWords

        embedding, dropout = model.get_layer("word_embedding"), model.get_layer("word_dropout")
        dtype = resolve_training_precision(precision)
        if keras.tree.flatten(layer.input)[0] is dropout.output:
            return PrefixLSTMOverWords(layer, dtype, [embedding, dropout])(model.input["question"])
        return PrefixLSTMOverSteps(layer, dtype)(args[0], kwargs["mask"])

    return keras.models.clone_model(
        model, input_tensors=model.input, clone_function=lambda layer: layer, call_function=call
    )


class UnmaskedLSTM(keras.Layer):
    """Runs `lstm` over the padding too, and returns its state after each row's last real step."""

    def __init__(self, lstm: keras.layers.LSTM) -> None:
        super().__init__(dtype=lstm.dtype_policy)
        self.lstm = keras.layers.LSTM(lstm.units, return_sequences=True, dtype=lstm.dtype_policy)
        self.lstm.cell = lstm.cell
        self.lstm.built = self.built = True

    def compute_output_spec(self, steps: Tensor, is_valid_step: Tensor) -> keras.KerasTensor:
        return keras.KerasTensor((None, self.lstm.units), self.compute_dtype)

    def compute_mask(self, *_: Tensor) -> None:
        return None

    def call(self, steps: Tensor, is_valid_step: Tensor) -> Tensor:
        last_index = ops.sum(ops.cast(is_valid_step, "int32"), axis=1) - 1
        return ops.take_along_axis(self.lstm.call(steps), last_index[:, None, None], axis=1)[:, 0]
