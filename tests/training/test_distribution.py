"""Several devices, and several worker processes."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import time

import numpy as np
import pytest

import kraino
from kraino.training.batches import equalize_sizes, shard_batch

# Without dropout, and with batches that halve evenly, two replicas compute what one does.
SETTINGS = {
    "backbone": "tiny",
    "embedding_size": 8,
    "hidden_size": 12,
    "epochs": 4,
    "batch_size": 18,
    "dropout": 0,
    "word_dropout": 0,
    "precision": "float32",
    "refit": False,
    "weight_averaging": 0.5,
}
TIMEOUT_SECONDS = 600
# Prints a digest of each replica's weights as training left them, then each epoch's loss.
TRAIN = """
import hashlib, json, os, sys, time
import keras, kraino

class Monitor(keras.callbacks.Callback):
    def on_epoch_begin(self, epoch, logs):
        if epoch == 2 and os.environ.get("PAUSE"):
            print("Paused", file=sys.stderr, flush=True)
            time.sleep(float(os.environ["PAUSE"]))

    def on_train_end(self, logs):
        for replica in zip(*(weight.value.values for weight in self.model.trainable_weights)):
            print(hashlib.sha256(b"".join(part.numpy().tobytes() for part in replica)).hexdigest())

def train():
    data, model, settings = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])
    run = kraino.train(data, model, out="run", callbacks=[Monitor()], **settings)
    print(json.dumps([entry["loss"] for entry in run.history]))
"""
ON_TWO_DEVICES = """
import tensorflow as tf
cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
    train()
"""


@pytest.fixture(scope="module")
def expected_losses(shapes):
    history = kraino.train(shapes, "refined", **SETTINGS).history
    return pytest.approx([entry["loss"] for entry in history], rel=1e-3)


def train_on_two_devices(python, data_directory, model, settings):
    arguments = data_directory / "shapes.csv", model, json.dumps(settings)
    result = python("-c", TRAIN + ON_TWO_DEVICES, *arguments)
    assert result.returncode == 0, result.stderr
    *_, first_digest, second_digest, losses = result.stdout.splitlines()
    assert first_digest == second_digest
    return json.loads(losses)


def test_two_devices_train_as_one_does(python, shapes_folder, expected_losses):
    assert train_on_two_devices(python, shapes_folder, "refined", SETTINGS) == expected_losses


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "changes"),
    [("grounded", {"mirror": "on", "batch_size": 1}), ("original", {}), ("fda", {})],
)
def test_the_other_models_on_two_devices(python, shapes_folder, small_settings, model, changes):
    settings = small_settings(model, **changes)
    first_loss, second_loss = train_on_two_devices(python, shapes_folder, model, settings)
    assert second_loss < first_loss


def test_each_replica_gets_whole_groups_and_none_is_left_empty():
    groups = np.arange(12).reshape(3, 4)
    assert [share.tolist() for share in shard_batch(groups, 2)] == [
        [[0, 1, 2, 3], [4, 5, 6, 7]],
        [[8, 9, 10, 11]],
    ]
    assert [share.shape for share in shard_batch(groups[:1], 4)] == [(1, 4)] * 4


def test_equalized_batches_have_one_shape_per_group_size_and_keep_their_rows():
    batches = [np.arange(6).reshape(3, 2), np.arange(6, 10).reshape(2, 2), np.array([[10], [11]])]
    equalized = equalize_sizes(batches)
    assert [batch.shape for batch in equalized] == [(3, 2), (3, 2), (2, 1)]
    assert [set(batch.ravel()) for batch in equalized] == [set(b.ravel()) for b in batches]


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


@contextlib.contextmanager
def start_workers(data_path, directories, **variables):
    """Yield a worker per directory, whose output goes to the files beside that directory."""
    with contextlib.ExitStack() as stack:
        # A bound socket keeps its port from other programs, and lets the worker listen on it.
        sockets = [stack.enter_context(socket.socket()) for _ in directories]
        for reserved in sockets:
            reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            reserved.bind(("127.0.0.1", 0))
        cluster = {"worker": [f"127.0.0.1:{reserved.getsockname()[1]}" for reserved in sockets]}
        workers = []
        for index, directory in enumerate(directories):
            directory.mkdir(exist_ok=True)
            config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
            own_variables = {"TF_CONFIG": config, "no_proxy": "127.0.0.1"}
            worker = subprocess.Popen(
                [
                    sys.executable,
                    "-c",
                    TRAIN + "train()",
                    data_path,
                    "refined",
                    json.dumps(SETTINGS),
                ],
                cwd=directory,
                env=os.environ | own_variables | (variables if index else {}),
                stdout=stack.enter_context(directory.with_suffix(".out").open("w")),
                stderr=stack.enter_context(directory.with_suffix(".err").open("w")),
            )
            workers.append(stack.enter_context(worker))
            stack.callback(worker.kill)
        yield workers


@pytest.mark.slow
def test_two_workers_share_the_work_and_survive_losing_one(
    shapes_folder, empty_home, tmp_path, expected_losses
):
    def read(name):
        return (tmp_path / name).read_text()

    data_path, directories = shapes_folder / "shapes.csv", [tmp_path / "chief", tmp_path / "other"]
    with start_workers(data_path, directories, PAUSE=str(TIMEOUT_SECONDS)) as (chief, other):
        wait_until(lambda: "Paused" in read("other.err") or other.poll() is not None)
        wait_until(lambda: "Epoch 2/" in read("chief.err") or chief.poll() is not None)
        assert "Encoding 30 " in read("chief.err")
        other.kill()
        assert chief.wait(TIMEOUT_SECONDS) != 0

    with start_workers(data_path, directories) as workers:
        assert [worker.wait(TIMEOUT_SECONDS) for worker in workers] == [0, 0], read("chief.err")
    assert all("Resuming after epoch 2" in read(name) for name in ("chief.err", "other.err"))
    assert read("chief.out") == read("other.out")
    assert json.loads(read("chief.out").splitlines()[-1]) == expected_losses
    assert (directories[0] / "run/manifest.json").exists()
    assert not list(directories[1].iterdir())
