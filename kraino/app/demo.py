"""`kraino demo`: the whole pipeline, from images to answers, without a download."""

from pathlib import Path
from typing import Any

import kraino
from kraino.core.console import log
from kraino.core.paths import get_home_directory

SETTINGS: dict[str, Any] = {
    "embedding_size": 32,
    "hidden_size": 96,
    "learning_rate": 0.01,
    "dropout": 0.1,
    "refit": False,
}


def run_demo(out: Path | None) -> dict[str, Any]:
    directory = get_home_directory() / "demo"
    log.info("Drawing coloured shapes in %s", directory)
    data = kraino.draw_shapes(directory)
    run = kraino.train(data, "refined", backbone="tiny", out=out, epochs=20, **SETTINGS)
    log.info("Training the same model without the image, to compare")
    blind_run = kraino.train(data, "question-only", epochs=5, **SETTINGS)

    first_example = data["test"][0]
    questions = [example.question for example in data["test"] if example.path == first_example.path]
    return {
        **run.evaluate(data["test"]),
        "blind": blind_run.evaluate(data["test"]),
        "image": first_example.image_key,
        "answers": [
            reply.to_json() for reply in run.ask(first_example.image_key, questions, top=3)
        ],
    }
