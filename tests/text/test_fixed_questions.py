import json

import pytest

import kraino
from kraino import KrainoError
from kraino.text.fixed_questions import FixedQuestions


@pytest.fixture
def fixed(tmp_path):
    (tmp_path / "d.csv").write_text(
        "image,baseColour,articleType,gender,masterCategory,subCategory\n"
        "a,Red,Shirts,Men,Apparel,Topwear\nb,Blue,Shoes,Men,Footwear,Flats\nc,blue,,,,\n"
    )
    targets = ["baseColour", "articleType", "masterCategory", "subCategory"]
    questions = {"who is it for?": "gender"}
    rows = kraino.load_dataset(tmp_path / "d.csv", targets=targets, questions=questions)["all"]
    stored = json.dumps(FixedQuestions.from_split(rows).to_json())
    return FixedQuestions.from_json(json.loads(stored))


@pytest.mark.parametrize(
    ("text", "column"),
    [
        ("basecolour", "baseColour"),
        ("what color", "baseColour"),
        ("Which colours does this shirt have?", "baseColour"),
        ("what type of product is it", "articleType"),
        ("what kind of item is this?", "articleType"),
        ("Who is this for", "gender"),
        ("what gender is it meant for?", "gender"),
        ("sub-category?", "subCategory"),
    ],
)
def test_a_column_or_a_close_rewording_resolves_to_its_question(fixed, text, column):
    assert fixed.resolve(text).column == column


@pytest.mark.parametrize(
    "text",
    [
        *("what season is it for?", "what is it?", "what type of fabric is it?", "???"),
        *("what colour is the background?", "is the colour red?", "how many colours are there?"),
    ],
)
def test_another_question_is_rejected_with_the_known_ones(fixed, text):
    with pytest.raises(KrainoError, match=r"not a question .*'who is it for\?' \(column gender\)"):
        fixed.resolve(text)


def test_a_question_that_matches_two_columns_is_rejected(fixed):
    with pytest.raises(KrainoError, match="could mean several.*masterCategory.*subCategory"):
        fixed.resolve("which category?")


def test_a_question_holds_its_own_values_most_frequent_first(fixed):
    assert fixed.resolve("colour").values == ["Blue", "Red"]


def test_a_table_of_questions_has_no_fixed_questions(shapes):
    assert FixedQuestions.from_split(shapes["train"]) is None
