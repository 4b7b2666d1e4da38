"""The layer interface: hand-written passes, and a layer type that only this file defines."""

import numpy as np
import onnxruntime
import pytest
import torch

from ringspar.core.layers import LAYER_TYPES, Layer
from ringspar.core.network_spec import NetworkSpec
from ringspar.core.spaces import Spaces
from ringspar.d4pg.action_head import ActionHead
from ringspar.d4pg.network import LAYER_PASSES, LayerPass, Network
from ringspar.errors import RingsparError
from ringspar.onnx_export import export_onnx
from ringspar.policy.checkpoint import Checkpoint
from ringspar.policy.inference import Policy
from tests.support import agents
from tests.support.bench_trainer import BenchTrainer

EPSILON = 1e-5
SPACES = Spaces.create_flat(3, 2)
HIDDEN = (32, "layer_norm", 32)


class LayerNorm(Layer):
    def __init__(self, gain, bias):
        super().__init__(gain, bias)
        self.gain, self.bias = gain, bias

    @staticmethod
    def get_parameter_shapes(input_size, output_size):
        return [(input_size, 1), (input_size, 1)]

    def initialize(self, rng):
        self.gain[:] = 1

    def forward_numpy(self, inputs):
        centered = inputs - inputs.mean(-1, keepdims=True)
        normalized = centered / np.sqrt(inputs.var(-1, keepdims=True) + EPSILON)
        return normalized * self.gain[:, 0] + self.bias[:, 0]

    def forward_torch(self, inputs):
        normalized = (inputs - inputs.mean(0)) / (inputs.var(0, correction=0) + EPSILON).sqrt()
        return normalized * self.gain + self.bias

    def add_onnx_nodes(self, graph, inputs):
        add = graph.add_node
        centered = add("Sub", inputs, add("ReduceMean", inputs, axes=[1]))
        variance = add("ReduceMean", add("Mul", centered, centered), axes=[1])
        deviation = add("Sqrt", add("Add", variance, np.array(EPSILON, np.float32)))
        return add("Add", add("Mul", add("Div", centered, deviation), self.gain.T), self.bias.T)


@pytest.fixture
def layer_norm(monkeypatch):
    monkeypatch.setitem(LAYER_TYPES, "layer_norm", LayerNorm)


@pytest.mark.parametrize("layer_type", LAYER_PASSES)
def test_manual_pass_matches_autograd(layer_type):
    torch.manual_seed(0)
    shapes = layer_type.get_parameter_shapes(5, 5)
    layer = layer_type(*map(torch.randn, shapes))
    padded_inputs, output_gradient = (
        torch.cat([torch.randn(5, 7), torch.ones(1, 7)]),
        torch.randn(5, 7),
    )

    def run(pass_type):
        inputs, gradients = padded_inputs.clone(), list(map(torch.zeros, shapes))
        outputs = inputs[:-1] if pass_type.is_in_place else torch.zeros(5, 7)
        layer_pass = pass_type(layer, inputs, outputs)
        layer_pass.forward()
        if shapes:
            layer_pass.write_parameter_gradients(output_gradient, gradients)
        return outputs, layer_pass.compute_input_gradient(output_gradient), gradients

    torch.testing.assert_close(run(LAYER_PASSES[layer_type]), run(LayerPass))


def test_tanh_head_gradient_matches_autograd():
    inputs, action_gradient = torch.linspace(-3, 3, 9).requires_grad_(), torch.arange(9.0)
    head = ActionHead(NetworkSpec(SPACES, (8,), 11), "cpu", 0)
    sample = head.sample_actions(inputs, None)
    torch.testing.assert_close(
        head.compute_continuous_gradient(sample, action_gradient, 0),
        torch.autograd.grad(sample.continuous, inputs, action_gradient)[0],
    )


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.25)])
def test_network_with_a_new_layer_type_matches_autograd(layer_norm, dtype, tolerance):
    torch.manual_seed(0)
    spec = NetworkSpec(SPACES, HIDDEN, 11).critic
    weights, actions = (
        torch.randn(spec.size, requires_grad=True),
        torch.randn(2, 7, requires_grad=True),
    )
    observations, output_gradient = torch.randn(3, 7), torch.randn(11, 7)
    outputs = torch.cat([observations, actions])
    for layer in spec.create_layers(weights):
        outputs = layer.forward_torch(outputs)
    expected = outputs, *torch.autograd.grad(outputs, [weights, actions], output_gradient)
    with torch.inference_mode():
        network = Network(spec, weights.clone(), [0] * 7, dtype)
        actual = (
            network.forward(observations, actions),
            network.compute_weight_gradient(output_gradient.clone()),
            network.compute_input_gradient(output_gradient.clone()),
        )
    for result, reference in zip(actual, expected, strict=True):
        assert torch.dist(result, reference.detach()) < tolerance * reference.norm()


@torch.inference_mode()
def test_rms_norm_agrees_in_numpy_torch_and_onnx():
    spec = NetworkSpec(SPACES, (8, "rms_norm", 8, "rms_norm"), 11, critic_count=2)
    checkpoint, rng = Checkpoint.create_untrained(spec, 0), np.random.default_rng(0)
    checkpoint.targets[:] = rng.normal(0, 0.3, spec.size)
    policy = Policy.from_bytes(Checkpoint.from_bytes(checkpoint.to_bytes()).policy().to_bytes())
    observations = rng.normal(size=(9, 3)).astype(np.float32)
    network = Network(spec.actor, torch.tensor(policy.weights), [0] * 9, torch.float32)
    expected = network.forward(torch.tensor(observations.T)).tanh().numpy().T
    session = onnxruntime.InferenceSession(export_onnx(policy))
    np.testing.assert_allclose(policy.act(observations), expected, atol=1e-5)
    np.testing.assert_allclose(
        session.run(None, {"observation": observations})[0], expected, atol=1e-5
    )


@torch.inference_mode()
def test_new_layer_type_trains_acts_and_exports(layer_norm):
    bench = BenchTrainer("Pendulum-v1", hidden=HIDDEN)
    bench.train(1)
    initial_return = bench.compute_mean_return()
    bench.train(1500)
    assert bench.compute_mean_return() > initial_return / 2

    checkpoint = Checkpoint.from_bytes(bench.trainer.get_checkpoint().to_bytes())
    policy = Policy.from_bytes(checkpoint.policy().to_bytes())
    assert isinstance(policy.layers[2], LayerNorm) and (policy.layers[2].gain != 1).all()
    observations = np.random.default_rng(0).normal(size=(9, 3)).astype(np.float32)
    session = onnxruntime.InferenceSession(export_onnx(policy))
    [actions] = session.run(None, {"observation": observations})
    np.testing.assert_allclose(actions, policy.act(observations), atol=1e-4)
    np.testing.assert_allclose(actions[0], policy.act(observations[0]), atol=1e-4)

    learner = bench.trainer.learner
    learner.set_normalization(agents.make_normalization(99, mean=1, scale=3))
    np.testing.assert_allclose(2 * learner.act(observations), actions, atol=1e-3)


def test_file_with_an_unknown_layer_type_is_rejected(layer_norm):
    data = BenchTrainer("Pendulum-v1", hidden=HIDDEN).trainer.get_checkpoint().policy().to_bytes()
    with pytest.raises(RingsparError):
        Policy.from_bytes(data.replace(b"layer_norm", b"other_norm"))


def test_first_layer_must_be_dense(layer_norm):
    with pytest.raises(ValueError, match=r"hidden\[0\] must be a width"):
        NetworkSpec(SPACES, ("layer_norm", 8), 11).create_initial_weights(0)
