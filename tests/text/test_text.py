import gzip
import tracemalloc
import zipfile

import numpy as np
import pytest

from kraino import Example, KrainoError
from kraino.text import Vocabulary, tokenize
from kraino.text.targets import Targets
from kraino.text.vectors import embed_vocabulary, read_vectors
from kraino.text.vocabulary import AnswerVocabulary

VECTORS = {
    "the": [1, 2],
    ". . .": [9, 9],
    "Cat": [7, 7],
    "cat": [3, 4],
    "Paris": [5, 6],
    "dog": [0, 8],
}
TEXT = "".join(f"{word} {a} {b}\n" for word, (a, b) in VECTORS.items())


def test_case_and_punctuation_do_not_change_the_tokens():
    assert (
        tokenize("What’s ON the Table?")
        == tokenize("what's on the table")
        == tokenize("what's on the table ?")
    )


@pytest.mark.parametrize(
    ("question", "words"),
    [
        ("这是什么?", ("这", "是", "什", "么")),
        ("यह क्या है?", ("यह", "क्या", "है")),
        ("Где кот", ("где", "кот")),
    ],
)
def test_any_script_has_words(question, words):
    assert tokenize(question) == words


@pytest.mark.parametrize(
    ("question", "message"), [("?!", "no words"), ("a " * 201, "limit is 200")]
)
def test_empty_and_overlong_questions_are_rejected(question, message):
    with pytest.raises(KrainoError, match=message):
        tokenize(question)


def test_questions_are_padded_on_the_right():
    vocabulary = Vocabulary.from_questions([["b", "a"], ["a"]])
    assert vocabulary.encode([["a"], ["b", "new", "a"]]).tolist() == [[3, 0, 0], [4, 1, 3]]


@pytest.mark.parametrize(
    ("unit", "labels"),
    [
        ("whole", ["Red, blue", "blue"]),
        ("first_item", ["blue", "Red"]),
        ("each_item", ["blue", "Red"]),
    ],
)
def test_the_most_frequent_labels_keep_their_spelling(unit, labels):
    answers = ["Red, blue", "Red, blue", "blue, red", "blue", "blue", "green"]
    assert AnswerVocabulary.from_answers(answers, ",", unit, 2).labels == labels


@pytest.mark.parametrize(
    ("strategy", "expected"),
    [
        ("frequent", [1, 0, 0]),
        ("all", [0.6, 0.3, 0.1]),
        ("soft", np.array([1, 0.9, 0.3]) / 2.2),
        ("random", [0.6, 0.3, 0.1]),
        ("confident", [0, 0.75, 0.25]),
    ],
)
def test_targets_from_ten_answers(strategy, expected):
    example = Example("i", "q", tuple("aaaaaabbbc"), confident_answers=tuple("bbbc"))
    targets = Targets([example], AnswerVocabulary("abc", None, "whole"), strategy)
    sampled = targets.make_distributions(np.zeros(4000, int), np.random.default_rng(0))
    assert sampled.mean(axis=0) == pytest.approx(expected, abs=0.025)
    assert (sampled.max(axis=1) == 1).all() == (strategy not in ("all", "soft"))


def test_targets_of_several_items():
    examples = [Example("i", "q", (answer,)) for answer in ("b, a", "zzz", "c")]
    targets = Targets(examples, AnswerVocabulary("abc", ",", "each_item"), "frequent")
    assert targets.rows.tolist() == [0, 2]
    assert targets.make_distributions(targets.rows, None).tolist() == [[0.5, 0.5, 0], [0, 0, 1]]
    assert targets.make_sequences(targets.rows, None).tolist() == [[1, 0, 3], [2, 3, -1]]


def write_vectors(path):
    header = f"{len(VECTORS)} 2\n"
    if path.name.endswith((".bin", ".bin.gz")):
        entries = (
            f"{w.replace(' ', '_')} ".encode() + np.array(v, "<f4").tobytes()
            for w, v in VECTORS.items()
        )
        content = header.encode() + b"\n".join(entries)
    elif path.suffix == ".vec":
        content = (header + TEXT.replace("\n", " \r\n")).encode()
    else:
        content = TEXT.encode()
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("narrow.txt", "the 1\n")
            archive.writestr("wide.txt", content)
    else:
        path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    return path


@pytest.mark.parametrize("name", ["glove.txt", "glove.zip", "fast.vec", "w2v.bin", "w2v.bin.gz"])
def test_every_vector_format(tmp_path, name):
    vectors = read_vectors(write_vectors(tmp_path / name), {"cat", "paris", "absent"}, extra=1)
    actual = {word: vector.tolist() for word, vector in vectors.items()}
    assert actual == {"the": [1, 2], "cat": [3, 4], "paris": [5, 6]}


def test_a_common_word_that_training_never_saw_gets_its_own_vector(tmp_path):
    vectors = read_vectors(write_vectors(tmp_path / "glove.txt"), {"cat", "absent"}, extra=10)
    vocabulary, table = embed_vocabulary(Vocabulary(["cat", "absent"]), vectors, seed=0)
    dog, absent, unknown = table[vocabulary.encode([["dog", "absent", "zebra"]])[0]]
    assert dog.tolist() == [0, 8]
    assert absent.any()
    assert not unknown.any()


def test_a_vector_file_is_streamed(tmp_path):
    path = tmp_path / "large.txt"
    path.write_text("".join(f"w{n}{' 0.12345' * 300}\n" for n in range(10_000)))
    tracemalloc.start()
    vectors = read_vectors(path, {"w9999"})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert list(vectors) == ["w9999"]
    assert peak < path.stat().st_size / 10


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", b"dog 1 2\ncat 1"),
        ("a.txt", b"cat nan 2\n"),
        ("a.bin", b"5 2\ndog 1234"),
        ("a.zip", b"x"),
    ],
)
def test_corrupt_vector_files_are_rejected(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(KrainoError, match="is not a valid"):
        read_vectors(tmp_path / name, {"cat"})


def test_a_long_thai_sentence_is_within_the_limit():
    assert len(tokenize("ผู้ชายถืออะไร" * 20)) == 260
    with pytest.raises(KrainoError, match="the limit is 200"):
        tokenize("ผู้ชายถืออะไร" * 100)


@pytest.mark.parametrize("token", [". . .", "route 66"])
def test_the_first_token_of_a_glove_file_may_hold_a_space(tmp_path, token):
    (tmp_path / "v.txt").write_text(f"{token} 1 2\ncat 3 4\ndog 5 6\n")
    assert read_vectors(tmp_path / "v.txt", {"cat"})["cat"].tolist() == [3, 4]
