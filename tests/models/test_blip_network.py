import numpy as np
import pytest
from tiny_blip import VOCABULARY, write_tiny_blip

from kraino.core.errors import KrainoError
from kraino.models.blip.pretrained import PretrainedBlip


@pytest.fixture(scope="module")
def blip(tmp_path_factory):
    return PretrainedBlip(write_tiny_blip(tmp_path_factory.mktemp("blip")), "float32")


def make_token_inputs(*tokens):
    return {
        "tokens": np.int32([tokens]),
        "positions": np.int32([range(len(tokens))]),
        "visible": np.ones((1, 1, len(tokens), len(tokens)), np.float32),
    }


def test_the_networks_give_what_transformers_gave_for_the_same_weights(blip):
    pixels = np.float32(np.arange(32 * 32 * 3).reshape(1, 32, 32, 3) * 7 % 256)
    grid = blip.backbone.network(grid=True, precision="float32")(pixels)
    question = blip.question_encoder(make_token_inputs(142, 4, 9, 17, 3) | blip.image_memory(grid))
    states, attention = question.pop("states"), question.pop("attention")
    causal = {"visible": np.tri(3, dtype="f4")[None, None], "asked": np.ones((1, 1, 3, 5), "f4")}
    logits = blip.output_layer(blip.decoder(make_token_inputs(141, 23, 27) | causal | question))

    assert grid[0, [0, 5, 16], 3] == pytest.approx([-0.3608, -0.8202, -1.1756], abs=2e-4)
    assert states[0, [0, 2, 4], 3] == pytest.approx([-0.9950, 0.7038, 0.6669], abs=2e-4)
    assert logits[0, :, 3] == pytest.approx([1.8953, 0.9806, 1.4517], abs=2e-4)
    assert attention.sum(axis=-1) == pytest.approx(np.ones((1, 2, 2)), abs=1e-5)


def format_pieces(blip, question):
    return " ".join(blip.tokenizer.pieces[i] for i in blip.tokenizer.encode_question(question))


def test_a_question_gets_the_authors_start_token_and_one_question_mark(blip):
    assert format_pieces(blip, "How MÁNY reds") == "[ENC] how many red ##s ? [SEP]"
    assert format_pieces(blip, " how many reds ? ") == "[ENC] how many red ##s ? [SEP]"
    assert blip.tokenizer.question_start == len(VOCABULARY) + 1


def test_a_special_token_in_a_question_is_only_text(blip):
    assert format_pieces(blip, "[SEP]") == "[ENC] [ s ##e ##p ] ? [SEP]"


def test_a_question_past_the_last_position_is_refused(blip):
    assert len(blip.tokenizer.encode_question("a " * 509)) == 512
    with pytest.raises(KrainoError, match="too long"):
        blip.tokenizer.encode_question("a " * 510)


@pytest.mark.parametrize(
    "text",
    [
        *("t-shirt", "3:30", "man's hat", "girls' room", "5 o'clock", "$1,200.50", "1.2.3"),
        *("red, white and blue", "1, 2", "50%", "n/a", "st. louis", "www.example.com", "#1 (top)"),
    ],
)
def test_answers_are_written_as_people_write(blip, text):
    tokens = blip.tokenizer.encode(text)
    assert blip.tokenizer.decode([*tokens, blip.tokenizer.end]) == text


def test_other_weights_get_other_keys(blip, tmp_path):
    other = PretrainedBlip(write_tiny_blip(tmp_path, seed=1), "float32")
    assert other.backbone.weights_id != blip.backbone.weights_id
    assert other.decoder.key != blip.decoder.key


def test_a_directory_of_another_model_is_refused(tmp_path):
    (write_tiny_blip(tmp_path) / "config.json").write_text('{"model_type": "bert"}')
    with pytest.raises(KrainoError, match="not a copy of Salesforce/blip-vqa-base"):
        PretrainedBlip(tmp_path)
