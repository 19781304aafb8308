"""Opens the run inside a LiteRT export. It is used only from an export's copy of kraino."""

import argparse
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from kraino.core.errors import KrainoError
from kraino.core.files import read_json
from kraino.export.litert import INDEX
from kraino.features.decoding import ImageLike
from kraino.features.encoded import EncodedImage
from kraino.models.registry import create_family
from kraino.runs import storage
from kraino.runs.answer import Answer
from kraino.runs.exporting import KERAS_FILES, RUN
from kraino.runs.run import Run


class Export:
    """The run in the directory that holds this package, with its networks read from their files."""

    def __init__(self) -> None:
        directory = Path(__file__).resolve().parents[2]
        index, (recipe, record, files) = read_json(directory / INDEX), storage.read(directory / RUN)
        recipe = recipe.replace(
            **{name: directory / path for name, path in index["settings"].items()}
        )
        # The Keras files were omitted, since no network is ever built here.
        omitted = dict.fromkeys(json.loads(files[KERAS_FILES]), b"")
        model_files = {name: content for name, content in files.items() if name != KERAS_FILES}
        answerer = create_family(recipe).load(model_files | omitted)
        for network, name in zip(answerer.get_networks(), index["networks"], strict=True):
            network.use_file(directory / "networks" / name)
        self.run, self._needs_regions = Run(answerer, record), index["needs_regions"]

    def look(
        self, image: ImageLike | EncodedImage, regions: Iterable[Any] | None = None
    ) -> EncodedImage:
        """Encode an image once, for any number of questions.

        Args:
            image: A path, a file's bytes, a Pillow image or a uint8 array.
            regions: For a model that reads objects, pairs of a label and a box (left, top, right,
                bottom) in pixels.
        """
        if self._needs_regions and not isinstance(image, EncodedImage):
            regions = None if regions is None else list(regions)
            if regions is None or any(label is None for label, _ in regions):
                raise KrainoError(
                    "This export finds no objects itself. Give them with their labels: "
                    "ask(look(image, [(label, (left, top, right, bottom)), ...]), question)."
                )
        return self.run.look(image, regions)

    def ask(
        self, image: ImageLike | EncodedImage, question: str | Sequence[str], *, top: int = 5
    ) -> Answer | list[Answer]:
        """Answer a question, or a list of questions, about an image or the result of `look`."""
        return self.run.ask(self.look(image), question, top=top)


def main(export: Export) -> None:
    """Answer the command line's questions, and print a line of JSON for each."""
    parser = argparse.ArgumentParser(description="Answer questions about an image.")
    parser.add_argument("image")
    parser.add_argument("questions", nargs="+", metavar="question")
    arguments = parser.parse_args()
    try:
        replies = export.run.ask(export.look(arguments.image), list(arguments.questions))
    except KrainoError as error:
        parser.exit(2, f"{error}\n")
    for reply in replies:
        print(json.dumps(reply.to_json()))
