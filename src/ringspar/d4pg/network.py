"""A network's forward and backward pass in PyTorch. Tensors are [features, batch]."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ringspar.core.layers import Dense, Layer, OutputDense, ReLU, RMSNorm
from ringspar.core.network_spec import SequentialSpec


class LayerPass:
    """Runs one layer between two fixed buffers, and differentiates it with autograd."""

    is_in_place = False  # whether both buffers are the same

    def __init__(self, layer: Layer, padded_inputs: Tensor, outputs: Tensor) -> None:
        """`padded_inputs` has an extra last row of ones."""
        self._layer, self._padded_inputs = layer, padded_inputs
        self._inputs, self._outputs = padded_inputs[:-1], outputs

    def forward(self) -> None:
        with torch.inference_mode(False):  # autograd accepts only copies of inference tensors
            sources = self._inputs, *self._layer.parameters
            self._leaves = inputs, *parameters = [item.clone().requires_grad_() for item in sources]
            self._graph = type(self._layer)(*parameters).forward_torch(inputs)
        self._outputs.copy_(self._graph.detach())

    def compute_input_gradient(self, output_gradient: Tensor) -> Tensor:
        inputs = self._leaves[0]
        return torch.autograd.grad(self._graph, inputs, output_gradient, retain_graph=True)[0]

    def write_parameter_gradients(self, output_gradient: Tensor, out: Sequence[Tensor]) -> None:
        gradients = torch.autograd.grad(
            self._graph, self._leaves[1:], output_gradient, retain_graph=True
        )
        for destination, gradient in zip(out, gradients, strict=True):
            destination.copy_(gradient)


class DensePass(LayerPass):
    """The row of ones multiplies the bias row, so each method is one matrix product."""

    def __init__(self, layer: Dense, padded_inputs: Tensor, outputs: Tensor) -> None:
        super().__init__(layer, padded_inputs, outputs)
        self._weight, self._transposed_matrix = layer.weight, layer.parameters[0].T

    def forward(self) -> None:
        torch.mm(self._transposed_matrix, self._padded_inputs, out=self._outputs)

    def compute_input_gradient(self, output_gradient: Tensor) -> Tensor:
        return torch.mm(self._weight, output_gradient)

    def write_parameter_gradients(self, output_gradient: Tensor, out: Sequence[Tensor]) -> None:
        torch.mm(self._padded_inputs, output_gradient.t(), out=out[0])


class ReLUPass(LayerPass):
    is_in_place = True

    def forward(self) -> None:
        self._outputs.relu_()

    def compute_input_gradient(self, output_gradient: Tensor) -> Tensor:
        return self._outputs.sign().mul_(output_gradient)


class RMSNormPass(LayerPass):
    def __init__(self, layer: Layer, padded_inputs: Tensor, outputs: Tensor) -> None:
        super().__init__(layer, padded_inputs, outputs)
        self._averaging_row = outputs.new_full((1, len(outputs)), 1 / len(outputs))

    def forward(self) -> None:
        mean_squares = self._averaging_row.mm(self._inputs.square())
        self._factors = mean_squares.add_(RMSNorm.EPSILON).rsqrt_()
        torch.mul(self._inputs, self._factors, out=self._outputs)

    def compute_input_gradient(self, output_gradient: Tensor) -> Tensor:
        radial_part = self._averaging_row.mm(output_gradient * self._outputs)
        return output_gradient.addcmul(self._outputs, radial_part, value=-1).mul_(self._factors)


# Hand-written passes. Each must be 1.5 times as fast as autograd in benchmarks/speed/update.py.
LAYER_PASSES: dict[type[Layer], type[LayerPass]] = {
    Dense: DensePass,
    OutputDense: DensePass,
    ReLU: ReLUPass,
    RMSNorm: RMSNormPass,
}


class Network:
    """Reads `weights` and computes in `dtype`. Gradients refer to the last forward pass.

    Results are float32, and valid until the next call of the same method.
    """

    def __init__(
        self, spec: SequentialSpec, weights: Tensor, column_sides: Sequence[int], dtype: torch.dtype
    ) -> None:
        """`column_sides` has the index of the side of each of a batch's columns."""
        batch_size, input_count = len(column_sides), sum(spec.input_sizes)
        self._weights, self._cast_weights = weights, weights.to(dtype)
        layers = spec.create_layers(self._cast_weights)
        buffer = self._cast_weights.new_ones(input_count + spec.side_count + 1, batch_size)
        for side, row in enumerate(buffer[input_count:-1]):
            row.copy_(torch.tensor(column_sides) == side)
        self._inputs = buffer[:input_count].split(spec.input_sizes)
        self._last_input_weight = layers[0].weight[sum(spec.input_sizes[:-1]) : input_count]
        self._passes = []
        for layer, width in zip(layers, spec.output_sizes, strict=True):
            cls, inputs = LAYER_PASSES.get(type(layer), LayerPass), buffer
            buffer = inputs if cls.is_in_place else inputs.new_ones(width + 1, batch_size)
            self._passes.append(cls(layer, inputs, buffer[:-1]))
        self._outputs = buffer[:-1]
        self._gradient = torch.zeros_like(self._cast_weights)
        self.weight_gradient = self._gradient.float()
        self._gradient_views = [layer.parameters for layer in spec.create_layers(self._gradient)]

    def forward(self, *inputs: Tensor) -> Tensor:
        if self._cast_weights is not self._weights:
            self._cast_weights.copy_(self._weights)
        for buffer, values in zip(self._inputs, inputs, strict=True):
            buffer.copy_(values)
        for layer_pass in self._passes:
            layer_pass.forward()
        return self._outputs.float()

    def compute_weight_gradient(self, output_gradient: Tensor) -> Tensor:
        """Write and return `weight_gradient`, which is laid out like `weights`."""
        gradient = output_gradient.type_as(self._gradient)
        for index in reversed(range(len(self._passes))):
            if views := self._gradient_views[index]:
                self._passes[index].write_parameter_gradients(gradient, views)
            if index:
                gradient = self._passes[index].compute_input_gradient(gradient)
        if self.weight_gradient is not self._gradient:
            self.weight_gradient.copy_(self._gradient)
        return self.weight_gradient

    def compute_input_gradient(self, output_gradient: Tensor) -> Tensor:
        """Return the gradient with respect to the last input: for a critic, the action."""
        gradient = output_gradient.type_as(self._gradient)
        for layer_pass in self._passes[:0:-1]:
            gradient = layer_pass.compute_input_gradient(gradient)
        return torch.mm(self._last_input_weight, gradient).float()
