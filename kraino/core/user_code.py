"""Error messages and change detection for Python code that the user supplies."""

import contextlib
import inspect
import sys
import traceback
import types
from collections.abc import Iterator, Mapping
from pathlib import Path

from kraino.core.errors import KrainoError
from kraino.core.files import compute_value_digest

# Each list or dict with its items when it was first hashed, so a log that grows changes no digest.
_snapshots: dict[int, tuple[object, tuple[object, ...]]] = {}


@contextlib.contextmanager
def convert_exceptions(file_name: str, context: str) -> Iterator[None]:
    """Re-raise any exception as a `KrainoError` with the innermost line of `file_name`."""
    try:
        yield
    except Exception as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == file_name]
        location = f"{file_name}, line {frames[-1].lineno}" if frames else file_name
        raise KrainoError(f"{context} ({location}): {type(error).__name__}: {error}") from error


def compute_code_digest(function: types.FunctionType) -> str:
    """Hash a function's bytecode, and the functions, classes and constants that it refers to.

    References are followed within its module, and into the modules in the same directory.
    Comments, line numbers and unrelated definitions do not change the digest.
    """
    directory, visited = Path(inspect.getfile(inspect.unwrap(function))).resolve().parent, set()

    def describe_value(value: object, namespace: Mapping[str, object]) -> object:
        if isinstance(value, int | float | str | bytes | None):
            return repr(value)
        if isinstance(value, list | dict):
            items = tuple(value.items() if isinstance(value, dict) else value)
            value = _snapshots.setdefault(id(value), (value, items))[1]
        if isinstance(value, types.CodeType):
            names = value.co_names
            value = (value.co_code, *value.co_consts, *names, *map(namespace.get, names))
        if isinstance(value, tuple):
            return [describe_value(item, namespace) for item in value]
        module = getattr(value, "__module__", getattr(value, "__name__", ""))
        path = Path(getattr(sys.modules.get(module), "__file__", None) or "/")
        if id(value) in visited or (module != function.__module__ and path.parent != directory):
            return None
        visited.add(id(value))
        if callable(value) and inspect.isfunction(value := inspect.unwrap(value)):
            closure = inspect.getclosurevars(value).nonlocals
            definition = (value.__code__, value.__defaults__, value.__kwdefaults__)
            return describe_value((*definition, *closure.values()), value.__globals__)
        attributes = getattr(value, "__dict__", {}).items()
        members = [member for name, member in attributes if callable(member) or name[:2] != "__"]
        return describe_value((*members, *getattr(value, "__bases__", ())), {})

    return compute_value_digest(describe_value(function, {}))
