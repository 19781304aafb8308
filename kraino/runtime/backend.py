"""Backend-specific code: start-up, devices, precision and compilation."""

import contextlib
import ctypes
import functools
import importlib.metadata
import importlib.util
import json
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from kraino.core.errors import KrainoError
from kraino.runtime.arrays import Array, call_with_padded_rows, round_up_to_power_of_two
from kraino.runtime.devices import cpu_has_bfloat16, get_core_count
from kraino.runtime.tensorflow import import_tensorflow

if TYPE_CHECKING:
    import keras

BACKENDS = ("tensorflow", "jax", "torch")


class Gpu(NamedTuple):
    name: str
    has_bfloat16: bool


def get_backend_name() -> str:
    """Return the backend that Keras uses or will use, without importing Keras."""
    if config := getattr(sys.modules.get("keras"), "config", None):
        return config.backend()
    return os.environ.get("KERAS_BACKEND") or _read_configured_backend()


@functools.cache
def _read_configured_backend() -> str:
    path = Path(os.environ.get("KERAS_HOME", "~/.keras"), "keras.json")
    try:
        return json.loads(path.expanduser().read_bytes()).get("backend", "tensorflow")
    except OSError, RuntimeError, ValueError:
        return "tensorflow"


@functools.cache
def start_backend() -> None:
    """Import Keras and its backend, with `get_core_count()` threads and on-demand GPU memory."""
    if (name := get_backend_name()) not in BACKENDS:
        raise KrainoError(f"KERAS_BACKEND must be one of {', '.join(BACKENDS)}, not {name!r}.")
    if not importlib.util.find_spec(name):
        raise KrainoError(
            f"Keras' backend is {name}, which is not installed. Install it, or set KERAS_BACKEND "
            f"to another of {', '.join(BACKENDS)}."
        )
    if get_core_count() != os.process_cpu_count():
        import threadpoolctl

        threadpoolctl.threadpool_limits(min(get_core_count(), os.process_cpu_count() or 1))
        for variable in ("TF_NUM_INTRAOP_THREADS", "PJRT_NPROC", "OMP_NUM_THREADS"):
            os.environ.setdefault(variable, str(get_core_count()))
    if name == "tensorflow":
        tf = import_tensorflow()
        for gpu in tf.config.list_physical_devices("GPU"):
            # TensorFlow raises if the user's program has already used or divided the GPU.
            with contextlib.suppress(RuntimeError, ValueError):
                tf.config.experimental.set_memory_growth(gpu, True)
    elif name == "jax":
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    importlib.import_module("keras")


def list_gpus() -> list[Gpu]:
    """Return the GPUs in use: all that TensorFlow sees, or the first of JAX's or PyTorch's."""
    name = get_backend_name()
    # A LiteRT export runs without Keras.
    if not importlib.util.find_spec("keras") or not importlib.util.find_spec(name):
        return []
    if name == "tensorflow" and name not in sys.modules and not _tensorflow_may_find_gpu():
        return []
    start_backend()
    if name == "jax":
        import jax

        device = jax.local_devices()[0]
        major = str(getattr(device, "compute_capability", "")).partition(".")[0]
        gpu = Gpu(device.device_kind, major.isdecimal() and int(major) >= 8)
        return [] if device.platform == "cpu" else [gpu]
    if name == "torch":
        import keras
        import torch

        device = keras.ops.zeros(()).device
        if device.type != "cuda":
            return [] if device.type == "cpu" else [Gpu(device.type, False)]
        major, _ = torch.cuda.get_device_capability(device)
        return [Gpu(torch.cuda.get_device_name(device), major >= 8)]
    config = import_tensorflow().config
    return [
        Gpu(gpu.get("device_name", "unnamed"), gpu.get("compute_capability", ()) >= (8,))
        for gpu in map(config.experimental.get_device_details, config.get_visible_devices("GPU"))
    ]


def _tensorflow_may_find_gpu() -> bool:
    """Return whether a GPU driver and the libraries that TensorFlow needs for it are present."""
    # Apple's and Intel's GPUs come as plugins, and AMD's as a build of TensorFlow.
    if importlib.util.find_spec("tensorflow-plugins") or _is_installed("tensorflow-rocm"):
        return True
    if _are_gpus_hidden() or not _can_load("libcuda.so.1"):
        return False
    return _is_installed("nvidia-cuda-runtime-cu12") or _can_load("libcudart.so.12")


def _are_gpus_hidden() -> bool:
    return os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")


def _is_installed(distribution: str) -> bool:
    return any(importlib.metadata.distributions(name=distribution))


def _can_load(library: str) -> bool:
    try:
        return bool(ctypes.CDLL(library))
    except OSError:
        return False


def has_native_bfloat16() -> bool:
    """Return whether the hardware computes in bfloat16. Emulated, it is far slower than float32."""
    gpus = list_gpus()
    return all(gpu.has_bfloat16 for gpu in gpus) if gpus else cpu_has_bfloat16()


