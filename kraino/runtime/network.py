"""Runs a Keras model on arrays, on any backend or on LiteRT."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from kraino.core.console import log
from kraino.runtime.backend import build_model, cast_outputs, compile_inference, disable_tf32
from kraino.runtime.compilation import can_compile, ensure_compiled_file
from kraino.runtime.litert import CompilationError, CompiledNetwork

if TYPE_CHECKING:
    import keras

# One array, or several by name, as the Keras model takes or returns them.
Arrays = Any


class Network:
    """A Keras model that runs on Keras' backend, or compiled for LiteRT.

    The model is built only when it is first needed. Once it is compiled, LiteRT needs neither
    the model nor a backend.

    Args:
        build: Builds the model, with its weights.
        key: Differs whenever the model's outputs would. A model that is still training has none,
            and cannot be compiled.
        precision: "int8" runs on LiteRT; "float32" and "bfloat16" on the backend.
        xla: Whether TensorFlow compiles the model with XLA, once per input shape.
        name: The network's name in log messages.
    """

    def __init__(
        self,
        build: Callable[[], keras.Model],
        key: str | None = None,
        *,
        precision: str = "float32",
        xla: bool = False,
        name: str = "the network",
    ) -> None:
        if precision not in ("float32", "bfloat16", "int8"):
            raise ValueError(f"Resolve the precision {precision!r} first.")
        self._build, self._xla = build, xla
        self.key, self.precision, self.name = key, precision, name
        self.on_litert = precision == "int8"

    @functools.cached_property
    def model(self) -> keras.Model:
        """The Keras model. An int8 network's is in float32."""
        return build_model(self._build, "bfloat16" if self.precision == "bfloat16" else "float32")

    def use_litert(self) -> None:
        """Run the network on LiteRT from now on, if it has a key and LiteRT can run it."""
        self.on_litert |= can_compile() and self.key is not None

    def use_file(self, path: Path) -> None:
        """Run the network from a copy of the file that `compile` returned."""
        self.on_litert, self._compiled = True, CompiledNetwork(lambda: path)

    def compile(self) -> Path:
        """Return the .tflite file, in int8 or else in float32. It is made once, and cached."""
        if self.key is None:
            raise ValueError(f"Without a key, {self.name} cannot be compiled.")

        def get_model() -> keras.Model:
            # A model that is built only for this is not kept in memory.
            is_built = "model" in vars(self) and self.precision != "bfloat16"
            return self.model if is_built else build_model(self._build, "float32")

        precision = "int8" if self.precision == "int8" else "float32"
        return ensure_compiled_file(get_model, self.key, precision, self.name)

    def prepare(self) -> None:
        """Do ahead of time what the first call would do: download, and compile or build."""
        _ = self.compile() if self.on_litert else self.model

    def __call__(self, inputs: Arrays) -> Arrays:
        """Return NumPy arrays for NumPy inputs, and tensors for tensors, as export tracing needs.

        An input may have fewer rows than the others, such as one image for several questions.
        Each of its rows then serves equally many consecutive rows. On the backend, the model
        itself must repeat the rows.
        """
        first = next(iter(inputs.values())) if isinstance(inputs, Mapping) else inputs
        if not isinstance(first, np.ndarray):
            return cast_outputs(self.model(inputs, training=False))
        # LiteRT takes one row at a time, so it cannot infer the shapes of an empty batch's outputs.
        if self.on_litert and len(first):
            try:
                return self._compiled(inputs)
            except CompilationError as error:
                # A user's own layer may need an operator that LiteRT lacks.
                if self.precision == "int8":
                    raise
                log.info("%s TensorFlow runs it instead.", error)
                self.on_litert = False
        with contextlib.nullcontext() if self.precision == "bfloat16" else disable_tf32():
            return self._inference_function(inputs)

    @functools.cached_property
    def _compiled(self) -> CompiledNetwork:
        return CompiledNetwork(self.compile)

    @functools.cached_property
    def _inference_function(self) -> Callable[[Arrays], Arrays]:
        return compile_inference(self.model, self._xla)
