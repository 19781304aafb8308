"""Kill a command at random moments, and check that running it again gives the uninterrupted result.

`test_faults.py` kills each command three times. For more:

    python tests/faults.py 20
"""

import contextlib
import functools
import hashlib
import http.server
import io
import os
import random
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
from pathlib import Path
from unittest import mock

import kraino
from kraino.backbones import get_backbone
from kraino.data.images import list_image_files
from kraino.features.extraction import Extractor

STORED = Path(__file__).parent / "stored" / "format-1"
# The command line, with DAQUAR's address moved to a local server, and with many small shards.
PROGRAM = """
import os, signal
from kraino.app.cli import main
from kraino.data import sources
from kraino.features import extraction
sources.DAQUAR_URL, extraction.SHARD_SIZE = os.environ["SERVER_URL"], 8
# A shell's background jobs inherit a Ctrl-C that is ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)
main()
"""


@contextlib.contextmanager
def serve_slow_downloads():
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as tar:
        for number in range(1500):
            tar.addfile(tarfile.TarInfo(f"nyu_depth_images/image{number}.png"))
    files = {
        "/nyu_depth_images.tar": archive.getvalue(),
        "/qa.894.raw.train.txt": b"what is it in the image1 ?\nbed\n" * 6795,
        "/qa.894.raw.test.txt": b"what is it in the image2 ?\nbed\n" * 5673,
    }

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            body = files[self.path]
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            with contextlib.suppress(ConnectionError):
                for start in range(0, len(body), 2**15):
                    self.wfile.write(body[start : start + 2**15])
                    time.sleep(0.01)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def read_features(work_directory, shapes):
    with mock.patch.dict(os.environ, KRAINO_HOME=str(work_directory / "home")):
        extractor = Extractor(get_backbone("tiny"), grid=True)
    extractor.encode = None  # All must come from the cache.
    return extractor.features(list(list_image_files(shapes))).tobytes()


def read_weights(work_directory, _):
    return b"".join(
        weight.tobytes() for weight in kraino.load(work_directory / "run").model.get_weights()
    )


def read_download(work_directory, _):
    directory = work_directory / "home/downloads/daquar"
    files = sorted(directory.glob("qa.*")) + sorted(directory.glob("images/*/*"))
    return b"".join(path.name.encode() + path.read_bytes() for path in files)


def read_exported_answers(work_directory, _):
    import tensorflow as tf

    ask = tf.saved_model.load(str(work_directory / "export")).signatures["serving_default"]
    image = tf.constant([(STORED / "picture.png").read_bytes()])
    return ask(image=image, question=tf.constant(["where"]))["top_confidences"].numpy().tobytes()


TRAIN = "--model refined --backbone tiny --set question_encoder=bow --epochs 12 --out run"
COMMANDS = {
    "features": (lambda shapes: [shapes, "--backbone", "tiny"], read_features),
    "train": (lambda shapes: [shapes / "shapes.csv", *TRAIN.split()], read_weights),
    "fetch": (lambda _: ["daquar"], read_download),
    "export": (lambda _: [STORED / "refined", "--out", "export"], read_exported_answers),
}


def start_command(arguments, work_directory, server_url=""):
    """Start a command, and wait for its first log line: before that it has only imported."""
    work_directory.mkdir(exist_ok=True)
    variables = {
        "KRAINO_HOME": str(work_directory / "home"),
        "SERVER_URL": server_url,
        "no_proxy": "127.0.0.1",
    }
    process = subprocess.Popen(
        [sys.executable, "-c", PROGRAM, *map(str, arguments)],
        cwd=work_directory,
        env=os.environ | variables,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )
    process.stderr.readline()
    return process


def wait_for_success(process):
    stderr = process.communicate()[1]
    assert process.returncode == 0, stderr


def collect_results_after_kills(command, kills, shapes, root):
    """Return the digests of the uninterrupted result, then of runs killed up to three times."""
    arguments, read_result = COMMANDS[command]
    rng = random.Random(0)
    with serve_slow_downloads() as server_url:
        run = functools.partial(start_command, [command, *arguments(shapes)], server_url=server_url)
        process, start_time = run(root / "uninterrupted"), time.monotonic()
        wait_for_success(process)
        duration, directories = time.monotonic() - start_time, [root / "uninterrupted"]
        while kills:
            directories.append(work_directory := root / f"killed-{len(directories)}")
            for _ in range(min(3, kills)):
                process = run(work_directory)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(rng.uniform(0, 0.7 * duration))
                process.kill()
                process.communicate()
                if process.returncode == 0:
                    break
                kills -= 1
            wait_for_success(run(work_directory))
    return [
        hashlib.sha256(read_result(work_directory, shapes)).hexdigest()
        for work_directory in directories
    ]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        kraino.draw_shapes(shapes := Path(temporary_directory, "shapes"), train=60, test=15)
        for command in COMMANDS:
            (root := Path(temporary_directory, command)).mkdir()
            expected, *resumed = collect_results_after_kills(
                command, int(sys.argv[1]), shapes, root
            )
            print(f"{command}: {resumed.count(expected)} of {len(resumed)} results are identical")
