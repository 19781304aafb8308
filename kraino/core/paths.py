"""The locations of kraino's cache and bundled models."""

import os
from pathlib import Path

PathLike = str | os.PathLike[str]


def get_home_directory() -> Path:
    """Return the directory for downloads and features: `KRAINO_HOME`, else the user cache."""
    import platformdirs

    return Path(os.environ.get("KRAINO_HOME") or platformdirs.user_cache_dir("kraino")).expanduser()


def find_shipped_runs() -> dict[str, Path]:
    """Return the trained models that come with the package, by name."""
    package = Path(__file__).parents[1]
    # An installed package holds `weights/`; a checkout has it beside the package.
    root = package if (package / "weights").is_dir() else package.parent
    return {path.parent.name: path.parent for path in sorted(root.glob("weights/*/manifest.json"))}
