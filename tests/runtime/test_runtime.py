import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from keras import layers, ops
from tensorflow.python.framework.config import is_op_determinism_enabled

from kraino import KrainoError
from kraino.runtime import backend, compilation, precision
from kraino.runtime.layers import list_all_layers
from kraino.runtime.network import Network

RNG = np.random.default_rng(0)
TOKENS = RNG.normal(size=(4, 5, 64)).astype(np.float32)


def build_dense_model():
    tokens, rng = keras.Input((None, 64)), np.random.default_rng(0)
    model = keras.Model(tokens, layers.Dense(48)(layers.Dense(64, "gelu")(tokens)))
    model.set_weights([rng.normal(0, 0.1, weight.shape) for weight in model.weights])
    return model


def fail_on_build():
    raise AssertionError("The model was built.")


def compute_relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.fixture
def int8():
    return Network(build_dense_model, "dense", precision="int8")


def test_int8_is_close_to_float32_at_any_length_and_in_a_smaller_file(int8):
    exact = Network(build_dense_model, "dense")
    for length in (5, 2):
        assert (
            1e-4
            < compute_relative_error(int8(TOKENS[:, :length]), exact(TOKENS[:, :length]))
            < 0.02
        )
    assert int8.compile().stat().st_size < 0.7 * exact.compile().stat().st_size
    assert int8(TOKENS[:0]).shape == (0, 5, 48)


def test_the_rotations_keep_their_shapes_or_litert_would_split_the_graph(int8):
    for tensor in Interpreter(str(int8.compile())).get_tensor_details():
        assert np.abs(tensor["shape_signature"]).tolist() == tensor["shape"].tolist()


@pytest.mark.parametrize(("channels", "rounded"), [(64, False), (128, True)])
def test_only_wide_convolutions_are_rounded_and_each_image_by_itself(channels, rounded):
    def build():
        keras.utils.set_random_seed(0)
        image = keras.Input((4, 4, 128))
        return keras.Model(image, layers.Conv2D(channels, 3)(image))

    images = np.float32(RNG.normal(size=(2, 4, 4, 128)) * np.reshape([1, 1000], (2, 1, 1, 1)))
    actual = Network(build, f"convolution {channels}", precision="int8")(images)
    error = compute_relative_error(actual[0], Network(build)(images)[0])
    assert (error > 1e-4, error < 0.02) == (rounded, True)


def test_one_large_channel_does_not_degrade_the_others():
    def build():
        tokens = keras.Input((5, 64))
        model = keras.Model(tokens, layers.Dense(64, use_bias=False)(tokens))
        model.set_weights([np.eye(64)])
        return model

    tokens = TOKENS.copy()
    tokens[..., 0] = 200
    actual = Network(build, "identity", precision="int8")(tokens)
    # Plain rounding, in steps of 200 / 255, would leave an error of 0.23.
    assert compute_relative_error(actual[..., 16:], tokens[..., 16:]) < 0.1


def test_a_row_does_not_depend_on_its_batch_or_on_other_threads(int8):
    tokens = TOKENS * np.float32([1, 100, 0.01, 1])[:, None, None]
    with ThreadPoolExecutor(4) as pool:
        unbatched = np.concatenate(list(pool.map(int8, tokens[:, None])))
    np.testing.assert_array_equal(int8(tokens), unbatched)


def test_a_traced_tensor_goes_through_the_float32_model(int8):
    traced = tf.function(int8)(tf.constant(TOKENS))
    np.testing.assert_allclose(traced, build_dense_model()(TOKENS), atol=1e-5)


def test_bfloat16_gives_float32_arrays():
    actual = Network(build_dense_model, precision="bfloat16")(TOKENS)
    assert actual.dtype == np.float32
    assert 1e-4 < compute_relative_error(actual, Network(build_dense_model)(TOKENS)) < 0.02


