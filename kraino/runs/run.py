"""A trained model, with the calls that users make on it."""

import dataclasses
import math
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from PIL import Image

from kraino.core.console import log
from kraino.core.errors import KrainoError, format_list
from kraino.core.files import compute_file_digest
from kraino.core.outputs import check_output
from kraino.core.paths import PathLike, find_shipped_runs
from kraino.data.answers import fold_text
from kraino.data.columns import StoredColumns
from kraino.data.dataset import Dataset, Example, Split
from kraino.data.filling import check_fill_paths, fill_sheet, get_blank_cells
from kraino.data.loading import Data, as_dataset
from kraino.data.predictions import SUFFIXES, write_predictions
from kraino.data.writing import check_suffix
from kraino.features.decoding import ImageLike
from kraino.features.encoded import EncodedImage
from kraino.features.screening import drop_unreadable_images, find_readable_rows
from kraino.metrics.by_question import Baseline
from kraino.metrics.scores import Scores
from kraino.models.contract import Answerer
from kraino.models.recipe import get_setting_fields
from kraino.models.registry import MODELS, create_family
from kraino.runs import storage
from kraino.runs.answer import Answer
from kraino.runs.evaluation import score_answers, score_overlap
from kraino.runs.exporting import export_run
from kraino.runs.filling import make_review_rule
from kraino.runs.record import Record
from kraino.text.fixed_questions import FixedQuestion, FixedQuestions
from kraino.text.tokens import tokenize

if TYPE_CHECKING:
    import keras


