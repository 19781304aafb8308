"""The experiments behind the DAQUAR tables of "Ask Your Neurons", with the paper's figures."""

import dataclasses

from experiments import GLOVE, Experiment


def _paper_models(data: str) -> dict[str, Experiment]:
    """Section 4's four models: generating or not, with the image or without."""
    multiple = Experiment(data, "test", "original").but(refit=False)
    single = {"decoder": "classifier", "answer_unit": "first_item"}
    blind = {"backbone": None, "image_at": "last"}
    return {
        "Ask Your Neurons, multiple words": multiple,
        "Ask Your Neurons, single word": multiple.but(**single),
        "Question-only, multiple words": multiple.but(**blind),
        "Question-only, single word": Experiment(data, "test", "question-only").but(refit=False),
    }


FULL, REDUCED = _paper_models("daquar"), _paper_models("daquar-reduced")
REFINED = Experiment("daquar", "test", "refined").but(word_vectors=GLOVE)
REFINED_REDUCED = dataclasses.replace(REFINED, data="daquar-reduced")

# Each row: the paper's accuracy, WUPS@0.9 and WUPS@0.0, and kraino's runs, which are averaged.
Row = tuple[tuple[float, float, float] | None, list[Experiment]]

TABLE_1: dict[str, Row] = {
    name: (paper, [FULL[name]])
    for name, paper in zip(
        FULL,
        [(17.49, 23.28, 57.76), (19.43, 25.28, 62.0), (17.06, 22.3, 56.53), (17.15, 22.8, 58.42)],
        strict=True,
    )
}
TABLE_2: dict[str, Row] = {
    "Ask Your Neurons": ((21.67, 27.99, 65.11), [FULL["Ask Your Neurons, single word"]]),
    "Question-only": ((19.13, 25.16, 61.51), [FULL["Question-only, single word"]]),
}
TABLE_3: dict[str, Row] = {
    name: (paper, [REDUCED[name]])
    for name, paper in zip(
        REDUCED,
        [(29.27, 36.5, 79.47), (34.68, 40.76, 79.54), (32.32, 38.39, 80.05), (31.65, 38.35, 80.08)],
        strict=True,
    )
} | {
    "Refined, single word (mean of three seeds)": (
        None,
        REFINED_REDUCED.seeded(),
    )
}
TABLE_8 = {
    "constant": (4.97, 7.13, 26.89),
    "per-type": (11.35, 19.55, 61.66),
    "lookup": (15.44, 18.45, 36.87),
    "nearest-question": (13.15, 18.39, 51.80),
    "nearest": (14.58, 19.65, 54.01),
}
TABLE_9_ALL: dict[str, Row] = {"Refined, all questions": ((24.48, 29.78, 62.8), [REFINED])}
TABLE_9_SINGLE: dict[str, Row] = {"Refined, single word": ((26.67, 32.55, 66.25), [REFINED])}


def _models(
    table: dict[str, Experiment], better: str, worse: str
) -> list[tuple[Experiment, Experiment]]:
    return [
        (run, table[name.replace(better, worse)]) for name, run in table.items() if better in name
    ]


# Each claim, as pairs of a run that should win and the run that it should beat.
FINDINGS = {
    "The image helps (Table 1)": _models(FULL, "Ask Your Neurons", "Question-only"),
    "Single words beat generated sets (Table 1)": _models(FULL, "single word", "multiple words"),
    "Refined beats the original (Table 9)": [(REFINED, FULL["Ask Your Neurons, single word"])],
}

# A gain below about one standard error of a score on DAQUAR's test split shows nothing.
NOISE = 0.6


def all_experiments() -> list[Experiment]:
    tables = (TABLE_9_ALL, TABLE_1, TABLE_3)
    return [run for table in tables for _, runs in table.values() for run in runs]
