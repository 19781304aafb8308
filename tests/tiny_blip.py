"""Writes a small BLIP with random weights, in the files and under the names of the real one."""

import json
import string

import numpy as np
from safetensors.numpy import save_file

WORDS = """what which where how many is are there the a an of in on it this colour color shape
yes no red green blue yellow circle square triangle left right top bottom man shirt"""
# The real vocabulary has its special tokens elsewhere, and nothing may depend on their ids.
VOCABULARY = list(
    dict.fromkeys(
        [
            *("[PAD]", "[UNK]", "[CLS]", "[SEP]", *WORDS.split()),
            *(string.punctuation + string.ascii_lowercase + string.digits),
            *(f"##{character}" for character in string.ascii_lowercase + string.digits),
        ]
    )
)


def write_tiny_blip(directory, width=32, heads=2, depth=2, size=32, patch=8, seed=0):
    """Return `directory`, for the setting `backbone_weights`. Its answers are short nonsense."""
    rng, tensors = np.random.default_rng(seed), {}
    # The two tokens past the vocabulary start an answer and a question.
    tokens, end = len(VOCABULARY) + 2, VOCABULARY.index("[SEP]")

    def add(name, *shape, scale=0.1, mean=0.0):
        tensors[name] = rng.normal(mean, scale, shape).astype(np.float32)

    def dense(name, inputs=width, outputs=width):
        add(f"{name}.weight", outputs, inputs, scale=inputs**-0.5)
        add(f"{name}.bias", outputs)

    def norm(name):
        add(f"{name}.weight", width, mean=1)
        add(f"{name}.bias", width)

    add("vision_model.embeddings.class_embedding", 1, 1, width)
    add("vision_model.embeddings.position_embedding", 1, 1 + (size // patch) ** 2, width)
    add("vision_model.embeddings.patch_embedding.weight", width, 3, patch, patch)
    add("vision_model.embeddings.patch_embedding.bias", width)
    norm("vision_model.post_layernorm")
    for layer in (f"vision_model.encoder.layers.{level}" for level in range(depth)):
        norm(f"{layer}.layer_norm1")
        norm(f"{layer}.layer_norm2")
        dense(f"{layer}.self_attn.qkv", outputs=3 * width)
        dense(f"{layer}.self_attn.projection")
        dense(f"{layer}.mlp.fc1", outputs=4 * width)
        dense(f"{layer}.mlp.fc2", inputs=4 * width)

    for bert in ("text_encoder", "text_decoder.bert"):
        add(f"{bert}.embeddings.word_embeddings.weight", tokens, width)
        add(f"{bert}.embeddings.position_embeddings.weight", 512, width)
        norm(f"{bert}.embeddings.LayerNorm")
        for layer in (f"{bert}.encoder.layer.{level}" for level in range(depth)):
            for attention in (f"{layer}.attention", f"{layer}.crossattention"):
                for part in ("self.query", "self.key", "self.value", "output.dense"):
                    dense(f"{attention}.{part}")
                norm(f"{attention}.output.LayerNorm")
            dense(f"{layer}.intermediate.dense", outputs=4 * width)
            dense(f"{layer}.output.dense", inputs=4 * width)
            norm(f"{layer}.output.LayerNorm")

    dense("text_decoder.cls.predictions.transform.dense")
    norm("text_decoder.cls.predictions.transform.LayerNorm")
    add("text_decoder.cls.predictions.decoder.weight", tokens, width, scale=width**-0.5)
    add("text_decoder.cls.predictions.bias", tokens)
    tensors["text_decoder.cls.predictions.bias"][end] += 2.5

    sizes = {
        "hidden_size": width,
        "intermediate_size": 4 * width,
        "num_attention_heads": heads,
        "num_hidden_layers": depth,
    }
    text = {"vocab_size": tokens, "bos_token_id": tokens - 2, "sep_token_id": end}
    config = {
        "model_type": "blip",
        "text_config": {**sizes, **text, "max_position_embeddings": 512, "layer_norm_eps": 1e-12},
        "vision_config": {**sizes, "image_size": size, "patch_size": patch, "layer_norm_eps": 1e-5},
    }
    directory.mkdir(parents=True, exist_ok=True)
    save_file(tensors, directory / "model.safetensors", {"format": "pt"})
    (directory / "config.json").write_text(json.dumps(config), encoding="utf-8")
    (directory / "vocab.txt").write_text("\n".join(VOCABULARY) + "\n", encoding="utf-8")
    return directory