def test_named_inputs_with_masks_float16_and_shared_rows_equal_tensorflows():
    def build():
        keras.utils.set_random_seed(0)
        question = keras.Input((None,), dtype="int32", name="question")
        image = keras.Input((3, 4), dtype="float16", name="image")
        words = layers.Embedding(9, 4, mask_zero=True)(question)
        steps = layers.Bidirectional(layers.GRU(2, return_sequences=True))(words)
        stored = ops.cast(layers.Embedding(9, 4, dtype="float16")(question), "float32")
        state = layers.LSTM(4)(steps) * ops.sum(ops.cast(image, "float32"), axis=1)
        outputs = {"state": state, "stored": stored}
        return keras.Model({"question": question, "image": image}, outputs)

    compiled, exact = Network(build, "recurrent"), Network(build)
    compiled.use_litert()
    images = TOKENS[:2, :3, :4].astype(np.float16)
    for questions in ([[1, 2, 3], [4, 0, 0], [5, 6, 0], [7, 0, 0]], [[1], [2], [3], [4]]):
        inputs = {"question": np.int32(questions), "image": images}
        actual, expected = compiled(inputs), exact(inputs | {"image": images.repeat(2, axis=0)})
        for name in ("state", "stored"):
            np.testing.assert_allclose(actual[name], expected[name], atol=1e-5)
    assert compiled.on_litert
    with pytest.raises(ValueError, match="must divide"):
        compiled({"question": np.ones((3, 2), np.int32), "image": images})


def test_a_network_that_litert_cannot_run_stays_in_tensorflow():
    def build():
        x = keras.Input((2, 2))
        return keras.Model(x, layers.Lambda(tf.linalg.det, ())(x))

    network = Network(build, "determinant")
    network.use_litert()
    assert network(np.float32([[[2, 0], [0, 3]]])) == pytest.approx([6])
    assert not network.on_litert
    with pytest.raises(KrainoError, match="lacks tf.MatrixDeterminant"):
        network.compile()


def test_a_compiled_network_needs_no_tensorflow_and_prints_nothing(int8):
    expected = int8(np.ones((1, 2, 64), np.float32)).sum()
    program = """
        import sys, numpy as np
        from kraino.backbones import get_backbone
        from kraino.features.extraction import Extractor
        from kraino.runtime.network import Network

        for name in ("tiny", "siglip", "resnet50"):
            Extractor(get_backbone(name), precision="float32")
        print(Network(None, "dense", precision="int8")(np.ones((1, 2, 64), np.float32)).sum())
        print(*{"tensorflow", "keras", "h5py", "huggingface_hub", "filelock"} & set(sys.modules))
    """
    command = [sys.executable, "-c", textwrap.dedent(program)]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert (float(result.stdout), result.stderr) == (pytest.approx(expected), "")


