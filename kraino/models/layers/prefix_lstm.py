"""Training an LSTM under TensorFlow on a CPU without repeating any work.

A stock LSTM multiplies every word of every question by its input weights, padding included. Here
each distinct word is multiplied once per batch, questions share the states of their common
prefix, and padding is skipped. The weights and the results are those of the stock layer, except
that all uses of a word in one batch share a dropout mask.
"""

import keras
import numpy as np
import tensorflow as tf


class PrefixLSTM(keras.layers.Layer):
    def __init__(self, lstm: keras.layers.LSTM, precision: str) -> None:
        super().__init__()
        self.lstm, self.precision, self.built = lstm, precision, True

    def compute_output_spec(self, *_: object, **__: object) -> keras.KerasTensor:
        return keras.KerasTensor((None, self.lstm.units))

    def compute_mask(self, *_: object) -> None:
        return None

    def encode(self, table: tf.Tensor, steps: tf.Tensor, is_valid_step: tf.Tensor) -> tf.Tensor:
        """Return the last state of each sequence in `steps`, whose entries index `table`."""
        cell, dtype = self.lstm.cell, self.precision
        projected = tf.cast(tf.cast(table, dtype) @ tf.cast(cell.kernel, dtype), "float32")
        tree = _build_prefix_tree(
            steps, tf.math.count_nonzero(is_valid_step, axis=1, dtype=tf.int32)
        )
        inputs, parents, bounds, ends = tree
        gates = tf.gather(projected + cell.bias, inputs)
        states = _unroll(gates, tf.cast(cell.recurrent_kernel, dtype), parents, bounds)
        return tf.gather(states, ends)


class PrefixLSTMOverWords(PrefixLSTM):
    def __init__(
        self, lstm: keras.layers.LSTM, precision: str, embedding_layers: list[keras.Layer]
    ) -> None:
        super().__init__(lstm, precision)
        self.embedding, self.dropout = embedding_layers

    def call(self, question: tf.Tensor, training: bool = False) -> tf.Tensor:
        words, rows = tf.unique(tf.reshape(question, [-1]))
        table = self.dropout(self.embedding(words), training=training)
        return self.encode(table, tf.reshape(rows, tf.shape(question)), question != 0)


class PrefixLSTMOverSteps(PrefixLSTM):
    def call(self, steps: tf.Tensor, is_valid_step: tf.Tensor) -> tf.Tensor:
        rows = tf.cumsum(tf.cast(tf.reshape(is_valid_step, [-1]), "int32"), exclusive=True)
        table = tf.boolean_mask(steps, is_valid_step)
        return self.encode(table, tf.reshape(rows, tf.shape(is_valid_step)), is_valid_step)


