"""A policy as an ONNX graph, from raw observations to actions in the environment's units."""

import math
from itertools import pairwise
from typing import Any

import numpy as np

from perilune_core import board_network, convolution
from perilune_core.arrays import Array, Arrays, within
from perilune_core.extras import require
from perilune_core.layout import MASK_KEY, Layout, Leaf
from perilune_core.spaces import Actions, ContinuousActions, actions_from
from perilune_core.weights import Weights

OPSET, IR_VERSION = 17, 8


def input_name(leaf: Leaf) -> str:
    return ".".join(map(str, ("observation", *leaf.path)))


def input_dtype(leaf: Leaf) -> str:
    return "int64" if leaf.sizes else "float32" if leaf.gain else leaf.dtype


def model_of(weights: Weights, metadata: dict[str, str]) -> bytes:
    graph, layout = _Graph(), Layout.of_policy(weights.arrays)
    raw = {
        leaf: graph.input(input_name(leaf), input_dtype(leaf), leaf.shape) for leaf in layout.leaves
    }
    actions, actor = actions_from(within("action", weights.arrays)), within("actor", weights.arrays)
    if weights.head == "board":
        layers, blocks = _BoardLayers(graph, actor), board_network.block_count(actor)
        output, value = board_network.forward(layers, raw[layout.leaves[0]], blocks)
    else:
        output = _mlp(graph, _features(graph, layout, raw, weights.arrays), actor)
    if layout.mask_from:
        output = graph.op("Where", _mask(graph, layout, raw), output, np.float32(-np.inf))
    example = actions.to_env(actions.random(np.random.default_rng(0), 1))
    action = graph.rows(_action(graph, actions, weights.head, output), *example.shape[1:])
    graph.output("action", graph.cast(action, example.dtype), example.dtype, example.shape[1:])
    if weights.head == "board":
        graph.output("probabilities", graph.op("Softmax", output), "float32", (actions.size,))
        graph.output("value", graph.rows(value), "float32", ())
    return graph.model(metadata)


class _Graph:
    """Values are named by strings. An array given in place of one becomes a constant."""

    def __init__(self) -> None:
        self._onnx = require("onnx", "onnx")
        self._proto = self._onnx.GraphProto(name="policy")

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        name = f"{kind}_{len(self._proto.node)}"
        self._proto.node.append(self._onnx.helper.make_node(kind, names, [name], **attributes))
        return name

    def cast(self, x: str, dtype: Any) -> str:
        return self.op("Cast", x, to=self._type(dtype))

    def rows(self, x: str, *shape: int) -> str:
        return self.op("Reshape", x, np.array([-1, *shape]))

    def columns(self, x: str, start: int, stop: int) -> str:
        return self.op("Slice", x, np.array([start]), np.array([stop]), np.array([1]))

    def clip(self, x: str, low: Any, high: Any) -> str:
        return self.op("Min", self.op("Max", x, low), high)

    def dense(self, x: str, weight: Array, bias: Array) -> str:
        return self.op("Gemm", x, weight, bias)

    def conv(self, x: str, weight: Array, bias: Array, stride: int = 1, padding: int = 0) -> str:
        kernel = weight.transpose(3, 2, 0, 1)
        return self.op("Conv", x, kernel, bias, strides=[stride] * 2, pads=[padding] * 4)

    def channels_last(self, x: str) -> str:
        return self.op("Flatten", self.op("Transpose", x, perm=[0, 2, 3, 1]))

    def layer_norm(self, x: str, width: int) -> str:
        gain = np.ones(width, np.float32)
        return self.op("LayerNormalization", x, gain, epsilon=convolution.LAYER_NORM_EPSILON)

    def input(self, name: str, dtype: Any, shape: tuple[int, ...]) -> str:
        self._proto.input.append(self._declared(name, dtype, shape))
        return name

    def output(self, name: str, x: str, dtype: Any, shape: tuple[int, ...]) -> None:
        self._proto.node.append(self._onnx.helper.make_node("Identity", [x], [name]))
        self._proto.output.append(self._declared(name, dtype, shape))

    def model(self, metadata: dict[str, str]) -> bytes:
        helper = self._onnx.helper
        opsets = [helper.make_opsetid("", OPSET)]
        model = helper.make_model(
            self._proto, opset_imports=opsets, ir_version=IR_VERSION, producer_name="perilune"
        )
        helper.set_model_props(model, metadata)
        self._onnx.checker.check_model(model)
        return bytes(model.SerializeToString())

    def _constant(self, value: Any) -> str:
        name = f"constant_{len(self._proto.initializer)}"
        self._proto.initializer.append(self._onnx.numpy_helper.from_array(np.asarray(value), name))
        return name

    def _declared(self, name: str, dtype: Any, shape: tuple[int, ...]) -> Any:
        return self._onnx.helper.make_tensor_value_info(name, self._type(dtype), ["batch", *shape])

    def _type(self, dtype: Any) -> int:
        return self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _features(graph: _Graph, layout: Layout, raw: dict[Leaf, str], arrays: Arrays) -> str:
    """As `Policy.read`."""
    parts, scaling = [], within("observation", arrays)
    plain = [leaf for leaf in raw if not (leaf.sizes or leaf.axes or 0 in leaf.shape)]
    if plain:
        values = (graph.op("Flatten", graph.cast(raw[leaf], "float32")) for leaf in plain)
        x = graph.op("Sub", graph.op("Concat", *values, axis=1), scaling["mean"].ravel())
        x = graph.op("Mul", x, scaling["scale"].ravel())
        parts.append(graph.clip(x, -scaling["clip"], scaling["clip"]))
    for leaf in (leaf for leaf in raw if leaf.sizes):
        owners = np.repeat(np.arange(len(leaf.sizes)), leaf.sizes)
        choices = [np.arange(n) + first for n, first in zip(leaf.sizes, leaf.starts, strict=True)]
        repeated = graph.op("Gather", graph.op("Flatten", raw[leaf]), owners, axis=1)
        parts.append(graph.cast(graph.op("Equal", repeated, np.concatenate(choices)), "float32"))
    for name, leaf in layout.images.items():
        parts.append(_encoded(graph, leaf, raw[leaf], within(f"encoder.{name}", arrays)))
    return graph.op("Concat", *parts, axis=1)


