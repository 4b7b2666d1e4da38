"""A policy as one ONNX model: raw observations in, actions in the environment's units out."""

import math
from typing import Any, NamedTuple, cast

import numpy as np
import onnx
import onnxruntime  # type: ignore[import-untyped]
from numpy.typing import NDArray
from onnx import helper

from ringspar import __version__
from ringspar.core.arrays import Floats
from ringspar.errors import RingsparError
from ringspar.policy import onnx_godot
from ringspar.policy.inference import Policy
from ringspar.policy.onnx_graph import build_graph, get_action_fields, get_ports
from ringspar.policy.state_bounds import StateBounds

__all__ = ["build_model", "export_godot_onnx", "export_onnx", "get_ports", "verify_model"]

# Unity documents opsets 7 to 15.
_OPSET, _IR_VERSION = 15, 8
_TOLERANCE = 1e-4  # as a fraction of each action's range
_MAX_TIE_FRACTION = 0.002  # of choices; rounding can reverse the order of two nearly equal scores


def export_onnx(policy: Policy) -> bytes:
    """Return the serialized model, after verifying its actions with onnxruntime."""
    model = build_model(policy).SerializeToString()
    verify_model(model, policy)
    return model


def export_godot_onnx(policy: Policy) -> bytes:
    """Like `export_onnx`, in the layout of the Godot RL Agents plugin."""
    model = _wrap_graph(onnx_godot.build_graph(policy), policy).SerializeToString()
    _verify_session(_GodotSession(model, policy), policy)
    return model


def build_model(policy: Policy) -> onnx.ModelProto:
    return _wrap_graph(build_graph(policy), policy)


def _wrap_graph(graph: onnx.GraphProto, policy: Policy) -> onnx.ModelProto:
    model = helper.make_model(
        graph,
        producer_name="ringspar",
        producer_version=__version__,
        ir_version=_IR_VERSION,
        opset_imports=[helper.make_opsetid("", _OPSET)],
    )
    if policy.provenance:
        helper.set_model_props(model, {"ringspar.provenance": policy.provenance.to_json()})
    onnx.checker.check_model(model, full_check=True)
    return model


def verify_model(model: bytes, policy: Policy) -> None:
    """Compare the model with `Policy.step` on random observations, masks and states."""
    _verify_session(TracingSession(model, policy), policy)


def _verify_session(session: TracingSession, policy: Policy) -> None:
    rng = np.random.default_rng(0)
    for count in (1, 7, 256):
        rows, masks = _sample_rows(policy, rng, count)
        states = _sample_states(policy, rng, count)
        results, noise = session.run_step(rows, masks, states)
        unit_actions, next_states = policy.step(rows, masks, states, noise)
        is_compared = ~_find_ties(policy, results, unit_actions)
        _check_continuous_actions(policy, results, unit_actions)
        if policy.state_size:
            errors = abs(results[-1] - next_states)[is_compared]
            _check_errors("next states", errors, 2 * _TOLERANCE)


class _RecordedNoise(NamedTuple):
    """The methods of np.random.Generator that `Policy.step` calls, replaying a model's samples."""

    samples: dict[str, Floats]  # by operator

    def standard_normal(self, size: tuple[int, ...], dtype: Any) -> Floats:
        return self.samples.get("RandomNormalLike", np.zeros(size, dtype))

    def gumbel(self, size: tuple[int, ...]) -> Floats:
        uniform = self.samples.get("RandomUniformLike", np.full(size, 0.5, np.float32))
        return -np.log(-np.log(uniform))


class TracingSession:
    """Runs a policy's model with the results of its random operators as additional outputs."""

    def __init__(self, model: bytes, policy: Policy) -> None:
        traced = onnx.load_from_string(model)
        nodes = [node for node in traced.graph.node if node.op_type.startswith("Random")]
        if bool(nodes) != policy.is_stochastic:
            raise RingsparError("only one of the ONNX model and the policy is stochastic")
        traced.graph.output.extend(onnx.ValueInfoProto(name=node.output[0]) for node in nodes)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(
            traced.SerializeToString(), options, providers=["CPUExecutionProvider"]
        )
        self._policy, self._random_operators = policy, [node.op_type for node in nodes]

    def run_step(
        self, rows: Floats, masks: NDArray[Any] | None, states: Floats
    ) -> tuple[list[NDArray[Any]], np.random.Generator]:
        """Return the outputs, and an `rng` with which `Policy.step` draws the same noise."""
        inputs, outputs = get_ports(self._policy)
        arrays = [leaf.read_values(rows) for leaf in self._policy.codec.field_codecs]
        arrays += [array for array in (masks, states) if array is not None and array.size]
        feed = {
            port.name: array.astype(port.dtype).reshape(len(rows), *map(int, port.shape[1:]))
            for port, array in zip(inputs, arrays, strict=True)
        }
        return self._run_model(feed, len(outputs))

    def _run_model(
        self, feed: dict[str, NDArray[Any]], output_count: int
    ) -> tuple[list[NDArray[Any]], np.random.Generator]:
        results = self._session.run(None, feed)
        samples = dict(zip(self._random_operators, results[output_count:], strict=True))
        return results[:output_count], cast(np.random.Generator, _RecordedNoise(samples))


