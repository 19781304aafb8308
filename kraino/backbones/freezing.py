"""Chooses which layers of a backbone train."""

import keras

from kraino.runtime.layers import list_all_layers, list_sublayers


def freeze_layers(model: keras.Model, part: str, last_block_follows: str | None) -> None:
    """Leave "all" of a model trainable, or its "last_block" and the layers after that."""
    layers = list_all_layers(model)
    for layer in layers:
        layer.trainable = True
    if part == "last_block":
        layers_by_name = {layer.name: layer for layer in layers}
        last = (
            layers_by_name[last_block_follows]
            if last_block_follows
            else _find_last_frozen_layer(layers)
        )
        _freeze_through(model, last)
    # Batch normalisation keeps its pretrained statistics, which small batches would degrade.
    for layer in layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.trainable = False


def _freeze_through(parent: keras.Layer, last: keras.Layer) -> None:
    for layer in list_sublayers(parent):
        if layer is not last and last in list_all_layers(layer):
            _freeze_through(layer, last)
            return
        layer.trainable = False
        if layer is last:
            return


def _find_last_frozen_layer(layers: list[keras.Layer]) -> keras.Layer:
    """Find the second to last of a network's repeated blocks, residual joins or weighted layers."""
    for parent in layers:
        blocks = [layer for layer in list_sublayers(parent) if list_sublayers(layer)]
        for block in reversed(blocks):
            if (
                len(same_type_blocks := [other for other in blocks if type(other) is type(block)])
                > 1
            ):
                return same_type_blocks[-2]
    joins = [
        layer for layer in layers if isinstance(layer, keras.layers.Add | keras.layers.Concatenate)
    ]
    weighted = [layer for layer in layers if layer.weights and not list_sublayers(layer)]
    return (joins if len(joins) > 1 else weighted)[-2]
