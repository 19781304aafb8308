"""Walks the layers of a Keras model, however deeply they are nested."""

from collections.abc import Iterator, Mapping

import keras


def list_sublayers(layer: keras.Layer) -> list[keras.Layer]:
    """Return a model's layers, or the layers among a layer's attributes, in their order."""
    layers = layer.layers if isinstance(layer, keras.Model) else _iter_layers(vars(layer))
    return list(dict.fromkeys(layers))


def list_all_layers(layer: keras.Layer) -> list[keras.Layer]:
    """Return the layer and every layer inside it, once each, a parent before its sublayers."""
    layers: dict[keras.Layer, None] = {}
    pending = [layer]
    while pending:
        if (current := pending.pop()) not in layers:
            layers[current] = None
            pending += reversed(list_sublayers(current))
    return list(layers)


def _iter_layers(value: object) -> Iterator[keras.Layer]:
    if isinstance(value, keras.Layer):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _iter_layers(item)
