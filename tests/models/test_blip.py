import dataclasses
import itertools
import sys
import unicodedata

import numpy as np
import pytest
from tiny_blip import VOCABULARY, write_tiny_blip

import kraino
from kraino.core.errors import KrainoError
from kraino.core.paths import get_home_directory
from kraino.models.blip import inputs as blip_inputs
from kraino.models.blip.heatmap import compute_patch_relevance
from kraino.models.blip.reading import score_next_tokens
from kraino.models.blip.task import HeadTask

# Read before the session replaces it, to reuse the real BLIP's download and compiled networks.
USER_HOME = get_home_directory()
QUESTIONS = ["What colour is the circle?", "how many", "is there a red square on the left?"]


@pytest.fixture(scope="module")
def pretrained(tiny_blip):
    return kraino.load("blip", **tiny_blip)


@pytest.fixture(scope="module")
def trained(shapes, tiny_blip, tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "blip"
    settings = {"epochs": 4, "hidden_size": 32, "learning_rate": 0.01, "validation_share": 0.2}
    return kraino.train(shapes, "blip", out=out, **settings, **tiny_blip)


@pytest.fixture(scope="module")
def image(shapes):
    return shapes["test"][0].path


def encode_question_about(run, image, question):
    return run.answerer.encode_questions(run.look(image), [question]).encode_rows(0)


def score_prefixes(encoding, blip, tokens):
    """Return next-token log-probabilities after each prefix, with no other answer in the row."""
    return score_next_tokens(blip, encoding._decode(np.int32([0]), np.int32([tokens])))


def test_answers_that_share_a_row_score_as_they_do_alone(pretrained, image):
    encoding, blip = (
        encode_question_about(pretrained, image, QUESTIONS[0]),
        pretrained.answerer.blip,
    )
    phrases = [[10], [11, 12], [13], [], [14, 15], [16, 17, 18]]
    expected = [
        score_prefixes(encoding, blip, p)[range(len(p) + 1), [*p, blip.tokenizer.end]].sum()
        for p in phrases
    ]
    expected[3] = -np.inf
    assert encoding.score_phrases(phrases) == pytest.approx(expected, abs=1e-4)


def test_the_answer_is_the_greedy_one_with_its_whole_probability(pretrained, image):
    blip, tokenizer = pretrained.answerer.blip, pretrained.answerer.blip.tokenizer
    for question in QUESTIONS:
        encoding, tokens, total = encode_question_about(pretrained, image, question), [], 0
        while len(tokens) < 10 and tokenizer.end not in tokens:
            scores = score_prefixes(encoding, blip, tokens)[-1]
            allowed = ~tokenizer.banned_token_mask if tokens else tokenizer.starts_word
            tokens.append(np.where(allowed, scores, -np.inf).argmax())
            total += scores[tokens[-1]]
        for top in (1, 5):
            reply = pretrained.ask(image, question, top=top)
            assert reply.answer == tokenizer.decode(tokens)
            assert reply.confidence == pytest.approx(np.exp(total), rel=1e-3)


@pytest.mark.parametrize("precision", ["int8", "float32"])
@pytest.mark.parametrize("top", [1, 3])
def test_questions_that_share_a_row_are_answered_as_they_are_alone(
    tiny_blip, image, precision, top
):
    run = kraino.load("blip", **tiny_blip | {"precision": precision})
    questions = [f"{'what red ' * n}{question}" for n in range(6) for question in QUESTIONS]
    encoded = run.look(image)
    packs = list(
        run.answerer.encode_questions(encoded, questions).pack_rows(np.arange(len(questions)))
    )
    assert 1 < len(packs) < len(questions) / 2
    for question, together in zip(questions, run.ask(encoded, questions, top=top), strict=True):
        alone = run.ask(encoded, question, top=top)
        assert dict(together.top) == pytest.approx(
            dict(alone.top), rel=0 if precision == "int8" else 1e-3, abs=0
        )


def test_runners_up_differ_and_fall_in_confidence(pretrained, image):
    answers, confidences = zip(*pretrained.ask(image, QUESTIONS[0], top=1000).top, strict=True)
    assert len(set(answers)) == len(answers) == pretrained.answerer.blip.tokenizer.starts_word.sum()
    assert all(answers)
    assert not any("##" in answer or "[UNK]" in answer for answer in answers)
    assert list(confidences) == sorted(confidences, reverse=True)


def test_choices_that_start_alike_are_told_apart(pretrained, image):
    choices = ["red circle", "Red_square", "red"]
    encoding, encode = (
        encode_question_about(pretrained, image, QUESTIONS[0]),
        pretrained.answerer.blip.tokenizer.encode,
    )
    odds = np.exp(encoding.score_phrases([encode(c) for c in ("red circle", "red square", "red")]))
    reply = pretrained.ask(image, QUESTIONS[0], choices=choices)
    assert dict(reply.top) == pytest.approx(dict(zip(choices, odds / odds.sum(), strict=True)))
    with pytest.raises(KrainoError, match="too long"):
        pretrained.ask(image, QUESTIONS[0], choices=["red", "a " * 600])


def test_a_question_of_unknown_words_gets_no_answer(pretrained, image):
    assert pretrained.ask(image, "что это?").answer == ""
    assert pretrained.ask(image, "what is это?").unknown_words == ("это",)


@pytest.mark.parametrize(
    ("raw", "cleaned"),
    [
        ("Name the shape.", "name the shape"),
        ('Is it "red" (or blue)?!', "is it red or blue?"),
        ("Q: *is* #1; ~red?", "q is 1 red?"),
        ("is it 3.5, or a t-shirt's?", "is it 35, or a t-shirt's?"),
    ],
)
def test_questions_are_cleaned_as_in_blips_training(pretrained, shapes, raw, cleaned):
    answerer, example = pretrained.answerer, shapes["test"][0]
    expected = answerer.blip.tokenizer.encode_question(cleaned).tolist()
    split = shapes["test"].with_examples([dataclasses.replace(example, question=raw)])
    asked = answerer.encode_questions(pretrained.look(example.path), [raw])
    assert asked.tokens[0].tolist() == answerer.encode_split(split).tokens[0].tolist() == expected
    assert pretrained.heatmap(example.path, raw) == pretrained.heatmap(example.path, cleaned)


@pytest.mark.parametrize(
    "text",
    [
        *("u.s. army", "u.s.a.", "5 p.m.", "at&t", "m&m's", "black & white", "mr. t", "st. louis"),
        *("o'neill", "l'oreal", "5 o'clock", 'a "stop" sign', "me@home.com", "night_stand"),
    ],
)
def test_decoding_restores_the_spacing_of_punctuation(pretrained, text):
    tokenizer = pretrained.answerer.blip.tokenizer
    assert tokenizer.decode(tokenizer.encode(text)) == text


def test_a_choice_in_an_unknown_script_has_no_probability(pretrained, image):
    def get_confidences(*choices):
        return dict(pretrained.ask(image, QUESTIONS[0], choices=choices).top)

    assert get_confidences("红", "绿色", "синий!", "🔴") == dict.fromkeys(
        ["红", "绿色", "синий!", "🔴"], 0
    )
    assert get_confidences("红", "blue") == {"blue": 1, "红": 0}
    assert min(get_confidences("红 (red)", "2个", "+").values()) > 0


def test_the_heat_map_shows_what_the_question_adds(pretrained, image):
    grid, encoder = pretrained.look(image).features, pretrained.answerer.encoder
    first, second = (compute_patch_relevance(encoder, grid, question) for question in QUESTIONS[:2])
    assert first.shape == (16,)
    assert first.min() == 0 < first.max()
    assert not np.allclose(first, second)
    assert pretrained.heatmap(image, QUESTIONS[0]).size == pretrained.look(image).size


def test_a_split_is_read_once_and_answered_as_ask_answers(
    pretrained, shapes, empty_home, monkeypatch
):
    answerer = type(pretrained.answerer)(
        pretrained.recipe, blip_inputs.BlipEncoder(pretrained.answerer.blip)
    )
    rows = shapes["test"][::-1][:12]
    first = answerer.rank(answerer.encode_split(rows), [()] * 12, 1)
    for (best,), example in zip(first, rows, strict=True):
        asked = pretrained.ask(example.path, example.question).top[0]
        assert best == (asked.answer, pytest.approx(asked.confidence, rel=1e-2))

    monkeypatch.setattr(blip_inputs, "QuestionEncoding", None)
    monkeypatch.setattr(answerer.encoder, "extractor", None)
    assert answerer.rank(answerer.encode_split(rows[::-1]), [()] * 12, 1) == first[::-1]


def test_an_image_gets_its_keys_and_values_once(pretrained, shapes, monkeypatch):
    blip, calls = pretrained.answerer.blip, []
    memory = blip.image_memory
    monkeypatch.setattr(blip, "image_memory", lambda grid: calls.append(1) or memory(grid))
    encoded = pretrained.look(np.full((9, 9, 3), 77, np.uint8))
    pretrained.ask(encoded, QUESTIONS)
    pretrained.ask(encoded, "where?")
    assert len(calls) == 1


def test_the_head_learns_what_blip_does_not_know(trained, pretrained, shapes):
    assert trained.answerer.head_scale
    assert trained.answerer.calibrated
    assert trained.evaluate(shapes)["accuracy"] > pretrained.evaluate(shapes)["accuracy"] + 15


def test_a_stored_head_answers_alike_and_refuses_other_weights(trained, image, tmp_path):
    assert kraino.load(trained.folder).ask(image, QUESTIONS) == trained.ask(image, QUESTIONS)
    with pytest.raises(KrainoError, match="other weights of BLIP"):
        kraino.load(trained.folder, backbone_weights=write_tiny_blip(tmp_path, seed=1))


def test_the_head_scores_choices_that_it_never_learned(trained, image):
    reply = trained.ask(image, QUESTIONS[0], choices=["man", "red", "shirt", "blue"])
    confidences = dict(reply.top)
    assert 0 < confidences["man"] != confidences["shirt"] > 0
    assert trained.ask(image, QUESTIONS[0], choices=["红", "绿"]).confidence == 0
    known = dict(trained.ask(image, QUESTIONS[0], top=100).top)
    assert confidences["red"] / confidences["blue"] == pytest.approx(
        known["red"] / known["blue"], rel=1e-3
    )


def relabel_split(split, answers):
    pairs = zip(split, answers, strict=True)
    return split.with_examples(dataclasses.replace(e, answers=(a,)) for e, a in pairs)


def test_a_head_that_gains_nothing_leaves_blips_own_answers(
    pretrained, shapes, tiny_blip, tmp_path
):
    rows = relabel_split(shapes["train"][:60], (f"answer {n}" for n in range(60)))
    kraino.train(rows, "blip", out=tmp_path / "run", epochs=2, learning_rate=0.1, **tiny_blip)
    run = kraino.load(tmp_path / "run")
    assert not run.answerer.head_scale
    answers = [[reply.answer for reply in each.predict(shapes)] for each in (run, pretrained)]
    assert answers[0] == answers[1]
    example, choices = shapes["test"][0], ["answer 1", "red"]
    assert run.ask(example.path, example.question, choices=choices) == pretrained.ask(
        example.path, example.question, choices=choices
    )


def test_an_answer_of_blips_that_one_row_uses_teaches_the_last_column(trained, pretrained, shapes):
    rows = shapes["train"][:3]
    blip_answer = pretrained.answer_split(rows)[0].answer
    rows = relabel_split(rows, [blip_answer, "left", "left"])
    answers = type(trained.answerer.answers)(["left", blip_answer], None, "whole")
    answerer = type(trained.answerer)(trained.recipe, pretrained.answerer.encoder, answers)
    inputs, targets = HeadTask(answerer, rows, None).batch(np.arange(3), np.random.default_rng())
    assert targets.tolist() == [[0, 0, 1], [1, 0, 0], [1, 0, 0]]
    assert inputs["own"][0].tolist() == [0, 0, 1]
    assert inputs["absent"][0].tolist() == [0, 1, 0]


def test_the_graph_reads_and_writes_text_as_the_tokenizer_does(pretrained):
    import tensorflow as tf

    from kraino.models.blip.graph_tokenizer import GraphTokenizer

    tokenizer = pretrained.answerer.blip.tokenizer
    graph = GraphTokenizer(tokenizer)
    # Later characters are classed by each library's own version of Unicode.
    old = (chr(code) for code in range(sys.maxunicode) if code < 0x250 or code % 41 == 0)
    characters = [c for c in old if unicodedata.ucd_3_2_0.category(c) not in ("Cn", "Cs")]
    texts = [*QUESTIONS, "", "Ｒed İt's [SEP] ##s", "reds" * 25, "reds" * 25 + "s", "a " * 509]
    texts += [f"a{character}b" for character in characters if character.isprintable()]
    texts += ["a\0b\u200bc\td\x85e\u2028f\ue000g\ufffdh\x0bi\xa0j"]
    encoded = graph.encode_questions(tf.constant(texts))[0].to_list()
    pairs = zip(texts, encoded, strict=True)
    assert [t for t, ids in pairs if ids != tokenizer.encode_question(t).tolist()] == []
    tokens, answerable = graph.encode_questions(tf.constant(["a " * 509, "a " * 510, "что?"]))
    assert tokens.row_lengths().numpy().tolist() == [512, 512, 4]
    assert answerable.numpy().tolist() == [True, False, False]

    pieces = [VOCABULARY.index(piece) for piece in ("[SEP]", "##s", *"so1':,.-$&\"")]
    answers = np.int32(list(itertools.product(pieces, repeat=3)))
    decoded = [text.decode() for text in graph.decode(tf.constant(answers)).numpy()]
    assert decoded == [tokenizer.decode(tokens) for tokens in answers]


@pytest.mark.parametrize("name", ["pretrained", "trained"])
def test_an_export_answers_as_its_run_does(name, shapes, tmp_path, request):
    import tensorflow as tf

    run, files = request.getfixturevalue(name), [shapes["test"][n].path for n in (0, -1, 0)]
    loaded = tf.saved_model.load(str(run.export(tmp_path / "export")))
    questions = [QUESTIONS[0], 'Name the (red) "shape".', "что это?"]
    outputs = loaded.signatures["serving_default"](
        image=tf.constant([file.read_bytes() for file in files]), question=tf.constant(questions)
    )
    for row, reply in enumerate(map(run.ask, files, questions, strict=True)):
        assert outputs["answer"][row].numpy().decode() == reply.answer
        assert outputs["top_confidences"][row].numpy() == pytest.approx(
            [confidence for _, confidence in reply.top], rel=0.05, abs=1e-9
        )


@pytest.mark.slow
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 0.005), ("int8", 0.15)])
def test_the_real_blip_answers_as_transformers_did(shared, precision, tolerance, monkeypatch):
    monkeypatch.setenv("KRAINO_HOME", str(USER_HOME))
    run = kraino.load("blip", precision=precision)
    photo = shared / "data/vqa1-photos/images/COCO_val2014_000000065227.jpg"
    recorded = {
        "Is this a Girl Scout?": ("yes", -0.2988),
        "What uniform is she wearing?": ("girl scout", -2.1105),
        "What color is the fence?": ("white", -0.1952),
        "what is in the picture?": ("girl", -1.5857),
        "where is this?": ("backyard", -1.827),
    }
    for reply, (answer, score) in zip(
        run.ask(photo, list(recorded)), recorded.values(), strict=True
    ):
        assert reply.answer == answer
        assert np.log(reply.confidence) == pytest.approx(score, abs=tolerance)
