import dataclasses
import json
import random
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import kraino
from kraino import Example, KrainoError, Split
from kraino.metrics import normalize_answer, vqa_accuracy, word_similarity, wordnet, wups
from kraino.metrics.by_question import Baseline, compute_wilson_interval
from kraino.metrics.question_types import classify_question

METRICS = ("accuracy", "wups_0.9", "wups_0.0")
answers = st.lists(
    st.sampled_from(["cat", "dog", "table", "desk", "red", "2", "3", "zzz", "chairs"]),
    min_size=1,
    max_size=3,
    unique=True,
)


def make_split(*references, separator=",", question="what is it"):
    rows = [(row,) if isinstance(row, str) else tuple(row) for row in references]
    return Split("test", [Example("image", question, row) for row in rows], separator)


def test_daquar_predictions_score_as_in_the_original_scorer(shared):
    expected = shared / "expected"
    scores = kraino.score(
        expected / "daquar-test-answers.txt", expected / "daquar-test-predictions.txt"
    )
    assert [scores[key] for key in METRICS] == pytest.approx([22.4573, 28.2905, 62.4145], abs=5e-5)


def test_the_constant_answer_scores_as_in_table_8(shared):
    scores = kraino.score(shared / "data/daquar", ["2"] * 5673)
    assert [round(scores[key], 2) for key in METRICS] == [4.97, 7.13, 26.89]
    assert sum(subset["questions"] for subset in scores["by_type"].values()) == 5673
    assert set(scores["by_type"]) == {"color", "count", "size", "spatial", "other"}


def test_similarities_equal_the_original_scorers(shared):
    for line in (shared / "expected/wup-similarity.tsv").read_text().splitlines()[1:]:
        first, second, value = line.split("\t")
        assert word_similarity(first, second) == pytest.approx(float(value), abs=1e-6), line


def test_similarities_equal_nltks(shared, tmp_path, monkeypatch):
    import nltk

    # NLTK rejects linked files and directories outside its path.
    shutil.copytree(shared / "data/nltk_data", tmp_path / "nltk", copy_function=shutil.copyfile)
    monkeypatch.setattr(nltk.data, "path", [str(tmp_path / "nltk")])
    reader = nltk.corpus.wordnet
    rng = random.Random(0)
    nouns = rng.sample(sorted(reader.all_lemma_names("n")), 1500)
    nouns += [f"{noun}s" for noun in nouns[:200]] + ["geese", "shelves", "men", "person"] * 40
    for _ in range(3000):
        first, second = rng.sample(nouns, 2)
        senses = [(a, b) for a in reader.synsets(first, "n") for b in reader.synsets(second, "n")]
        expected = max((a.wup_similarity(b) for a, b in senses), default=0)
        assert word_similarity(first, second) == pytest.approx(1 if first == second else expected)


def test_the_wordnet_table_is_small_and_ships_with_its_licence():
    directory = Path(wordnet.__file__).parent
    assert (directory / "wordnet-nouns.json.xz").stat().st_size < 3e6
    assert "WordNet 3.0" in (directory / "WORDNET-LICENSE").read_text()


def test_a_similarity_below_the_threshold_is_scaled_down_not_zeroed():
    assert wups(["cat"], ["dog"], 0.0) == pytest.approx(6 / 7)
    assert wups(["cat"], ["dog"], 0.9) == pytest.approx(0.6 / 7)
    assert wups(["cat", "dog"], ["dog"], 0.0) == pytest.approx(6 / 7)
    assert wups(["zzz"], ["dog"], 0.0) == wups([], ["dog"], 0.0) == 0


@given(answers, answers, st.sampled_from([0.0, 0.9]))
def test_wups_is_symmetric_bounded_orderless_and_never_below_accuracy(first, second, threshold):
    value = wups(first, second, threshold)
    assert value == wups(second, first, threshold)
    assert value == pytest.approx(wups(first[::-1], second, threshold))
    assert (set(first) == set(second)) <= value <= 1


def test_items_are_sets_only_under_a_separator():
    assert kraino.score(make_split("red, blue"), [" Blue,RED "])["accuracy"] == 100
    phrases = make_split("red, blue", "Café", separator=None)
    assert kraino.score(phrases, ["blue, red", " CAFÉ"])["accuracy"] == 50


def test_subsets_and_per_class_accuracy():
    scores = kraino.score(make_split("a", "a", "a", "b", "a, c"), ["a", "a", "a", "a", "c, a"])
    assert scores["accuracy"] == 80
    assert scores["single_word"]["accuracy"] == 75
    assert scores["by_answer_words"]["2"] == {"questions": 1} | dict.fromkeys(METRICS, 100)
    assert scores["per_class_accuracy"] == pytest.approx(200 / 3)


@pytest.mark.parametrize(
    ("question", "kind"),
    [
        ("What is the colour of the largest chair?", "color"),
        ("how many large chairs are on the left ?", "count"),
        ("what is the largest object behind the desk ?", "size"),
        ("what is under the desk ?", "spatial"),
        ("what is bright ?", "other"),
    ],
)
def test_question_types_follow_table_7s_order(question, kind):
    assert classify_question(question) == kind


def test_consensus_and_agreement_subsets():
    rows = make_split(["cat", "cat", "cat", "zzz"], ["red", "blue"], ["2", "2"])
    scores = kraino.score(rows, ["zzz", "yyy", "2"])
    assert scores["average_consensus"]["accuracy"] == pytest.approx(100 * (0.25 + 0 + 1) / 3)
    assert scores["min_consensus"]["accuracy"] == pytest.approx(200 / 3)
    counts = {name: subset["questions"] for name, subset in scores["by_agreement"].items()}
    assert counts == {"none": 1, "half": 2, "full": 1}