class Run:
    """A model that answers questions. `kraino.train` and `kraino.load` return one.

    Attributes:
        name: The named model that it was trained as.
        recipe: Its settings.
        history: Loss, validation score and seconds of each epoch.
        scores: The chosen number of epochs, and the validation scores of model and baseline.
        validation: The confidence and credit of each answer to its validation rows, if known.
        limits: Descriptions of its limitations.
        questions: The only questions that it answers, if it was trained on a sheet, or is a probe.
        folder: Where it is stored, if anywhere.
    """

    def __init__(self, answerer: Answerer[Any], record: Record, folder: Path | None = None) -> None:
        self.answerer, self.record, self.folder = answerer, record, folder
        self.name, self.history, self.scores = record.name, record.history, record.scores
        self.recipe, self.validation = answerer.recipe, record.validation
        self.limits, self.has_heatmap = list(answerer.limits), answerer.has_heatmap
        self.uses_image, self.takes_images = answerer.uses_image, answerer.takes_images
        self.description = MODELS[self.name].about
        self._fixed = FixedQuestions.from_json(record.fixed_questions or ())
        self.questions = [fixed.question for fixed in self._fixed.questions]
        self.questions = self.questions or list(answerer.supported_questions)
        self.baseline = Baseline(**record.baseline) if record.baseline else None
        self._last_image: tuple[object, EncodedImage] | None = None

    def __repr__(self) -> str:
        return f"Run({self.name!r}, folder={self.folder and str(self.folder)!r})"

    @property
    def model(self) -> keras.Model | None:
        """The Keras model that was trained."""
        return self.answerer.model

    @property
    def changed_settings(self) -> dict[str, object]:
        """The requested training settings that differ from the named model's."""
        requested = self.recipe.replace(**self.record.training.get("settings", {}))
        return requested.differences(MODELS[self.name].recipe) if self.scores else {}

    @overload
    def ask(  # type: ignore[overload-overlap]
        self,
        image: ImageLike | EncodedImage,
        question: str,
        *,
        top: int = ...,
        choices: Sequence[str] = ...,
    ) -> Answer: ...
    @overload
    def ask(
        self,
        image: ImageLike | EncodedImage,
        question: Sequence[str],
        *,
        top: int = ...,
        choices: Sequence[str] = ...,
    ) -> list[Answer]: ...
    def ask(
        self,
        image: ImageLike | EncodedImage,
        question: str | Sequence[str],
        *,
        top: int = 5,
        choices: Sequence[str] = (),
    ) -> Answer | list[Answer]:
        """Answer a question about an image, or a list of questions with the image encoded once.

        Args:
            image: A path, a file's bytes, a Pillow image, a uint8 array, or the result of `look`.
            top: How many candidates to list.
            choices: If given, the answer is one of these. If the model would give another answer,
                `own_answer` holds that, and its probability counts against `min_confidence`.
        """
        if isinstance(question, str):
            return self.ask(image, [question], top=top, choices=choices)[0]
        if top < 1:
            raise KrainoError(f"top must be at least 1, not {top}.")
        if isinstance(choices, str):
            raise KrainoError('Give choices as a list, as in ["red", "blue"].')
        if not question:
            return []
        # A bad question is rejected before the image is encoded.
        examples = [
            self._normalize_example(Example("", self._resolve_question(text))) for text in question
        ]
        inputs = self.answerer.encode_questions(self.look(image), [e.question for e in examples])
        replies = self._make_answers(inputs, question, examples, 1 if choices else top)
        if not choices:
            return replies
        restricted = [dataclasses.replace(example, choices=tuple(choices)) for example in examples]
        chosen = self._make_answers(inputs, question, restricted, top)
        return [self._add_own_answer(*pair, choices) for pair in zip(chosen, replies, strict=True)]

    def look(
        self, image: ImageLike | EncodedImage, regions: Iterable[Any] | None = None
    ) -> EncodedImage:
        """Encode an image, to `ask` any number of questions. The last file encoded is cached.

        Args:
            regions: For a model that reads objects, pairs of a label and a box (left, top, right,
                bottom) in pixels. By default they are detected.
        """
        if isinstance(image, EncodedImage):
            return image
        content: object = image if isinstance(image, bytes) else None
        if isinstance(image, str | Path) and self.takes_images and os.path.isfile(image):  # noqa: PTH113
            content = compute_file_digest(Path(image))
        if content is None or regions is not None:
            return self.answerer.encode_image(image, regions)
        last = self._last_image
        if last is None or last[0] != content:
            last = self._last_image = content, self.answerer.encode_image(image)
        return last[1]

    def heatmap(
        self, image: ImageLike, question: str, sight: EncodedImage | None = None
    ) -> Image.Image:
        """Draw the model's attention for `question` over `image`.

        Args:
            sight: The result of `look` for this image. `image` may then be a smaller copy.
        """
        if not self.has_heatmap:
            raise KrainoError(f"The model {self.name} has no attention to draw.")
        question = self._normalize_example(Example("", self._resolve_question(question))).question
        return self.answerer.heatmap(image, sight or self.look(image), question)

    def predict(
        self,
        data: Data,
        *,
        split: str | None = None,
        top: int = 1,
        out: PathLike | None = None,
        overwrite: bool = False,
        skip_bad_images: bool = False,
        **options: Any,
    ) -> list[Answer]:
        """Answer every question of a split, in order. The data needs no answers.

        Args:
            data: A split, a data set, or a name or path for `load_dataset`.
            split: Which split of a data set; by default test, else val.
            out: A file to write the answers to, in the format that its extension names.
            skip_bad_images: Give no answer for the rows whose image is missing or unreadable.
            **options: Those of `load_dataset`.
        """
        rows = self.read(data, split=split, **{"keep_blanks": True} | options)
        path = None if out is None else Path(out).expanduser()
        if path is not None:
            check_suffix(path, SUFFIXES)
            check_output(path, self.iter_input_files(rows), overwrite)
        indices = find_readable_rows(rows) if skip_bad_images else range(len(rows))
        replies = self.answer_split(rows.with_examples(rows[row] for row in indices), top)
        by_row = {
            row: dataclasses.replace(r, row=row) for row, r in zip(indices, replies, strict=True)
        }
        if path is not None:
            written = [by_row.get(row) for row in range(len(rows))]
            answers = [reply.answer if reply else None for reply in written]
            write_predictions(path, rows, answers, [r.confidence if r else None for r in written])
        return list(by_row.values())

    def fill(
        self,
        sheet: PathLike,
        /,
        out: PathLike,
        *,
        accuracy: float = 0.9,
        overwrite: bool = False,
        skip_bad_images: bool = False,
        **options: Any,
    ) -> dict[str, Any]:
        """Copy a sheet with its blank cells filled in, and low-confidence ones marked for review.

        Args:
            accuracy: The fraction of each column's unmarked cells that must be right. The run's
                validation gives each column's threshold, unless the run has a `min_confidence`.
            skip_bad_images: Leave the cells of missing and unreadable images blank.
            **options: Those of `load_dataset`.

        Returns:
            The counts "filled" and "marked", and the "rule" by which cells were marked.
        """
        source, path = Path(sheet).expanduser(), Path(out).expanduser()
        check_fill_paths(source, path)
        column_by_question = {fixed.question: fixed.column for fixed in self._fixed.questions}
        thresholds, rule = make_review_rule(
            self.validation, list(column_by_question.values()), accuracy, self.recipe.min_confidence
        )
        cells = get_blank_cells(self.load_dataset(source, keep_blanks=True, **options))
        check_output(path, self.iter_input_files(cells), overwrite)
        cells = drop_unreadable_images(cells) if skip_bad_images and cells else cells
        replies = self.answer_split(cells)
        # A run that was not trained on a sheet has no threshold by column.
        default = self.recipe.min_confidence or math.inf
        columns = (
            column_by_question.get(self._normalize_example(cell).question, "") for cell in cells
        )
        filled, marked = fill_sheet(
            source,
            path,
            cells,
            [reply.top[0].answer for reply in replies],
            [
                r.confidence < thresholds.get(c, default)
                for r, c in zip(replies, columns, strict=True)
            ],
            options.get("encoding", "utf-8"),
        )
        return {"filled": filled, "marked": marked, "rule": rule}

    def evaluate(
        self, data: Data, *, split: str | None = None, skip_bad_images: bool = False, **options: Any
    ) -> Scores:
        """Answer a split's questions and score them. The arguments are those of `predict`.

        Beside the scores, "trained_on" and "validated_on" count the rows that this run has seen.
        Where it has seen some of the images or groups, "unseen" scores the other rows alone.
        """
        dataset = self.load_dataset(data, **options)
        rows = self.read(dataset, split=split, skip_bad_images=skip_bad_images)
        rows.require_answers()
        return self.score_predictions(rows, self.answer_split(rows), dataset.get("train"))

    def score_predictions(
        self, rows: Split, replies: Sequence[Answer], train: Split | None = None
    ) -> Scores:
        """Score replies that `predict` has already made, as `evaluate` does.

        Args:
            train: The data's train split. It shows which images a run of format 1 has seen.
        """
        seen = self.record.seen
        if train and not len(seen.images):
            seen = seen.with_images_of(train)
        overlap = score_overlap(rows, replies, seen)
        return score_answers(rows, replies, self.baseline, self.recipe.min_confidence > 0) | overlap

    def answer_split(self, rows: Split, top: int = 1) -> list[Answer]:
        """Answer the questions of a split that has been read."""
        if not rows:
            return []
        examples = rows.with_examples(map(self._normalize_example, rows))
        inputs = self.answerer.encode_split(examples)
        replies = self._make_answers(inputs, [example.question for example in rows], examples, top)
        unknown = [r for r in replies if _are_all_words_unknown(r.question, r.unknown_words)]
        reason = "was not trained on" if self.questions else "knows no word of"
        for problem, affected in (
            (reason, unknown),
            ("knows none of the choices of", [r for r in replies if not r.confidence]),
        ):
            if affected:
                log.warning(
                    "Note: the model %s %s of the %s questions, and gives them no answer: %s.",
                    *(problem, f"{len(affected):,}", f"{len(rows):,}"),
                    format_list(dict.fromkeys(repr(reply.question) for reply in affected), 3),
                )
        return replies

    def read(
        self, data: Data, *, split: str | None = None, skip_bad_images: bool = False, **options: Any
    ) -> Split:
        """Read the split that `evaluate` would answer."""
        rows = self.load_dataset(data, **options).get_scoring_split(split)
        return drop_unreadable_images(rows) if skip_bad_images else rows

    def load_dataset(self, data: Data, **options: Any) -> Dataset:
        """Load `data`, with the training table's options as defaults."""
        stored_options = dict(self.record.table_options)
        for mapping in ("columns", "questions"):
            stored_options[mapping] = StoredColumns(stored_options.get(mapping, {}))
        return as_dataset(data, **stored_options | options)

    def iter_input_files(self, rows: Split | None = None) -> Iterable[Path | None]:
        """Yield the files of this run and of `rows`, which no output may overwrite."""
        yield from storage.list_run_files(self.folder) if self.folder else ()
        yield from self.recipe.files().values()
        if rows is not None:
            yield from rows.files
            yield from (example.path for example in rows)

    def with_settings(self, **settings: object) -> Run:
        """Return the same model with changed inference-time `settings`."""
        return _restore_run(self.to_stored(), self.folder, settings)

    def use_litert(self) -> None:
        """Run all networks through LiteRT. Once they are compiled, that needs no TensorFlow."""
        for network in self.answerer.get_networks():
            network.use_litert()

    def export(self, out: PathLike, *, format: str = "savedmodel", overwrite: bool = False) -> Path:
        """Write a directory that answers without kraino, and check it against this run.

        Args:
            format: "savedmodel" for TensorFlow, or "litert" for a small directory that needs none.
        """
        export_run(self.to_stored(), path := Path(out).expanduser(), overwrite, format)
        return path

    def save(self, folder: PathLike) -> None:
        """Write the run to a new or empty directory."""
        path = Path(folder).expanduser()
        if path.exists() and (path.is_file() or any(path.iterdir())):
            raise KrainoError(
                f"{folder} already exists and is not empty. Choose another directory."
            )
        storage.write(path, self.to_stored())
        self.folder = path

    def to_stored(self) -> storage.StoredRun:
        """Return the recipe, record and files that `storage.write` takes."""
        return storage.StoredRun(self.recipe, self.record, self.answerer.files())

    def _normalize_example(self, example: Example) -> Example:
        """For a sheet's run, substitute the trained question and its column's values as choices."""
        tokenize(example.question)
        if not self._fixed.questions:
            return example
        fixed = self._fixed.resolve(example.question)
        choices = example.choices or tuple(fixed.values)
        return dataclasses.replace(example, question=fixed.question, choices=choices)

    def _resolve_question(self, text: str) -> str:
        """For a probe of a question table, return the trained question that `text` paraphrases."""
        if self._fixed.questions or not self.questions:
            return text
        tokenize(text)
        supported = [FixedQuestion(question, question, []) for question in self.questions]
        return FixedQuestions(supported).resolve(text).question

    def _add_own_answer(
        self, chosen: Answer, unrestricted: Answer, choices: Sequence[str]
    ) -> Answer:
        own_answer, own_confidence = unrestricted.top[0]
        if fold_text(own_answer.replace("_", " ")) in (
            fold_text(c.replace("_", " ")) for c in choices
        ):
            return chosen
        if chosen.confidence * (1 - own_confidence) < self.recipe.min_confidence:
            chosen = dataclasses.replace(chosen, answer="", abstained=True)
        return dataclasses.replace(chosen, own_answer=own_answer)

    def _make_answers(
        self, inputs: Any, questions: Sequence[str], examples: Sequence[Example], top: int
    ) -> list[Answer]:
        replies, ranked = [], self.answerer.rank(inputs, [e.choices for e in examples], top)
        for row, (question, candidates) in enumerate(zip(questions, ranked, strict=True)):
            answer, confidence = candidates[0]
            unknown = self.answerer.unknown_words(examples[row].question)
            is_uncertain = not confidence or confidence < self.recipe.min_confidence
            abstains = is_uncertain or _are_all_words_unknown(question, unknown)
            regions = self.answerer.get_selected_regions(inputs, row)
            answer_text = "" if abstains else answer
            replies.append(
                Answer(
                    question, answer_text, confidence, tuple(candidates), unknown, regions, abstains
                )
            )
        return replies