def _build_prefix_tree(steps: tf.Tensor, lengths: tf.Tensor) -> list[tf.Tensor]:
    """Build a trie with one node per distinct prefix of `steps`, numbered level by level.

    Returns:
        Each node's input; its parent's index in the level above; where each level starts and
        the last one ends; and the node at which each sequence ends.
    """

    def build_tree(steps: np.ndarray, lengths: np.ndarray) -> list[np.ndarray]:
        inputs, parents, bounds = [], [], [0]
        node_indices, ends, base = (
            np.zeros(len(steps), int),
            np.zeros(len(steps), int),
            steps.max() + 1,
        )
        for level in range(lengths.max()):
            is_active = lengths > level
            keys = node_indices[is_active] * base + steps[is_active, level]
            nodes, node_indices[is_active] = np.unique(keys, return_inverse=True)
            ends[is_active] = bounds[-1] + node_indices[is_active]
            inputs.append(nodes % base)
            parents.append(nodes // base)
            bounds.append(bounds[-1] + len(nodes))
        tree = np.concatenate(inputs), np.concatenate(parents), bounds, ends
        return [np.asarray(part, np.int32) for part in tree]

    tree = tf.numpy_function(build_tree, [steps, lengths], [tf.int32] * 4, stateful=False)
    return [tf.ensure_shape(part, [None]) for part in tree]


def _unroll(
    gates: tf.Tensor, kernel: tf.Tensor, parents: tf.Tensor, bounds: tf.Tensor
) -> tf.Tensor:
    """Return every node's hidden state, from its projected input and its parent's state.

    The custom gradient computes the kernel's gradient in one matmul, not one per level.
    """
    units, levels = kernel.shape[0], tf.size(bounds) - 1
    state_shape = tf.TensorShape([None, units])

    def make_array(width: int) -> tf.TensorArray:
        return tf.TensorArray("float32", levels, infer_shape=False, element_shape=[None, width])

    def slice_level(level: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
        return values[bounds[level] : bounds[level + 1]]

    def apply_cell(z: tf.Tensor, previous_c: tf.Tensor) -> tuple[tf.Tensor, ...]:
        i, f, g, o = tf.split(z, 4, axis=1)
        i, f, g, o = tf.sigmoid(i), tf.sigmoid(f), tf.tanh(g), tf.sigmoid(o)
        c = f * previous_c + i * g
        return i, f, g, o, c, tf.tanh(c)

    def matmul_float32(rows: tf.Tensor, matrix: tf.Tensor, **transposes: bool) -> tf.Tensor:
        product = tf.matmul(
            tf.cast(rows, kernel.dtype), tf.cast(matrix, kernel.dtype), **transposes
        )
        return tf.cast(product, "float32")

    @tf.custom_gradient
    def unroll(gates: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, object]:
        def forward_step(
            level: tf.Tensor,
            h: tf.Tensor,
            c: tf.Tensor,
            hs: tf.TensorArray,
            zs: tf.TensorArray,
            previous_cs: tf.TensorArray,
        ) -> tuple[object, ...]:
            z = slice_level(level, gates) + tf.gather(
                matmul_float32(h, kernel), slice_level(level, parents)
            )
            previous_c = tf.gather(c, slice_level(level, parents))
            *_, o, c, tanh_c = apply_cell(z, previous_c)
            h = o * tanh_c
            return (
                level + 1,
                h,
                c,
                hs.write(level, h),
                zs.write(level, z),
                previous_cs.write(level, previous_c),
            )

        root = tf.zeros((1, units))
        *_, hs, zs, previous_cs = tf.while_loop(
            lambda level, *_: level < levels,
            forward_step,
            (0, root, root, make_array(units), make_array(4 * units), make_array(units)),
            shape_invariants=(tf.TensorShape([]), state_shape, state_shape, None, None, None),
        )
        states = hs.concat()

        def compute_gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            upstream, transposed = tf.convert_to_tensor(upstream), tf.transpose(kernel)

            def backward_step(
                level: tf.Tensor,
                child_gradient: tf.Tensor,
                dc: tf.Tensor,
                dzs: tf.TensorArray,
                sums: tf.TensorArray,
            ) -> tuple[object, ...]:
                previous_c = previous_cs.read(level)
                i, f, g, o, _, tanh_c = apply_cell(zs.read(level), previous_c)
                dh = slice_level(level, upstream) + matmul_float32(child_gradient, transposed)
                dc += dh * o * (1 - tanh_c**2)
                gate_gradients = (
                    dc * g * i * (1 - i),
                    dc * previous_c * f * (1 - f),
                    dc * i * (1 - g**2),
                )
                dz = tf.concat([*gate_gradients, dh * tanh_c * o * (1 - o)], axis=1)
                parent_count = tf.maximum(1, bounds[level] - bounds[tf.maximum(level - 1, 0)])
                parent_dz, parent_dc = (
                    tf.math.unsorted_segment_sum(x, slice_level(level, parents), parent_count)
                    for x in (dz, dc * f)
                )
                return (
                    level - 1,
                    parent_dz,
                    parent_dc,
                    dzs.write(level, dz),
                    sums.write(level, child_gradient),
                )

            leaf_count = bounds[-1] - bounds[-2]
            zero_gradients = tf.zeros((leaf_count, 4 * units)), tf.zeros((leaf_count, units))
            *_, dzs, sums = tf.while_loop(
                lambda level, *_: level >= 0,
                backward_step,
                (levels - 1, *zero_gradients, make_array(4 * units), make_array(4 * units)),
                shape_invariants=(
                    tf.TensorShape([]),
                    tf.TensorShape([None, 4 * units]),
                    state_shape,
                    None,
                    None,
                ),
            )
            kernel_gradient = matmul_float32(states, sums.concat(), transpose_a=True)
            return dzs.concat(), tf.cast(kernel_gradient, kernel.dtype)

        return states, compute_gradients

    return unroll(gates, kernel)
