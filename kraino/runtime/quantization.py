"""Quantizes the weights of a float32 LiteRT model to int8.

LiteRT then rounds each token's activations to 8 bits as it runs, so no calibration data is needed.
A transformer has a few channels that are far larger than the rest, and they would leave the others
hardly any of the 256 levels. So a dense layer's input is first rotated, a block of channels at a
time, by a Hadamard matrix that spreads them out. Its weights are rotated alike, which leaves the
product unchanged (Ashkboos et al. 2024, QuaRot).
"""

import functools
from collections.abc import Sequence

import numpy as np
import scipy.linalg
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

# Any change to what this module computes needs a new `INT8_RECIPE` in precision.py.
_BLOCK = 16
_HADAMARD = (scipy.linalg.hadamard(_BLOCK) / np.sqrt(_BLOCK)).astype(np.float32)
# A dense layer with fewer inputs is cheap, and stays in float32.
_MIN_INPUTS = 32
# So does a convolution with fewer channels in or out. Such a layer is one of a network's first,
# which lose the most: in int8 they lower the cosine of ResNet-50's features from 0.998 to 0.96.
_MIN_CHANNELS = 128

_OP = schema.BuiltinOperator


def quantize(content: bytes) -> bytearray:
    """Convert the weights of the wide dense layers and convolutions."""
    model = flatbuffer_utils.read_model_from_bytearray(content)
    for subgraph in model.subgraphs:
        _Graph(model, subgraph).quantize()
    # The float32 weights that no operator reads any more would still take up their space.
    used_buffers = {entry.buffer for entry in model.metadata or ()}
    for graph in model.subgraphs:
        used_tensors = {index for op in graph.operators for index in op.inputs} | set(graph.outputs)
        for index, tensor in enumerate(graph.tensors):
            tensor.buffer = tensor.buffer if index in used_tensors else 0
            used_buffers.add(tensor.buffer)
    for index in set(range(len(model.buffers))) - used_buffers:
        model.buffers[index].data = None
    return flatbuffer_utils.convert_object_to_bytearray(model)


class _Graph:
    """Rewrites one subgraph in place. A tensor is identified by its index."""

    def __init__(self, model: schema.ModelT, subgraph: schema.SubGraphT) -> None:
        self._model, self._graph, self._tensors = model, subgraph, subgraph.tensors
        self._codes = [
            flatbuffer_utils.get_builtin_code_from_operator_code(code)
            for code in model.operatorCodes
        ]
        # Queries, keys and values read the same tensor, and share its rotation.
        self._rotated = functools.cache(self._rotate)

    def quantize(self) -> None:
        operators, self._graph.operators = self._graph.operators, []
        for op in operators:
            code = self._codes[op.opcodeIndex]
            if code in (_OP.FULLY_CONNECTED, _OP.CONV_2D):
                self._quantize(op, dense=code == _OP.FULLY_CONNECTED)
            self._graph.operators.append(op)

    def _quantize(self, op: schema.OperatorT, dense: bool) -> None:
        tensor = self._tensors[op.inputs[1]]
        data = self._model.buffers[tensor.buffer].data
        outputs, inputs = tensor.shape[0], tensor.shape[-1]
        narrow = inputs < _MIN_INPUTS if dense else min(inputs, outputs) < _MIN_CHANNELS
        if data is None or narrow:
            return
        weights: np.ndarray = np.frombuffer(data, np.float32)
        if dense:
            op.builtinOptions.asymmetricQuantizeInputs = True
            if inputs % _BLOCK == 0:
                op.inputs[0] = self._rotated(op.inputs[0])
                # In float64, so that every machine rounds to the same integers.
                weights = weights.reshape(-1, _BLOCK) @ _HADAMARD.astype(np.float64)
        rows = weights.reshape(outputs, -1)
        scales = np.maximum(np.abs(rows).max(axis=1), 1e-12) / 127
        levels = np.rint(rows / scales[:, None]).astype(np.int8)
        op.inputs[1] = self._add_constant(levels.reshape(tensor.shape))
        self._tensors[op.inputs[1]].quantization = schema.QuantizationParametersT(
            scale=scales.astype(np.float32), zeroPoint=np.zeros(len(scales), np.int64)
        )

    def _rotate(self, index: int) -> int:
        source = self._tensors[index]
        signature = source.shapeSignature or source.shape
        blocks = [-1 if -1 in signature else int(np.prod(source.shape)) // _BLOCK, _BLOCK]
        inputs = [index, self._add_constant(_HADAMARD), -1]
        product = self._add_operator(_OP.FULLY_CONNECTED, inputs, blocks, "FullyConnectedOptions")
        if signature.count(-1) > 1:
            shape = self._add_operator(_OP.SHAPE, [index], [len(signature)], "ShapeOptions")
            self._tensors[shape].type = schema.TensorType.INT32
            self._graph.operators[-1].builtinOptions.outType = schema.TensorType.INT32
        else:
            shape = self._add_constant(np.array(signature, np.int32))
        return self._add_operator(_OP.RESHAPE, [product, shape], signature)

    def _add_operator(
        self, code: int, inputs: list[int], shape: Sequence[int], options: str = ""
    ) -> int:
        """Append an operator, and return its output. A size of -1 is known only at run time."""
        if code not in self._codes:
            self._codes.append(code)
            self._model.operatorCodes.append(
                schema.OperatorCodeT(builtinCode=code, deprecatedBuiltinCode=code)
            )
        sizes = [abs(size) for size in shape]
        self._tensors.append(schema.TensorT(shape=sizes, shapeSignature=list(shape)))
        op = schema.OperatorT(self._codes.index(code), inputs, [len(self._tensors) - 1])
        if options:
            op.builtinOptionsType = getattr(schema.BuiltinOptions, options)
            op.builtinOptions = getattr(schema, f"{options}T")()
        self._graph.operators.append(op)
        return op.outputs[0]

    def _add_constant(self, array: np.ndarray) -> int:
        self._model.buffers.append(schema.BufferT(array.ravel().view(np.uint8)))
        tensor_type = getattr(schema.TensorType, array.dtype.name.upper())
        self._tensors.append(
            schema.TensorT(list(array.shape), tensor_type, len(self._model.buffers) - 1)
        )
        return len(self._tensors) - 1
