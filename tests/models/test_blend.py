import dataclasses

import numpy as np
import pytest
from scipy.special import log_softmax

import kraino
from kraino.metrics.significance import is_significant
from kraino.models.answering.likelihood import compute_calibrated_likelihoods
from kraino.models.blend.mixing import PRIOR, Mixture
from kraino.models.blend.weighting import PartScores, fit_mixture, make_default_mixture
from kraino.models.blip.head import compute_whitening_weights
from kraino.models.registry import make_recipe
from kraino.text.vocabulary import AnswerVocabulary

CREDITS = np.eye(5)[np.arange(400) % 4]


def make_scores(strength, seed):
    noise = np.random.default_rng(seed).normal(size=(400, 4))
    return log_softmax(strength * CREDITS[:, :4] + noise, axis=1)


def fit_weights(scores, credits, row_count=None):
    parts = [name for name in scores if name != PRIOR]
    scores = {PRIOR: np.zeros_like(credits[:, :-1])} | scores
    sample = {name: array[:row_count] for name, array in scores.items()}
    predictions = PartScores(sample, credits[:row_count], np.zeros(len(credits))[:row_count])
    return fit_mixture([predictions], Mixture(dict.fromkeys(parts, 1 / len(parts)))).weights


def test_many_rows_decide_the_weights_and_few_leave_them_near_equal():
    scores = {"noise": make_scores(0, 2), "good": make_scores(1.5, 0), "other": make_scores(1, 1)}
    many, few = (fit_weights(scores, CREDITS, row_count) for row_count in (400, 4))
    assert many["good"] > many["other"] > 4 * many.get("noise", 0)
    assert [few[name] for name in scores] == pytest.approx([1 / 3] * 3, abs=0.15)


def test_default_weights_are_near_equal_unless_a_part_is_far_worse():
    close, far = (make_default_mixture({"a": 80, "b": b}).weights for b in (78, 35))
    assert close == pytest.approx({"a": 0.5, "b": 0.5}, abs=0.04)
    assert far["b"] < 0.05


def test_only_a_harmful_part_is_dropped():
    good = make_scores(1.5, 0)
    assert list(fit_weights({"good": good, "harmful": make_scores(-1, 1)}, CREDITS)) == ["good"]
    assert list(fit_weights({"good": good, "copy": good}, CREDITS)) == ["good", "copy"]


def test_the_prior_that_both_parts_learned_is_counted_once():
    rng, prior = np.random.default_rng(0), np.log([[0.7, 0.2, 0.07, 0.03]])
    credits = np.eye(5)[rng.choice(4, 4000, p=np.exp(prior[0]))]
    first, second = (
        log_softmax(prior + credits[:, :4] + rng.normal(size=(4000, 4)), axis=1) for _ in range(2)
    )
    weights = fit_weights({"a": first, "b": second, PRIOR: prior.repeat(4000, axis=0)}, credits)
    assert weights[PRIOR] < -0.4


def test_overconfidence_costs_no_likelihood_but_a_wrong_ranking_does():
    good = make_scores(1.5, 0)
    calibrated, sharp, poor = (
        compute_calibrated_likelihoods(logits, CREDITS).mean()
        for logits in (good, 3 * good, make_scores(0.5, 0))
    )
    assert sharp == pytest.approx(calibrated, abs=1e-3)
    assert poor < calibrated - 0.3


def test_whitening_amplifies_the_weak_directions():
    rng = np.random.default_rng(0)
    states = 5 + rng.normal(size=(500, 1)) * np.ones(50) + 0.2 * rng.normal(size=(500, 50))
    kernel, bias = compute_whitening_weights(states)
    before, after = (np.linalg.eigvalsh(np.cov(x.T)) for x in (states, states @ kernel + bias))
    assert after[-1] / after[0] < before[-1] / before[0] / 20
    assert (states @ kernel + bias).mean(axis=0) == pytest.approx(0, abs=1e-6)
    assert np.isfinite(compute_whitening_weights(states[:1])[0]).all()


def test_rows_about_one_image_count_as_one_sample():
    assert is_significant([1] * 40, range(40))
    assert not is_significant([1] * 40, [0, 1, 2, 3] * 10)


