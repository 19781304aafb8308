import dataclasses
import hashlib
import http.server
import inspect
import io
import json
import threading
import types

import h5py
import keras
import numpy as np
import pytest
import safetensors.numpy
import sentencepiece

from kraino import KrainoError
from kraino.backbones import applications, classics, downloads, freezing, get_backbone, hub, siglip
from kraino.core.files import compute_file_digest, compute_value_digest
from kraino.features.extraction import Extractor
from kraino.models.encoders.text import TextSpace
from kraino.models.grounded.embeddings import select_common_words
from kraino.models.registry import MODELS

PIXELS = np.random.default_rng(0).uniform(0, 255, (1, 224, 224, 3)).astype(np.float32)

COMMIT = "c0" * 20


@pytest.fixture
def hf_home(tmp_path, monkeypatch, empty_home):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hf"))
    return tmp_path / "hf"


def test_every_keras_application_has_an_entry():
    published = {name for name in dir(keras.applications) if name[0].isupper()}
    assert {application.constructor for application in applications.APPLICATIONS} == published


@pytest.mark.parametrize("application", applications.APPLICATIONS, ids=lambda a: a.constructor)
def test_preprocessing_equals_keras_own(application):
    module = inspect.getmodule(getattr(keras.applications, application.constructor))
    actual = applications.preprocess(PIXELS, application.preprocessing)
    np.testing.assert_allclose(actual, module.preprocess_input(PIXELS.copy()), atol=1e-4)


def test_an_application_loads_a_file_of_weights(tmp_path):
    network = keras.applications.MobileNetV3Small((224, 224, 3), include_top=False, weights=None)
    rng = np.random.default_rng(0)
    for layer in network.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.beta.assign(rng.normal(size=layer.beta.shape))
    network.save_weights(tmp_path / "m.weights.h5")
    actual = get_backbone("mobilenetv3small", tmp_path / "m.weights.h5").build_trainable_model(
        "last_block"
    )
    np.testing.assert_allclose(actual(PIXELS), np.mean(network(PIXELS), axis=(1, 2)), atol=1e-5)

    trained = {weight.path.split("/")[0] for weight in actual.trainable_weights}
    assert all(name.startswith(("expanded_conv_10_", "conv_1")) for name in trained)
    assert "expanded_conv_10_expand" in trained
    assert not any(name.endswith("_bn") for name in trained)


