"""The optimizer: Adam with weight decay, a moving average, and a lower rate for a backbone."""

import keras

from kraino.models.contract import Task, Tensor
from kraino.models.recipe import TrainingRecipe
from kraino.runtime.backend import compiles_per_shape, get_backend_name


def _get_adam_class(scaled: list[keras.Variable], scale: float) -> type[keras.optimizers.Adam]:
    """Return the backend's fastest Adam, with `scale` times the learning rate for `scaled`."""
    base, handles = keras.optimizers.Adam, scaled
    if get_backend_name() == "tensorflow":
        from kraino.training.fused_adam import FusedAdam

        # A step gets each weight as TensorFlow's variable, or as one replica's copy of it.
        base = FusedAdam
        handles = [
            x for weight in scaled for x in (weight.value, *getattr(weight.value, "values", ()))
        ]
    scaled_ids = set(map(id, handles))

    class ScaledAdam(base):  # type: ignore[misc, valid-type]
        def update_step(self, gradient: Tensor, variable: Tensor, learning_rate: Tensor) -> None:
            factor = scale if id(variable) in scaled_ids else 1
            super().update_step(gradient, variable, learning_rate * factor)

    # Under PyTorch, only the stock class updates all weights in a few kernels.
    return ScaledAdam if scaled else base


def compile_training_model(model: keras.Model, task: Task, recipe: TrainingRecipe) -> keras.Model:
    """Return a model over the same weights, with the task's loss and a new optimizer.

    `model` itself stays without the optimizer, whose state would triple its saved file.
    """
    trained = task.build_training_model(model)
    trained = keras.Model(trained.input, trained.output)
    # A callback such as `ModelCheckpoint` stores the network that answers.
    for method in ("save", "save_weights", "load_weights"):
        setattr(trained, method, getattr(model, method))
    optimizer = _get_adam_class(task.backbone_weights(model), task.backbone_lr_scale)(
        recipe.learning_rate,
        name="adam",
        weight_decay=recipe.weight_decay or None,
        use_ema=recipe.weight_averaging > 0,
        ema_momentum=recipe.weight_averaging,
    )
    trained.compile(optimizer=optimizer, loss=task.get_loss(), jit_compile=compiles_per_shape())
    optimizer.exclude_from_weight_decay(var_names=["bias"])
    optimizer.build(trained.trainable_variables)
    return trained