class _GodotSession(TracingSession):
    """Splits the plugin's one output into the action's fields."""

    def run_step(
        self, rows: Floats, masks: NDArray[Any] | None, states: Floats
    ) -> tuple[list[NDArray[Any]], np.random.Generator]:
        policy, results = self._policy, []
        inputs, outputs = onnx_godot.get_ports(policy)
        arrays = [rows[:, leaf.columns] for leaf in policy.codec.field_codecs]
        arrays.append(np.ones(len(rows), np.float32))
        feed = {port.name: array for port, array in zip(inputs, arrays, strict=True)}
        (output, _), noise = self._run_model(feed, len(outputs))
        for field in get_action_fields(policy.spaces):
            values, output = np.hsplit(output, [field.size])
            if field.categories:
                logits = np.hsplit(values, np.cumsum(field.categories[:-1], dtype=int))
                values = np.stack([branch.argmax(1) for branch in logits], 1)
            elif policy.spaces.branch_sizes:
                output = output[:, field.size :]
            results.append(values.reshape(len(rows), *field.shape))
        return results, noise


def _sample_rows(
    policy: Policy, rng: np.random.Generator, count: int
) -> tuple[Floats, Floats | None]:
    """Flat observations, and masks if the policy takes them separately."""
    spaces, codec = policy.spaces, policy.spec.action_codec
    noise = rng.standard_normal((count, spaces.observation_size), np.float32)
    rows = policy.observation_mean + policy.observation_scale * noise
    for leaf in policy.codec.field_codecs:
        if (field := leaf.field).categories:
            values = rng.integers(field.categories, size=(count, len(field.categories)))
            leaf.write_values((values + field.first_categories).reshape(count, *field.shape), rows)
    masks = rng.integers(2, size=(count, codec.choice_count)).astype(np.float32)
    if codec.branch_count:
        choices = rng.integers(spaces.branch_sizes, size=(count, codec.branch_count))
        np.put_along_axis(masks, codec.offsets + choices, 1, axis=1)
    if spaces.mask_columns:
        rows[:, spaces.mask_columns] = masks
    return rows, masks if spaces.has_separate_mask else None


def _sample_states(policy: Policy, rng: np.random.Generator, count: int) -> Floats:
    """Valid states, which cover a long history in one step. The first is an episode's start."""
    bounds, (length, width) = StateBounds(policy), policy.spec.history_shape
    uniform = rng.uniform(bounds.low, bounds.high, (count, policy.state_size))
    states = np.where(bounds.is_integer, uniform.round(), uniform).astype(np.float32)
    for start in range(0, length * width, width):
        rows, _ = _sample_rows(policy, rng, count)
        states[:, start : start + rows.shape[1]] = rows
        states[:, start : start + width] *= states[:, start + width - 1, None]  # 0 if absent
    if policy.spaces.action_repeat > 1:
        states[::2, -1] = 0  # no action is held
    states[0] = 0
    return states


def _find_ties(policy: Policy, results: list[NDArray[Any]], unit_actions: Floats) -> Any:
    """The rows in which a choice differs. Raises if rounding cannot explain their number."""
    count, codec = len(unit_actions), policy.spec.action_codec
    differences = [
        (actual != expected).reshape(count, -1)
        for field, actual, expected in zip(
            codec.fields, results, codec.decode_fields(unit_actions), strict=False
        )
        if field.categories
    ]
    is_different = np.hstack([np.empty((count, 0), np.bool_), *differences])
    if is_different.sum() > math.ceil(_MAX_TIE_FRACTION * is_different.size):
        raise RingsparError(
            "the ONNX model's actions differ from the policy's in"
            f" {is_different.sum()} of {is_different.size} choices"
        )
    return is_different.any(1)


def _check_continuous_actions(
    policy: Policy, results: list[NDArray[Any]], unit_actions: Floats
) -> None:
    codec, start = policy.spec.action_codec, 0
    arrays = (
        codec.decode_fields(unit_actions) if codec.fields else [codec.decode_actions(unit_actions)]
    )
    for field, actual, expected in zip(
        get_action_fields(policy.spaces), results, arrays, strict=False
    ):
        if not field.categories:
            low, high = (bound[start : start + field.size] for bound in (codec.low, codec.high))
            rounding = 4 * float(np.finfo(field.dtype).eps) * np.maximum(abs(low), abs(high))
            errors = abs(actual.astype(np.float64) - expected).reshape(-1, field.size)
            _check_errors("actions", errors, _TOLERANCE * (high - low) + rounding)
            start += field.size


def _check_errors(label: str, errors: NDArray[Any], tolerance: Any) -> None:
    if not (errors <= tolerance).all():
        raise RingsparError(
            f"the ONNX model's {label} differ from the policy's by up to {errors.max():.3g}"
        )