@pytest.fixture
def http_server(monkeypatch):
    """A local server that answers every request with its `status` and `body`."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(server.body)

        def do_HEAD(self):
            self.send_response(server.status)
            self.send_header("Content-Length", str(len(server.body)))
            self.end_headers()

        def log_message(self, *_):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.status, server.body = 200, b""
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_efficientnet_gives_keras_features_from_a_download_and_from_a_file(
    http_server, empty_home, tmp_path, monkeypatch, capsys
):
    from keras.src.applications import efficientnet
    from keras.src.legacy.saving import legacy_h5_format

    # One block keeps the network small, and its output sensitive to the scale of its input.
    monkeypatch.setattr(efficientnet, "DEFAULT_BLOCKS_ARGS", efficientnet.DEFAULT_BLOCKS_ARGS[:1])
    unscaled = keras.applications.EfficientNetB0(include_top=False, weights=None)
    with h5py.File(path := tmp_path / "efficientnetb0_notop.h5", "w") as file:
        legacy_h5_format.save_weights_to_hdf5_group(file, unscaled)
    http_server.body = path.read_bytes()
    monkeypatch.setattr(efficientnet, "BASE_WEIGHTS_PATH", f"{http_server.url}/")
    monkeypatch.setitem(
        efficientnet.WEIGHTS_HASHES, "b0", ("", hashlib.md5(http_server.body).hexdigest())
    )
    (keras_home := tmp_path / "keras").mkdir()
    monkeypatch.setattr("keras.src.backend.config._KERAS_DIR", str(keras_home))

    downloaded = get_backbone("efficientnetb0").build()(PIXELS)
    assert capsys.readouterr().out == ""
    assert not list(keras_home.iterdir())
    (empty_home / "downloads" / "keras" / path.name).unlink()

    expected = keras.applications.EfficientNetB0(include_top=False, pooling="avg")(PIXELS)
    assert compute_relative_error(np.mean(unscaled(PIXELS), axis=(1, 2)), expected) > 0.1
    http_server.status = 404
    from_keras_home = get_backbone("efficientnetb0").build()(PIXELS)
    from_file = get_backbone("efficientnetb0", path)
    for features in (downloaded, from_keras_home, from_file.build()(PIXELS)):
        assert compute_relative_error(features, expected) < 1e-5
    stored = get_backbone("efficientnetb0-unscaled", path)
    assert stored.has_weights(compute_file_digest(path))
    assert (
        compute_relative_error(stored.build()(PIXELS), np.mean(unscaled(PIXELS), axis=(1, 2)))
        < 1e-5
    )
    # The released cache key, whose features lack the `Rescaling`, is not read.
    assert not from_file.has_weights(compute_file_digest(path))
    assert get_backbone("efficientnetv2b0", path).weights_id == compute_file_digest(path)


def test_a_download_without_a_published_hash_must_be_hdf5(http_server, empty_home):
    url, http_server.body = f"{http_server.url}/weights.h5", b"<html>Sign in</html>"
    with pytest.raises(KrainoError, match="is not the published weights file"):
        applications._download_weights("weights.h5", url, None)
    h5py.File(buffer := io.BytesIO(), "w").close()
    http_server.body = buffer.getvalue()
    assert applications._download_weights("weights.h5", url, None).read_bytes() == http_server.body


@pytest.mark.parametrize("function", ["ensure_snapshot", "resolve_commit"])
@pytest.mark.parametrize(
    ("offline", "cause"), [("1", "HF_HUB_OFFLINE"), ("0", "429 Too Many Requests")]
)
def test_a_failed_download_names_its_cause(
    function, offline, cause, http_server, python, tmp_path, monkeypatch
):
    http_server.status = 429
    # The hub's client reads its variables on import, and sleeps between retries.
    monkeypatch.setenv("HF_ENDPOINT", http_server.url)
    monkeypatch.setenv("HF_HUB_OFFLINE", offline)
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    revision = COMMIT if function == "ensure_snapshot" else "main"
    code = f"""import time, kraino.backbones.downloads as downloads
