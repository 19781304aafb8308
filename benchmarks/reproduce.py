"""Reproduce the DAQUAR tables of "Ask Your Neurons", and write them into docs/results.md.

    python benchmarks/reproduce.py DATA WORK [--jobs 2]

DATA holds daquar/, daquar-reduced/ and glove/. WORK keeps each run and its scores,
so the script can be stopped and started again at any time.
"""

from statistics import mean

import paper_tables as paper
from experiments import GLOVE, Lab, command_line
from reporting import PAGE, beside, fill, markdown

import kraino
from kraino.core.files import read_json, write_json

MEASURES = ("accuracy", "wups_0.9", "wups_0.0")
SCORE_HEADER = ["", "Accuracy", "WUPS@0.9", "WUPS@0.0"]


def score_rows(lab: Lab, table: dict[str, paper.Row], subset: str | None = None) -> list[list[str]]:
    rows = []
    for name, (published, experiments) in table.items():
        results = [lab.scores(run)[subset] if subset else lab.scores(run) for run in experiments]
        ours = [mean(result[key] for result in results) for key in MEASURES]
        if len(results) > 1:
            name += ": " + ", ".join(f"{result['accuracy']:.2f}" for result in results)
        rows.append([name, *map(beside, ours, published or [None] * len(ours), strict=True)])
    return rows


def baseline_table(lab: Lab) -> str:
    path = lab.work / "baselines.json"
    if not path.exists():
        write_json(path, kraino.baselines(lab.data / "daquar", word_vectors=lab.data / GLOVE))
    scores = read_json(path)
    rows = (
        [
            f"`{name}`",
            *map(beside, (scores[name][key] for key in MEASURES), published, strict=True),
        ]
        for name, published in paper.TABLE_8.items()
    )
    return markdown(SCORE_HEADER, rows)


def length_table(lab: Lab) -> str:
    """Figure 7: the generators' accuracy by the number of words in the true answer."""
    lengths = ["1", "2", "3", "4"]
    rows = (
        [name, *(f"{lab.scores(run)['by_answer_words'][n]['accuracy']:.2f}" for n in lengths)]
        for name, run in paper.FULL.items()
        if name.endswith("multiple words")
    )
    return markdown(["Words in the true answer", *lengths], rows)


def findings_table(lab: Lab) -> str:
    rows = []
    for claim, pairs in paper.FINDINGS.items():
        gain = mean(lab.scores(a)["accuracy"] - lab.scores(b)["accuracy"] for a, b in pairs)
        verdict = "not shown" if abs(gain) <= paper.NOISE else "holds" if gain > 0 else "reversed"
        rows.append([claim, f"{gain:+.2f}", verdict])
    return markdown(["The paper finds", "Gain here", "Verdict"], rows)


def tables(lab: Lab) -> dict[str, str]:
    table_9 = score_rows(lab, paper.TABLE_9_ALL) + score_rows(
        lab, paper.TABLE_9_SINGLE, "single_word"
    )
    return {
        "table 1": markdown(SCORE_HEADER, score_rows(lab, paper.TABLE_1)),
        "table 2": markdown(SCORE_HEADER, score_rows(lab, paper.TABLE_2, "single_word")),
        "table 3": markdown(SCORE_HEADER, score_rows(lab, paper.TABLE_3)),
        "figure 7": length_table(lab),
        "table 8": baseline_table(lab),
        "table 9": markdown(SCORE_HEADER, table_9),
        "findings": findings_table(lab),
    }


def main() -> None:
    lab, arguments = command_line(__doc__)
    lab.run_all(paper.all_experiments(), arguments.jobs)
    fill(PAGE, tables(lab))


if __name__ == "__main__":
    main()
