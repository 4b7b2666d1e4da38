"""A policy as an ONNX graph in the layout that the Godot RL Agents plugin reads."""

import math

import numpy as np
import onnx

from ringspar.errors import RingsparError
from ringspar.policy.inference import Policy
from ringspar.policy.onnx_graph import Port, StepGraph, get_action_fields

_STATE_INPUT = Port("state_ins", "float32", ("batch",))
_STATE_OUTPUT = Port("state_outs", "float32", ("batch",))
# The chosen category's logit; the others' are 0. The plugin's search for the largest starts at 0,
# so the actor's own logits would not do. It is large, so that sampling gives the same choice.
_CHOSEN_LOGIT = 100.0
_LOG_DEVIATION = -20.0


def get_ports(policy: Policy) -> tuple[list[Port], list[Port]]:
    """Raises for a policy that the layout cannot express."""
    _check_policy(policy)
    inputs = [
        Port(field.name if field.path else "obs", "float32", ("batch", field.size))
        for field in policy.spaces.fields
    ]
    spaces = policy.spaces
    size = spaces.continuous_size * (2 if spaces.branch_sizes else 1) + sum(spaces.branch_sizes)
    return [*inputs, _STATE_INPUT], [Port("output", "float32", ("batch", size)), _STATE_OUTPUT]


def build_graph(policy: Policy) -> onnx.GraphProto:
    inputs, outputs = get_ports(policy)
    graph, blocks = StepGraph(policy), []
    actions = graph.add_step([port.name for port in inputs[:-1]])
    for field, action in zip(get_action_fields(policy.spaces), actions, strict=True):
        flat = graph.add_reshape(action, math.prod(field.shape))
        if field.categories:
            blocks.append(graph.add_node("Mul", graph.add_one_hot(flat, field), _CHOSEN_LOGIT))
            continue
        block = graph.add_cast(flat)
        if policy.spaces.branch_sizes:  # the plugin then skips a log-deviation for each mean
            padding = np.array([0, 0, 0, field.size], np.int64)
            block = graph.add_node("Pad", block, padding, _LOG_DEVIATION)
        blocks.append(block)
    values = graph.add_concat(*blocks), _STATE_INPUT.name
    return graph.build_proto(inputs, outputs, [graph.add_node("Identity", v) for v in values])


def _check_policy(policy: Policy) -> None:
    spaces, problems = policy.spaces, []
    if policy.history_length:
        problems.append("it keeps no state between steps, which agent.history_length needs")
    if spaces.action_repeat > 1:
        problems.append("it keeps no state between steps, which env.action_repeat needs")
    if spaces.has_separate_mask:
        problems.append("it passes no action mask outside the observation")
    for field in spaces.fields:
        is_key = all(isinstance(key, str) for key in field.path) and len(field.path) < 2
        if field.categories or not is_key or "2d" in field.name:
            problems.append(f"it passes only named arrays of floats, and {field.label} is not one")
        if field.name in (_STATE_INPUT.name, _STATE_OUTPUT.name, "output"):
            problems.append(f"it reserves the name of {field.label}")
    if max(map(abs, spaces.action_low + spaces.action_high), default=0) > 1:
        low, high = min(spaces.action_low), max(spaces.action_high)
        problems.append(f"it clips actions to [-1, 1], and these span [{low:g}, {high:g}]")
    if any(any(field.first_categories) for field in spaces.action_fields):
        problems.append("it numbers choices from 0, and this action does not")
    if problems:
        raise RingsparError(
            f"the Godot plugin cannot run this policy: {problems[0]}; export it without --for"
        )