def load(run: PathLike, **settings: object) -> Run:
    """Open a run directory, or a shipped model by name. No code in the directory is executed.

    Args:
        **settings: Changes to the settings that need no training, such as `min_confidence`,
            or `backbone_weights` and `image_features` when those files have moved.
    """
    directory = storage.locate_run(run)
    if directory == find_shipped_runs().get(str(run)):
        # They were trained on float features, but their cards show that int8 ones serve as well.
        settings = {"precision": "auto"} | settings
    return _restore_run(storage.read(directory), directory, settings)


def _restore_run(
    stored: storage.StoredRun, directory: Path | None, settings: dict[str, object]
) -> Run:
    recipe = stored.recipe
    if immutable := [name for name in settings if not recipe.may_change(name)]:
        changeable = ", ".join(sorted(filter(recipe.may_change, get_setting_fields(recipe))))
        raise KrainoError(
            f"{format_list(immutable)} cannot change after training; only {changeable}."
        )
    answerer = create_family(recipe.replace(**settings)).load(stored.files)
    if answerer.recipe.min_confidence and not answerer.calibrated:
        log.warning(
            "Note: this run's confidence is not calibrated, so min_confidence is compared with "
            "the model's raw probability, which is not its chance of being right."
        )
    return Run(answerer, stored.record, directory)


def _are_all_words_unknown(question: str, unknown_words: Sequence[str]) -> bool:
    return bool(unknown_words) and set(unknown_words) == set(tokenize(question))
