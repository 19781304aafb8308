"""Maps `weights/` into the package; all other metadata is in pyproject.toml."""

from setuptools import find_packages, setup

setup(
    packages=[*find_packages(include=["kraino", "kraino.*"]), "kraino.weights"],
    package_dir={"kraino": "kraino", "kraino.weights": "weights"},
    package_data={
        "kraino": ["py.typed"],
        "kraino.analysis": ["templates/*"],
        "kraino.app.server": ["templates/*"],
        "kraino.backbones": ["*.npz"],
        "kraino.metrics": ["wordnet-nouns.json.xz", "WORDNET-LICENSE"],
        "kraino.weights": ["*/*"],
    },
    include_package_data=False,
)
