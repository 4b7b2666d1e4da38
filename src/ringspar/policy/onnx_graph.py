"""`Policy.step` as an ONNX graph. Values are [batch, features] unless a comment says otherwise."""

import math
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from ringspar.core.codec import build_one_hot_table
from ringspar.core.spaces import MASK_KEY, ActionField, ObservationField, Spaces
from ringspar.policy.inference import Policy
from ringspar.policy.state_bounds import StateBounds

_MAX_FLOAT = float(np.finfo(np.float32).max)
_MIN_ALLOWED_SCORE = -1e38  # above a masked choice's score, which is -_MAX_FLOAT
_UNIFORM_MARGIN = 2.0**-24  # keeps Gumbel noise finite

type _Operand = str | float | NDArray[Any]


class Port(NamedTuple):
    name: str
    dtype: str
    shape: tuple[str | int, ...]


def get_action_fields(spaces: Spaces) -> tuple[ActionField, ...]:
    """`spaces.action_fields`, or one field for a single Box of floats."""
    return spaces.action_fields or (
        ActionField(shape=spaces.action_shape, dtype=spaces.action_dtype),
    )


def get_ports(policy: Policy) -> tuple[list[Port], list[Port]]:
    """Return the inputs (observation fields, mask, state) and outputs (action fields, state)."""
    spaces, names = policy.spaces, set[str]()

    def create_port(name: str, dtype: str, *shape: int) -> Port:
        while name in names:
            name += "_"
        names.add(name)
        return Port(name, dtype, ("batch", *shape))

    inputs = [
        create_port(field.name, "int64" if field.categories else "float32", *field.shape)
        for field in spaces.fields
    ]
    outputs = [
        create_port(field.name, "int64" if field.categories else field.dtype, *field.shape)
        for field in get_action_fields(spaces)
    ]
    if spaces.has_separate_mask:
        inputs.append(create_port(MASK_KEY, "float32", sum(spaces.branch_sizes)))
    if policy.state_size:
        inputs.append(create_port("state", "float32", policy.state_size))
        outputs.append(create_port("next_state", "float32", policy.state_size))
    return inputs, outputs


