"""Calls a registered builder, and validates the Keras model that it returns."""

import contextlib
import dataclasses
import inspect
import re
import types
from typing import TYPE_CHECKING

import numpy as np

from kraino.core.user_code import convert_exceptions
from kraino.models.custom.settings import CustomRecipe
from kraino.runtime.network import Network

if TYPE_CHECKING:
    import keras

BUILDERS: dict[str, types.FunctionType] = {}

# Matches a function, or a class from outside Keras, in a model's JSON config.
_USER_CODE = re.compile(r'"class_name": "(function|__lambda__)"|"module": "(?!keras(_hub)?[."])')
_SAMPLE_LENGTH = 16


@dataclasses.dataclass
class ModelSpec:
    """A builder's positional arguments, and the properties that `validate` detects in its model.

    Attributes:
        question_length: The length that every question is padded or truncated to. None if the
            model masks padding.
        needs_builder: Whether Keras cannot rebuild the model from its config alone.
    """

    vocabulary_size: int
    answer_count: int
    image_shape: tuple[int, ...] | None
    question_length: int | None = None
    needs_builder: bool = False

    def build_model(self, recipe: CustomRecipe) -> keras.Model:
        """Return the builder's model, wrapped if its inputs are not a dict with int32 word ids."""
        import keras

        builder, shape = BUILDERS[recipe.model_name], self.image_shape and tuple(self.image_shape)
        names = [name for name in get_keyword_parameters(builder) if name in vars(recipe)]
        with _convert_builder_exceptions(recipe):
            arguments = {name: getattr(recipe, name) for name in names}
            model = builder(self.vocabulary_size, self.answer_count, shape, **arguments)
            if not isinstance(model, keras.Model):
                raise TypeError(f"The builder must return a keras.Model, not {model!r}.")
            inputs = getattr(model, "input", None)
            if isinstance(inputs, dict) and inputs["question"].dtype == "int32":
                return model
            if type(model).get_config is keras.Model.get_config:
                # Keras cannot save a subclassed model without a config. Loading never reads it.
                model.get_config = dict
            inputs = {"question": keras.Input((None,), dtype="int32", name="question")}
            inputs |= {"image": keras.Input(shape, name="image")} if shape else {}
            return keras.Model(inputs, model(inputs))

    def validate(self, recipe: CustomRecipe, longest_question: int) -> None:
        """Set the detected attributes. Raise `KrainoError` if the model cannot train or save."""
        network = Network(lambda: self.build_model(recipe))
        model, batch = network.model, self.make_sample_batch()
        with _convert_builder_exceptions(recipe):
            if model.input.keys() != batch.keys():
                raise ValueError(f"With image={recipe.image} the inputs must be {list(batch)}.")
            self.question_length = model.input["question"].shape[1]
            # Zero-initialized weights could hide a dependence on padding.
            rng = np.random.default_rng(0)
            for weight in model.trainable_weights:
                weight.assign_add(rng.normal(0, 0.05, weight.shape).astype(weight.dtype))
            logits = network(batch := self.make_sample_batch())
            if np.shape(logits) != (1, self.answer_count):
                raise ValueError(f"The output must have the shape (batch, {self.answer_count}).")
            if logits.min() >= 0 and np.isclose(logits.sum(), 1):
                raise ValueError("The output must be logits. Remove the final softmax.")
            if self.question_length is None:
                padded = network(batch | {"question": np.pad(batch["question"], ((0, 0), (0, 8)))})
                if abs(padded - logits).max() > 1e-4 * np.ptp(logits):
                    self.question_length = longest_question
            config = model.to_json()
        self.needs_builder = bool(_USER_CODE.search(config)) or not _can_deserialize(config)

    def make_sample_batch(self) -> dict[str, np.ndarray]:
        """Return one deterministic synthetic question and image."""
        ids = np.arange(self.question_length or _SAMPLE_LENGTH) % (self.vocabulary_size - 1) + 1
        batch: dict[str, np.ndarray] = {"question": ids[None].astype(np.int32)}
        if self.image_shape:
            batch["image"] = np.random.RandomState(0).rand(1, *self.image_shape).astype(np.float32)
        return batch


def get_keyword_parameters(builder: types.FunctionType) -> dict[str, inspect.Parameter]:
    """Return the parameters after the first three that have a default value."""
    parameters = list(inspect.signature(builder).parameters.values())[3:]
    return {p.name: p for p in parameters if p.default is not p.empty}


def _convert_builder_exceptions(recipe: CustomRecipe) -> contextlib.AbstractContextManager[None]:
    file_name = inspect.unwrap(BUILDERS[recipe.model_name]).__code__.co_filename
    return convert_exceptions(file_name, f"Cannot build the model {recipe.model_name!r}")


def _can_deserialize(config: str) -> bool:
    import keras

    with contextlib.suppress(Exception):
        return keras.models.model_from_json(config) is not None
    return False
