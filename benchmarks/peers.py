"""What kraino is timed against. `speed.py` runs this in the peers' own environment.

    peers.py WORK ARGUMENT...

prints the work's times in seconds, as JSON. Nothing here imports kraino.
"""

import json
import sys
from pathlib import Path

import numpy as np
from timing import median_seconds, seconds

BLIP, SIGLIP = "Salesforce/blip-vqa-base", "google/siglip-base-patch16-224"


def stock_keras_epoch(arrays: str) -> float:
    """The tutorial's way: every question padded to 30 words, with its own copy of the features."""
    import keras

    data = np.load(arrays)
    words, labels = data["words"], data["labels"]
    words = np.pad(words, ((0, 0), (0, max(0, 30 - words.shape[1]))))[:, :30]
    inputs = [words, data["features"][data["image_rows"]]]
    question, image = keras.Input((30,)), keras.Input((2048,))
    embedded = keras.layers.Embedding(int(words.max()) + 1, 500, mask_zero=True)(question)
    joint = keras.layers.LSTM(500)(embedded) + keras.layers.Dense(500)(image)
    logits = keras.layers.Dense(int(labels.max()) + 1)(keras.layers.Dropout(0.5)(joint))
    model = keras.Model([question, image], logits)
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    return median_seconds(lambda: model.fit(inputs, labels, batch_size=512, verbose=0), 2)


def fastest(work: str, *arguments: str) -> dict[str, list]:
    """Gives each of a work's times in the precision that makes it shortest, and that precision."""
    cpu = Path("/proc/cpuinfo")
    # Where bfloat16 is emulated, it is many times slower than float32.
    native = not cpu.exists() or "bf16" in cpu.read_text()
    times = {p: globals()[work](p, *arguments) for p in ["float32", *["bfloat16"] * native]}
    return {name: min([times[p][name], p] for p in times) for name in times["float32"]}


def torch_epoch(precision: str, arrays: str, repeats: str) -> dict[str, float]:
    """Batches hold questions of like length, so that little time goes into padding."""
    import torch
    from torch import nn

    data = {name: torch.from_numpy(array) for name, array in np.load(arrays).items()}
    words, labels = data["words"].long(), data["labels"].long()
    lengths = (words > 0).sum(1)
    embed, lstm = nn.Embedding(int(words.max()) + 1, 500), nn.LSTM(500, 500, batch_first=True)
    see, classify = nn.Linear(2048, 500), nn.Linear(500, int(labels.max()) + 1)
    optimizer = torch.optim.Adam(nn.ModuleList([embed, lstm, see, classify]).parameters())

    def epoch():
        order = torch.randperm(len(words))
        for rows in order[lengths[order].argsort()].split(512):
            with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bfloat16"):
                states = lstm(embed(words[rows, : lengths[rows].max()]))[0]
                joint = states[torch.arange(len(rows)), lengths[rows] - 1]
                joint = joint + see(data["features"][data["image_rows"][rows]])
                logits = classify(nn.functional.dropout(joint, 0.5))
                loss = nn.functional.cross_entropy(logits, labels[rows])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

    return {"epoch": median_seconds(epoch, int(repeats))}


def features(precision: str, backbone: str, folder: str) -> dict[str, float]:
    """Gives the seconds per image, from files to a file of features."""
    import torch
    import transformers
    from PIL import Image

    dtype, layout = getattr(torch, precision), torch.contiguous_format
    if backbone == "siglip":
        network = transformers.SiglipVisionModel.from_pretrained(SIGLIP)
        processor = transformers.AutoImageProcessor.from_pretrained(SIGLIP)
    elif backbone == "blip":
        network = transformers.BlipForQuestionAnswering.from_pretrained(BLIP).vision_model
        processor = transformers.AutoImageProcessor.from_pretrained(BLIP)
    else:
        # The speed of a network does not depend on its weights.
        network, layout = transformers.ResNetModel(transformers.ResNetConfig()), torch.channels_last
        processor = transformers.ConvNextImageProcessor(size={"shortest_edge": 224}, crop_pct=1)
    network, paths = network.eval().to(dtype, memory_format=layout), sorted(Path(folder).iterdir())

    @torch.inference_mode()
    def encode(paths):
        rows = []
        for start in range(0, len(paths), 8):
            pictures = [Image.open(path).convert("RGB") for path in paths[start : start + 8]]
            pixels = processor(pictures, return_tensors="pt").pixel_values
            rows.append(network(pixels.to(dtype, memory_format=layout)).pooler_output.float())
        np.save(Path(folder).with_suffix(".npy"), torch.cat(rows).numpy())

    encode(paths[:8])
    return {"image": seconds(lambda: encode(paths)) / len(paths)}


def blip_stages(precision: str):
    """Gives a function that encodes an image, and one that answers from the image's tokens."""
    import torch
    import transformers
    from PIL import Image

    torch.set_grad_enabled(False)
    dtype = getattr(torch, precision)
    processor = transformers.BlipProcessor.from_pretrained(BLIP)
    model = transformers.BlipForQuestionAnswering.from_pretrained(BLIP, dtype=dtype)
    text = model.config.text_config

    def look(image: str):
        inputs = processor(images=Image.open(image).convert("RGB"), return_tensors="pt")
        return model.vision_model(inputs.pixel_values.to(dtype))[0]

    def ask(image_tokens, question: str) -> str:
        ids = processor.tokenizer(question, return_tensors="pt").input_ids
        tokens = model.text_decoder.generate(
            torch.tensor([[text.bos_token_id]]),
            encoder_hidden_states=model.text_encoder(ids, encoder_hidden_states=image_tokens)[0],
            eos_token_id=text.sep_token_id,
            pad_token_id=text.pad_token_id,
            max_new_tokens=10,
        )
        return processor.decode(tokens[0], skip_special_tokens=True)

    return look, ask


def blip_questions(precision: str, folder: str, *questions: str) -> dict[str, float]:
    (look, ask), paths = blip_stages(precision), sorted(Path(folder).iterdir())
    images, asked = iter(paths), iter(questions)
    new = median_seconds(lambda: ask(look(next(images)), questions[0]), len(paths) - 1)
    tokens = look(paths[0])
    return {
        "new": new,
        "further": median_seconds(lambda: ask(tokens, next(asked)), len(questions) - 1),
    }


def blip_script(precision: str, image: str, question: str) -> str:
    look, ask = blip_stages(precision)
    return ask(look(image), question)


def nltk_script(truths: str, answers: str) -> list[float]:
    """Accuracy and WUPS by a plain loop, with no cache, as the original scorer has it."""
    from nltk.corpus import wordnet

    def likeness(a: str, b: str, threshold: float) -> float:
        if a == b or threshold > 1:
            return float(a == b)
        senses = [wordnet.synsets(word, pos=wordnet.NOUN) for word in (a, b)]
        best = max((x.wup_similarity(y) for x in senses[0] for y in senses[1]), default=0)
        return best if best >= threshold else best / 10

    def covered(items: list[str], by: list[str], threshold: float) -> float:
        return np.prod([max(likeness(a, b, threshold) for b in by) for a in items])

    sides = [
        [line.replace(" ", "").split(",") for line in Path(path).read_text().splitlines()]
        for path in (truths, answers)
    ]
    return [
        np.mean([min(covered(a, b, t), covered(b, a, t)) for a, b in zip(*sides, strict=True)])
        for t in (2, 0.9, 0)
    ]


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
