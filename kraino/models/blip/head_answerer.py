"""BLIP with a trained head. It gives the training answers, and BLIP's own where that is better."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from kraino.models.blip.answerer import BlipAnswerer
from kraino.models.blip.inputs import BlipEncoder, BlipInputs
from kraino.models.blip.reading import MAX_ANSWER_LENGTH, QuestionFeatures, score_first_tokens
from kraino.models.blip.settings import OWN_BONUS, BlipRecipe
from kraino.models.contract import Candidate, Classifier, Files, ServingGraph
from kraino.models.stored import MODEL_FILE, StoredNetwork, encode_json
from kraino.runtime.arrays import Array, cast, get_namespace
from kraino.runtime.network import Network
from kraino.text.vocabulary import AnswerVocabulary

if TYPE_CHECKING:
    import keras

ANSWERS, STATE = "answers.json", "model.json"
# The floor of BLIP's log-probabilities: differences below it carry no information.
_LOWEST_SCORE = -20.0


class HeadAnswerer(BlipAnswerer, Classifier[BlipInputs]):
    """A classifier with one more column than labels: the last is BLIP's own answer.

    Where BLIP's own answer is one of the labels, the last column has no probability.

    Attributes:
        head: The network of head.py.
        head_scale: How far the logits move from BLIP's own to the head's, from 0 to 1.
    """

    head: StoredNetwork
    head_scale = 1.0
    batch_size = 256
    limits: Sequence[str] = (
        "It is reliable only on the kinds of pictures and questions that it was trained on.",
    )

    def __init__(self, recipe: BlipRecipe, encoder: BlipEncoder, answers: AnswerVocabulary) -> None:
        super().__init__(recipe, encoder)
        self.answers = answers

    @property
    def model(self) -> keras.Model:
        return self.head.model

    def get_networks(self) -> list[Network]:
        return [*super().get_networks(), self.head]

    def make_head_inputs(self, features: QuestionFeatures) -> dict[str, Array]:
        """Return "states", and three arrays of shape (questions, labels + 1).

        "first_token" is BLIP's log-probability of each answer's first token. "own" is 1 for
        BLIP's own answer, and "absent" is 1 for a column that stands for no answer.
        """
        states, own_answers, _ = features
        xp, labels = get_namespace(states), self._label_tokens
        scores = score_first_tokens(self.blip, states[:, : states.shape[1] // 2])
        label_scores = xp.take(scores, labels[:, 0], axis=1)
        own_scores = xp.take_along_axis(scores, own_answers[:, :1], axis=1)
        is_own = cast(xp.all(own_answers[:, None] == labels, axis=2), "float32")
        is_label = xp.max(is_own, axis=1, keepdims=True)
        return {
            "states": states,
            "first_token": xp.maximum(
                xp.concatenate([label_scores, own_scores], axis=1), _LOWEST_SCORE
            ),
            "own": xp.concatenate([is_own, 1 - is_label], axis=1),
            "absent": xp.concatenate([xp.zeros_like(is_own), is_label], axis=1),
        }

    def compute_logits(self, features: QuestionFeatures) -> Array:
        """Return logits, from arrays or tensors, of shape (questions, labels + 1)."""
        return self._run_head(self.make_head_inputs(features))

    def compute_batch_logits(self, inputs: BlipInputs, rows: np.ndarray) -> np.ndarray:
        return self.compute_logits(inputs.get_features(rows))

    def get_own_answers(self, inputs: BlipInputs, rows: np.ndarray) -> list[str]:
        """Return BLIP's own answer to each question, which the last column stands for."""
        return [self.blip.tokenizer.decode(tokens) for tokens in inputs.get_features(rows).answers]

    def rank_open_answers(
        self, inputs: BlipInputs, rows: np.ndarray, top: int
    ) -> list[list[Candidate]]:
        return Classifier.rank_open_answers(self, inputs, rows, top)

    def score_choices(
        self, inputs: BlipInputs, rows: np.ndarray, choices: Sequence[Sequence[str]]
    ) -> list[np.ndarray]:
        if not self.head_scale:
            return BlipAnswerer.score_choices(self, inputs, rows, choices)
        logits, results = self.compute_batch_logits(inputs, rows), []
        for row, row_choices, row_logits in zip(rows, choices, logits, strict=True):
            scores = self.answers.compute_answer_scores(row_choices, row_logits)
            if new := np.flatnonzero(np.isinf(scores)).tolist():
                scores[new] = self._score_new_choices(inputs, row, [row_choices[i] for i in new])
            results.append(scores / (self.calibration_temperature or 1))
        return results

    def encode_choice(self, choice: str) -> list[int]:
        """Keep a label's tokens in any script, or BLIP would rule it out for a whole blend."""
        tokens = super().encode_choice(choice)
        return self.encode_answer(choice) if self.answers.covers(choice) else tokens

    def _run_head(self, inputs: dict[str, Array]) -> Array:
        untrained = inputs["first_token"] + OWN_BONUS * inputs["own"] - 1e4 * inputs["absent"]
        return (1 - self.head_scale) * untrained + self.head_scale * self.head(inputs)

    def _score_new_choices(self, inputs: BlipInputs, row: int, choices: list[str]) -> np.ndarray:
        """Score choices that are not labels in the last column, by BLIP's score of each phrase."""
        phrases = [self.encode_choice(choice) for choice in choices]
        features = inputs.get_features(np.full(len(choices), row))
        head_batch = self.make_head_inputs(features)
        own_tokens = [token for token in features.answers[0] if token != self.blip.tokenizer.end]
        head_batch["first_token"][:, -1] = (
            inputs.encode_rows(row).score_phrases(phrases).clip(_LOWEST_SCORE)
        )
        head_batch["own"][:, -1] = [phrase == own_tokens for phrase in phrases]
        head_batch["absent"][:, -1] = 0
        return np.where(
            [bool(phrase) for phrase in phrases], self._run_head(head_batch)[:, -1], -np.inf
        )

    def files(self) -> Files:
        state = {
            "image_identity": self.blip.backbone.weights_id,
            "calibration_temperature": self.calibration_temperature,
            "head_scale": self.head_scale,
        }
        return {
            MODEL_FILE: self.head.to_bytes(),
            ANSWERS: encode_json(self.answers.to_json()),
            STATE: encode_json(state),
        }

    def build_serving_graph(self) -> ServingGraph:
        from kraino.models.blip.graph import HeadGraph

        return HeadGraph(self)

    @functools.cached_property
    def _label_tokens(self) -> np.ndarray:
        """Each label as BLIP would write it, padded with the end token: (labels, 10)."""
        table = np.full((len(self.answers), MAX_ANSWER_LENGTH), self.blip.tokenizer.end, np.int32)
        seen = set()
        for row, label in zip(table, self.answers.labels, strict=True):
            tokens = tuple(self.encode_answer(label)[:MAX_ANSWER_LENGTH])
            row[: len(tokens)] = tokens
            # Of two labels that BLIP writes alike, only the commoner can be its own answer.
            if tokens in seen:
                row[-1] = -1
            seen.add(tokens)
        return table
