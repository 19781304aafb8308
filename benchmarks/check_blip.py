"""Check kraino's BLIP against transformers' on real questions, and time both, outside CI.

    python -m venv peers && peers/bin/pip install torch transformers
    python benchmarks/check_blip.py peers/bin/python DATA [IMAGES]

It takes the questions of the first images (5 by default) of DATA's train split. Both sides get the
same pixels and token ids. Times are medians of wall time, on all the cores that it may use.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

import numpy as np

# The most that an answer's log-probability may differ, and the least share of equal answers.
LIMITS = {"float32": (0.01, 0.99), "int8": (0.3, 0.9)}


def timed(times: list[float], work, *arguments):
    started = time.perf_counter()
    result = work(*arguments)
    times.append(time.perf_counter() - started)
    return result


def answer_all(look, ask, pixels: np.ndarray, questions: list[list[list[int]]]) -> dict:
    """Gives each question's answer and its log-probability, and the median times."""
    answers, looks, firsts, further = [], [], [], []
    for image, asked in zip(pixels, questions, strict=True):
        encoded = timed(looks, look, image)
        answers += [timed(further if n else firsts, ask, encoded, q) for n, q in enumerate(asked)]
    new = [look + first for look, first in zip(looks, firsts, strict=True)]
    return {"answers": answers, "new image": median(new), "further question": median(further)}


def with_transformers(folder: str, pixels: np.ndarray, questions: list) -> dict:
    import torch
    from transformers import BlipForQuestionAnswering, image_utils

    torch.set_grad_enabled(False)
    model = BlipForQuestionAnswering.from_pretrained(folder).eval()
    text = model.config.text_config

    def look(image):
        scaled = (image / 255 - image_utils.OPENAI_CLIP_MEAN) / image_utils.OPENAI_CLIP_STD
        return model.vision_model(torch.tensor(scaled).float().permute(2, 0, 1)[None])[0]

    def ask(grid, tokens):
        states = model.text_encoder(torch.tensor([tokens]), encoder_hidden_states=grid)[0]
        written = model.text_decoder.generate(
            torch.tensor([[text.bos_token_id]]),
            encoder_hidden_states=states,
            eos_token_id=text.sep_token_id,
            pad_token_id=text.pad_token_id,
            max_new_tokens=10,
            return_dict_in_generate=True,
            output_logits=True,
        )
        score = sum(float(logits.log_softmax(-1).max()) for logits in written.logits)
        return [t for t in written.sequences[0, 1:].tolist() if t != text.sep_token_id], score

    return answer_all(look, ask, pixels, questions)


def with_kraino(precision: str, pixels: np.ndarray, questions: list) -> dict:
    from kraino.models.blip.inputs import BlipEncoder
    from kraino.models.blip.pretrained import PretrainedBlip
    from kraino.models.blip.reading import QuestionEncoding

    blip = PretrainedBlip(precision=precision)
    encoder = BlipEncoder(blip)

    def ask(grid, tokens):
        reading = QuestionEncoding(blip, [np.array(tokens, np.int32)], encoder.image_memory(grid))
        _, (answer,), (score,) = reading.features()
        return answer[answer != blip.tokenizer.end].tolist(), score

    return answer_all(lambda image: encoder.extractor.encode(image[None]), ask, pixels, questions)


def main(peers: str, data: str, images: str = "5") -> None:
    import kraino
    from kraino.features.decoding import load_pixels
    from kraino.models.blip.pretrained import PretrainedBlip

    blip, by_image = PretrainedBlip(), defaultdict(list)
    for example in kraino.load_dataset(data).get_training_split():
        by_image[example.path].append(blip.tokenizer.encode_question(example.question).tolist())
    paths = list(by_image)[: int(images)]
    pixels = np.stack([load_pixels(path, blip.backbone.size) for path in paths])
    questions = [by_image[path] for path in paths]
    with tempfile.TemporaryDirectory() as folder:
        np.save(file := Path(folder, "pixels.npy"), pixels)
        given = json.dumps([str(blip.folder), str(file), questions]).encode()
        theirs = json.loads(subprocess.check_output([peers, __file__], input=given))

    failed = False
    for precision, (most_difference, least_equal) in LIMITS.items():
        ours = with_kraino(precision, pixels, questions)
        pairs = zip(ours["answers"], theirs["answers"], strict=True)
        differences = [abs(a[1] - b[1]) for a, b in pairs if a[0] == b[0]]
        equal, count, largest = len(differences), len(ours["answers"]), max(differences, default=0)
        print(f"{precision}: {equal} of {count} answers equal, scores within {largest:.4f}")
        for work in ("new image", "further question"):
            ratio = theirs[work] / ours[work]
            print(f"  {work}: {ours[work]:.3f} s against {theirs[work]:.3f} s, {ratio:.1f} times")
        failed |= equal < least_equal * count or largest > most_difference
    sys.exit(int(failed))


if __name__ == "__main__":
    if len(sys.argv) > 1:
        main(*sys.argv[1:])
    else:
        weights, pixels_file, token_ids = json.load(sys.stdin)
        print(json.dumps(with_transformers(weights, np.load(pixels_file), token_ids)))
