"""Runs BLIP on questions about one image. The same code runs in NumPy and in an export's graph.

A short text takes less time to compute than the weights take to fetch from memory. So texts are
packed into one sequence, where none attends to another.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from kraino.models.answering.generation import generate
from kraino.models.blip.pretrained import PretrainedBlip
from kraino.runtime.arrays import Array, cast, get_namespace, log_softmax
from kraino.runtime.backend import compiles_per_shape, pad_length
from kraino.runtime.network import Network

# The authors' limit on the tokens of an answer.
MAX_ANSWER_LENGTH = 10
# Added to a token's log-probability, this keeps it from being chosen.
_BANNED = np.float32(-1e4)
# The maximum length of a packed sequence. The time of attention grows with its square.
MAX_PACKED_TOKENS = 160
_MIN_PADDED_TOKENS = 32


class QuestionFeatures(NamedTuple):
    """Frozen BLIP's outputs for some questions. They are all that the head needs.

    Attributes:
        states: The decoder's first state, then the mean of the question encoder's states:
            (questions, 2 * width).
        answers: BLIP's own greedy answers, padded with the end token: (questions, 10).
        scores: The log-probability of each of those answers.
    """

    states: Array
    answers: Array
    scores: Array


class QuestionEncoding:
    """The encoder's outputs for some questions about one image, from which answers are decoded.

    Args:
        questions: The tokens of each, of shape (length,).
        image_memory: The output of `blip.image_memory` for that image.

    Attributes:
        attention: The questions' mean attention to the image: (layers, heads, 1 + patches).
    """

    def __init__(
        self, blip: PretrainedBlip, questions: Sequence[Array], image_memory: Mapping[str, Array]
    ) -> None:
        xp = get_namespace(questions[0])
        self._blip, self._xp, self._question_count = blip, xp, len(questions)
        self._question_indices = xp.arange(self._question_count, dtype="int32")
        # Each token's question.
        self._token_questions = _pack(
            *(xp.zeros_like(q) + index for index, q in enumerate(questions))
        )
        inputs = {
            "tokens": _pack(*questions),
            "positions": _pack(*(_compute_positions(question[None]) for question in questions)),
            "visible": _make_mask(xp.transpose(self._token_questions) == self._token_questions),
        }
        inputs |= image_memory
        # Padding would join the mean `attention`, which is only drawn for a single question.
        encoder = blip.question_encoder
        self._memory = dict(_call_padded(encoder, inputs) if questions[1:] else encoder(inputs))
        self._question_states = self._memory.pop("states")
        self.attention = self._memory.pop("attention")[0]
        self._first_states = self._decode(self._question_indices[:0], inputs["tokens"][:0, :0])

    def features(self) -> QuestionFeatures:
        """Return the head's features, with a row per question."""
        xp = self._xp
        membership = cast(self._question_indices[:, None] == self._token_questions, "float32")[
            :, :, None
        ]
        mean_states = xp.sum(membership * self._question_states, axis=1) / xp.sum(
            membership, axis=1
        )
        answers, scores = self.generate_answers(top=1)
        states = xp.concatenate([self._first_states, mean_states], axis=1)
        return QuestionFeatures(states, answers[:, 0], scores[:, 0])

    def generate_answers(self, top: int) -> tuple[Array, Array]:
        """Continue each of the `top` likeliest first tokens greedily.

        Returns:
            The tokens (questions, top, 10), padded with the end token, and their log-probabilities
            (questions, top). The greedy answer comes first and the runners-up follow, likeliest
            first. A runner-up that turns out likelier than the greedy answer gets that answer's
            log-probability.
        """
        xp, tokenizer = self._xp, self._blip.tokenizer
        top = min(top, int(tokenizer.starts_word.sum()))

        def score_next_token(question_indices: Array, answers: Array) -> Array:
            shape = (*xp.shape(answers), self._first_states.shape[1])
            last_states = xp.reshape(
                self._decode(question_indices, answers)[self._question_count :], shape
            )[:, -1]
            return (
                score_next_tokens(self._blip, last_states) + tokenizer.banned_token_mask * _BANNED
            )

        answers, scores = generate(
            score_first_tokens(self._blip, self._first_states),
            score_next_token,
            top=top,
            end=tokenizer.end,
            max_length=MAX_ANSWER_LENGTH,
        )
        padding = xp.full([self._question_count * top, MAX_ANSWER_LENGTH], tokenizer.end, "int32")
        answers = xp.concatenate([answers, padding], axis=1)[:, :MAX_ANSWER_LENGTH]
        scores = xp.reshape(scores, [self._question_count, top])
        # Only the greedy answer's key is not positive, so it stays first.
        order = xp.argsort(xp.concatenate([scores[:, :1], -scores[:, 1:]], axis=1), axis=1)
        order += top * self._question_indices[:, None]
        scores = xp.reshape(xp.minimum(scores, scores[:, :1]), [-1])
        return xp.take(answers, order, axis=0), xp.take(scores, order, axis=0)

    def score_phrases(self, phrases: Sequence[Sequence[int]]) -> np.ndarray:
        """Return each phrase's log-probability as the first question's answer; -inf if empty."""
        scores = np.full(len(phrases), -np.inf, np.float32)
        first = score_next_tokens(self._blip, self._first_states[:1])[0]
        lengths = np.array([len(phrase) for phrase in phrases])
        for length in set(lengths.tolist()) - {0}:
            same_length, step = (
                np.flatnonzero(lengths == length),
                max(1, MAX_PACKED_TOKENS // length),
            )
            for rows in np.split(same_length, range(step, len(same_length), step)):
                end = self._blip.tokenizer.end
                tokens = np.array([[*phrases[row], end] for row in rows.tolist()], "i4")
                states = self._decode(np.zeros(len(rows), "i4"), tokens[:, :-1])[
                    self._question_count :
                ]
                next_scores = score_next_tokens(self._blip, states)
                rest = np.take_along_axis(next_scores, tokens[:, 1:].reshape(-1, 1), axis=1)
                scores[rows] = first[tokens[:, 0]] + rest.reshape(len(rows), length).sum(axis=1)
        return scores

    def _decode(self, question_indices: Array, answers: Array) -> Array:
        """Map tokens (answers, length) to states (questions + answers * length, width).

        The row begins with a start token for each question, which that question's answers share.
        Each token attends to its start, and to its own answer up to itself.

        Args:
            question_indices: The index of each answer's question.
        """
        xp, zeros = self._xp, self._question_indices * 0
        tokens = _pack(zeros + self._blip.tokenizer.answer_start, answers)
        positions = _pack(zeros, _compute_positions(answers) + 1)
        token_questions = xp.transpose(
            _pack(self._question_indices, xp.zeros_like(answers) + question_indices[:, None])
        )
        columns = _compute_positions(tokens)
        distances = xp.transpose(columns) - columns
        visible = (columns == token_questions) | (
            (distances >= 0) & (distances < xp.transpose(positions))
        )
        masks = {
            "visible": _make_mask(visible),
            "asked": _make_mask(token_questions == self._token_questions),
        }
        inputs = {"tokens": tokens, "positions": positions, **masks}
        return _call_padded(self._blip.decoder, {**inputs, **self._memory})[0]


def score_next_tokens(blip: PretrainedBlip, states: Array) -> Array:
    """Map the decoder's states (rows, width) to the next token's log-probabilities."""
    return log_softmax(_call_padded(blip.output_layer, states[None])[0])


def score_first_tokens(blip: PretrainedBlip, first_states: Array) -> Array:
    """Like `score_next_tokens`, but an answer cannot be empty or start within a word."""
    return score_next_tokens(blip, first_states) + ~blip.tokenizer.starts_word * _BANNED


def _call_padded(network: Network, inputs: Array) -> Array:
    """Call a network, with each axis of tokens padded if the backend compiles for each shape."""
    if not compiles_per_shape() or network.on_litert:
        return network(inputs)
    from keras import tree

    def pad(array: np.ndarray, symbol: Array) -> np.ndarray:
        for axis in range(1, array.ndim):
            array = array if symbol.shape[axis] else pad_length(array, _MIN_PADDED_TOKENS, axis)
        return array

    def trim(array: np.ndarray, symbol: Array) -> np.ndarray:
        return array[:, *(slice(size or token_count) for size in symbol.shape[1:])]

    token_count = (inputs["tokens"] if isinstance(inputs, Mapping) else inputs).shape[1]
    outputs = network(tree.map_structure(pad, inputs, network.model.input))
    return tree.map_structure(trim, outputs, network.model.output)


def _pack(*parts: Array) -> Array:
    xp = get_namespace(parts[0])
    return xp.concatenate([xp.reshape(part, [-1]) for part in parts])[None]


def _make_mask(visible: Array) -> Array:
    return cast(visible, "float32")[None, None]


def _compute_positions(tokens: Array) -> Array:
    xp = get_namespace(tokens)
    return cast(xp.cumsum(xp.ones_like(tokens), axis=1), "int32") - 1
