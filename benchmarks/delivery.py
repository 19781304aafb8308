"""Time a run through each interface, check its exports, and put its server under load.

python benchmarks/delivery.py DAQUAR [--run daquar] [--only interfaces server]
"""

import argparse
import functools
import itertools
import re
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import httpx
from PIL import Image
from timing import command, median_seconds, shown

import kraino

CHECKED, CLIENTS, SECONDS = 100, 16, 60
LARGE_PHOTO = (4000, 3000)

# An interface's two calls: encode an image file, and answer a question about an encoded image.
Calls = tuple[Callable[[Path], Any], Callable[[Any, str], str]]


def python_calls(look: Callable, ask: Callable) -> Calls:
    # Bytes after a JPEG's end make it a new file, so that no encoding is remembered.
    tails = (b"\0" * length for length in itertools.count())
    return lambda path: look(path.read_bytes() + next(tails)), lambda *given: ask(*given).answer


def litert_calls(folder: Path) -> Calls:
    sys.path.insert(0, str(folder))
    module = runpy.run_path(str(folder / "answer.py"))
    return python_calls(module["look"], module["ask"])


def saved_model_calls(folder: Path) -> Calls:
    import tensorflow as tf

    signatures = tf.saved_model.load(str(folder)).signatures

    def ask(encoded: Any, question: str) -> str:
        reply = signatures["answer"](**encoded, question=tf.constant([question]))
        return reply["answer"][0].numpy().decode()

    return lambda path: signatures["encode"](image=tf.constant([path.read_bytes()])), ask


def measured(calls: Calls, photos: list[Path], expected: dict[kraino.Example, str]) -> list[str]:
    """The times for each photo and for a further question, and the answers that are as expected."""
    (look, ask), question = calls, next(iter(expected)).question
    times = [median_seconds(lambda p=photo: ask(look(p), question), 9) for photo in photos]
    times.append(median_seconds(functools.partial(ask, look(photos[0]), question), 49))
    equal = sum(ask(look(row.path), row.question) == answer for row, answer in expected.items())
    return [*map(shown, times), f"{equal} of {len(expected)}"]


def interfaces(name: str, test: kraino.Split) -> None:
    run, rows = kraino.load(name), test[:: len(test) // CHECKED][:CHECKED]
    expected = {row: reply.answer for row, reply in zip(rows, run.predict(rows), strict=True)}
    print("| | A new photo | A large one | A further question | Equal to `predict` | Size |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    with tempfile.TemporaryDirectory() as scratch:
        photos = [rows[0].path, Path(scratch, "large.jpg")]
        Image.open(photos[0]).resize(LARGE_PHOTO).save(photos[1])
        lines = (("ask", photo, rows[0].question, "--run", name) for photo in photos)
        times = (median_seconds(functools.partial(command, *line), 3) for line in lines)
        print(f"| `kraino ask` | {' | '.join(map(shown, times))} | | | |")
        cells = measured(python_calls(run.look, run.ask), photos, expected)
        print(f"| Python | {' | '.join(cells)} | |")
        for kind, calls in (("litert", litert_calls), ("savedmodel", saved_model_calls)):
            folder = Path(scratch, kind)
            writing, _ = command("export", name, "--format", kind, "--out", folder)
            # A SavedModel's numbered folder is made of hard links, which take no space.
            size = sum({s.st_ino: s.st_size for s in map(Path.stat, folder.rglob("*"))}.values())
            cells = measured(calls(folder), photos, expected)
            print(f"| {kind} | {' | '.join(cells)} | {size / 1e6:.0f} MB |", flush=True)
            print(f"Writing it took {shown(writing)}", file=sys.stderr)


def server(name: str, test: kraino.Split) -> None:
    """Each client uploads images of its own, and checks each reply against the run's."""
    rows = test[:640]
    expected = dict(zip(rows, kraino.load(name).predict(rows, top=2), strict=True))
    by_image = [list(group) for _, group in itertools.groupby(rows, lambda example: example.path)]
    line = [sys.executable, "-m", "kraino", "serve", name, "--port", "0"]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as process:
        address = next(line for line in process.stderr if "Serving" in line).split()[2][:-1]
        end = time.monotonic() + SECONDS

        def client(number: int) -> list[tuple[float, bool]]:
            results = []
            with httpx.Client(base_url=address, timeout=60, trust_env=False) as http:
                for turn, examples in enumerate(itertools.cycle(by_image[number::CLIENTS])):
                    # Bytes after a JPEG's end make it a new upload, so the store turns over.
                    file = examples[0].path.read_bytes() + str(turn).encode()
                    uploaded = http.post("/images", files={"image": file}).raise_for_status()
                    for example in examples[:3]:
                        route = f"/images/{uploaded.json()['image_id']}/questions"
                        response = http.post(route, json={"question": example.question})
                        gap = response.raise_for_status().json()["confidence"]
                        gap -= expected[example].confidence
                        results.append((response.elapsed.total_seconds(), abs(gap) < 0.02))
                    if time.monotonic() > end:
                        break
            return results

        with ThreadPoolExecutor(CLIENTS) as pool:
            clients, memory = pool.map(client, range(CLIENTS)), []
            while time.monotonic() < end:
                time.sleep(SECONDS / 6)
                status = Path(f"/proc/{process.pid}/status").read_text()
                memory.append(int(re.search(r"VmRSS:\s*(\d+)", status)[1]) // 1000)
            try:
                waits, right = zip(*itertools.chain(*clients), strict=True)
                elapsed = SECONDS + time.monotonic() - end
            finally:
                process.terminate()
    print(f"Server: {sum(right)} of {len(right)} replies as expected, and no request failed")
    print(f"  {len(right) / elapsed:.1f} replies a second")
    print(f"  median wait {statistics.median(waits):.2f} s; memory in MB over time {memory}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("daquar", type=Path)
    parser.add_argument("--run", default="daquar")
    parser.add_argument("--only", nargs="+", default=["interfaces", "server"])
    arguments = parser.parse_args()
    for part in (interfaces, server):
        if part.__name__ in arguments.only:
            part(arguments.run, kraino.load_dataset(arguments.daquar)["test"])
