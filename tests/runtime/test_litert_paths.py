"""LiteRT opens a path with C calls that take bytes in the locale's encoding."""

import shutil
import sys

import keras
import numpy as np
import pytest
from ai_edge_litert import interpreter

from kraino.runtime.litert import CompiledNetwork
from kraino.runtime.network import Network

NEEDS_LINUX = pytest.mark.skipif(sys.platform != "linux", reason="the name is not valid UTF-8")


@pytest.fixture(scope="module")
def compiled_path():
    inputs = keras.Input((2,))
    return Network(lambda: keras.Model(inputs, inputs * 2), "doubling").compile()


@pytest.mark.parametrize(
    ("name", "encoding", "argument"),
    [
        ("Jose", "cp1252", "model_path"),
        ("José", "utf-8", "model_path"),
        ("José", "cp1252", "model_content"),
        ("王", "cp1252", "model_content"),
        pytest.param("Jos\udce9", "utf-8", "model_content", marks=NEEDS_LINUX),
    ],
)
def test_a_file_is_read_into_memory_only_if_litert_cannot_open_it(
    name, encoding, argument, compiled_path, tmp_path, monkeypatch
):
    calls, constructor = [], interpreter.Interpreter
    monkeypatch.setattr("locale.getencoding", lambda: encoding)
    monkeypatch.setattr(
        interpreter, "Interpreter", lambda **kwargs: calls.append(kwargs) or constructor(**kwargs)
    )
    path = shutil.copy(compiled_path, tmp_path / f"{name}.tflite")
    assert CompiledNetwork(lambda: path)(np.float32([[1, 2]])).tolist() == [[2, 4]]
    assert [set(call) for call in calls] == [{argument, "num_threads"}]
