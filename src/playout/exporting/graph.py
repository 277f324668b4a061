"""Translates a JAX function of one row into an ONNX graph of a batch.

What depends on no input is computed now. All else is a Value, with a batch axis before its shape.
"""

import math
import string
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import onnx
from onnx import helper, numpy_helper

from playout.errors import PlayoutError

OPSET, IR_VERSION = 18, 8  # old enough for runtimes in the field
SAME_NAME = "abs add and asinh atan ceil cos cosh div erf exp floor log max min mul neg not or pow"
SAME_NAME += " round sign sin sinh sqrt sub tan tanh xor"
ELEMENTWISE = {name: name.capitalize() for name in SAME_NAME.split()} | {
    "logistic": "Sigmoid", "eq": "Equal", "gt": "Greater", "ge": "GreaterOrEqual", "lt": "Less",
    "le": "LessOrEqual",
}  # fmt: skip
REWRITTEN: dict[str, Callable[..., Any]] = {
    "ne": lambda x, y: ~(x == y),
    "square": lambda x: x * x,
    "integer_pow": lambda x, y: math.prod([x] * abs(y)) if y >= 0 else 1 / math.prod([x] * -y),
    "rsqrt": lambda x, **_: 1 / jax.lax.sqrt(x),
    "expm1": lambda x, **_: jax.lax.exp(x) - 1,
    "log1p": lambda x, **_: jax.lax.log(1 + x),
    "erfc": lambda x: 1 - jax.lax.erf(x),
    "is_finite": lambda x: abs(x) < np.inf,
    "clamp": lambda low, x, high: jax.lax.min(jax.lax.max(x, low), high),
    "rem": lambda x, y: x - y * jax.numpy.trunc(jax.lax.div(x, y)).astype(x.dtype),
    "reduce_or": lambda x, axes, **_: x.astype("f").sum(axes) > 0,
    "reduce_and": lambda x, axes, **_: (~x).astype("f").sum(axes) == 0,
}
REDUCTIONS = {f"reduce_{name.lower()}": f"Reduce{name}" for name in ("Sum", "Max", "Min", "Prod")}
# Those that only move entries about, with how many of their operands hold entries, if not all.
MOVES = dict.fromkeys(("gather", "dynamic_slice"), 1) | dict.fromkeys(
    ("broadcast_in_dim", "concatenate", "copy", "expand_dims", "pad", "reshape", "rev", "slice",
     "split", "squeeze", "stack", "stop_gradient", "tile", "transpose", "unstack"),
)  # fmt: skip
CALLS = ("jit", "custom_jvp_call", "custom_vjp_call", "closed_call", "checkpoint")