def build_graph(policy: Policy) -> onnx.GraphProto:
    inputs, outputs = get_ports(policy)
    graph = StepGraph(policy)
    return graph.build_proto(inputs, outputs, graph.add_step([port.name for port in inputs]))


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def build_proto(
        self, inputs: list[Port], outputs: list[Port], results: list[str]
    ) -> onnx.GraphProto:
        """`results` are the values that become `outputs`."""
        names = dict(zip(results, (port.name for port in outputs), strict=True))
        for node in self.nodes:
            node.output[0] = names.get(node.output[0], node.output[0])
        infos = (list(map(_make_value_info, ports)) for ports in (inputs, outputs))
        return helper.make_graph(self.nodes, "policy", next(infos), next(infos), self.constants)

    def add_node(self, operator: str, *operands: _Operand, **attributes: Any) -> str:
        """An operand is the name of a value, or a constant. A Python number becomes float32."""
        names = [item if isinstance(item, str) else self._add_constant(item) for item in operands]
        result = f"/ringspar/{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [result], **attributes))
        return result

    def add_cast(self, value: str, dtype: Any = np.float32) -> str:
        return self.add_node("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def add_clip(self, value: str, low: _Operand, high: _Operand) -> str:
        return self.add_node("Min", self.add_node("Max", value, low), high)

    def add_concat(self, *values: str, axis: int = 1) -> str:
        return self.add_node("Concat", *values, axis=axis) if values[1:] else values[0]

    def add_constant_column(self, value: str, constant: float) -> str:
        return self.add_node("Pad", value, np.array([0, 0, 0, 1], np.int64), constant)

    def add_reshape(self, value: str, *shape: int) -> str:
        """`shape` excludes the batch axis."""
        return self.add_node("Reshape", value, np.array([-1, *shape], np.int64))

    def add_row_sum(self, value: str) -> str:
        return self.add_node("ReduceSum", value, np.array([1], np.int64))

    def add_slice(self, value: str, start: int, size: int, axis: int = 1) -> str:
        return self.add_node("Slice", value, *np.array([[start], [start + size], [axis]], np.int64))

    def _add_constant(self, value: float | NDArray[Any]) -> str:
        name = f"/ringspar/constant_{len(self.constants)}"
        array = value if isinstance(value, np.ndarray) else np.array(value, np.float32)
        self.constants.append(numpy_helper.from_array(array, name))
        return name


class StepGraph(_Graph):
    """A graph cannot raise an error, so it marks the outputs of each invalid row instead."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self._policy, self._spaces = policy, policy.spaces
        self._codec = policy.spec.action_codec
        self._history_size = math.prod(policy.spec.history_shape)
        self._conditions: list[str] = []  # Boolean values, which are all true in a valid row

    def add_step(self, inputs: list[str]) -> list[str]:
        """The inputs and the results are in the order of `get_ports`."""
        policy, fields = self._policy, self._spaces.fields
        rows = self.add_concat(*map(self._add_flattening, fields, inputs, strict=False))
        self._add_condition("LessOrEqual", self.add_node("Abs", rows), _MAX_FLOAT)
        masks = self._add_masks(rows, inputs[len(fields) :])
        state = inputs[-1]  # unused if the policy is stateless
        outputs = self._add_network(self._add_stacked_history(rows, state))
        actions = self._add_action_head(outputs, masks)
        if not policy.state_size:
            return self._add_decoding(actions, self._add_validity())
        self._add_state_conditions(state)
        is_valid = self._add_validity()
        actions, next_state = self._add_state_update(rows, masks, state, actions)
        next_state = self.add_node("Where", is_valid, next_state, state)
        return [*self._add_decoding(actions, is_valid), next_state]

    def _add_condition(self, operator: str, *operands: _Operand) -> None:
        self._conditions.append(self.add_node(operator, *operands))

    def _add_validity(self) -> str:
        conditions = self.add_cast(self.add_concat(*self._conditions))
        return self.add_node("Greater", self.add_node("ReduceMin", conditions, axes=[1]), 0)

    def _add_state_conditions(self, state: str) -> None:
        bounds = StateBounds(self._policy)
        self._add_condition("GreaterOrEqual", state, bounds.low)
        self._add_condition("LessOrEqual", state, bounds.high)
        integers = self.add_node("Gather", state, np.flatnonzero(bounds.is_integer), axis=1)
        self._add_condition("Equal", integers, self.add_node("Floor", integers))

    def _add_flattening(self, field: ObservationField, value: str) -> str:
        flat = self.add_reshape(value, math.prod(field.shape))
        if not field.categories:
            return flat
        one_hot = self.add_one_hot(flat, field)
        self._add_condition("Equal", self.add_row_sum(one_hot), len(field.categories))
        return one_hot

    def add_one_hot(self, integers: str, field: ObservationField) -> str:
        element_indices, categories = build_one_hot_table(field)
        repeated = self.add_node("Gather", integers, element_indices, axis=1)
        return self.add_cast(self.add_node("Equal", repeated, categories))

    def _add_one_hot_choices(self, actions: str) -> str:
        sizes, count = self._spaces.branch_sizes, self._codec.branch_count
        field = ObservationField(shape=(count,), categories=sizes, first_categories=(0,) * count)
        indices = self.add_slice(actions, self._codec.continuous_size, count)
        return self.add_one_hot(self.add_cast(indices, np.int64), field)

    def _add_masks(self, rows: str, other_inputs: list[str]) -> str | None:
        """1.0 for each allowed choice and 0.0 for each masked one."""
        masks = None
        if self._spaces.has_separate_mask:
            masks = other_inputs[0]
            self._add_condition("Equal", masks, self.add_cast(self.add_node("Greater", masks, 0)))
        if columns := self._spaces.mask_columns:
            values = self.add_slice(rows, columns.start, self._codec.choice_count)
            observed = self.add_cast(self.add_node("Not", self.add_node("Equal", values, 0)))
            masks = self.add_node("Mul", masks, observed) if masks else observed
        return masks

    def _add_stacked_history(self, rows: str, state: str) -> str:
        """`stack_history`. The intermediate values are [batch, steps, features]."""
        (length, width), size = self._policy.spec.history_shape, self._spaces.observation_size
        if not length:
            return rows
        history = self.add_reshape(self.add_slice(state, 0, self._history_size), length, width)
        is_present = self.add_slice(history, width - 1, 1, axis=2)
        current = self.add_node("Mul", is_present, self.add_reshape(rows, 1, size))
        differences = self.add_node("Sub", self.add_slice(history, 0, size, axis=2), current)
        remainder = self.add_slice(history, size, width - size, axis=2)
        relative = self.add_concat(differences, remainder, axis=2)
        return self.add_concat(rows, self.add_reshape(relative, self._history_size))

    def _add_network(self, inputs: str) -> str:
        mean, scale = self._policy.input_normalization
        value = self.add_node("Div", self.add_node("Sub", inputs, mean), scale)
        for layer in self._policy.layers:
            value = layer.add_onnx_nodes(self, value)
        self._add_condition("Not", self.add_node("IsNaN", value))
        return value

    def _add_action_head(self, outputs: str, masks: str | None) -> str:
        """Return unit actions."""
        size, is_stochastic, parts = self._codec.continuous_size, self._policy.is_stochastic, []
        if size:
            means = self.add_slice(outputs, 0, size)
            if is_stochastic:
                deviations = self.add_node("Tanh", self.add_slice(outputs, size, size))
                deviations = self.add_node("Add", deviations, 1)
                noise = self.add_node("Mul", deviations, self.add_node("RandomNormalLike", means))
                means = self.add_node("Add", means, noise)
            # An approximate Tanh can exceed 1, which would make the next state invalid.
            parts.append(self.add_clip(self.add_node("Tanh", means), -1, 1))
        if self._codec.branch_count:
            logits = self.add_slice(outputs, size * (1 + is_stochastic), self._codec.is_choice.size)
            if is_stochastic:
                limits = {"low": _UNIFORM_MARGIN, "high": 1 - _UNIFORM_MARGIN}
                uniform = self.add_node("RandomUniformLike", logits, **limits)
                exponential = self.add_node("Neg", self.add_node("Log", uniform))
                logits = self.add_node("Sub", logits, self.add_node("Log", exponential))
            parts.append(self._add_choices(logits, masks))
        return self.add_concat(*parts)

    def _add_choices(self, scores: str, masks: str | None) -> str:
        """`ActionCodec.select_choices`. The intermediate values are [batch, branches, choices]."""
        codec = self._codec
        allowed: _Operand = codec.is_choice.astype(np.float32)
        if masks:
            padded = self.add_node("Gather", masks, codec.mask_indices, axis=1)
            allowed = self.add_node("Mul", padded, allowed)
            has_choice = self.add_node("ReduceMax", allowed, axes=[2], keepdims=0)
            self._add_condition("Greater", has_choice, 0)
        scores = self.add_reshape(scores, *codec.is_choice.shape)
        scores = self.add_node("Max", scores, _MIN_ALLOWED_SCORE)
        scores = self.add_node("Where", self.add_node("Greater", allowed, 0), scores, -_MAX_FLOAT)
        return self.add_cast(self.add_node("ArgMax", scores, axis=2, keepdims=0))

    def _add_state_update(
        self, rows: str, masks: str | None, state: str, actions: str
    ) -> tuple[str, str]:
        """Return the unit actions, which may be the held ones, and the next state."""
        spaces, state_size = self._spaces, self._policy.state_size
        history = [self._add_pushed_history(rows, state, actions)] if self._history_size else []
        if spaces.action_repeat == 1:
            return actions, history[0]
        held = self.add_slice(state, self._history_size, spaces.action_size)
        is_held = self.add_node("Greater", self.add_slice(state, state_size - 1, 1), 0)
        if masks:
            allowed = self.add_node("Mul", self._add_one_hot_choices(held), masks)
            is_allowed = self.add_node("Equal", self.add_row_sum(allowed), self._codec.branch_count)
            is_held = self.add_node("And", is_held, is_allowed)
        renewed = self.add_constant_column(self.add_concat(*history, actions), spaces.action_repeat)
        decrement = (np.arange(state_size) == state_size - 1).astype(np.float32)
        next_state = self.add_node(
            "Sub", self.add_node("Where", is_held, state, renewed), decrement
        )
        return self.add_node("Where", is_held, held, actions), next_state

    def _add_pushed_history(self, rows: str, state: str, actions: str) -> str:
        """`push_history`."""
        parts = [rows]
        if self._codec.continuous_size:
            parts.append(self.add_slice(actions, 0, self._codec.continuous_size))
        if self._codec.branch_count:
            parts.append(self._add_one_hot_choices(actions))
        newest = self.add_constant_column(self.add_concat(*parts), 1)
        return self.add_slice(self.add_concat(newest, state), 0, self._history_size)

    def _add_decoding(self, actions: str, is_valid: str) -> list[str]:
        """`ActionCodec.decode_fields`. An invalid row is NaN, or the first category minus 1."""
        continuous_start, discrete_start, results = 0, self._codec.continuous_size, []
        for field in get_action_fields(self._spaces):
            if count := len(field.categories):
                indices = self.add_slice(actions, discrete_start, count)
                indices = self.add_cast(self.add_node("Where", is_valid, indices, -1), np.int64)
                value = self.add_node("Add", indices, np.array(field.first_categories, np.int64))
                discrete_start += count
            else:
                value = self._add_scaling(actions, is_valid, continuous_start, field)
                continuous_start += field.size
            results.append(self.add_reshape(value, *field.shape))
        return results

    def _add_scaling(self, actions: str, is_valid: str, start: int, field: ActionField) -> str:
        # float64 only for float64 actions, since few runtimes support it.
        dtype, columns = np.promote_types(field.dtype, np.float32), slice(start, start + field.size)
        low, high = (bound[columns].astype(dtype) for bound in (self._codec.low, self._codec.high))
        one, half, nan = (np.array(number, dtype) for number in (1, 0.5, np.nan))
        value = self.add_cast(self.add_slice(actions, start, field.size), dtype)
        fraction = self.add_node("Mul", self.add_node("Add", value, one), half)
        from_low = self.add_node("Mul", self.add_node("Sub", one, fraction), low)
        value = self.add_node("Add", from_low, self.add_node("Mul", fraction, high))
        value = self.add_node("Where", is_valid, self.add_clip(value, low, high), nan)
        return self.add_cast(value, field.dtype)


def _make_value_info(port: Port) -> onnx.ValueInfoProto:
    element_type = helper.np_dtype_to_tensor_dtype(np.dtype(port.dtype))
    return helper.make_tensor_value_info(port.name, element_type, port.shape)
