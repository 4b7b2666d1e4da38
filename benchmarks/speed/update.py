"""Times one update on one core, beside plain autograd, SBX's DDPG and the best matrix product.

The sizes of observation and action are HalfCheetah's. It needs the `bench` extra.
With --layers it instead compares each hand-written backward pass with autograd.
"""

import argparse
import copy
import os
import time
from collections.abc import Callable
from itertools import batched, pairwise

os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # before the libraries size their pools

import numpy as np  # noqa: E402
import torch  # noqa: E402
from torch import nn  # noqa: E402

from benchmarks.scaling.simulated_ring import SimulatedRing  # noqa: E402
from benchmarks.timed_runs import print_table  # noqa: E402
from ringspar.config.model import AgentConfig  # noqa: E402
from ringspar.config.sizing import select_sizing  # noqa: E402
from ringspar.core.layers import Dense, ReLU, RMSNorm  # noqa: E402
from ringspar.core.network_spec import NetworkSpec, get_widths  # noqa: E402
from ringspar.core.spaces import Spaces  # noqa: E402
from ringspar.d4pg import losses  # noqa: E402
from ringspar.d4pg.action_head import ActionHead  # noqa: E402
from ringspar.d4pg.network import LAYER_PASSES, Network  # noqa: E402
from ringspar.scenarios.registry import make_env  # noqa: E402
from ringspar.scenarios.resolution import resolve_config  # noqa: E402

TASK, OBSERVATION_SIZE, ACTION_SIZE, BATCH_SIZE = "HalfCheetah-v5", 17, 6, 256
Update = Callable[[], object]
_OPERANDS = {"aten::mm": slice(0, 2), "aten::addmm_": slice(1, 3)}  # among a product's arguments


def make_ringspar_update(width: int, actor_every: int, bfloat16: bool | None) -> Update:
    """Samples the replay buffer and applies the gradient, as a worker does."""
    agent = {"hidden": [width] * 2, "batch_size": BATCH_SIZE, "actor_every": actor_every}
    agent["bfloat16"] = bfloat16
    ring = SimulatedRing(resolve_config(TASK, {"agent": agent}), 1)
    for _ in range(30):
        ring.run_round()
    return ring.trainers[0].update


def make_autograd_update(width: int) -> Update:
    """Textbook D4PG with fused Adam and as many atoms, on one batch that is already sampled."""
    count = select_sizing(Spaces.create_flat(1, 1)).atoms
    actor = nn.Sequential(*_make_layers(OBSERVATION_SIZE, width, width, ACTION_SIZE), nn.Tanh())
    critic = nn.Sequential(*_make_layers(OBSERVATION_SIZE + ACTION_SIZE, width, width, count))
    online = nn.ModuleList([actor, critic])
    target = copy.deepcopy(online).requires_grad_(False)
    weights, targets = list(online.parameters()), list(target.parameters())
    optimizer = torch.optim.Adam(weights, fused=True)
    observations, next_observations, actions, returns = torch.randn(
        BATCH_SIZE, 2 * OBSERVATION_SIZE + ACTION_SIZE + 1
    ).split([OBSERVATION_SIZE, OBSERVATION_SIZE, ACTION_SIZE, 1], 1)
    atoms = torch.arange(count, dtype=torch.float32)

    def update() -> None:
        next_probabilities = target[1](
            torch.cat([next_observations, target[0](next_observations)], 1)
        ).softmax(1)
        positions = (returns + 0.97 * atoms).clamp(0, count - 1)
        lower, upper_fraction = positions.long(), positions.frac()
        projected = torch.zeros_like(next_probabilities).scatter_add_(
            1, lower, next_probabilities * (1 - upper_fraction)
        )
        projected.scatter_add_(
            1, (lower + 1).clamp(max=count - 1), next_probabilities * upper_fraction
        )
        optimizer.zero_grad()
        nn.functional.cross_entropy(
            critic(torch.cat([observations, actions], 1)), projected
        ).backward()
        value = critic(torch.cat([observations, actor(observations)], 1)).softmax(1) @ atoms
        (-value.mean()).backward(inputs=list(actor.parameters()))
        optimizer.step()
        with torch.no_grad():
            torch._foreach_lerp_(targets, weights, 0.1)

    return update


