"""Prints results on standard output: tables for people, JSON for programs."""

import json
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from kraino.core.console import escape_control_characters
from kraino.core.errors import format_list

if TYPE_CHECKING:
    from kraino.metrics.scores import Scores

_SCORE_TITLES = {
    "accuracy": "Accuracy",
    "wups_0.9": "WUPS@0.9",
    "wups_0.0": "WUPS@0.0",
    "vqa_accuracy": "VQA accuracy",
}
# VQA has 65 question types, which belong in --json rather than on a screen.
_MAX_TYPES = 12


def print_result[Result](
    result: Result, as_json: bool, print_text: Callable[[Result], None]
) -> None:
    if as_json:
        print(json.dumps(result, indent=2))
    else:
        print_text(result)


def print_line(text: str = "") -> None:
    print(escape_control_characters(text))


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[object]], numeric: bool = True
) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, title in enumerate(header):
        table.add_column(title, justify="right" if numeric and index else "left", overflow="fold")
    for row in rows:
        # Text, unlike a string, is never read as markup.
        table.add_row(*(Text(escape_control_characters(str(cell))) for cell in row))
    Console(width=None if sys.stdout.isatty() else 140).print(table)


def print_score_table(scores_by_name: Mapping[str, Scores]) -> None:
    keys = [
        key for key in _SCORE_TITLES if any(key in scores for scores in scores_by_name.values())
    ]
    if not all(scores.get("wups_applies", True) for scores in scores_by_name.values()):
        keys = [key for key in keys if not key.startswith("wups")]
    print_table(
        ["", "Questions", *(_SCORE_TITLES[key] for key in keys)],
        (
            [
                name,
                f"{scores['questions']:,}",
                *(f"{scores[k]:.2f}" if k in scores else "" for k in keys),
            ]
            for name, scores in scores_by_name.items()
        ),
    )


def print_question_table(by_question: Mapping[str, Scores]) -> None:
    """Print each question's accuracy and interval, beside its baseline if that is known."""
    has_baselines = all("baseline" in scores for scores in by_question.values())
    header = ["", "Questions", "Accuracy", "95% interval", "Commonest", "Its accuracy"]
    rows = (
        [
            name,
            f"{s['questions']:,}",
            f"{s['accuracy']:.2f}",
            "{:.1f} to {:.1f}".format(*s["interval"]),
        ]
        + ([s["baseline_answer"], f"{s['baseline']:.2f}"] if has_baselines else [])
        for name, s in by_question.items()
    )
    print_table(header if has_baselines else header[:-2], rows)


def print_scores(result: Scores) -> None:
    if count := result.get("trained_on"):
        print_line(
            f"The run was trained on {count:,} of these questions, so this is no fair score."
        )
        print_line("For one, give other rows, or cross-validate with `kraino audit`.\n")
    rows = {"all": result}
    if result.get("unseen"):
        rows["unseen images"] = result["unseen"]
    if "answered" in result:
        rows[f"answered ({result['coverage']:.1f}%)"] = result["answered"]
    # These subsets would only pool the questions that have rows of their own below.
    is_pooled = "by_question" not in result
    if is_pooled and result.get("single_word", result)["questions"] != result["questions"]:
        rows["single word"] = result["single_word"]
    for key, prefix in [("by_type", "type")] * is_pooled + [("by_answer_type", "answer")]:
        if 1 < len(result.get(key, ())) <= _MAX_TYPES:
            rows |= {f"{prefix}: {name}": subset for name, subset in result[key].items()}
    for key in ("average_consensus", "min_consensus"):
        if key in result:
            rows[key.replace("_", " ")] = result[key]
    print_score_table(rows)
    if "by_question" in result:
        print_line()
        print_question_table(result["by_question"])


def print_baselines(scores_by_name: Mapping[str, Scores]) -> None:
    print_score_table(scores_by_name)
    if questions := scores_by_name["constant"].get("by_question"):
        print_line()
        print_table(
            ["Accuracy by question", *scores_by_name],
            (
                [
                    question,
                    *(
                        f"{s['by_question'][question]['accuracy']:.2f}"
                        for s in scores_by_name.values()
                    ),
                ]
                for question in questions
            ),
        )


def print_training_result(result: Mapping[str, Any]) -> None:
    if "validation" in result:
        validation = result["validation"]
        baseline = result.get("baseline_name") or f"always {result['baseline_answer']!r}"
        rows = {"model, on validation: new images": validation, baseline: result["baseline"]}
        if known_image_scores := result.get("validation_known_images"):
            rows["model, on new questions about training images"] = known_image_scores
        print_score_table(rows)
        print_line()
        if "by_question" in validation:
            print_question_table(validation["by_question"])
            print_line()
    if comparison := result.get("comparison"):
        print_line(
            f"On {comparison['questions']:,} {comparison['split']} questions that neither run was "
            f"trained on: old {comparison['old']:.2f}, new {comparison['new']:.2f}"
        )
    trained = f"Trained for {result['epochs']} epochs. " if result["epochs"] else ""
    print_line(f"{trained}The run is in {result['run']}")


def print_answers(replies: Sequence[Mapping[str, Any]]) -> None:
    for reply in replies:
        best, *others = (f"{c['answer']} ({c['confidence']:.0%})" for c in reply["top"])
        print_line(reply["question"])
        if reply["abstained"]:
            print_line(f"  (no answer)   guesses: {', '.join([best, *others])}")
        else:
            print_line(f"  {best}" + (f"   then: {', '.join(others)}" if others else ""))
        if own_answer := reply.get("own_answer"):
            print_line(f"  The model's own answer, {own_answer}, is none of the choices.")
        for number, region in enumerate(reply["regions"], 1):
            print_line(f"  region {number}: {region['label']} {region['box']}")


def print_summary(info: Mapping[str, Any]) -> None:
    print_table(
        ["Split", "Questions", "Images", "Answers"],
        ([name, *(f"{n:,}" for n in counts.values())] for name, counts in info["splits"].items()),
    )
    print_line()
    for name, counts in info["commonest_answers"].items():
        if counts:
            print_line(
                f"Commonest in {name}: " + ", ".join(f"{a} ({n:,})" for a, n in counts.items())
            )
    for key, title, empty_message in (
        ("missing_images", "Images missing from", "No image is missing."),
        ("shared_images", "Images shared by", "No image is shared between splits."),
    ):
        non_empty = {splits: images for splits, images in info[key].items() if images}
        for splits, images in non_empty.items():
            print_line(f"{title} {splits}: {len(images):,} ({format_list(images, 3)})")
        if not non_empty:
            print_line(empty_message)
    for splits, groups in info["shared_groups"].items():
        print_line(f"Groups shared by {splits}: {len(groups):,} ({format_list(groups, 3)})")
    for note in info["notes"]:
        print_line(note)


def print_catalog(entries: Mapping[str, Any]) -> None:
    for key in ("models", "shipped", "backbones"):
        if key in entries:
            print_table([key.capitalize(), ""], entries[key].items(), numeric=False)
            print_line()
    if "settings" not in entries:
        return
    title = f"Settings of {entries['model']}" if entries.get("model") else "Settings"
    print_table(
        [f"{title} (--set KEY=VALUE)", "Default", ""],
        (
            [
                name,
                str(s["default"]).lower(),
                s["about"] + (f" [{'|'.join(s['choices'])}]" if s["choices"] else ""),
            ]
            for name, s in entries["settings"].items()
        ),
        numeric=False,
    )
