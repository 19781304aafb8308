"""The `__init__.py` of a LiteRT export's copy of kraino.

Inside the copy, `import kraino` resolves to the copy. So one process can hold several exports and
an installed kraino, each of another version.
"""

import builtins
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType


class _Importer(SourceFileLoader):
    """Finds this package's modules, and executes each with `_import` as its `__import__`."""

    @classmethod
    def find_spec(
        cls, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.startswith(f"{__name__}.") else None
        if spec and spec.origin:
            spec.loader = cls(name, spec.origin)
        return spec

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": _import}
        super().exec_module(module)


def _import(name: str, *arguments: object) -> ModuleType:
    package, dot, module = name.partition(".")
    return __import__(__name__ + dot + module if package == "kraino" else name, *arguments)  # type: ignore[arg-type]


if __name__ != "kraino.export.bootstrap":
    sys.meta_path.insert(0, _Importer)
    _import("kraino.export.stand_ins").export.stand_ins.install_overrides()