def _make_layers(*widths: int) -> list[nn.Module]:
    return [part for pair in pairwise(widths) for part in (nn.Linear(*pair), nn.ReLU())][:-1]


def make_sbx_update(width: int, updates_per_call: int) -> Update:
    import jax
    import sbx

    arguments = {"batch_size": BATCH_SIZE, "policy_kwargs": {"net_arch": [width] * 2}}
    model = sbx.DDPG("MlpPolicy", TASK, learning_starts=1000, buffer_size=10_000, **arguments)
    model.learn(1000)

    def update() -> None:
        model.train(updates_per_call, BATCH_SIZE)
        jax.block_until_ready(model.policy.qf_state.params)

    return update


def measure_seconds(update: Update, calls: int) -> float:
    """The best of three rounds."""
    update()
    rounds = []
    for _ in range(3):
        start_time = time.perf_counter()
        for _ in range(calls):
            update()
        rounds.append((time.perf_counter() - start_time) / calls)
    return min(rounds)


def count_product_flops(update: Update, calls: int) -> float:
    """Of matrix products alone."""
    with torch.profiler.profile(record_shapes=True) as profile:
        for _ in range(calls):
            update()
    total = 0
    for event in profile.key_averages(group_by_input_shape=True):
        if event.key in _OPERANDS:
            (rows, inner), (_, columns) = event.input_shapes[_OPERANDS[event.key]]
            total += event.count * 2 * rows * inner * columns
    return total / calls


def measure_peak_flops() -> float:
    """Of PyTorch and NumPy, in any format."""
    rates = []
    for size in (128, 256, 512):
        for square in (torch.randn(size, size), np.ones((size, size), np.float32)):
            rates.append(2 * size**3 / measure_seconds(lambda square=square: square @ square, 20))
        matrix = torch.randn(size, size, dtype=torch.bfloat16)
        rates.append(2 * size**3 / measure_seconds(lambda matrix=matrix: matrix @ matrix, 1))
    return max(rates)


def compare_with_autograd(manual: Update, function: Callable, *arguments: torch.Tensor) -> str:
    """How many times as long autograd takes for the forward and backward pass of `function`."""
    leaves = [argument.clone().requires_grad_() for argument in arguments]
    output_gradient = torch.ones_like(function(*leaves))
    ratios = []
    for _ in range(3):
        with torch.inference_mode():
            manual_seconds = measure_seconds(manual, 20)
        autograd_seconds = measure_seconds(
            lambda: torch.autograd.grad(function(*leaves), leaves, output_gradient), 20
        )
        ratios.append(autograd_seconds / manual_seconds)
    return f"{np.median(ratios):.2f}"


def compare_layer(layer_type: type, input_size: int, output_size: int, batch_size: int) -> str:
    parameters = list(map(torch.randn, layer_type.get_parameter_shapes(input_size, output_size)))
    gradients = [parameter.clone() for parameter in parameters]
    inputs, output_gradient = (
        torch.randn(input_size + 1, batch_size),
        torch.randn(output_size, batch_size),
    )
    pass_type = LAYER_PASSES[layer_type]
    outputs = inputs[:-1] if pass_type.is_in_place else output_gradient.clone()
    layer_pass = pass_type(layer_type(*parameters), inputs, outputs)

    def run_manual() -> None:
        layer_pass.forward()
        layer_pass.compute_input_gradient(output_gradient)
        if parameters:
            layer_pass.write_parameter_gradients(output_gradient, gradients)

    if not parameters:
        return compare_with_autograd(run_manual, layer_type().forward_torch, inputs[:-1])
    operands = parameters[0][-1], inputs[:-1].T.contiguous(), parameters[0][:-1]
    return compare_with_autograd(run_manual, torch.addmm, *operands)