time.sleep = lambda seconds: None
downloads.{function}("owner/network", "{revision}")"""
    assert cause in python("-c", code).stderr.partition("KrainoError: Could not download")[2]


def test_failing_to_get_weights_is_an_error(tmp_path, monkeypatch, hf_home):
    def raise_connection_error(*args, **kwargs):
        raise ConnectionError("no network")

    monkeypatch.setattr("huggingface_hub.snapshot_download", raise_connection_error)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", raise_connection_error)
    monkeypatch.setattr(applications, "_download_weights", raise_connection_error)
    (tmp_path / "junk.safetensors").write_text("junk")
    for name, weights, message in (
        ("resnet50", None, "Could not download"),
        ("hf://owner/network", None, "Could not download"),
        ("mobilenet", None, "Could not get the weights"),
        ("alexnet", None, "needs torchvision's weights"),
        ("googlenet", tmp_path / "junk.safetensors", "not a safetensors file"),
        ("vgg19", tmp_path / "absent.h5", "do not exist"),
        ("resnet5", None, "Did you mean"),
    ):
        with pytest.raises(KrainoError, match=message):
            get_backbone(name, weights).build()


def test_torchvision_weights_are_transposed_on_load(tmp_path):
    model = classics.googlenet()
    rng, state = np.random.default_rng(0), {}
    for layer in model.layers:
        names = ("weight", "bias", "running_mean", "running_var")
        for name, weight in zip(names, layer.weights, strict=False):
            shape = tuple(weight.shape)
            shape = (shape[3], shape[2], *shape[:2]) if len(shape) == 4 else shape
            state[f"{layer.name}.{name}"] = rng.random(shape, np.float32)
    safetensors.numpy.save_file(state, tmp_path / "g.safetensors")
    loaded = get_backbone("googlenet", tmp_path / "g.safetensors").build_trainable_model(
        "last_block"
    )
    assert loaded.output_shape == (None, 1024)
    assert all(weight.path.startswith("inception5b") for weight in loaded.trainable_weights)
    assert len(loaded.trainable_weights) == 6
    assert (
        loaded.get_layer("conv1.conv").kernel[1, 2, 0, 5] == state["conv1.conv.weight"][5, 0, 1, 2]
    )
    variance = loaded.get_layer("inception5b.branch4.1.bn").moving_variance
    np.testing.assert_array_equal(variance, state["inception5b.branch4.1.bn.running_var"])


def test_alexnet_has_torchvisions_parameters_up_to_fc7():
    assert classics.alexnet().count_params() == 61_100_840 - 4096 * 1000 - 1000


def test_a_corrupt_checkpoint_is_named(tmp_path):
    for name in ("model.safetensors", "spiece.model"):
        (tmp_path / name).write_text("<html>Not found</html>")
    with pytest.raises(KrainoError, match="model.safetensors is not the expected"):
        get_backbone("siglip", tmp_path).build()


@pytest.mark.slow
@pytest.mark.parametrize("application", applications.APPLICATIONS, ids=lambda a: a.constructor)
def test_every_application_declares_its_last_block(application):
    # In this scope, no weight is given a value.
    with keras.StatelessScope(initialize_variables=False):
        network = getattr(keras.applications, application.constructor)(
            weights=None, include_top=application.top_layer is not None
        )
        freezing.freeze_layers(network, "last_block", application.last_block_follows)
        weighted = [layer for layer in network.layers if layer.weights]
        assert 0 < sum(layer.trainable for layer in weighted) <= len(weighted) / 7


def get_trainable_layer_names(model):
    return {weight.path.split("/")[-2] for weight in model.trainable_weights}


def test_an_undeclared_last_block_is_found_from_the_structure():
    class Block(keras.Layer):
        def __init__(self, name):
            super().__init__()
            self.dense = keras.layers.Dense(4, name=name)

        def call(self, x):
            return x + self.dense(x)

    class Stack(keras.Layer):
        def __init__(self):
            super().__init__()
            self.blocks = [Block(name) for name in "abc"]
            self.end = keras.layers.Dense(4, name="end")

        def call(self, x):
            for block in self.blocks:
                x = block(x)
            return self.end(x)

    x = start = keras.Input((4,))
    for name in "abc":
        x = keras.layers.add([x, keras.layers.Dense(4, name=name)(x)])
    residual = keras.Model(start, keras.layers.Dense(4, name="end")(x))
    stacked = keras.Model(start, Stack()(keras.layers.Dense(4, name="first")(start)))
    for model in (residual, stacked):
        freezing.freeze_layers(model, "last_block", None)
        assert get_trainable_layer_names(model) == {"c", "end"}
        freezing.freeze_layers(model, "all", None)
        assert get_trainable_layer_names(model) >= {"a", "b", "c", "end"}


@pytest.fixture(scope="module")
def small_siglip(tmp_path_factory):
    """A directory with a SigLIP of two blocks, 32 channels and random weights."""
    directory, rng, width = tmp_path_factory.mktemp("siglip"), np.random.default_rng(0), 32
    shapes = {
        "vision_model.embeddings.position_embedding.weight": (4, width),
        "vision_model.head.attention.in_proj_weight": (3 * width, width),
        "vision_model.head.attention.in_proj_bias": (3 * width,),
        "vision_model.head.probe": (1, 1, width),
        "text_model.embeddings.position_embedding.weight": (64, width),
        "text_model.embeddings.token_embedding.weight": (40, width),
    }
    norm, dense = (width,), (width, width)
    layers = {
        "vision_model.embeddings.patch_embedding": (width, 3, 8, 8),
        "vision_model.post_layernorm": norm,
        "vision_model.head.layernorm": norm,
        **{f"vision_model.head.{n}": dense for n in ("attention.out_proj", "mlp.fc1", "mlp.fc2")},
        "text_model.final_layer_norm": norm,
        "text_model.head": dense,
    }
    for block in (f"{t}_model.encoder.layers.{n}" for t in ("vision", "text") for n in (0, 1)):
        layers |= {f"{block}.layer_norm{n}": norm for n in (1, 2)}
        layers |= {f"{block}.mlp.fc{n}": dense for n in (1, 2)}
        layers |= {f"{block}.self_attn.{role}_proj": dense for role in ("q", "k", "v", "out")}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": (width,)}
    tensors = {name: np.float32(rng.normal(0, 0.3, shape)) for name, shape in shapes.items()}
    safetensors.numpy.save_file(tensors, directory / "model.safetensors")

    sizes = {"num_hidden_layers": 2, "num_attention_heads": 2}
    config = {"vision_config": sizes | {"image_size": 16}, "text_config": sizes}
    (directory / "config.json").write_text(json.dumps(config))
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["a photo of a lamp", "the red chair"]),
        model_writer=(pieces := io.BytesIO()),
        model_type="char",
        minloglevel=2,
    )
    (directory / "spiece.model").write_bytes(pieces.getvalue())
    return directory


def compute_relative_error(actual, expected):
    return np.linalg.norm(np.float32(actual) - expected) / np.linalg.norm(np.float32(expected))


def test_siglip_takes_its_sizes_from_its_config_and_keeps_its_features_in_int8(small_siglip):
    backbone = get_backbone("siglip", small_siglip)
    assert backbone.size == 16
    exact, int8 = (Extractor(backbone, grid=True, precision=p) for p in ("float32", "int8"))
    pixels = PIXELS[:, :16, :16]
    assert exact.encode(pixels).shape == (1, 5, 32)
    assert 0 < compute_relative_error(int8.encode(pixels), exact.encode(pixels)) < 0.05
    assert exact.cache.directory != int8.cache.directory

    exact, int8 = backbone.text("float32"), backbone.text("int8")
    texts = ["lamp", "the red chair", "a" * 100]
    assert 0 < compute_relative_error(int8.embed(texts), exact.embed(texts)) < 0.05
    np.testing.assert_array_equal(int8.embed(texts[1:2]), int8.embed(texts)[1:2])
    assert backbone.text("float").key == exact.key == "a photo of a {}" != int8.key


def test_the_default_common_words_are_embedded_without_the_network(monkeypatch):
    monkeypatch.setattr(siglip, "ensure_snapshot", None)
    embeddings = get_backbone("siglip").text("int8").embed(["the", "table"])
    assert (embeddings.shape, embeddings.dtype) == ((2, 768), np.float32)
    for name, precision in (("siglip2", "int8"), ("siglip", "float32")):
        assert not get_backbone(name).text(precision)._precomputed


@pytest.mark.slow
def test_the_precomputed_embeddings_are_the_networks_own():
    space = TextSpace(get_backbone("siglip"), "int8")
    words = select_common_words(space, MODELS["grounded"].recipe.extra_words)
    assert set(words) == set(space.tower._precomputed)
    texts = [*words[::100], "night stand"]
    # CPUs differ in the rounding of int8 kernels.
    assert compute_relative_error(space.tower.embed(texts), space.tower._run_network(texts)) < 0.05


def test_siglips_last_block_trains_with_its_head(small_siglip):
    model = get_backbone("siglip", small_siglip).build_trainable_model("last_block")
    assert not model.get_layer("block_0").trainable_weights
    assert len(model.get_layer("block_1").trainable_weights) == 16
    # The patch embedding has two weights, and a block has 16.
    assert len(model.non_trainable_weights) == 2 + 16


def test_a_copy_of_siglips_weights_is_the_same_backbone(small_siglip):
    digest = compute_file_digest(small_siglip / "model.safetensors")
    published = dataclasses.replace(siglip.SIGLIP, digest=digest, size=16)
    download, copy = (published.backbone("siglip", path) for path in (None, small_siglip))
    assert copy.weights_id == download.weights_id
    assert Extractor(copy).cache.directory == Extractor(download).cache.directory
    assert download.has_weights(digest)
    assert not get_backbone("siglip").has_weights(get_backbone("siglip", small_siglip).weights_id)


def write_repository(directory, classifier="fc"):
    directory.mkdir(parents=True)
    (directory / "config.json").write_text(
        json.dumps({"pretrained_cfg": {"classifier": classifier}})
    )
    (directory / "model.safetensors").write_text("weights")
    return directory


def test_a_copy_of_a_repository_is_the_same_backbone(tmp_path):
    directory = write_repository(tmp_path / "copy")
    digest = compute_value_digest(
        [compute_file_digest(directory / f) for f in ("config.json", "model.safetensors")]
    )
    published = hub.Published("owner/network", COMMIT, digest)
    copy = published.backbone("network", directory)
    assert copy.weights_id == f"owner/network@{COMMIT}"
    assert copy.has_weights(digest)
    (directory / "model.safetensors").write_text("other weights")
    assert not published.backbone("network", directory).has_weights(copy.weights_id)


def test_capabilities_come_from_the_config_and_not_from_the_name(tmp_path):
    resnet = get_backbone("hf://me/tuned", write_repository(tmp_path / "a"))
    assert resnet.at_size(96).size == 96
    other = get_backbone("hf://timm/resnet-like", write_repository(tmp_path / "b", "head"))
    assert (other.at_size, other.labeller, other.int8) == (None, None, False)


def test_keras_hubs_tables_are_read_from_it_only_once(empty_home, monkeypatch):
    preset = get_backbone("keras-hub:resnet_18_imagenet")
    assert preset.weights_id.startswith("kaggle://keras/resnet")
    monkeypatch.setattr(hub, "start_backend", None)
    assert get_backbone(preset.name).weights_id == preset.weights_id
    assert get_backbone("resnet18").labeller.names[:2] == ["tench", "goldfish"]
    with pytest.raises(KrainoError, match="no preset 'absent'"):
        get_backbone("keras-hub:absent")


def test_a_branch_in_hf_home_is_pinned_to_its_commit_without_the_network(hf_home, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    repository = hf_home / "models--owner--network"
    directory = write_repository(repository / "snapshots" / COMMIT)
    (repository / "refs").mkdir()
    for branch in ("main", "tuned"):
        (repository / "refs" / branch).write_text(COMMIT)
    for name in ("hf://owner/network", "hf://owner/network@tuned"):
        backbone = get_backbone(name)
        assert backbone.name == f"hf://owner/network@{COMMIT}"
        assert backbone.weights_id == get_backbone(backbone.name, directory).weights_id
        assert backbone.has_weights(f"owner/network@{COMMIT}")


def test_a_download_logs_its_size_first_and_happens_once(hf_home, monkeypatch):
    events = []

    def download(repository, *, revision, cache_dir, allow_patterns, tqdm_class, dry_run=False):
        if dry_run:
            sizes = ((812e6, True), (1e6, True), (50e6, False))
            return [types.SimpleNamespace(file_size=s, will_download=w) for s, w in sizes]
        events.append("download")
        return write_repository(cache_dir / "models--owner--network/snapshots" / revision)

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    monkeypatch.setattr(downloads.log, "info", lambda text, *values: events.append(text % values))
    first, second = (downloads.ensure_snapshot("owner/network", COMMIT) for _ in range(2))
    assert first == second
    assert events[0].startswith("Downloading 813 MB of owner/network")
    assert events[1:] == ["download"]
