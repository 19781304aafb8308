"""Checks and times kraino on a GPU, under each Keras backend, beside PyTorch and transformers.

    python benchmarks/gpu.py WORK [--backends jax torch] [--only resume epoch backbones]

It needs torch and transformers, and downloads nothing: the data is generated, and SigLIP and BLIP
get random weights, on which their speed does not depend. Each timing has a process of its own.
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from timing import median_seconds, shown

import kraino

MODELS = ("refined", "original", "fda", "grounded")
# The size of VQA v1's training split, and of the paper's model.
QUESTIONS, IMAGES, WORDS, ANSWERS = 248_000, 83_000, 12_000, 2000
FEATURES, UNITS, BATCH_SIZE = 2048, 500, 512
IMAGE_SIZES, IMAGE_BATCH_SIZES = {"siglip": 224, "blip": 384}, (8, 64)


def start_process(backend: str, function, *arguments: object) -> subprocess.Popen:
    """Calls a function of this file in a new process, which prints its result as JSON."""
    return subprocess.Popen(
        [sys.executable, __file__, "--call", function.__name__, *map(str, arguments)],
        env=os.environ | {"KERAS_BACKEND": backend},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def call_in_process(backend: str, function, *arguments: object):
    process = start_process(backend, function, *arguments)
    stdout, stderr = process.communicate()
    if process.returncode:
        raise RuntimeError(f"{function.__name__}{arguments} under {backend}:\n{stderr[-3000:]}")
    return json.loads(stdout.splitlines()[-1])


def train_and_predict(data_path: str, model: str, run_directory: str) -> dict:
    """Trains, resumes or only loads a run, and answers the test split."""
    from kraino.runtime.backend import describe_devices

    settings = {"backbone": "tiny", "epochs": 12, "patience": 12, "refit": False}
    settings |= {"mirror": "off"} if model == "grounded" else {}
    run = kraino.train(data_path, model, out=run_directory, **settings)
    test = kraino.load_dataset(data_path)["test"]
    return {
        "device": describe_devices(),
        "accuracy": run.evaluate(test)["accuracy"],
        "answers": [reply.answer for reply in run.predict(test)],
        "losses": [entry["loss"] for entry in run.history],
    }


def check_resume(directory: Path, backend: str, other_backend: str, model: str) -> str:
    data_path, prefix = directory / "shapes/shapes.csv", f"{directory}/{backend}-{model}"
    with ThreadPoolExecutor() as pool:
        unbroken = pool.submit(
            call_in_process, backend, train_and_predict, data_path, model, prefix
        )
        arguments = train_and_predict, data_path, model, f"{prefix}-killed"
        with start_process(backend, *arguments) as process:
            any(line.startswith("Epoch 3/") for line in process.stderr)
            process.kill()
        was_killed = bool([*Path(f"{prefix}-killed").rglob("epoch-*.h5")])
        resumed, expected = call_in_process(backend, *arguments), unbroken.result()
    loaded = call_in_process(other_backend, *arguments)["answers"]
    equal = np.equal(loaded, resumed["answers"])
    return (
        f"{model} under {backend} on {resumed['device']}: accuracy {resumed['accuracy']:.1f}; "
        f"killed: {was_killed}; equals an unbroken run: {resumed == expected}; "
        f"{equal.sum()} of {len(loaded)} answers equal "
        f"under {other_backend}"
    )


def measure_resume(directory: Path, backends: list[str]) -> Iterator[str]:
    kraino.draw_shapes(directory / "shapes", train=600, test=100)
    pairs = zip(backends, [*backends[1:], backends[0]], strict=True)
    with ThreadPoolExecutor(len(MODELS) * len(backends)) as pool:
        jobs = [pool.submit(check_resume, directory, *p, model) for p in pairs for model in MODELS]
        yield from (str(job.exception() or job.result()) for job in jobs)


def write_questions(directory: Path) -> None:
    """Writes a table for kraino and the same arrays for PyTorch. Questions average 6.2 words."""
    rng = np.random.default_rng(0)
    lengths = (3 + rng.negative_binomial(8, 8 / 11.2, QUESTIONS)).clip(max=22)
    words = (1 + rng.zipf(1.2, (QUESTIONS, 22)) % WORDS) * (np.arange(22) < lengths[:, None])
    labels, image_rows = rng.integers(ANSWERS, size=QUESTIONS), np.arange(QUESTIONS) % IMAGES
    np.savez(directory / "questions.npz", words=words, labels=labels, image_rows=image_rows)
    np.save(directory / "features.npy", rng.random((IMAGES, FEATURES), np.float32))
    (directory / "features.txt").write_text("".join(f"{n}.jpg\n" for n in range(IMAGES)))
    rows = (
        f"{image}.jpg,{' '.join(f'w{word}' for word in question if word)},a{label}\n"
        for image, question, label in zip(image_rows, words.tolist(), labels, strict=True)
    )
    (directory / "questions.csv").write_text("image,question,answer\n" + "".join(rows))


def time_kraino_epoch(directory: str) -> list[float]:
    """Returns the seconds of an epoch, without and with its checkpoint. The first compiles."""
    import keras

    start_times = []
    timer = keras.callbacks.LambdaCallback(
        on_epoch_begin=lambda *_: start_times.append(time.perf_counter())
    )
    run = kraino.train(
        f"{directory}/questions.csv",
        "refined",
        image_features=f"{directory}/features.npy",
        embedding_size=UNITS,
        hidden_size=UNITS,
        batch_size=BATCH_SIZE,
        top_answers=ANSWERS,
        epochs=5,
        validation_share=0,
        callbacks=[timer],
    )
    seconds = [entry["seconds"] for entry in run.history[1:]]
    return [statistics.median(seconds), statistics.median(np.diff(start_times[1:]))]


def time_pytorch_epoch(directory: str, data_device: str) -> float:
    """Uses cuDNN, batches sorted by length, fused Adam, and the faster of two precisions."""
    import torch
    from torch import nn

    arrays = {
        **np.load(f"{directory}/questions.npz"),
        "features": np.load(f"{directory}/features.npy"),
    }
    data = {name: torch.from_numpy(array).to(data_device) for name, array in arrays.items()}
    lengths = torch.from_numpy((arrays["words"] > 0).sum(1))
    embed, lstm = nn.Embedding(WORDS + 1, UNITS), nn.LSTM(UNITS, UNITS, batch_first=True)
    project, classify = nn.Linear(FEATURES, UNITS), nn.Linear(UNITS, ANSWERS)
    layers = nn.ModuleList([embed, lstm, project, classify]).cuda()
    optimizer = torch.optim.Adam(layers.parameters(), fused=True)

    def run_epoch(is_mixed: bool) -> None:
        order = torch.randperm(QUESTIONS)
        order = order[lengths[order].argsort()]
        widths = [int(part.max()) for part in lengths[order].split(BATCH_SIZE)]
        for rows, width in zip(order.to(data_device).split(BATCH_SIZE), widths, strict=True):
            words = data["words"][rows, :width].cuda()
            features = data["features"].index_select(0, data["image_rows"][rows]).cuda()
            with torch.autocast("cuda", torch.bfloat16, enabled=is_mixed):
                states = lstm(embed(words))[0]
                last = states[torch.arange(len(rows), device="cuda"), (words > 0).sum(1) - 1]
                joint = last + project(nn.functional.normalize(features))
                logits = classify(nn.functional.dropout(joint, 0.5))
                loss = nn.functional.cross_entropy(logits, data["labels"][rows].cuda())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        torch.cuda.synchronize()

    return min(median_seconds(lambda m=is_mixed: run_epoch(m), 3) for is_mixed in (False, True))


def measure_epoch(directory: Path, backends: list[str]) -> Iterator[str]:
    write_questions(directory)
    for device in ("cpu", "cuda"):
        seconds = call_in_process("torch", time_pytorch_epoch, directory, device)
        yield f"An epoch of PyTorch, with the data on {device}: {shown(seconds)}"
    for backend in backends:
        steps, total = map(shown, call_in_process(backend, time_kraino_epoch, directory))
        yield f"An epoch of kraino under {backend}: {steps}, or {total} with its checkpoint"


def time_batches(encode, name: str) -> list[float]:
    """Returns the seconds per image at each batch size, from NumPy pixels to NumPy features."""
    rng, side = np.random.default_rng(0), IMAGE_SIZES[name]
    batches = [255 * rng.random((size, side, side, 3), np.float32) for size in IMAGE_BATCH_SIZES]
    return [median_seconds(lambda b=batch: encode(b), 15) / len(batch) for batch in batches]


def time_transformers(directory: str, name: str) -> list[float]:
    """Also writes the random weights, as kraino reads them."""
    import torch
    import transformers
    from safetensors.torch import save_file

    if name == "siglip":
        network = transformers.SiglipVisionModel(transformers.SiglipVisionConfig())
    else:
        network = transformers.BlipVisionModel(
            transformers.BlipVisionConfig(initializer_range=0.02)
        )
    (output := Path(directory, name)).mkdir(exist_ok=True)
    weights = {
        f"vision_model.{key.removeprefix('vision_model.')}": value
        for key, value in network.state_dict().items()
    }
    save_file(weights, output / "model.safetensors")
    config = {"model_type": name, "vision_config": network.config.to_dict()}
    (output / "config.json").write_text(json.dumps(config))
    for tokenizer_file in ("spiece.model", "vocab.txt"):
        (output / tokenizer_file).touch()
    network.eval().to("cuda", torch.bfloat16)

    @torch.inference_mode()
    def encode(pixels: np.ndarray) -> np.ndarray:
        scaled = torch.from_numpy(pixels).cuda().permute(0, 3, 1, 2) / 127.5 - 1
        return network(scaled.bfloat16()).last_hidden_state.float().cpu().numpy()

    return time_batches(encode, name)


def time_kraino_backbone(directory: str, name: str) -> list[float]:
    from kraino.backbones import get_backbone
    from kraino.models.blip.pretrained import PretrainedBlip

    weights = Path(directory, name)
    backbone = PretrainedBlip(weights).backbone if name == "blip" else get_backbone(name, weights)
    return time_batches(backbone.network(grid=True, precision="bfloat16"), name)


def measure_backbones(directory: Path, backends: list[str]) -> Iterator[str]:
    for name, backend in itertools.product(IMAGE_SIZES, [None, *backends]):
        function = time_kraino_backbone if backend else time_transformers
        times = call_in_process(backend or "torch", function, directory, name)
        label = f"kraino under {backend}" if backend else "transformers"
        yield f"{name} per image, batches of {IMAGE_BATCH_SIZES}, {label}: {[*map(shown, times)]}"


def main() -> None:
    parts = {"resume": measure_resume, "epoch": measure_epoch, "backbones": measure_backbones}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--backends", nargs="+", default=["tensorflow", "jax", "torch"])
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    os.environ["KRAINO_HOME"] = str(arguments.work / "home")
    for name in arguments.only:
        for line in parts[name](arguments.work, arguments.backends):
            print(line, flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--call"]:
        print(json.dumps(globals()[sys.argv[2]](*sys.argv[3:])))
    else:
        main()