@pytest.mark.parametrize("damage", ["empty", "truncated", "flipped"])
def test_a_corrupt_file_is_compiled_again(int8, damage):
    path = int8.compile()
    original = path.read_bytes()
    flipped = bytearray(original)
    flipped[len(original) // 2] ^= 1
    path.unlink()
    path.write_bytes({"empty": b"", "truncated": original[:1001], "flipped": flipped}[damage])
    assert compute_relative_error(int8(TOKENS), Network(build_dense_model)(TOKENS)) < 0.02
    assert path.read_bytes() != flipped
    assert Network(fail_on_build, "dense", precision="int8").compile() == path


def test_a_file_that_is_deleted_while_in_use_is_compiled_again(int8, monkeypatch):
    monkeypatch.setattr("kraino.runtime.litert.get_core_count", lambda: 2)
    first = int8(TOKENS[:1])
    int8.compile().unlink()
    np.testing.assert_array_equal(int8(TOKENS)[:1], first)


def test_concurrent_compilations_build_one_model(empty_home):
    built = []

    def build():
        built.append(build_dense_model())
        return built[-1]

    with ThreadPoolExecutor(3) as pool:
        paths = set(pool.map(lambda _: Network(build, "dense").compile(), range(3)))
    assert len(paths) == len(built) == 1


def test_another_int8_recipe_is_recompiled(int8, monkeypatch):
    before = int8.compile()
    monkeypatch.setattr(precision, "INT8_RECIPE", "another")
    monkeypatch.setattr(compilation, "_compile", lambda *_: b"other")
    assert int8.compile() != before


def test_a_home_that_cannot_be_written_is_named(int8, empty_home):
    empty_home.write_text("a file")
    with pytest.raises(KrainoError, match="Set KRAINO_HOME"):
        int8(TOKENS)


@pytest.mark.parametrize(
    ("setting", "gpus", "litert", "native", "expected"),
    [
        ("auto", [], True, True, "int8"),
        ("auto", [], False, True, "bfloat16"),
        ("auto", ["GPU"], True, False, "float32"),
        ("float", [], True, True, "bfloat16"),
        ("float", [], True, False, "float32"),
        ("float32", [], True, True, "float32"),
        ("int8", ["GPU"], True, True, "int8"),
    ],
)
def test_precision_follows_the_hardware(monkeypatch, setting, gpus, litert, native, expected):
    monkeypatch.setattr(precision, "list_gpus", lambda: gpus)
    monkeypatch.setattr(precision, "is_litert_installed", lambda: litert)
    monkeypatch.setattr(precision, "has_native_bfloat16", lambda: native)
    assert precision.resolve_precision(setting) == expected
    assert precision.resolve_precision(setting, int8=False) == precision.resolve_training_precision(
        setting
    )


def test_int8_without_litert_is_rejected(monkeypatch):
    monkeypatch.setattr(precision, "is_litert_installed", lambda: False)
    with pytest.raises(KrainoError, match="needs the package ai-edge-litert"):
        precision.resolve_precision("int8")


@pytest.fixture
def two_gpus(monkeypatch):
    details = {"device_name": "NVIDIA T4", "compute_capability": (7, 5)}
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda _: ["GPU:0", "GPU:1"])
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda _: details)


def test_gpus_are_named(two_gpus):
    assert backend.describe_devices() == "2 GPUs (NVIDIA T4)"
    assert not backend.has_native_bfloat16()


def test_a_gpu_extra_without_a_gpu_is_reported(monkeypatch):
    monkeypatch.setattr(backend, "list_gpus", list)
    monkeypatch.setattr(backend, "get_core_count", lambda: 4)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr("importlib.metadata.distributions", lambda name: [])
    assert backend.describe_devices() == "the CPU (4 cores)"
    monkeypatch.setattr("importlib.metadata.distributions", lambda name: [name])
    assert "no GPU loads although the gpu extra is installed" in backend.describe_devices()


def test_gpu_settings_are_restored_even_after_an_error(two_gpus):
    def state():
        tf32 = tf.config.experimental.tensor_float_32_execution_enabled()
        return tf32, is_op_determinism_enabled()

    def fail():
        with backend.disable_tf32(), backend.use_deterministic_ops():
            raise ZeroDivisionError(state())

    with pytest.raises(ZeroDivisionError, match=r"\(False, True\)"):
        fail()
    assert state() == (True, False)


def test_gpu_memory_grows_on_demand(monkeypatch):
    calls = []
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda *_: ["GPU:0"])
    monkeypatch.setattr(tf.config.experimental, "set_memory_growth", lambda *a: calls.append(a))
    backend.start_backend.cache_clear()
    backend.start_backend()
    assert calls == [("GPU:0", True)]


def test_beside_a_gpu_a_recurrent_model_is_converted_from_a_copy(monkeypatch):
    monkeypatch.setattr("kraino.runtime.conversion.list_gpus", lambda: ["GPU:0"])
    steps = keras.Input((None, 64))
    inner = keras.Sequential([layers.Bidirectional(layers.GRU(2, return_sequences=True))])
    model = keras.Model(steps, layers.LSTM(2)(inner(steps)))
    network = Network(lambda: model, "beside a GPU")
    network.use_file(network.compile())
    np.testing.assert_allclose(network(TOKENS), model(TOKENS), atol=1e-5)
    recurrent = [layer for layer in list_all_layers(model) if isinstance(layer, layers.RNN)]
    assert [layer.use_cudnn for layer in recurrent] == ["auto"] * 3