def test_an_open_answer_keeps_its_probability():
    scores = {"closed": np.log([[0.9, 0.1]]), "open": np.log([[0.1, 0.3, 0.6]])}
    mixed = np.exp(Mixture({"closed": 1, "open": 1}).mix_scores(scores, 2))
    assert mixed[0] == pytest.approx([0.3, 0.1, 0.6])
    assert np.exp(Mixture({"closed": 1}).mix_scores(scores, 2))[0] == pytest.approx([0.9, 0.1, 0])


def test_a_dropped_part_costs_the_run_nothing(shapes, train_small, tmp_path, monkeypatch):
    monkeypatch.setattr("kraino.models.blend.family.fit_mixture", lambda *_: Mixture({"probe": 1}))
    run = train_small(shapes, "blend", out=tmp_path, parts="probe,blip", epochs=1)
    assert (run.recipe.parts, run.scores["parts"]["blip"]["weight"]) == ("probe", 0)
    assert not (tmp_path / "blip").exists()
    loaded = kraino.load(tmp_path, blip_weights=tmp_path / "absent")
    assert list(loaded.look(shapes["test"][0].path).parts) == ["whole"]
    assert loaded.evaluate(shapes)["accuracy"] > 2 * run.scores["baseline"]["accuracy"]


def test_corrections_are_learned_and_both_regimes_are_validated(shapes, tmp_path):
    examples = list(shapes["train"])
    for row in range(0, len(examples), 7):
        examples[row] = dataclasses.replace(examples[row], answers=(f"correction {row}, too",))
    rows = dataclasses.replace(shapes["train"], examples=examples, item_separator=",")
    kraino.train(rows, backbone="tiny", parts="probe,ridge", out=tmp_path)
    run = kraino.load(tmp_path)
    assert run.evaluate(rows)["accuracy"] == 100
    assert (run.scores["folds"], run.scores["validation"]["questions"]) == (4, len(rows))
    assert 50 < run.scores["validation"]["accuracy"] < 100 * 6 / 7
    assert run.scores["validation_known_images"]["questions"] == 52


def test_multiple_choice_rows_are_weighted_and_calibrated_among_their_choices(shapes):
    examples = [dataclasses.replace(e, choices=("teal", e.answer)) for e in shapes["train"]]
    run = kraino.train(
        shapes["train"].with_examples(examples), backbone="tiny", parts="probe,ridge"
    )
    assert run.scores["parts"]["ridge"]["validation"] > 90
    assert run.scores["validation"]["calibration_error"] < 0.1


def test_groundeds_settings_reach_grounded_and_not_blips_head(shapes):
    settings = {"backbone": "siglip2", "members": 2, "hidden_size": 7, "seed": 3, "epochs": 20}
    rows = shapes["train"].with_examples([*shapes["train"]] * 10)
    parts = make_recipe(**settings).make_part_recipes(rows)
    assert parts["grounded"] == make_recipe("grounded", **settings)
    assert (parts["blip"].seed, parts["blip"].hidden_size) == (3, make_recipe("blip").hidden_size)


def test_every_suitable_part_is_used(shapes):
    repeated = shapes["train"]
    varied, sheet = (
        repeated.with_examples(dataclasses.replace(e, **change(e)) for e in repeated)
        for change in (lambda e: {"question": e.image}, lambda e: {"column": e.question})
    )
    for rows, settings, expected in (
        (varied, {}, "grounded,blip,ridge"),
        (repeated, {}, "grounded,probe,blip,ridge"),
        (varied, {"backbone": "tiny"}, "grounded,ridge"),
        (sheet, {"seed": 3}, "probe,ridge"),
        (sheet, {"members": 2}, "grounded,probe,ridge"),
    ):
        assert ",".join(make_recipe(**settings).make_part_recipes(rows)) == expected


def test_a_set_that_recurs_is_a_label_and_a_rare_one_teaches_its_items():
    references = ["bed", "bed, lamp", "lamp, bed", "rug, bed"]
    answers = AnswerVocabulary.from_answers(references, ",", "common_sets", 9)
    assert sorted(answers.labels) == ["bed", "bed, lamp", "rug"]
    assert answers.decode(answers.encode("Lamp,bed")) == "bed, lamp"
    assert [answers.labels[label] for label in answers.encode("rug, bed")] == ["rug", "bed"]
