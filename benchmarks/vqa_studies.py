"""Run the design studies of "Ask Your Neurons" on VQA, and write them into docs/results.md.

    python benchmarks/vqa_studies.py DATA WORK [--jobs 2]

DATA holds vqa1-photos/ and glove/. WORK is as for reproduce.py.
"""

import dataclasses

from experiments import GLOVE, Experiment, Lab, command_line
from reporting import PAGE, by_answer_type, fill, gain_row, markdown, mean_accuracy

# Chosen on held-out training images. The network is small, since the data is.
BLIND = Experiment("vqa1-photos", "test", "question-only", seeds=1).but(
    hidden_size=128,
    top_answers=1000,
    learning_rate=0.006,
    dropout=0.5,
    weight_averaging=0.96,
    smoothing=3,
    patience=4,
    epochs=40,
    refit=False,
    precision="int8",
)
FROZEN = {"word_vectors": GLOVE, "word_dropout": 0}
TUNED = {"word_vectors": GLOVE, "tune_word_vectors": True}


def blind(encoder: str, **settings: object) -> Experiment:
    learned_and_recurrent = encoder in ("gru", "lstm") and "word_vectors" not in settings
    spread = {"embedding_spread": 0.5} if learned_and_recurrent else {}
    return BLIND.but(question_encoder=encoder, **spread, **settings)


def seeing(encoder: str, **settings: object) -> Experiment:
    return Experiment(
        BLIND.data, BLIND.split, "refined", blind(encoder, **TUNED).changes | settings
    )


# By row and column, the paper's score and the experiment.
Study = dict[str, dict[str, tuple[float | None, Experiment]]]

TABLE_10: Study = {
    f"k = {k}": {
        "single view": (single, blind("cnn", kernel_size=k)),
        "multi view": (multi, blind("cnn", kernel_size=k, multi_view=k > 1)),
    }
    for k, single, multi in [(1, 47.43, 47.43), (3, 48.26, 48.09)]
}
TABLE_11: Study = {
    name: {
        "learned": (learned, blind(name)),
        "GloVe, frozen": (glove, blind(name, **FROZEN)),
        "GloVe, tuned": (None, blind(name, **TUNED)),
    }
    for name, learned, glove in [
        ("bow", 47.41, 47.91),
        ("cnn", 48.26, 48.53),
        ("gru", 47.60, 48.11),
        ("lstm", 47.80, 48.58),
    ]
}
TABLE_12: Study = {
    name: {
        "top 1000": (fewer, blind(name, **TUNED)),
        "top 2000": (more, blind(name, **TUNED, top_answers=2000)),
    }
    for name, fewer, more in [("bow", 47.91, 48.13), ("cnn", 48.53, 48.67), ("lstm", 48.58, 48.86)]
}
TABLE_13: Study = {
    fusion: {
        "no norm": (plain, seeing("bow", fusion=fusion, normalize_image=False)),
        "L2 norm": (normed, seeing("bow", fusion=fusion)),
    }
    for fusion, plain, normed in [
        ("concat", 47.21, 52.39),
        ("sum", 40.67, 53.27),
        ("product", 49.5, 52.7),
    ]
}
TABLE_14: Study = {
    name: {"": (paper, seeing(name))}
    for name, paper in [("bow", 53.27), ("cnn", 54.23), ("gru", 54.23), ("lstm", 54.29)]
}
TABLE_15: Study = {
    "no image": {"": (48.86, dataclasses.replace(blind("lstm", **TUNED), seeds=3))}
} | {
    name: {"": (None, seeing("lstm", backbone=name))} for name in ("resnet18", "resnet50", "siglip")
}
STUDIES = {13: TABLE_13, 14: TABLE_14, 15: TABLE_15, 11: TABLE_11, 10: TABLE_10, 12: TABLE_12}

Pairs = list[tuple[Experiment, Experiment]]


def columns(study: Study, better: str, worse: str) -> Pairs:
    return [(row[better][1], row[worse][1]) for row in study.values()]


def rows(study: Study, better: str, worse: str) -> Pairs:
    return [(study[better][column][1], study[worse][column][1]) for column in study[better]]


# Each claim, as pairs of a run that should win and the run that it should beat.
FINDINGS = {
    "Kernels of 3 words beat kernels of 1 (Table 10)": rows(TABLE_10, "k = 3", "k = 1"),
    "One view beats several (Table 10)": columns(TABLE_10, "single view", "multi view")[1:],
    "Frozen GloVe beats learned embeddings (Table 11)": columns(
        TABLE_11, "GloVe, frozen", "learned"
    ),
    "The same, with GloVe tuned": columns(TABLE_11, "GloVe, tuned", "learned"),
    "An LSTM beats a GRU (Table 11)": rows(TABLE_11, "lstm", "gru"),
    "An LSTM beats a bag of words (Table 11)": rows(TABLE_11, "lstm", "bow"),
    "2,000 answers beat 1,000 (Table 12)": columns(TABLE_12, "top 2000", "top 1000"),
    "L2 normalisation helps (Table 13)": columns(TABLE_13, "L2 norm", "no norm"),
    "With it, sum beats concatenation (Table 13)": rows(TABLE_13, "sum", "concat")[1:],
    "With it, sum beats product (Table 13)": rows(TABLE_13, "sum", "product")[1:],
    "With the image, an LSTM beats a bag of words (Table 14)": rows(TABLE_14, "lstm", "bow"),
    "ResNet-50 beats ResNet-18 (Table 15)": rows(TABLE_15, "resnet50", "resnet18"),
    "SigLIP beats ResNet-50 (Table 15)": rows(TABLE_15, "siglip", "resnet50"),
    "The image helps, through ResNet-50 (Table 16)": rows(TABLE_15, "resnet50", "no image"),
    "The image helps, through SigLIP (Table 16)": rows(TABLE_15, "siglip", "no image"),
}
# What the paper gains in each claim, in the same order.
PAPERS_GAINS = [0.7, 0.2, 0.5, None, 0.3, 0.5, 0.2, 7.0, 0.9, 0.6, 1.0, None, None, 5.4, 5.4]


def study_table(lab: Lab, study: Study, with_types: bool) -> str:
    """A row per cell with its answer types, or else the paper's own layout."""
    if with_types:
        cells = {
            f"{name}, {column}".strip(", "): cell
            for name, row in study.items()
            for column, cell in row.items()
        }
        return by_answer_type(lab, cells)
    body = (
        [name, *(mean_accuracy(lab, run, paper) for paper, run in row.values())]
        for name, row in study.items()
    )
    return markdown(["", *next(iter(study.values()))], body)


def findings_table(lab: Lab) -> str:
    body = (
        [claim, "" if paper is None else f"{paper:+.1f}", *gain_row(lab, pairs)]
        for (claim, pairs), paper in zip(FINDINGS.items(), PAPERS_GAINS, strict=True)
    )
    return markdown(["The paper finds", "Its gain", "Gain here", "Verdict"], body)


def main() -> None:
    lab, arguments = command_line(__doc__)
    cells = [run for study in STUDIES.values() for row in study.values() for _, run in row.values()]
    lab.run_all([seeded for run in cells for seeded in run.seeded()], arguments.jobs)
    tables = {f"table {n}": study_table(lab, study, n >= 13) for n, study in STUDIES.items()}
    fill(PAGE, tables | {"vqa findings": findings_table(lab)})


if __name__ == "__main__":
    main()