def compare_network(spec: NetworkSpec, batch_size: int) -> str:
    """The whole critic, over which autograd amortizes its fixed cost."""
    weights = torch.randn(spec.critic.size)
    inputs = [torch.randn(size, batch_size) for size in spec.critic.input_sizes]
    network, rows = (
        Network(spec.critic, weights, [0] * batch_size, torch.float32),
        torch.cat(inputs).T,
    )
    dense_layers = [layer for layer in spec.critic.create_layers(weights) if layer.parameters]

    def forward(*parameters: torch.Tensor) -> torch.Tensor:
        values = torch.addmm(parameters[1], rows, parameters[0])
        for weight, bias in batched(parameters[2:], 2, strict=True):
            values = torch.addmm(bias, values.relu_(), weight)
        return values

    return compare_with_autograd(
        lambda: network.compute_weight_gradient(network.forward(*inputs)),
        forward,
        *(parameter for layer in dense_layers for parameter in (layer.weight, layer.bias)),
    )


def compare_passes(spec: NetworkSpec, batch_size: int) -> list[str]:
    head, preactivations = (
        ActionHead(spec, "cpu", 0),
        torch.randn(spec.spaces.action_size, batch_size),
    )
    width = get_widths(spec.hidden)[0]
    logits, target = torch.rand(2, spec.atoms, batch_size)
    atoms = torch.linspace(0, 1, spec.atoms)[:, None]
    return [
        compare_layer(Dense, *spec.hidden, batch_size),
        *(compare_layer(cls, width, width, batch_size) for cls in (ReLU, RMSNorm)),
        compare_with_autograd(
            lambda: head.compute_continuous_gradient(
                head.sample_actions(preactivations, None), preactivations, 0
            ),
            torch.tanh,
            preactivations,
        ),
        compare_with_autograd(
            lambda: losses.compute_critic_loss_gradient(logits.softmax(0), target),
            lambda logits: losses.compute_critic_loss(logits, target),
            logits,
        ),
        compare_with_autograd(
            lambda: losses.compute_actor_loss_gradient(logits.softmax(0), atoms),
            lambda logits: losses.compute_actor_loss(logits.softmax(0), atoms),
            logits,
        ),
        compare_network(spec, batch_size),
    ]


def print_layer_table() -> None:
    spaces = Spaces.create_flat(OBSERVATION_SIZE, ACTION_SIZE)
    cases = {
        "64x64": (NetworkSpec(spaces, (64, 64), 32), 128),
        "256x256": (NetworkSpec(spaces, (256, 256), 32), 256),
    }
    for name in ("solo", "fleet"):
        config = resolve_config(name, {})
        spec = config.agent.build_network_spec(make_env(config, 1).spaces)
        cases[name] = spec, config.agent.batch_size
    parts = ["Dense", "ReLU", "RMS norm", "Tanh", "Critic loss", "Actor loss", "Whole critic"]
    print_table(
        ["Networks", "Batch", *parts],
        ([name, str(size), *compare_passes(spec, size)] for name, (spec, size) in cases.items()),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", action="store_true")
    torch.set_flush_denormal(True)
    if parser.parse_args().layers:
        print_layer_table()
        return
    best, rows = measure_peak_flops(), []
    # Enough calls that every round holds the optimiser's occasional work.
    for width, calls, bfloat16 in ((64, 500, None), (256, 257, None), (256, 257, False)):
        with torch.inference_mode():
            update = make_ringspar_update(width, 1, bfloat16)
            cost, flops = measure_seconds(update, calls), count_product_flops(update, 42)
            default_cost = measure_seconds(
                make_ringspar_update(width, AgentConfig().actor_every, bfloat16), 2 * calls
            )
        others = (
            measure_seconds(make_autograd_update(width), calls // 4),
            measure_seconds(make_sbx_update(width, 16), 4) / 16,
        )
        rates = [f"{1 / seconds:,.0f}" for seconds in (cost, default_cost, *others)]
        name = f"{width}x{width}" + (", bfloat16 off" if bfloat16 is False else "")
        rows.append([name, *rates, f"{flops / cost / 1e9:.0f}", f"{flops / cost / best:.0%}"])
    print(f"The best matrix product runs at {best / 1e9:.0f} GFLOP/s.\n")
    trainers = ["ringspar, actor every time", "ringspar, default", "Plain autograd", "SBX DDPG"]
    print_table(["Networks", *trainers, "GFLOP/s", "Fraction of that rate"], rows)


if __name__ == "__main__":
    main()
