"""The export as a directory of LiteRT files, with the code that runs them and no TensorFlow."""

import importlib.metadata
import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

from kraino.backbones.downloads import record_used_files
from kraino.core.errors import KrainoError
from kraino.core.files import compute_file_digest, write_bytes, write_json
from kraino.export import stand_ins
from kraino.export.check import Sample
from kraino.export.vendoring import write_package
from kraino.models.contract import Answerer, Candidate
from kraino.text.fixed_questions import FixedQuestions

INDEX = "export.json"

# The pretrained network's files that inference reads. The others only identify it.
_RUNTIME_FILES = ("config.json", "keras-hub.json", "vocab.txt")
_IDENTIFYING_SUFFIXES = (".h5", ".json", ".model", ".safetensors")

_ENTRY_MODULE = '''"""Answers questions about an image. See README.md."""

from {package}.core.errors import KrainoError
from {package}.runs.exported import Export, main

__all__ = ["KrainoError", "ask", "look"]

_export = Export()
ask, look = _export.ask, _export.look

if __name__ == "__main__":
    main(_export)
'''

# Runs in a new process, in which these packages cannot be imported. It records the imports of the
# export's own modules, which become its requirements.
_CHECK_SCRIPT = """
import builtins, json, sys
blocked = ["kraino", "tensorflow", "keras", "h5py", "huggingface_hub", "pi_heif"]
sys.modules.update(dict.fromkeys(blocked))
imported, original_import = set(), builtins.__import__

def record_import(name, globals=None, *arguments, **options):
    module = original_import(name, globals, *arguments, **options)
    if (globals or {}).get("__name__", "").startswith("kraino_"):
        imported.add(name.partition(".")[0])
    return module

builtins.__import__ = record_import
directory, image, regions, questions, choices = json.load(sys.stdin)
sys.path.insert(0, directory)
import answer
answerer = answer._export.run.answerer
inputs = answerer.encode_questions(answer.look(image, regions), questions)
print(json.dumps([answerer.rank(inputs, choices, 5), list(imported)]))
"""


def write[Inputs](
    load: Callable[[], Answerer[Inputs]],
    directory: Path,
    package: str,
    fixed: FixedQuestions | None,
) -> bool:
    """Add the networks, the code and the pretrained files to a run directory, and check it.

    Args:
        load: Returns a new copy of the run's model.
        package: The name of the export's copy of kraino.

    Returns:
        Whether the export must be given each image's regions.
    """
    networks = [network.compile() for network in load().get_networks()]
    # The networks are compiled now, so this copy requests only the files that inference needs.
    with record_used_files() as pretrained:
        answerer = load()
        for network in answerer.get_networks():
            network.use_litert()
        sample = Sample.from_answerer(answerer, fixed=fixed)
        image = answerer.encode_image(sample.image, sample.regions)
        answerer.rank(answerer.encode_questions(image, sample.questions[:1]), sample.choices[:1], 1)

    (directory / "networks").mkdir()
    for path in set(networks):
        shutil.copyfile(path, directory / "networks" / path.name)
    for name, path in pretrained.items():
        _write_pretrained(path, directory / stand_ins.HOME / name)
    index = {
        "networks": [path.name for path in networks],
        "settings": _write_named_files(answerer, directory),
        "needs_regions": bool(image.regions),
    }
    write_json(directory / INDEX, index)
    write_package(directory / package)
    write_bytes(directory / "answer.py", _ENTRY_MODULE.format(package=package).encode())

    ranked, modules = _answer_in_subprocess(directory, sample)
    sample.check(answerer, [[Candidate(*pair) for pair in row] for row in ranked])
    write_bytes(directory / "requirements.txt", _format_requirements(modules).encode())
    return bool(image.regions)


def _write_named_files[Inputs](answerer: Answerer[Inputs], directory: Path) -> dict[str, str]:
    """Write stand-ins for the weights that settings name, and return each setting's new path."""
    recipe, paths = answerer.recipe, {}
    for setting, path in recipe.files().items():
        # A file that cannot change after training, such as word vectors, is not read again.
        if recipe.may_change(setting):
            paths[setting] = f"{stand_ins.HOME}/{setting}"
            if path.is_file():
                _write_pretrained(path, directory / paths[setting])
                continue
            for file in path.iterdir():
                if file.suffix in _IDENTIFYING_SUFFIXES or file.name in _RUNTIME_FILES:
                    _write_pretrained(file, directory / paths[setting] / file.name)
    return paths


def _write_pretrained(path: Path, target: Path) -> None:
    is_runtime_file = path.name in _RUNTIME_FILES
    write_bytes(
        target,
        path.read_bytes()
        if is_runtime_file
        else stand_ins.MARK + compute_file_digest(path).encode(),
    )


def _answer_in_subprocess(
    directory: Path, sample: Sample
) -> tuple[list[list[tuple[str, float]]], list[str]]:
    """Return the export's answers from a subprocess, and the modules that it imported."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        (image := Path(temporary_directory, "sample.jpg")).write_bytes(sample.image)
        arguments = [str(directory), str(image), sample.regions, sample.questions, sample.choices]
        result = subprocess.run(
            [sys.executable, "-B", "-c", _CHECK_SCRIPT],
            input=json.dumps(arguments).encode(),
            capture_output=True,
            cwd=temporary_directory,
            check=False,
        )
    if result.returncode:
        reason = result.stderr.decode(errors="replace").strip().split("\n")[-1]
        raise KrainoError(
            f"The export was discarded, since this run cannot answer without kraino and "
            f"TensorFlow ({reason}). Use --format savedmodel."
        )
    return json.loads(result.stdout)


def _format_requirements(modules: Iterable[str]) -> str:
    distributions = importlib.metadata.packages_distributions()
    names = sorted(distributions[module][0] for module in modules if module in distributions)
    releases = (importlib.metadata.version(name).split(".") for name in names)
    return "".join(
        f"{name}>={'.'.join(release[:2])}\n" for name, release in zip(names, releases, strict=True)
    )
