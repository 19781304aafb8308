"""SigLIP's two towers (Zhai et al. 2023) in Keras, loaded from the published safetensors."""

from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops

from kraino.backbones.layers import make_pixel_input, standardize
from kraino.backbones.transformer import (
    Checkpoint,
    Tensor,
    apply_dense,
    attend,
    open_checkpoint,
    split_heads,
)

Config = dict[str, Any]


def build_vision_tower(path: Path, config: Config) -> keras.Model:
    """Map pixels to (batch, 1 + patches, width): the image's embedding, then each patch's."""
    heads = config["num_attention_heads"]
    with open_checkpoint(path, "vision_model", config["layer_norm_eps"]) as weights:
        pixels = make_pixel_input(config["image_size"])
        scaled = standardize(pixels, (0.5,) * 3, (0.5,) * 3)
        x = (weights / "embeddings.patch_embedding").embed_patches(scaled)
        x = x + weights["embeddings.position_embedding.weight"]
        for block_index in range(config["num_hidden_layers"]):
            x = _apply_block(x, weights, block_index, heads)
        tokens = (weights / "post_layernorm").norm(x)

        head = weights / "head"
        matrices = np.split(head["attention.in_proj_weight"], 3)
        biases = np.split(head["attention.in_proj_bias"], 3)
        probe = ops.zeros_like(tokens[:, :1]) + head["probe"]
        query, keys, values = map(
            apply_dense, (probe, tokens, tokens), matrices, biases, strict=True
        )
        # The pooling head maps a single patch into the text embedding space, as it does images.
        pooled = ops.cast(_attend(query, keys, values, heads), "float32")
        x = (head / "attention.out_proj").dense(ops.concatenate([pooled, values], axis=1))
        x = x + _apply_mlp((head / "layernorm").norm(x), head)
    return keras.Model(pixels, x, name="backbone")


def build_text_tower(path: Path, config: Config) -> keras.Model:
    """Map token embeddings (batch, length, width) to the text's embedding (batch, width)."""
    depth = config["num_hidden_layers"]
    with open_checkpoint(path, "text_model", config["layer_norm_eps"]) as weights:
        positions = weights["embeddings.position_embedding.weight"]
        embeddings = keras.Input(positions.shape, name="embeddings")
        x = embeddings + positions
        for block_index in range(depth):
            # Only the last position is read, so the last block computes no other.
            x = _apply_block(
                x, weights, block_index, config["num_attention_heads"], block_index == depth - 1
            )
        vector = (weights / "head").dense((weights / "final_layer_norm").norm(x[:, -1]))
    return keras.Model(embeddings, vector, name="text_tower")


def _apply_block(
    tokens: Tensor, tower: Checkpoint, block_index: int, heads: int, last_only: bool = False
) -> Tensor:
    """Apply a transformer block. It is a nested model, so that it can be frozen as a unit."""
    weights = tower / f"encoder.layers.{block_index}"
    inputs = keras.Input(tokens.shape[1:], dtype="float32")
    normed = (weights / "layer_norm1").norm(inputs)
    x, query_inputs = (inputs[:, -1:], normed[:, -1:]) if last_only else (inputs, normed)
    queries = (weights / "self_attn.q_proj").dense(query_inputs)
    keys, values = ((weights / f"self_attn.{role}_proj").dense(normed) for role in "kv")
    x = x + (weights / "self_attn.out_proj").dense(_attend(queries, keys, values, heads))
    x = x + _apply_mlp((weights / "layer_norm2").norm(x), weights)
    return keras.Model(inputs, x, dtype="float32", name=f"block_{block_index}")(tokens)


def _attend(queries: Tensor, keys: Tensor, values: Tensor, heads: int) -> Tensor:
    return attend(*(split_heads(x, heads) for x in (queries, keys, values)))[0]


def _apply_mlp(x: Tensor, weights: Checkpoint) -> Tensor:
    hidden = ops.gelu((weights / "mlp.fc1").dense(x), approximate=True)
    return (weights / "mlp.fc2").dense(hidden)