def describe_devices() -> str:
    """Describe the training devices, such as "the CPU (2 cores)"."""
    if names := [gpu.name for gpu in list_gpus()]:
        count = "the GPU" if len(names) == 1 else f"{len(names)} GPUs"
        return f"{count} ({', '.join(dict.fromkeys(names))})"
    cpu = f"the CPU ({get_core_count()} core{'s' * (get_core_count() > 1)})"
    # Of the packages that the gpu extra brings, this is one that PyTorch does not.
    has_extra = get_backend_name() == "tensorflow" and _is_installed("nvidia-cuda-nvcc-cu12")
    if has_extra and not _are_gpus_hidden():
        return (
            f"{cpu}, since no GPU loads although the gpu extra is installed "
            "(check the driver with nvidia-smi)"
        )
    return cpu


@contextlib.contextmanager
def disable_tf32() -> Iterator[None]:
    """Turn off TF32, in which newer NVIDIA GPUs multiply float32 values with only 10 bits."""
    start_backend()
    with contextlib.ExitStack() as stack:
        if get_backend_name() == "jax":
            import jax

            stack.enter_context(jax.default_matmul_precision("highest"))
        elif get_backend_name() == "torch":
            from torch.backends import cudnn

            # PyTorch's matrix products use no TF32 by default, but cuDNN does.
            stack.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
            cudnn.allow_tf32 = False
        else:
            config = import_tensorflow().config.experimental
            enable = config.enable_tensor_float_32_execution
            stack.callback(enable, config.tensor_float_32_execution_enabled())
            enable(False)
        yield


@contextlib.contextmanager
def use_deterministic_ops() -> Iterator[None]:
    """Make a GPU's operations give the same result on every run. A CPU's are left as they are."""
    start_backend()
    with contextlib.ExitStack() as stack:
        if list_gpus() and get_backend_name() == "torch":
            import torch

            if not torch.are_deterministic_algorithms_enabled():
                torch.use_deterministic_algorithms(True, warn_only=True)
                stack.callback(torch.use_deterministic_algorithms, False)
        elif list_gpus() and get_backend_name() == "tensorflow":
            # tf.config exports only this module's function that turns determinism on permanently.
            from tensorflow.python.framework import config

            if not config.is_op_determinism_enabled():
                config.enable_op_determinism()
                stack.callback(config.disable_op_determinism)
        yield


def seed_dropout(seed: int, epoch: int) -> None:
    """Seed PyTorch's global generator. The other backends keep dropout's state in variables."""
    if get_backend_name() == "torch":
        import torch

        torch.manual_seed(int(np.random.SeedSequence([seed, epoch]).generate_state(1)[0]))


def build_model(build: Callable[[], keras.Model], dtype_policy: str) -> keras.Model:
    """Call `build` under a Keras dtype policy, outside any graph that TensorFlow is tracing."""
    start_backend()
    import keras

    with contextlib.ExitStack() as stack:
        if get_backend_name() == "tensorflow":
            stack.enter_context(import_tensorflow().init_scope())
        stack.callback(keras.config.set_dtype_policy, keras.config.dtype_policy())
        keras.config.set_dtype_policy(dtype_policy)
        return build()


def compiles_per_shape() -> bool:
    """Return whether each new input shape costs a compilation, so that batches need padding."""
    return get_backend_name() == "jax"


def pad_length(array: np.ndarray, minimum: int, axis: int = 1) -> np.ndarray:
    """If `compiles_per_shape()`, pad `axis` with zeros to a power of two of at least `minimum`."""
    if not compiles_per_shape():
        return array
    padding = [(0, 0)] * array.ndim
    padding[axis] = 0, max(minimum, round_up_to_power_of_two(array.shape[axis])) - array.shape[axis]
    return np.pad(array, padding)


def cast_outputs(outputs: Array) -> Array:
    """Cast the bfloat16 tensors among a model's outputs to float32."""
    import keras

    def cast(tensor: Array) -> Array:
        is_bfloat16 = keras.backend.standardize_dtype(tensor.dtype) == "bfloat16"
        return keras.ops.cast(tensor, "float32") if is_bfloat16 else tensor

    return keras.tree.map_structure(cast, outputs)


def compile_inference(model: keras.Model, xla: bool) -> Callable[[Array], Array]:
    """Return a function from NumPy inputs to NumPy outputs that reads the current weights.

    Args:
        xla: Whether TensorFlow compiles with XLA. JAX always does, and PyTorch runs eagerly.
    """
    import keras

    def forward(inputs: Array) -> Array:
        return cast_outputs(model(inputs, training=False))

    def to_numpy(outputs: Array) -> Array:
        return keras.tree.map_structure(keras.ops.convert_to_numpy, outputs)

    if get_backend_name() == "torch":
        import torch

        return torch.no_grad()(lambda inputs: to_numpy(forward(inputs)))
    if get_backend_name() == "tensorflow":
        tf = import_tensorflow()
        specs = keras.tree.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype), model.input)
        traced = tf.function(forward, input_signature=[specs], autograph=False, jit_compile=xla)
        return lambda inputs: tf.nest.map_structure(lambda x: x.numpy(), traced(inputs))
    import jax

    variables = model.variables

    @jax.jit
    def compiled(values: list[Array], inputs: Array) -> Array:
        with keras.StatelessScope(list(zip(variables, values, strict=True))):
            return forward(inputs)

    return functools.partial(
        call_with_padded_rows,
        lambda inputs: to_numpy(compiled([variable.value for variable in variables], inputs)),
    )
