"""Running experiments once each, in parallel, and keeping their scores."""

import argparse
import dataclasses
import json
import logging
import multiprocessing
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import kraino
from kraino.core.files import compute_value_digest, read_json, write_json
from kraino.metrics.scores import score_examples
from kraino.models.registry import make_recipe
from kraino.runs.evaluation import score_answers

GLOVE = "glove/glove.6B.50d.subset.txt"


@dataclasses.dataclass(frozen=True)
class Experiment:
    """One training and its scoring.

    Attributes:
        data: A folder under the data root.
        split: What is scored. "held-out" is the share of train that also picks the epoch.
        seeds: How many runs `seeded` gives.
    """

    data: str
    split: str
    model: str
    changes: dict[str, Any] = dataclasses.field(default_factory=dict)
    seeds: int = 3

    def but(self, **settings: Any) -> Experiment:
        return dataclasses.replace(self, changes=self.changes | settings)

    def seeded(self) -> list[Experiment]:
        return [self.but(seed=seed) for seed in range(self.seeds)]

    @property
    def name(self) -> str:
        """Equal for equal recipes, so that tables share runs; new whenever a default changes."""
        recipe = dataclasses.asdict(make_recipe(self.model, **self.changes))
        return f"{self.data}-{self.model}-{compute_value_digest([self.split, recipe])[:10]}"


@dataclasses.dataclass(frozen=True)
class Lab:
    """The data to read, and the folder that keeps runs and scores."""

    data: Path
    work: Path

    def scores(self, experiment: Experiment) -> dict[str, Any]:
        """The experiment's scores. It is run, or resumed, if they are not there yet."""
        path = self.work / f"{experiment.name}.json"
        if not path.exists():
            write_json(path, self._run(experiment))
        return read_json(path)

    def run_all(self, experiments: list[Experiment], jobs: int) -> None:
        """Small models keep one core busier than they keep two, so each job gets one thread."""
        if jobs > 1:
            os.environ.update(
                TF_NUM_INTRAOP_THREADS="1", TF_NUM_INTEROP_THREADS="1", OMP_NUM_THREADS="1"
            )
        distinct = {experiment.name: experiment for experiment in experiments}
        with multiprocessing.get_context("spawn").Pool(jobs, maxtasksperchild=10) as pool:
            for _ in pool.imap_unordered(self.scores, distinct.values()):
                pass

    def _run(self, experiment: Experiment) -> dict[str, Any]:
        logging.getLogger("kraino").setLevel(logging.ERROR)
        started = time.perf_counter()
        images = self.data / "daquar" if experiment.data.startswith("daquar") else None
        data = kraino.load_dataset(self.data / experiment.data, images=images)
        # float32 gives like figures on any hardware.
        settings = {"precision": "float32"} | experiment.changes
        if settings.get("word_vectors"):
            settings["word_vectors"] = self.data / settings["word_vectors"]
        # The scored split stays out, so it cannot choose anything.
        known = kraino.Dataset(split for name, split in data.items() if name != experiment.split)
        out = self.work / experiment.name
        run = kraino.train(known, experiment.model, out=out, **settings)
        if experiment.split == "held-out":
            scores = run.scores["validation"]
        else:
            scores = _evaluate(run, data[experiment.split])
        seconds = time.perf_counter() - started
        print(
            f"{experiment.name} {json.dumps(experiment.changes)}: "
            f"{scores['accuracy']:.2f} "
            f"after {run.scores['epochs']} epochs, {seconds:.0f} s",
            flush=True,
        )
        return scores | {"training": run.scores}


def _evaluate(run: kraino.Run, rows: kraino.Split) -> dict[str, Any]:
    """The scores, with VQA's answer types and with each image's number of right answers."""
    rows = rows.with_examples(dataclasses.replace(e, answer_type=_answer_type(e)) for e in rows)
    replies = run.predict(rows)
    hits = score_examples(rows, [reply.answer for reply in replies])
    return score_answers(rows, replies, None, False) | {
        "hits_by_image": np.bincount(rows.get_distinct_images()[1], hits).tolist(),
        "with_regions": 100 * np.mean([bool(reply.regions) for reply in replies]),
    }


def _answer_type(example: kraino.Example) -> str:
    answer = example.answer.lower()
    return "yes/no" if answer in ("yes", "no") else "number" if answer.isdigit() else "other"


def command_line(about: str | None, parts: Sequence[str] = ()) -> tuple[Lab, argparse.Namespace]:
    """Reads the arguments that the scripts share. A script with parts can run some of them."""
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--jobs", type=int, default=2, help="trainings at once, one core each")
    if parts:
        parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    arguments = parser.parse_args()
    return Lab(arguments.data, arguments.work), arguments
