"""Train `grounded` and `fda` with several seeds, and write their tables into docs/results.md.

    python benchmarks/attention.py DATA WORK [--only ablation fda regions vqa] [--jobs 2]

DATA and WORK are as for reproduce.py; DATA also holds coco-tiny/ and vqa1-photos/.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from statistics import mean

import numpy as np
from experiments import GLOVE, Experiment, Lab, command_line
from reporting import PAGE, by_answer_type, fill, gain_row, markdown, spread

import kraino
from kraino.features.decoding import load_image
from kraino.models.fda.proposals import compute_iou, propose_boxes
from kraino.models.registry import make_recipe

SHIPPED = {"precision": "float", "epochs": 14, "answer_unit": "each_item", "mirror": "on"}
_ONE = Experiment("daquar", "held-out", "grounded", SHIPPED).but(validation_share=0.25, refit=False)
ABLATION = {
    "Three members": _ONE.but(members=3),
    "One member": _ONE,
    "One, without the mirror": _ONE.but(mirror="off"),
    "One, without anchors and offsets": _ONE.but(spatial_anchors=False),
    "One, without matching answers to patches": _ONE.but(answer_matching=False),
}
FDA = Experiment("daquar", "test", "fda").but(
    backbone="resnet50", epochs=12, precision="float", word_vectors=GLOVE
)
THRESHOLDS = {
    threshold: Experiment("daquar", "held-out", "fda", FDA.changes).but(
        match_threshold=threshold, validation_share=0.25, refit=False
    )
    for threshold in (0.5, 0.65, 0.8)
}

# Chosen on held-out training images.
FDA_ON_VQA = Experiment("vqa1-photos", "test", "fda").but(
    precision="int8",
    hidden_size=128,
    embedding_size=128,
    dropout=0.45,
    learning_rate=0.008,
    batch_size=128,
    weight_averaging=0.97,
    smoothing=3,
    patience=4,
    refit=False,
)


def seeds_table(lab: Lab, experiments: dict[str, Experiment], jobs: int) -> str:
    seeded = {name: run.seeded() for name, run in experiments.items()}
    lab.run_all([run for runs in seeded.values() for run in runs], jobs)
    rows = []
    for name, runs in seeded.items():
        scores = list(map(lab.scores, runs))
        rows.append(
            [
                f"{name}: " + ", ".join(f"{seed['accuracy']:.2f}" for seed in scores),
                spread([seed["accuracy"] for seed in scores], 2),
                spread([seed["single_word"]["accuracy"] for seed in scores], 2),
                spread([seed["wups_0.9"] for seed in scores], 2),
                spread([seed["calibration_error"] for seed in scores], 3),
            ]
        )
    return markdown(["Each seed", "Accuracy", "Single word", "WUPS@0.9", "Calibration error"], rows)


def ablation(lab: Lab, jobs: int) -> Iterator[tuple[str, str]]:
    lab.run_all(list(ABLATION.values()), jobs)
    rows = ([name, f"{lab.scores(run)['accuracy']:.2f}"] for name, run in ABLATION.items())
    yield "ablation", markdown(["", "Accuracy"], rows)


def fda(lab: Lab, jobs: int) -> Iterator[tuple[str, str]]:
    lab.run_all(list(THRESHOLDS.values()), jobs)
    train = kraino.load_dataset(lab.data / "daquar")["train"]
    accuracies = {value: lab.scores(run)["accuracy"] for value, run in THRESHOLDS.items()}
    shares = {
        value: mean(bool(r.regions) for r in kraino.load(lab.work / run.name).predict(train))
        for value, run in THRESHOLDS.items()
    }
    rows = ([str(v), f"{accuracies[v]:.2f}", f"{100 * shares[v]:.1f}"] for v in THRESHOLDS)
    yield "thresholds", markdown(["Threshold", "Accuracy", "Questions that select a region"], rows)

    best = max((value for value in THRESHOLDS if shares[value] >= 1 / 3), key=accuracies.get)
    chosen = FDA.but(match_threshold=best)
    models = {f"`fda` at {best}": chosen, "Without regions": chosen.but(max_regions=0)}
    yield "fda", seeds_table(lab, models, jobs)


def vqa(lab: Lab, jobs: int) -> Iterator[tuple[str, str]]:
    focused, plain = FDA_ON_VQA, FDA_ON_VQA.but(max_regions=0)
    lab.run_all([*focused.seeded(), *plain.seeded()], jobs)
    table = by_answer_type(lab, {"With regions": (None, focused), "Without": (None, plain)})
    gain, verdict = gain_row(lab, [(focused, plain)])
    share = lab.scores(focused.seeded()[0])["with_regions"]
    summary = f"{share:.0f}% of the questions select a region. The gain is {gain} ({verdict})."
    yield "fda on vqa", f"{table}\n\n{summary}"


def regions(lab: Lab, jobs: int) -> Iterator[tuple[str, str]]:
    scenes = kraino.draw_scenes(lab.work / "scenes")
    rows = []
    for name, changes in (("with given boxes", {}), ("without regions", {"max_regions": 0})):
        out = lab.work / f"scenes {name}"
        run = kraino.train(
            scenes, "fda", out=out, backbone="resnet50", epochs=12, refit=False, **changes
        )
        rows.append([f"Accuracy on scenes, {name}", f"{run.evaluate(scenes)['accuracy']:.2f}"])
    found = np.concatenate(list(found_objects(lab.data / "coco-tiny")))
    rows.append([f"Recall of {len(found)} COCO objects", f"{100 * found.mean():.2f}"])
    yield "regions", markdown(["", "Percent"], rows)


def found_objects(folder: Path) -> Iterator[np.ndarray]:
    """For each object that covers 2% of its picture, whether a proposal overlaps it by half."""
    document = json.loads(next(folder.rglob("instances*.json")).read_bytes())
    for image in document["images"]:
        picture = load_image(next(folder.rglob(image["file_name"])))
        boxes = [a["bbox"] for a in document["annotations"] if a["image_id"] == image["id"]]
        large = [
            (x, y, x + w, y + h)
            for x, y, w, h in boxes
            if w * h >= 0.02 * picture.width * picture.height
        ]
        proposed = propose_boxes(picture, make_recipe("fda").max_regions)
        yield compute_iou(np.reshape(large, (-1, 4)), proposed).max(axis=1) >= 0.5


def main() -> None:
    parts = {part.__name__: part for part in (ablation, fda, regions, vqa)}
    lab, arguments = command_line(__doc__, list(parts))
    for name in arguments.only:
        fill(PAGE, dict(parts[name](lab, arguments.jobs)))


if __name__ == "__main__":
    main()
