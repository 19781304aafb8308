import dataclasses

import numpy as np
import pytest

import kraino
from kraino.models.contract import Regime
from kraino.models.ridge import family
from kraino.models.ridge.answerer import LOGIT_SCALE, PENALTY, compute_kernel
from kraino.models.ridge.ngrams import NgramEncoder


@pytest.fixture(scope="module")
def run(shapes):
    return kraino.train(shapes, "ridge", backbone="tiny", validation_share=0)


def test_new_rows_get_scikit_learns_kernel_ridge(run, shapes):
    from sklearn.kernel_ridge import KernelRidge

    answerer = run.answerer
    kernels = []
    for rows in (shapes["train"], shapes["test"]):
        inputs, indices = answerer.encode_split(rows), np.arange(len(rows))
        questions = answerer.ngram_encoder.encode(inputs.questions)
        cosines = answerer.compute_cosines(questions, inputs.pooled[inputs.image_rows])
        kernels.append(compute_kernel(*cosines))
    labels = [answerer.answers.encode(example.answer)[0] for example in shapes["train"]]
    peer = KernelRidge(PENALTY, kernel="precomputed").fit(
        kernels[0], np.eye(max(labels) + 1)[labels]
    )
    is_new = answerer.detect_regimes(inputs, indices) == Regime.NEW_IMAGE
    assert is_new.mean() > 0.8
    actual = answerer.compute_batch_logits(inputs, indices)[is_new] / LOGIT_SCALE
    assert actual == pytest.approx(peer.predict(kernels[1])[is_new], abs=0.03)


def test_it_recognises_a_training_row_and_a_training_image(run, shapes):
    example = shapes["train"][0]
    questions = [example.question.upper(), f"{example.question} zebra"]
    inputs = run.answerer.encode_questions(run.look(example.path.read_bytes()), questions)
    regimes = run.answerer.detect_regimes(inputs, np.arange(2))
    assert regimes.tolist() == [Regime.KNOWN_ROW, Regime.KNOWN_IMAGE]


def test_conflicting_copies_of_a_row_give_their_majority(shapes):
    first = shapes["train"][0]
    copies = [dataclasses.replace(first, answers=(answer,)) for answer in ("teal", "teal")]
    rows = shapes["train"].with_examples([*shapes["train"][:30], *copies])
    run = kraino.train(rows, "ridge", backbone="tiny", validation_share=0)
    assert run.ask(first.path, first.question).answer == "teal"


def test_a_rewording_is_closer_than_another_question():
    known = ["is there a fracture", "which organ is shown"]
    encoder = NgramEncoder(known)
    cosines = encoder.encode(["are there fractures"]) @ encoder.encode(known).T
    assert cosines[0, 0] > 0.4 > 0.1 > cosines[0, 1]


def test_large_data_is_sampled(shapes, monkeypatch):
    monkeypatch.setattr(family, "MAX_ROW_COUNT", 50)
    run = kraino.train(shapes, "ridge", backbone="tiny", validation_share=0)
    assert len(run.answerer.weights.coefficients) == 50
