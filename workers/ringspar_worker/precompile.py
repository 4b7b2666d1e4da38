"""Fills Numba's cache, so that an image starts without compiling anything."""

import logging
from contextlib import suppress

import torch

from ringspar.core.initial_conditions import SeedStream
from ringspar.errors import RingsparError
from ringspar.evaluation.scoring import evaluate_policy
from ringspar.policy.checkpoint import Checkpoint
from ringspar.scenarios.registry import list_scenario_names, load_scenario
from ringspar.scenarios.resolution import resolve_config
from ringspar.scenarios.sides import create_untrained_checkpoint
from ringspar_worker.trainer import Trainer

log = logging.getLogger(__name__)


@torch.inference_mode()
def precompile() -> None:
    """Call every kernel once, in the way that training and evaluation do.

    Choices, masks and histories change only the sizes of the kernels' arrays, not their types.
    """
    _collect_and_update("Pendulum-v1", priority_exponent=0.5)
    for name in ("Pendulum-v1", *list_scenario_names()):
        try:
            _collect_and_update(name)
            _step_all_sides(name)
        except RingsparError as error:
            log.warning("%s is not precompiled: %s", name, error)


def _collect_and_update(name: str, priority_exponent: float = 0) -> None:
    config = resolve_config(
        name, {"agent": {"priority_exponent": priority_exponent, "restart_after": 50}}
    )
    scenario, agent = load_scenario(config), config.agent
    env = scenario.make_env(scenario.env_count)
    checkpoint = Checkpoint.create_untrained(agent.build_network_spec(env.spaces), config.seed)
    trainer = Trainer(env, checkpoint, config, slot=0)
    conditions = scenario.spec.initial_conditions.sample(
        trainer.warmup_size, seed=0, stream=SeedStream.TRAINING
    )
    trainer.collector.runner.enqueue_conditions(conditions)
    while not trainer.take_statistics():
        trainer.collect()
    trainer.update()
    with suppress(RingsparError):  # the scenario has no replays
        scenario.record_replays(checkpoint.policy(), conditions[:1], lambda _: None)
    env.close()


def _step_all_sides(name: str) -> None:
    """A scenario's defaults may train fewer sides than it has, on other kernels."""
    scenario = load_scenario(resolve_config(name, {"league": {"trained_sides": None}}))
    if len(scenario.spec.sides) > 1:
        policy = create_untrained_checkpoint(scenario.config, scenario.spec.sides).policy()
        evaluate_policy(policy, scenario.config, episode_count=2, seed=0)
