"""Adam for TensorFlow, with one kernel per weight.

Keras' generic update takes about 30 operations per weight, which are slow to trace and to run.
"""

import keras
import tensorflow as tf


class FusedAdam(keras.optimizers.Adam):
    """Computes what `keras.optimizers.Adam` does, in the same variables."""

    def update_step(
        self, gradient: tf.Tensor, variable: tf.Variable, learning_rate: tf.Tensor
    ) -> None:
        index, step = self._get_variable_index(variable), tf.cast(self.iterations + 1, "float32")
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=self._momentums[index].value.handle,
            v=self._velocities[index].value.handle,
            beta1_power=tf.pow(self.beta_1, step),
            beta2_power=tf.pow(self.beta_2, step),
            lr=tf.convert_to_tensor(learning_rate),
            beta1=self.beta_1,
            beta2=self.beta_2,
            epsilon=self.epsilon,
            grad=tf.convert_to_tensor(gradient),
        )

    def _update_model_variables_moving_average(self, variables: list[keras.Variable]) -> None:
        rate = tf.where(self.iterations == 0, 1.0, 1 - self.ema_momentum)
        for variable, average in zip(variables, self._model_variables_moving_average, strict=True):
            average.value.assign_sub(rate * (average.value - variable.value))
