"""Answerers over scripted logits, so that the right answer is known."""

import numpy as np
import pytest

from kraino.models.encoders.images import NoImage
from kraino.models.neurons.answerers import Generator, NeuronsClassifier
from kraino.models.registry import make_recipe
from kraino.models.words.inputs import WordInputs
from kraino.text.vocabulary import AnswerVocabulary, Vocabulary

# The probabilities of bed, lamp, rug and the end token: at the start, then after each item.
START = [0.3, 0.15, 0.05, 0.5]
AFTER = np.array([[0.5, 0.3, 0.1, 0.1], [0.1, 0.1, 0.1, 0.7], [0.1, 0.1, 0.1, 0.7], [0.25] * 4])


def make_ranker(answerer_class, model, network, separator=",", **settings):
    answers = AnswerVocabulary(["bed", "lamp", "rug"], separator, "each_item")
    answerer = answerer_class(make_recipe(model, **settings), Vocabulary([]), answers, NoImage())
    answerer.use(network)

    def rank(top, choices=(), rows=1):
        inputs = WordInputs(np.full((rows, 1), 3), np.zeros(rows, int), {})
        return answerer.rank(inputs, [choices] * rows, top)

    return rank


def make_generator(**settings):
    def forward(batch):
        items = batch["answer"]
        return np.log(np.concatenate([np.tile(START, (len(items), 1, 1)), AFTER[items[:, :-1]]], 1))

    return make_ranker(Generator, "original", forward, **settings)


def test_greedy_generation_returns_a_non_empty_set():
    (top,) = make_generator()(top=9)
    assert [candidate.answer for candidate in top] == ["bed, lamp", "lamp", "rug"]
    assert top[0].confidence == pytest.approx(0.6 * 0.6 * 0.875)


def test_repeats_are_possible_on_request_and_bounded():
    (top,) = make_generator(repeat_items=True, max_answer_items=3)(top=1)
    assert top[0].answer == "bed, bed, bed"


def test_a_phrase_is_never_joined_to_another():
    assert make_generator(separator=None)(top=1)[0][0].answer == "bed"


@pytest.mark.parametrize(("temperature", "expected_fraction"), [(1, 0.6), (0.5, 0.36 / 0.46)])
def test_sampling_follows_the_temperature(temperature, expected_fraction):
    ranked = make_generator(temperature=temperature)(top=1, rows=3000)
    assert np.mean([top[0].answer.startswith("bed") for top in ranked]) == pytest.approx(
        expected_fraction, abs=0.03
    )


def test_a_generator_scores_whole_choices():
    (top,) = make_generator()(top=4, choices=["sofa", "Bed", "lamp", "bed, lamp"])
    assert [candidate.answer for candidate in top] == ["lamp", "bed, lamp", "Bed", "sofa"]
    assert top[0].confidence == pytest.approx(0.105 / (0.105 + 0.063 + 0.03))


@pytest.mark.parametrize(
    ("choices", "answer", "confidence"),
    [(["sofa", "RUG", "lamp"], "lamp", 0.75), (["sofa", "desk"], "sofa", 0)],
)
def test_a_classifier_always_answers_with_a_choice(choices, answer, confidence):
    classifier = make_ranker(NeuronsClassifier, "refined", lambda _: np.log([[0.6, 0.3, 0.1]]))
    best = classifier(top=1, choices=choices)[0][0]
    assert (best.answer, best.confidence) == (answer, pytest.approx(confidence))
