"""Registration of user-defined layers as encoders or fusions."""

from collections.abc import Callable

import keras

from kraino.core.errors import KrainoError


def make_register_decorator[LayerClass: type, Entry](
    registry: dict[str, Entry],
    built_in: frozenset[str],
    name: str,
    make_entry: Callable[[type], Entry],
) -> Callable[[LayerClass], LayerClass]:
    """Return a decorator that sets `registry[name]` and lets Keras deserialize the layer class."""
    if name in built_in:
        raise KrainoError(f"{name!r} is a built-in name. Choose another name.")

    def register(layer_class: LayerClass) -> LayerClass:
        if not issubclass(layer_class, keras.layers.Layer):
            raise KrainoError(f"{name!r} must be a subclass of keras.layers.Layer.")
        if keras.saving.get_registered_name(layer_class) == layer_class.__name__:
            keras.saving.register_keras_serializable("kraino_user")(layer_class)
        registry[name] = make_entry(layer_class)
        return layer_class

    return register
