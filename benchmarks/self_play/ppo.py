"""Self-play with Stable-Baselines3's PPO, or MaskablePPO, in one process for each side.

The actors are saved as ringspar policy files, so they play through the same code as ringspar's.
"""

import argparse
import json
import multiprocessing
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
import torch
from sb3_contrib import MaskablePPO
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecNormalize

from benchmarks.peers.with_sb3 import FusedAdam, configure_library
from benchmarks.self_play.matches import GAMES, get_baseline_policy_path, load_policies
from benchmarks.self_play.ppo_envs import SideEnv, create_side_env
from benchmarks.self_play.ppo_recipes import Recipe, load_recipe
from ringspar.core.atomic import open_atomically
from ringspar.policy.inference import Policy

POOL_SAMPLE_SIZE = 4  # past snapshots in each rollout


class RolloutCallback(BaseCallback):
    """Calls `prepare_rollout` before each rollout, and stops at `deadline`."""

    def __init__(self, prepare_rollout: Callable[[], None], deadline: float) -> None:
        super().__init__()
        self._prepare_rollout, self._deadline = prepare_rollout, deadline

    def _on_rollout_start(self) -> None:
        self._prepare_rollout()

    def _on_step(self) -> bool:
        return time.monotonic() < self._deadline


def create_model(env: SideEnv, recipe: Recipe, seed: int, deadline: float) -> PPO | MaskablePPO:
    decay_rate = recipe.learning_rate / (deadline - time.monotonic())
    algorithm = MaskablePPO if env.spaces.mask_columns else PPO
    if recipe.normalize_rewards:
        env = VecNormalize(env, norm_obs=False, gamma=recipe.gamma)
    model = algorithm(
        "MlpPolicy",
        env,
        learning_rate=lambda _: decay_rate * max(deadline - time.monotonic(), 0),
        gamma=recipe.gamma,
        policy_kwargs={
            "net_arch": list(recipe.hidden),
            "activation_fn": torch.nn.ReLU,
            "optimizer_class": FusedAdam,
            "optimizer_kwargs": {"eps": 1e-5},
        },
        seed=seed,
        device="cpu",
        **recipe.model_extra,
    )
    model.set_logger(Logger(None, []))
    return model


def convert_actor(model: PPO | MaskablePPO, env: SideEnv, temperature: float = 1) -> Policy:
    matrices = [
        torch.cat([module.weight.T, module.bias[None]]).detach().numpy()
        for module in [*model.policy.mlp_extractor.policy_net, model.policy.action_net]
        if isinstance(module, torch.nn.Linear)
    ]
    matrices[-1] /= temperature
    hidden = tuple(matrix.shape[1] for matrix in matrices[:-1])
    mean = np.zeros(env.spaces.observation_size, np.float32)
    weights = np.concatenate(matrices, axis=None)
    return Policy(env.spaces, hidden, mean, mean + 1, weights, is_stochastic=True)


def average_weights(model: PPO | MaskablePPO, connection: Connection, is_first: bool) -> None:
    parameters = list(model.policy.parameters())
    weights = torch.nn.utils.parameters_to_vector(parameters).detach().numpy()
    if is_first:  # simultaneous sends would fill both buffers and deadlock
        connection.send_bytes(weights)
    other_weights = np.frombuffer(connection.recv_bytes(), np.float32)
    if not is_first:
        connection.send_bytes(weights)
    mean = torch.from_numpy((weights + other_weights) / 2)
    torch.nn.utils.vector_to_parameters(mean, parameters)


def train_side(args: argparse.Namespace, index: int, connections: tuple[Connection, ...]) -> None:
    connections[1 - index].close()
    configure_library(threads=1)
    game, recipe = GAMES[args.game], load_recipe(args.game, args.recipe)
    side, opposing_side = list(game.sides)[index], list(game.sides)[1 - index]
    seed, deadline = 2 * args.seed + index, time.monotonic() + args.max_seconds
    is_lockstep = recipe.share_games and not args.against
    env = create_side_env(
        game, side, recipe.games, seed, connections[index] if is_lockstep else None
    )
    rng = np.random.default_rng(seed)
    model, pool = create_model(env, recipe, seed, deadline), []
    opponent_path = get_baseline_policy_path(args.out, opposing_side)

    def save_actor(temperature: float = 1) -> None:
        with open_atomically(get_baseline_policy_path(args.out, side), should_fsync=False) as file:
            file.write(convert_actor(model, env, temperature).to_bytes())

    def exchange_policies() -> None:
        if recipe.share_weights:
            average_weights(model, connections[index], is_first=not index)
        save_actor()
        if opponent_path.exists():
            pool.append(Policy.from_bytes(opponent_path.read_bytes()))
            snapshots = rng.choice(pool, POOL_SAMPLE_SIZE)
            env.opponents = [
                rng.choice(snapshots) if rng.random() < recipe.pool_share else pool[-1]
                for _ in env.opponents
            ]

    if args.against:
        env.opponents = [load_policies(game, args.against)[opposing_side]] * recipe.games
    prepare_rollout = (lambda: None) if args.against or is_lockstep else exchange_policies
    with suppress(EOFError, ConnectionError):  # the other process has reached the deadline
        model.learn(sys.maxsize, RolloutCallback(prepare_rollout, deadline), log_interval=None)
    save_actor(recipe.temperature)
    (args.out / f"{side}.steps").write_text(str(model.num_timesteps))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("game", choices=GAMES)
    parser.add_argument("--recipe", default="kept")
    parser.add_argument("--against", type=Path, help="train best responses to this run instead")
    parser.add_argument("--max-seconds", type=float, required=True, help="excludes the imports")
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--out", type=Path, required=True, help="must not exist")
    args = parser.parse_args()
    args.out.mkdir(parents=True)
    context = multiprocessing.get_context("fork")  # the imports are shared
    connections = context.Pipe()
    processes = [
        context.Process(target=train_side, args=(args, index, connections)) for index in range(2)
    ]
    for process in processes:
        process.start()
    for connection in connections:
        connection.close()
    for process in processes:
        process.join()
    if any(exit_codes := [process.exitcode for process in processes]):
        sys.exit(f"the training processes exited with the codes {exit_codes}")
    steps = {side: int((args.out / f"{side}.steps").read_text()) for side in GAMES[args.game].sides}
    print(json.dumps({"end_reason": "max_seconds", "agent_steps": steps}))


if __name__ == "__main__":
    main()
