"""BLIP for question answering (Li et al. 2022) in Keras, filled from the published safetensors.

    pixels -> image_encoder -> grid -> image_memory -> keys and values
    question tokens -> question_encoder (attends to the image) -> states, keys and values
    answer tokens -> decoder (attends to the question) -> states -> output_layer -> next token

A memory is the keys and values that every cross-attention layer reads. Each is computed once:
an image's for all of its questions, and a question's for all steps of its answer.

Both BERTs read several texts packed into one sequence, which share one pass over the weights.
So beside `tokens` (batch, length) they take the tokens' `positions`, and `visible` (batch, 1,
length, length), which is 1 where a token may attend to another.
"""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops

from kraino.backbones.layers import make_pixel_input, standardize
from kraino.backbones.transformer import (
    Checkpoint,
    Mask,
    Tensor,
    apply_dense,
    attend,
    open_checkpoint,
    split_heads,
)
from kraino.core.files import read_json

CLIP_MEAN = (0.48145466, 0.4578275, 0.40821073)
CLIP_STD = (0.26862954, 0.26130258, 0.27577711)

Config = dict[str, Any]
Memory = dict[str, Tensor]


def build_image_encoder(directory: Path) -> keras.Model:
    """Build the ViT, from pixels to a grid (batch, 577, 768): a class token and 24 x 24 patches."""
    with _open_weights(directory, "vision_model") as (weights, config):
        pixels = make_pixel_input(config["image_size"])
        embeddings = weights / "embeddings"
        x = (embeddings / "patch_embedding").embed_patches(standardize(pixels, CLIP_MEAN, CLIP_STD))
        offsets = embeddings["position_embedding"].copy()
        offsets[:, :1] += embeddings["class_embedding"]
        x = ops.pad(x, ((0, 0), (1, 0), (0, 0))) + offsets
        for index in range(config["num_hidden_layers"]):
            x = _apply_vit_block(
                x, weights / f"encoder.layers.{index}", config["num_attention_heads"]
            )
        return keras.Model(pixels, (weights / "post_layernorm").norm(x), name="backbone")


def build_image_memory(directory: Path) -> keras.Model:
    """Build the model from an image's grid to the question encoder's keys and values."""
    with _open_weights(directory, "text_encoder") as (weights, config):
        grid = keras.Input(_read_grid_shape(directory), name="grid")
        return keras.Model(grid, _compute_memory(grid, weights, config), name="image_memory")


def build_question_encoder(directory: Path) -> keras.Model:
    """Build the BERT that reads questions while it attends to their image's memory.

    It outputs `states` (batch, length, 768), the memory that the decoder reads, and the row's mean
    `attention` to the image (batch, layers, heads, 577).
    """
    with _open_weights(directory, "text_encoder") as (weights, config):
        memory = _make_memory_inputs(_read_grid_shape(directory)[0], config)
        ids, x = _make_embedded_inputs(weights)
        states, attention = _apply_bert(x, Mask(ids["visible"]), memory, None, weights, config)
        attention = ops.stack([ops.mean(layer, axis=2) for layer in attention], axis=1)
    with _open_weights(directory, "text_decoder.bert") as (weights, config):
        outputs = {
            "states": states,
            "attention": attention,
            **_compute_memory(states, weights, config),
        }
    return keras.Model({**ids, **memory}, outputs, name="question_encoder")


def build_decoder(directory: Path) -> keras.Model:
    """Build the BERT that reads answers while it attends to their questions' memory.

    `asked` (batch, 1, length, questions' length) is 1 for the tokens of an answer's own question.
    It outputs states (batch, length, 768).
    """
    with _open_weights(directory, "text_decoder.bert") as (weights, config):
        memory = _make_memory_inputs(None, config)
        ids, x = _make_embedded_inputs(weights)
        asked = keras.Input((1, None, None), name="asked")
        states, _ = _apply_bert(x, Mask(ids["visible"]), memory, Mask(asked), weights, config)
    return keras.Model({**ids, "asked": asked, **memory}, states, name="decoder")


def build_output_layer(directory: Path) -> keras.Model:
    """Build the model from decoder states to next-token logits, (batch, length, vocabulary)."""
    with _open_weights(directory, "text_decoder.cls.predictions") as (weights, config):
        states = keras.Input((None, config["hidden_size"]), name="states")
        x = (weights / "transform.LayerNorm").norm(
            _gelu((weights / "transform.dense").dense(states))
        )
        logits = apply_dense(x, weights["decoder.weight"], weights["bias"])
    return keras.Model(states, logits, name="output_layer")