class Value(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


def translate(function: Any, inputs: dict[str, Any], outputs: dict[str, Any]) -> onnx.ModelProto:
    """`inputs` has an example row of each argument, and `outputs` the type of each result."""
    graph = _Graph([Value(name, x.shape, x.dtype) for name, x in inputs.items()])
    arguments = [graph.cast(x, _working(x.dtype)) for x in graph.inputs]
    traced = jax.make_jaxpr(function)(*(x.astype(_working(x.dtype)) for x in inputs.values()))
    results = []
    for (name, dtype), x in zip(outputs.items(), graph.run(traced, arguments), strict=True):
        x = graph.cast(graph.batched(x), dtype)
        graph.nodes.append(helper.make_node("Identity", [x.name], [name]))
        results.append(x._replace(name=name))
    return graph.model(results)


def _working(dtype: Any) -> np.dtype[Any]:
    """Three types serve, and every runtime has every operator for them."""
    return np.dtype({"f": np.float32, "b": bool}.get(np.dtype(dtype).kind, np.int32))


class _Graph:
    def __init__(self, inputs: list[Value]) -> None:
        self.inputs, self.nodes = inputs, list[onnx.NodeProto]()

    def model(self, outputs: list[Value]) -> onnx.ModelProto:
        needed, kept = {x.name for x in outputs}, []
        for node in reversed(self.nodes):
            if node.output[0] in needed:
                needed.update(node.input)
                kept.append(node)
        takes, gives = (
            [helper.make_tensor_value_info(x.name, _code(x.dtype), ["batch", *x.shape]) for x in xs]
            for xs in (self.inputs, outputs)
        )
        return helper.make_model(
            helper.make_graph(kept[::-1], "policy", takes, gives), producer_name="playout",
            opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION,
        )  # fmt: skip

    def node(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """Its inputs are Values, names, arrays, or lists of whole numbers."""
        names = [x.name if isinstance(x, Value) else self._named(x) for x in inputs]
        self.nodes.append(helper.make_node(kind, names, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def _named(self, x: Any) -> str:
        if isinstance(x, str):
            return x
        array = np.asarray(x, np.int64 if isinstance(x, list) else _working(x.dtype))
        return self.node("Constant", value=numpy_helper.from_array(array))

    def cast(self, x: Value, dtype: Any) -> Value:
        if x.dtype == dtype:
            return x
        return Value(self.node("Cast", x, to=_code(dtype)), x.shape, np.dtype(dtype))

    def shaped(self, x: Value, shape: Sequence[int]) -> Value:
        if x.shape == tuple(shape):
            return x
        return Value(self.node("Reshape", x, [0, *shape]), tuple(shape), x.dtype)

    def batched(self, x: Any) -> Value:
        if isinstance(x, Value):
            return x
        rows = self.node("Shape", self.inputs[0], end=1)
        shape = self.node("Concat", rows, list(x.shape), axis=0)
        return Value(self.node("Expand", x, shape), x.shape, _working(x.dtype))

    def run(self, traced: Any, arguments: Sequence[Any]) -> list[Any]:
        program = getattr(traced, "jaxpr", traced)
        given = [*map(np.asarray, getattr(traced, "consts", ())), *arguments]
        values = dict(zip([*program.constvars, *program.invars], given, strict=True))

        def read(variables: list[Any]) -> list[Any]:
            return [
                np.asarray(x.val, x.aval.dtype) if hasattr(x, "val") else values[x]
                for x in variables
            ]

        for step in program.eqns:
            values |= zip(step.outvars, self._results(step, read(step.invars)), strict=True)
        return read(program.outvars)

    def _results(self, step: Any, inputs: list[Any]) -> list[Any]:
        name, options, wanted = step.primitive.name, step.params, [x.aval for x in step.outvars]
        if name in CALLS:
            return self.run(options.get("jaxpr") or options["call_jaxpr"], inputs)
        if not any(x.size for x in wanted):
            return [np.zeros(x.shape, x.dtype) for x in wanted]
        if not any(isinstance(x, Value) for x in inputs):
            return _computed(step, inputs)
        if name in REWRITTEN:
            traced = jax.make_jaxpr(lambda *xs: REWRITTEN[name](*xs, **options))
            return self.run(traced(*(x.aval for x in step.invars)), inputs)
        if name in MOVES:
            count = MOVES[name] or len(inputs)
            if not any(isinstance(x, Value) for x in inputs[count:]):
                return self._moved(step, inputs[:count], inputs[count:])
        if name == "select_n" and not isinstance(inputs[0], Value) and np.ptp(1 * inputs[0]) == 0:
            return [inputs[1 + int(inputs[0].flat[0])]]
        shape, dtype = wanted[0].shape, _working(wanted[0].dtype)
        return [Value(self._operator(name, inputs, shape, dtype, options), shape, dtype)]

    def _operator(self, name: str, inputs: list[Any], shape: Any, dtype: Any, options: Any) -> str:
        x = inputs[0]
        if name in (*ELEMENTWISE, "select_n"):  # a scalar must line up behind the batch axis
            inputs = [
                self.shaped(x, x.shape or (1,) * len(shape)) if isinstance(x, Value) else x
                for x in inputs
            ]
        if name in ELEMENTWISE:
            return self.node(ELEMENTWISE[name], *inputs)
        if name == "select_n" and x.dtype == bool:
            if dtype.kind == "b":  # which Where does not take
                both = self.node("And", inputs[0], self.node("Xor", *inputs[1:]))
                return self.node("Xor", inputs[1], both)
            return self.node("Where", inputs[0], inputs[2], inputs[1])
        if name == "convert_element_type":
            return self.cast(x, dtype).name
        if name in REDUCTIONS:
            axes = [1 + axis for axis in options["axes"]]
            return self.node(REDUCTIONS[name], x, axes, keepdims=0, noop_with_empty_axes=1)
        if name in ("argmax", "argmin"):
            kind, axis = f"Arg{name[3:].title()}", 1 + options["axes"][0]
            index = self.node(kind, self.cast(x, np.float32), axis=axis, keepdims=0)
            return self.node("Cast", index, to=_code(dtype))
        if name == "cumsum":
            axis = np.int32(1 + options["axis"])
            return self.node("CumSum", x, axis, reverse=int(options["reverse"]))
        if name == "dot_general":
            return self._product(inputs, *options["dimension_numbers"])
        if name == "conv_general_dilated" and not isinstance(inputs[1], Value):
            return self._convolution(x, inputs[1], shape, **options)
        if name in ("reduce_window_max", "reduce_window_sum"):
            return self._pooled(x, name.endswith("max"), shape, **options)
        raise PlayoutError(f"it uses JAX's `{name}`, which the export does not translate")

    def _moved(self, step: Any, data: list[Any], others: list[Any]) -> list[Any]:
        """Doing the same to each entry's number shows where each goes."""
        sizes, dtype = [math.prod(x.shape) for x in data], _working(step.outvars[0].aval.dtype)
        numbers = np.split(np.arange(sum(sizes), dtype=np.int32), np.cumsum(sizes)[:-1])
        numbered = [some.reshape(x.shape) for some, x in zip(numbers, data, strict=True)]
        rows = [self.batched(x) for x, size in zip(data, sizes, strict=True) if size]
        whole = rows[0]
        if len(rows) > 1:
            flat = [self.shaped(x, [math.prod(x.shape)]) for x in rows]
            whole = Value(self.node("Concat", *flat, axis=1), (sum(sizes),), dtype)

        def taken(places: np.ndarray) -> Any:
            if not places.size:
                return places.astype(dtype)
            if np.array_equal(places.ravel(), np.arange(sum(sizes))):
                return self.shaped(whole, places.shape)
            picked = self.node("Gather", self.shaped(whole, [sum(sizes)]), places, axis=1)
            return Value(picked, places.shape, dtype)

        return list(map(taken, _computed(step, [*numbered, *others])))

    def _product(self, sides: list[Any], summed: Any, paired: Any) -> str:
        ranks = [len(x.shape) for x in sides]
        if not isinstance(sides[1], Value) and ranks[1] == 2 and not paired[0]:
            (axis,), (row,) = summed
            if axis == ranks[0] - 1:
                return self.node("MatMul", sides[0], sides[1].T if row else sides[1])
        left, right = string.ascii_lowercase[: ranks[0]], list(string.ascii_lowercase[12:])
        for ours, theirs in (*zip(*summed, strict=True), *zip(*paired, strict=True)):
            right[theirs] = left[ours]
        other = "".join(right[: ranks[1]])
        kept = [left[i] for i in paired[0]] + [
            c for c in left + other if (c in left) != (c in other)
        ]
        each = (
            "z" * isinstance(x, Value) + axes for x, axes in zip(sides, (left, other), strict=True)
        )
        return self.node("Einsum", *sides, equation=f"{','.join(each)}->z{''.join(kept)}")

    def _convolution(self, x: Value, kernel: Any, shape: Any, **options: Any) -> str:
        if max(options["lhs_dilation"]) > 1:
            raise PlayoutError(
                "it has a transposed convolution, which the export does not translate"
            )
        order, weights, result = options["dimension_numbers"]
        turned = self.node("Transpose", x, perm=[0, *(1 + axis for axis in order)])
        images = self.node("Reshape", turned, [-1, *(x.shape[axis] for axis in order[1:])])
        convolved = self.node(
            "Conv", images, kernel.transpose(weights), strides=options["window_strides"],
            pads=np.ravel(options["padding"], "F").tolist(), dilations=options["rhs_dilation"],
            group=options["feature_group_count"],
        )  # fmt: skip
        apart = self.node("Reshape", convolved, [-1, *(shape[axis] for axis in result)])
        return self.node("Transpose", apart, perm=[0, *(1 + np.argsort(result)).tolist()])

    def _pooled(self, x: Value, largest: bool, shape: Any, **options: Any) -> str:
        """Leading axes that no window spans stand for channels."""
        window, strides = options["window_dimensions"], options["window_strides"]
        first = next((i for i, n in enumerate(window) if n * strides[i] > 1), len(window) - 1)
        images = self.shaped(x, [math.prod(x.shape[:first]), *x.shape[first:]])
        how = dict(kernel_shape=window[first:], strides=strides[first:])
        how["pads"] = np.ravel(options["padding"][first:], "F").tolist()
        if largest:
            pooled = self.node("MaxPool", images, **how)
        else:
            mean = self.node("AveragePool", images, count_include_pad=1, **how)
            pooled = self.node("Mul", mean, np.float32(math.prod(window)))
        return self.node("Reshape", pooled, [0, *shape])


def _computed(step: Any, inputs: list[Any]) -> list[np.ndarray]:
    results = step.primitive.bind(*inputs, **step.params)
    return [np.asarray(x) for x in (results if step.primitive.multiple_results else [results])]


def _code(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
