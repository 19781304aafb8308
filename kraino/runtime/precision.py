"""Chooses the precision that suits the hardware."""

from kraino.core.errors import KrainoError, make_unknown_name_error
from kraino.runtime.backend import get_backend_name, has_native_bfloat16, list_gpus
from kraino.runtime.litert import is_litert_installed

PRECISIONS = ("auto", "float", "float32", "bfloat16", "int8")

# Part of the keys of int8 files and features: change it whenever quantization.py's results would.
INT8_RECIPE = "weights by channel, activations by token, Hadamard blocks of 16"


def resolve_precision(precision: str, *, int8: bool = True) -> str:
    """Return a frozen network's compute dtype: "int8", "bfloat16" or "float32".

    Args:
        precision: "auto" is int8 on a CPU with LiteRT and the TensorFlow backend, and else
            "float". "float" is bfloat16 where the hardware has it, and else float32. The other
            values are returned unchanged.
        int8: Whether the network keeps its accuracy in int8. If not, "int8" means "float".
    """
    if precision not in PRECISIONS:
        raise make_unknown_name_error("precision", precision, PRECISIONS)
    if precision == "int8" and int8:
        if not is_litert_installed():
            raise KrainoError(
                "precision=int8 needs the package ai-edge-litert, which is not installed. "
                "Install it, or use --set precision=float."
            )
        return precision
    can_convert = is_litert_installed() and get_backend_name() == "tensorflow"
    if precision == "auto" and int8 and can_convert and not list_gpus():
        return "int8"
    return resolve_training_precision(precision)


def resolve_training_precision(precision: str) -> str:
    """Return the compute dtype on Keras' backend: "bfloat16" or "float32"."""
    if precision in ("float32", "bfloat16"):
        return precision
    return "bfloat16" if has_native_bfloat16() else "float32"


def get_precision_key(precision: str) -> str:
    """Return a resolved precision's part of a cache key."""
    return f"int8: {INT8_RECIPE}" if precision == "int8" else precision
