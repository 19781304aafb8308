"""The two decoders: a classifier selects one label, and a generator emits a set of items."""

from collections.abc import Callable, Sequence

import numpy as np

from kraino.core.errors import KrainoError
from kraino.features.encoded import EncodedImages
from kraino.models.answering.generation import generate
from kraino.models.contract import Candidate, ServingGraph
from kraino.models.neurons.settings import NeuronsRecipe
from kraino.models.words.answerer import WordAnswerer, WordClassifier
from kraino.models.words.inputs import ImageEncoder, WordInputs
from kraino.runtime.arrays import Array, get_namespace, log_softmax
from kraino.text.targets import NO_LABEL, append_end_token
from kraino.text.tokens import tokenize
from kraino.text.vocabulary import QUESTION_MARK, RESERVED, AnswerVocabulary, Vocabulary, pad

# The logit of an item that may not come next. Unlike -inf, it is safe in any arithmetic.
BANNED_LOGIT = -1e30


class NeuronsAnswerer(WordAnswerer):
    recipe: NeuronsRecipe

    def __init__(
        self,
        recipe: NeuronsRecipe,
        words: Vocabulary,
        answers: AnswerVocabulary,
        images: ImageEncoder,
    ) -> None:
        super().__init__(recipe, words, answers, images)
        self.uses_image, self.takes_images = recipe.uses_image, not recipe.image_features
        if not recipe.uses_image:
            self.limits = ["It never looks at the picture.", *self.limits]
        if recipe.train_backbone != "none":
            self.batch_size = 16

    def encode_words(self, questions: Sequence[str]) -> np.ndarray:
        # The mark is added whether or not it was typed, so typing it changes no answer.
        suffix = (RESERVED[QUESTION_MARK],) if self.recipe.keep_question_mark else ()
        return self.words.encode([tokenize(question) + suffix for question in questions])

    def make_inputs(
        self, questions: Sequence[str], image_rows: np.ndarray, images: EncodedImages
    ) -> WordInputs:
        if self.recipe.image_features and hasattr(self, "network"):
            width = images.parts["whole"].shape[-1]
            expected = self.model.input["image"].shape[-1]
            if width != expected:
                raise KrainoError(
                    f"The model needs image features of width {expected}, not {width}."
                )
        return super().make_inputs(questions, image_rows, images)


class NeuronsClassifier(NeuronsAnswerer, WordClassifier):
    def build_serving_graph(self) -> ServingGraph:
        from kraino.models.neurons.graph import NeuronsGraph

        return NeuronsGraph(self)


class Generator(NeuronsAnswerer):
    """Predicts each item from the previous ones, until the end token (equation 2)."""

    @property
    def end_id(self) -> int:
        return len(self.answers)

    def rank(
        self, inputs: WordInputs, choices: Sequence[Sequence[str]], top: int
    ) -> list[list[Candidate]]:
        self._rng = np.random.default_rng(self.recipe.seed)
        return super().rank(inputs, choices, top)

    def generate_answers(
        self, batch: dict[str, Array], top: int, perturb: Callable[[Array], Array] = lambda x: x
    ) -> tuple[Array, Array]:
        """Return each question's `top` answers as item ids, and their log-probabilities."""
        xp = get_namespace(batch["question"])
        labels = xp.arange(self.end_id + 1)

        def score_items(rows: Array, items: Array, banned: Array) -> Array:
            inputs = {name: xp.take(array, rows, axis=0) for name, array in batch.items()}
            logits = self.network(inputs | {"answer": xp.pad(items, ((0, 0), (0, 1)))})[:, -1]
            return log_softmax(xp.where(banned, BANNED_LOGIT, logits))

        def score_next_items(rows: Array, items: Array) -> Array:
            if self.answers.separator is None:
                return score_items(rows, items, labels != self.end_id)
            is_repeat = xp.any(items[:, :, None] == labels, axis=1)
            return score_items(rows, items, is_repeat & (not self.recipe.repeat_items))

        no_items = batch["question"][:, :0]
        first_scores = score_items(
            xp.arange(xp.shape(no_items)[0]), no_items, labels == self.end_id
        )
        return generate(
            first_scores,
            score_next_items,
            top=min(top, self.end_id),
            end=self.end_id,
            max_length=self.recipe.max_answer_items,
            perturb=perturb,
        )

    def rank_open_answers(
        self, inputs: WordInputs, rows: np.ndarray, top: int
    ) -> list[list[Candidate]]:
        items, log_probabilities = self.generate_answers(inputs.batch(rows), top, self._perturb)
        candidates = [
            Candidate(self.answers.decode(row[row != self.end_id]), float(np.exp(log_probability)))
            for row, log_probability in zip(items, log_probabilities, strict=True)
        ]
        width = len(candidates) // len(rows)
        return [candidates[start : start + width] for start in range(0, len(candidates), width)]

    def score_choices(
        self, inputs: WordInputs, rows: np.ndarray, choices: Sequence[Sequence[str]]
    ) -> list[np.ndarray]:
        return [self._score_choices(inputs, *pair) for pair in zip(rows, choices, strict=True)]

    def build_serving_graph(self) -> ServingGraph:
        from kraino.models.neurons.graph import GeneratorGraph

        return GeneratorGraph(self)

    def _score_choices(self, inputs: WordInputs, row: int, choices: Sequence[str]) -> np.ndarray:
        log_probabilities = np.full(len(choices), -np.inf)
        if covered := [
            index for index, choice in enumerate(choices) if self.answers.covers(choice)
        ]:
            labels = pad([self.answers.encode(choices[index]) for index in covered], NO_LABEL)
            targets = append_end_token(labels, self.end_id)
            batch = inputs.batch(np.full(len(covered), row)) | {"answer": targets.clip(0)}
            scores = log_softmax(self.network(batch))
            target_scores = np.take_along_axis(scores, targets.clip(0)[..., None], axis=-1)[..., 0]
            log_probabilities[covered] = target_scores.sum(axis=1, where=targets != NO_LABEL)
        return log_probabilities

    def _perturb(self, scores: np.ndarray) -> np.ndarray:
        """Add Gumbel noise, so that the argmax is a sample at `recipe.temperature`."""
        if not self.recipe.temperature:
            return scores
        return scores + self.recipe.temperature * self._rng.gumbel(size=scores.shape)