def _encoded(graph: _Graph, leaf: Leaf, x: str, arrays: Arrays) -> str:
    x = graph.cast(x, "float32")
    if leaf.gain:
        x = graph.op("Round", graph.op("Mul", x, np.float32(leaf.gain)))
        x = graph.clip(x, np.float32(0), np.float32(255))
    x = graph.op("Transpose", x, perm=[0, *(axis + 1 for axis in leaf.axes)])
    x, (layers, _) = graph.rows(x, *leaf.planes), convolution.plan(*leaf.planes[1:])
    for index, (kernel, stride, channels) in enumerate(layers):
        weight = arrays[f"{index}.weight"]
        if not index:  # it is stored for a folded image
            weight = weight.reshape(2, 2, -1, stride, stride, channels).transpose(0, 3, 1, 4, 2, 5)
            weight = weight.reshape(kernel, kernel, -1, channels)
        x = graph.op("Relu", graph.conv(x, weight, arrays[f"{index}.bias"], stride))
    x = graph.dense(graph.channels_last(x), arrays["dense.weight"].T, arrays["dense.bias"])
    return graph.op("Tanh", graph.layer_norm(x, len(arrays["dense.bias"])))


def _mlp(graph: _Graph, x: str, arrays: Arrays) -> str:
    for layer in range(sum(name.endswith(".weight") for name in arrays)):
        weight = arrays[f"{layer}.weight"]
        if layer:
            x = graph.op("Relu", graph.layer_norm(x, len(weight)) if arrays["layer_norm"] else x)
        x = graph.dense(x, weight, arrays[f"{layer}.bias"])
    return x


def _mask(graph: _Graph, layout: Layout, raw: dict[Leaf, str]) -> str:
    if layout.mask_from != "observation":
        return graph.input(MASK_KEY, "bool", (layout.mask_size,))
    [leaf] = (leaf for leaf in raw if leaf.path == (MASK_KEY,))
    size = math.prod(leaf.shape)  # of a stack of frames, the newest counts
    newest = graph.columns(graph.op("Flatten", raw[leaf]), size - layout.mask_size, size)
    return graph.cast(newest, "bool")


def _action(graph: _Graph, actions: Actions, head: str, output: str) -> str:
    """As `Policy.choice` and `Actions.to_env`, but flat."""
    if not isinstance(actions, ContinuousActions):
        parts = (graph.columns(output, a, b) for a, b in pairwise(actions.edges.tolist()))
        chosen = graph.op("Concat", *(graph.op("ArgMax", part, axis=1) for part in parts), axis=1)
        first = actions.to_env(np.zeros((1, *actions.column.shape), int))
        return graph.op("Add", chosen, first.reshape(1, -1).astype(np.int64))
    x = graph.columns(output, 0, actions.size)
    x = graph.op("Tanh", x) if head.startswith("tanh") else x
    dtype = np.float32 if actions.low.dtype == np.float32 else np.float64
    radius, centre, low, high = (
        np.ravel(each).astype(dtype)
        for each in (actions.radius, actions.centre, actions.low, actions.high)
    )
    x = graph.op("Add", graph.op("Mul", graph.cast(x, dtype), radius), centre)
    return graph.clip(graph.op("Round", x) if actions.whole else x, low, high)


class _BoardLayers:
    def __init__(self, graph: _Graph, arrays: Arrays) -> None:
        self._graph, self._arrays, self._planes = graph, arrays, set[str]()

    def conv(self, name: str, x: str, skip: str | None = None) -> str:
        graph, weight = self._graph, self._arrays[f"{name}.weight"]
        y = graph.conv(x, weight, self._arrays[f"{name}.bias"], padding=len(weight) // 2)
        self._planes.add(y := graph.op("Relu", graph.op("Add", y, skip) if skip else y))
        return y

    def dense(self, name: str, x: str, then: board_network.Activation = None) -> str:
        x = self._graph.channels_last(x) if x in self._planes else x
        y = self._graph.dense(x, self._arrays[f"{name}.weight"], self._arrays[f"{name}.bias"])
        return self._graph.op(then.title(), y) if then else y