@given(answers, st.lists(answers, min_size=2, max_size=5))
def test_min_consensus_is_never_below_average_consensus(answer, references):
    scores = kraino.score(make_split(map(",".join, references)), [",".join(answer)])
    for key in METRICS:
        assert scores["min_consensus"][key] >= scores["average_consensus"][key] - 1e-9


@pytest.mark.parametrize(("matches", "value"), [(0, 0), (1, 0.3), (2, 0.6), (3, 0.9), (4, 1)])
def test_vqa_accuracy_leaves_one_reference_out(matches, value):
    references = ["2"] * matches + [str(n + 3) for n in range(10 - matches)]
    assert vqa_accuracy("Two.", references) == pytest.approx(value)


def test_vqa_normalises_nothing_where_all_agree():
    assert vqa_accuracy("Yes", ["yes"] * 10) == 0
    assert vqa_accuracy(" yes\n", ["yes"] * 10) == 1


def test_vqa_normalisation_equals_the_official_scorers(shared):
    expected = json.loads((shared / "expected/vqa-normalised-answers.json").read_text())
    assert {answer: normalize_answer(answer) for answer in expected} == expected


def test_vqa_scores_equal_the_official_scorers(shared):
    results = shared / "expected/vqa-val-results.json"
    expected = json.loads((shared / "expected/vqa-val-scores.json").read_text())
    val = kraino.load_dataset(shared / "data/vqa2-subset")["val"]
    predictions = {row["question_id"]: row["answer"] for row in json.loads(results.read_text())}
    per_question = {
        str(e.id): round(100 * vqa_accuracy(predictions[e.id], e.answers), 2) for e in val
    }
    assert per_question == expected["per_question"]
    scores = kraino.score(val, results)
    assert round(scores["vqa_accuracy"], 2) == expected["overall"]
    for key, official_key in (
        ("by_type", "per_question_type"),
        ("by_answer_type", "per_answer_type"),
    ):
        values = {name: subset["vqa_accuracy"] for name, subset in scores[key].items()}
        assert values == pytest.approx(expected[official_key], abs=0.0051)


def test_an_empty_line_is_an_empty_answer_and_lengths_must_match(tmp_path):
    truth, predictions = tmp_path / "truth.txt", tmp_path / "predictions.txt"
    truth.write_text("cat\ndog\nred\ndesk\n")
    predictions.write_bytes(b"\xef\xbb\xbfcat\r\n\r\nred\r\n\r\n")
    assert kraino.score(truth, predictions)["accuracy"] == 50
    predictions.write_text("cat\n\nred\n")
    with pytest.raises(KrainoError, match="3 answers, but there are 4 questions"):
        kraino.score(truth, predictions)


@pytest.mark.parametrize(
    ("truth", "answer", "same"),
    [
        *[("yes", "Yes.", True), ("dark red", "dark \t red", True), ("2", "２", True)],
        *[("カメラ", "ｶﾒﾗ。", True), ("red, blue", "red,blue", True), ("a/b", "a / b", True)],
        *[("2", "two", False), ("102", "10²", False), ("1,500", "1, 500", False), (".", "", False)],
    ],
)
def test_spelling_variants_match_in_a_users_table(truth, answer, same):
    assert kraino.score(make_split(truth, separator=None), [answer])["accuracy"] == 100 * same


def test_daquar_keeps_its_own_stricter_rule(tmp_path):
    (tmp_path / "qa.894.raw.test.txt").write_text("what is in the image1 ?\nbag\n")
    assert kraino.score(tmp_path, ["bag."])["accuracy"] == 0


def test_the_majority_compares_sets_of_items():
    rows = make_split(["cup", "red, blue", "blue, red"])
    assert rows[0].answer == "red, blue"
    assert kraino.score(rows, ["blue, red"])["accuracy"] == 100


def test_each_column_is_scored_beside_its_own_most_frequent_value(cli, tmp_path):
    sheet = tmp_path / "d.csv"
    sheet.write_text("image,colour,usage\na,red,Casual\nb,red,Casual\nc,blue,Casual\nd,,Formal\n")
    rows = kraino.load_dataset(sheet, targets=["colour", "usage"])["all"]
    baseline = Baseline(**json.loads(json.dumps(dataclasses.asdict(Baseline.from_split(rows)))))
    scores = kraino.score(rows, [e.answer for e in rows], baseline=baseline)["by_question"]
    assert {
        name: (s["accuracy"], s["baseline_answer"], s["baseline"]) for name, s in scores.items()
    } == {
        "colour": (100, "red", pytest.approx(200 / 3)),
        "usage": (100, "Casual", 75),
    }
    (tmp_path / "p.txt").write_text("red\nCasual\n" * 4)
    output = cli(
        "score", sheet, tmp_path / "p.txt", "--target", "colour", "--target", "usage"
    ).stdout
    assert ["usage", "4", "75.00", "30.1", "to", "95.4"] in map(str.split, output.splitlines())
    assert "WUPS" not in output


def test_the_interval_is_wilsons_and_counts_an_image_once():
    credits = [1] * 81 + [0] * 182
    wilson = pytest.approx([25.53, 36.62], abs=0.005)
    assert compute_wilson_interval(credits, range(263)) == wilson
    assert compute_wilson_interval(credits * 4, list(range(263)) * 4) == wilson
    assert compute_wilson_interval([1] * 10, range(10)) == pytest.approx([72.25, 100], abs=0.005)


def test_varied_questions_get_no_per_question_scores():
    rows = Split("test", [Example("i", f"what is {n}", ("cat",)) for n in range(30)])
    scores = kraino.score(rows, ["cat"] * 30)
    assert "by_question" not in scores
    assert scores["wups_applies"]
