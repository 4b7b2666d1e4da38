"""The layer types. This module imports neither PyTorch nor ONNX.

To add a layer type, subclass `Layer` and list it in `LAYER_TYPES`. Inference, the optimizer, the
file formats and the ONNX export then work with it, and autograd supplies its backward pass.
"""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ringspar.core.arrays import Floats

if TYPE_CHECKING:
    from torch import Tensor

Shape = tuple[int, int]


class OnnxGraph(Protocol):
    def add_node(self, operator: str, *operands: str | NDArray[Any], **attributes: Any) -> str:
        """An operand is the name of a value, or a constant. Returns the name of the result."""


class Layer(ABC):
    """A function of `parameters`, which are views of a flat NumPy array or PyTorch tensor."""

    def __init__(self, *parameters: Any) -> None:
        self.parameters = parameters

    @staticmethod
    def get_parameter_shapes(input_size: int, output_size: int) -> list[Shape]:
        """Each parameter is a matrix, which the optimizer preconditions separately."""
        return []

    def initialize(self, rng: np.random.Generator) -> None:  # noqa: B027
        """Set the parameters, which are zero, in place."""

    @abstractmethod
    def forward_numpy(self, inputs: Floats) -> Floats:
        """`inputs` is [batch, features] or [features]."""

    @abstractmethod
    def forward_torch(self, inputs: Tensor) -> Tensor:
        """`inputs` is [features, batch], which is faster in PyTorch if there are few features."""

    @abstractmethod
    def add_onnx_nodes(self, graph: OnnxGraph, inputs: str) -> str:
        """`inputs` names a [batch, features] value. Returns the name of the outputs."""


class Dense(Layer):
    def __init__(self, matrix: Any) -> None:
        super().__init__(matrix)
        self.weight, self.bias = matrix[:-1], matrix[-1]

    @staticmethod
    def get_parameter_shapes(input_size: int, output_size: int) -> list[Shape]:
        return [(input_size + 1, output_size)]  # the last row is the bias

    def initialize(self, rng: np.random.Generator) -> None:
        [matrix], bound = self.parameters, self._get_initial_bound()
        matrix[:] = rng.uniform(-bound, bound, matrix.shape)

    def _get_initial_bound(self) -> float:
        return float(len(self.weight) ** -0.5)

    def forward_numpy(self, inputs: Floats) -> Floats:
        outputs: Floats = inputs @ self.weight
        outputs += self.bias
        return outputs

    def forward_torch(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = self.bias[:, None].addmm(self.weight.T, inputs)
        return outputs

    def add_onnx_nodes(self, graph: OnnxGraph, inputs: str) -> str:
        return graph.add_node("Gemm", inputs, self.weight, self.bias)


class OutputDense(Dense):
    def _get_initial_bound(self) -> float:
        return 3e-3  # as in DDPG: initial actions are near zero, and initial values uniform


class ReLU(Layer):
    def forward_numpy(self, inputs: Floats) -> Floats:
        return np.maximum(inputs, 0)

    def forward_torch(self, inputs: Tensor) -> Tensor:
        return inputs.relu()

    def add_onnx_nodes(self, graph: OnnxGraph, inputs: str) -> str:
        return graph.add_node("Relu", inputs)


class RMSNorm(Layer):
    """Scales each sample to a root mean square of 1. The next dense layer supplies the gains."""

    EPSILON = 1e-5

    def forward_numpy(self, inputs: Floats) -> Floats:
        mean_squares = np.square(inputs).sum(-1, keepdims=True) / inputs.shape[-1]
        outputs: Floats = inputs / np.sqrt(mean_squares + self.EPSILON)
        return outputs

    def forward_torch(self, inputs: Tensor) -> Tensor:
        return inputs * (inputs.square().mean(0) + self.EPSILON).rsqrt()

    def add_onnx_nodes(self, graph: OnnxGraph, inputs: str) -> str:
        means = graph.add_node("ReduceMean", graph.add_node("Mul", inputs, inputs), axes=[1])
        padded = graph.add_node("Add", means, np.array(self.EPSILON, np.float32))
        return graph.add_node("Div", inputs, graph.add_node("Sqrt", padded))


# The types that `agent.hidden` can name. Each has as many outputs as inputs.
LAYER_TYPES: dict[str, type[Layer]] = {"rms_norm": RMSNorm}
