"""Kills, full disks and oversized input, with real processes."""

import json
import shutil
import signal
import struct
import zipfile
import zlib

import faults
import h5py
import pytest


@pytest.mark.slow
@pytest.mark.parametrize("command", faults.COMMANDS)
def test_a_killed_command_ends_as_an_uninterrupted_one(command, shapes_folder, tmp_path):
    expected, *resumed = faults.collect_results_after_kills(command, 3, shapes_folder, tmp_path)
    assert set(resumed) == {expected}


def test_ctrl_c_exits_cleanly(shapes_folder, tmp_path):
    command = ["train", shapes_folder / "shapes.csv", *faults.TRAIN.split()]
    process = faults.start_command(
        [*command, "--set", "epochs=999", "--set", "patience=999"], tmp_path
    )
    next(line for line in process.stderr if line.startswith("Epoch 2/"))
    process.send_signal(signal.SIGINT)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 130


def test_two_processes_fill_one_cache_at_once(shapes_folder, tmp_path):
    from concurrent.futures import ThreadPoolExecutor

    def encode(work_directory):
        faults.wait_for_success(
            faults.start_command(["features", shapes_folder, "--backbone", "tiny"], work_directory)
        )

    with ThreadPoolExecutor() as pool:
        list(pool.map(encode, [tmp_path / "shared", tmp_path / "shared", tmp_path / "alone"]))
    shared, alone = (faults.read_features(tmp_path / n, shapes_folder) for n in ("shared", "alone"))
    assert shared == alone


def run_with_limits(python, *arguments, **limits):
    """Run the command line under resource limits."""
    caps = [f"resource.setrlimit(resource.RLIMIT_{name}, ({n}, {n}))" for name, n in limits.items()]
    program = ["import resource", *caps, "from kraino.app.cli import main", "main()"]
    return python("-c", "\n".join(program), *arguments)


def test_a_full_disk_corrupts_no_stored_run(python, stored, shapes_folder, tmp_path):
    run = shutil.copytree(stored("refined").folder, tmp_path / "run")
    before = {path.name: path.read_bytes() for path in run.iterdir()}
    command = ["train", shapes_folder / "shapes.csv", *faults.TRAIN.split(), "--overwrite"]
    result = run_with_limits(python, *command, FSIZE=20_000)
    assert result.returncode == 2
    assert "Cannot write" in result.stderr
    assert {name: (run / name).read_bytes() for name in before} == before


def test_a_read_only_directory_gets_a_message(cli, stored, shapes_folder, tmp_path, monkeypatch):
    def raise_read_only(path, *_, **__):
        raise OSError(30, "Read-only file system", str(path))

    monkeypatch.setattr("pathlib.Path.write_text", raise_read_only)
    out = tmp_path / "answers.txt"
    result = cli("predict", stored("refined").folder, shapes_folder / "shapes.csv", "--out", out)
    assert f"Cannot write {out}: Read-only" in result.stderr
    assert not list(tmp_path.iterdir())


def write_oversized_zip(path, member, size):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(member, "x")
        archive.filelist[0].file_size = size


def write_oversized_png(path, side):
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0), b"IDAT", b"IEND"]
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))


def write_oversized_h5(path, rows):
    with h5py.File(path, "w") as file:
        file["names"] = ["a"]
        file.create_dataset("features", (rows, 2048), "f4", chunks=True)


TRAIN = ["train", "d.csv", "--out", "run", "--model"]
OVERSIZED = {
    "d.json": (lambda p: p.write_text("[" * 10**6), ["info", "d.json"], "not valid JSON"),
    "d.xlsx": (
        lambda p: write_oversized_zip(p, "sheet", 2**40),
        ["info", "d.xlsx"],
        "the limit is",
    ),
    "Questions_Val_mscoco.zip": (
        lambda p: write_oversized_zip(p, "q.json", 2**40),
        ["info", "Questions_Val_mscoco.zip"],
        "the limit is",
    ),
    "q.jsonl": (
        lambda p: p.write_text(json.dumps({"image": "a", "question": "a " * 10**7, "answer": "b"})),
        [
            "train",
            "q.jsonl",
            "--out",
            "run",
            "--model",
            "question-only",
            "--set",
            "validation_share=0",
        ],
        "more than 100,000 characters",
    ),
    "f.h5": (
        lambda p: write_oversized_h5(p, 10**9),
        [*TRAIN, "refined", "--set", "image_features=f.h5"],
        "more than 16 GB",
    ),
    "a.png": (
        lambda p: write_oversized_png(p, 60_000),
        ["features", "a.png", "--backbone", "resnet50", "--precision", "float32"],
        "exceeds limit",
    ),
}


@pytest.mark.parametrize("name", OVERSIZED)
def test_input_past_a_limit_is_rejected_within_a_cap_on_memory_and_time(python, tmp_path, name):
    make, command, message = OVERSIZED[name]
    make(tmp_path / name)
    (tmp_path / "d.csv").write_text("image,question,answer\na,q,x\nb,q,y\n")
    result = run_with_limits(python, *command, DATA=2**30, CPU=20)
    assert result.returncode == 2, result.stderr
    assert message in result.stderr


def test_bad_images_are_skipped_only_on_request(cli, stored, shapes, tmp_path):
    (tmp_path / "broken.png").write_text("not a picture")
    names = (shapes["test"][0].path, "broken.png", "absent.png")
    (tmp_path / "d.csv").write_text(
        "image,question,answer\n" + "".join(f"{n},q,a\n" for n in names)
    )
    command = ["evaluate", stored("refined").folder, tmp_path / "d.csv", "--json"]
    assert "absent.png" in cli(*command).stderr
    skipping = cli(*command, "--skip-bad-images")
    assert json.loads(skipping.stdout)["questions"] == 1
    assert "Leaving out 2 of the 3 questions" in skipping.stderr