@contextlib.contextmanager
def _open_weights(directory: Path, prefix: str) -> Iterator[tuple[Checkpoint, Config]]:
    part = "vision_config" if prefix == "vision_model" else "text_config"
    config = read_json(directory / "config.json")[part]
    with open_checkpoint(
        directory / "model.safetensors", prefix, config["layer_norm_eps"]
    ) as weights:
        yield weights, config


def _read_grid_shape(directory: Path) -> tuple[int, int]:
    config = read_json(directory / "config.json")["vision_config"]
    return 1 + (config["image_size"] // config["patch_size"]) ** 2, config["hidden_size"]


def _gelu(x: Tensor) -> Tensor:
    return ops.gelu(x, approximate=False)


def _apply_vit_block(x: Tensor, weights: Checkpoint, heads: int) -> Tensor:
    normed = (weights / "layer_norm1").norm(x)
    matrices, biases = (
        np.split(weights[f"self_attn.qkv.{part}"], 3) for part in ("weight", "bias")
    )
    roles = (
        split_heads(apply_dense(normed, *pair), heads)
        for pair in zip(matrices, biases, strict=True)
    )
    x = x + (weights / "self_attn.projection").dense(attend(*roles)[0])
    hidden = _gelu((weights / "mlp.fc1").dense((weights / "layer_norm2").norm(x)))
    return x + (weights / "mlp.fc2").dense(hidden)


def _make_embedded_inputs(weights: Checkpoint) -> tuple[dict[str, Tensor], Tensor]:
    ids = {name: keras.Input((None,), dtype="int32", name=name) for name in ("tokens", "positions")}
    ids["visible"] = keras.Input((1, None, None), name="visible")
    words = (weights / "embeddings.word_embeddings").embed(ids["tokens"])
    positions = (weights / "embeddings.position_embeddings").embed(ids["positions"])
    return ids, (weights / "embeddings.LayerNorm").norm(words + positions)


def _apply_bert(
    x: Tensor,
    mask: Mask,
    memory: Memory,
    memory_mask: Mask | None,
    weights: Checkpoint,
    config: Config,
) -> tuple[Tensor, list[Tensor]]:
    """Return the last states, and each layer's cross-attention weights."""
    heads, cross_attention = config["num_attention_heads"], []
    for index in range(config["num_hidden_layers"]):
        layer = weights / f"encoder.layer.{index}"
        self_attention = layer / "attention"
        queries, keys, values = (
            _project(x, self_attention, role, heads) for role in ("query", "key", "value")
        )
        x = _add_and_norm(x, attend(queries, keys, values, mask)[0], self_attention / "output")

        queries = _project(x, layer / "crossattention", "query", heads)
        keys, values = memory[f"key_{index}"], memory[f"value_{index}"]
        attended, attention = attend(queries, keys, values, memory_mask)
        cross_attention.append(attention)
        x = _add_and_norm(x, attended, layer / "crossattention.output")

        x = _add_and_norm(x, _gelu((layer / "intermediate.dense").dense(x)), layer / "output")
    return x, cross_attention


def _project(x: Tensor, attention: Checkpoint, role: str, heads: int) -> Tensor:
    return split_heads((attention / f"self.{role}").dense(x), heads)


def _add_and_norm(x: Tensor, update: Tensor, output: Checkpoint) -> Tensor:
    return (output / "LayerNorm").norm(x + (output / "dense").dense(update))


def _compute_memory(source: Tensor, weights: Checkpoint, config: Config) -> Memory:
    """Return each layer's keys and values of `source`: (batch, heads, tokens, 64) each."""
    heads = config["num_attention_heads"]
    return {
        name: _project(source, weights / f"encoder.layer.{index}.crossattention", role, heads)
        for name, role, index in _list_memory_parts(config)
    }


def _make_memory_inputs(tokens: int | None, config: Config) -> Memory:
    heads = config["num_attention_heads"]
    shape = (heads, tokens, config["hidden_size"] // heads)
    return {name: keras.Input(shape, name=name) for name, _, _ in _list_memory_parts(config)}


def _list_memory_parts(config: Config) -> list[tuple[str, str, int]]:
    indices = range(config["num_hidden_layers"])
    return [(f"{role}_{index}", role, index) for index in indices for role in ("key", "value")]
