"""Copies kraino's modules, unmodified, into an export."""

from pathlib import Path

from kraino.core.files import compute_file_digest, compute_value_digest, write_bytes

_PACKAGE = Path(__file__).parents[1]


def compute_package_digest() -> str:
    """Return a digest of the code that an export would hold."""
    return compute_value_digest(
        {name: compute_file_digest(path) for name, path in _find_modules().items()}
    )


def write_package(directory: Path) -> None:
    """Write a package that is imported by the name of `directory`."""
    for name, path in _find_modules().items():
        write_bytes(directory / name, path.read_bytes())


def _find_modules() -> dict[str, Path]:
    modules = {path.relative_to(_PACKAGE).as_posix(): path for path in _PACKAGE.glob("*/**/*.py")}
    return modules | {"__init__.py": _PACKAGE / "export" / "bootstrap.py"}
