"""Runs the checks of `ringspar check` whose failure would invalidate a score, before scoring."""

import random
import time
from contextlib import ExitStack, closing
from typing import Any

import numpy as np

from ringspar.core.initial_conditions import InitialConditions, SeedStream
from ringspar.envs.contract import BatchedEnv
from ringspar.envs.episode_runner import EpisodeRunner
from ringspar.envs.faults import InstanceLimitError
from ringspar.envs.gymnasium_base import AdaptedEnv
from ringspar.envs.pool.batch import SimulatorPool
from ringspar.envs.traces import (
    OBSERVATION_DRIFT,
    SHARED_STATE,
    TraceFaultError,
    Tracer,
    run_synchronously,
)
from ringspar.errors import RingsparError
from ringspar.scenarios.base import Scenario
from ringspar.scenarios.env_provider import EnvProvider

_TRACE_STEPS, _TRACE_SECONDS = 300, 0.15
_OPTION_SECONDS = 0.4
_CONDITION_COUNT = 4
_FIRST_INDEX = 2**20  # beyond the held-out initial conditions that a run uses


def make_checked_env(
    scenario: Scenario[Any], size: int, provider: EnvProvider | None = None
) -> tuple[BatchedEnv, list[str]]:
    """A batch of `size` instances, or of fewer if they cannot coexist; and warnings about it."""
    if provider is None:
        with closing(EnvProvider(scenario)) as own_provider:
            return make_checked_env(scenario, size, own_provider)
    if not scenario.has_seeded_episodes:
        return provider.make_env(size), []
    try:
        with ExitStack() as cleanup:
            env = cleanup.enter_context(closing(provider.make_env(size)))
            warnings = provider.warnings + describe_size_limit(env)
            with run_synchronously(env):
                warnings += _check_instances(env, scenario)
                check_batch_contract(env, scenario)
            cleanup.pop_all()
            return env, list(dict.fromkeys(warnings))
    except InstanceLimitError as error:
        if not provider.isolate_instances(size):
            if size == 1:
                raise
            size = 1
        env, warnings = make_checked_env(scenario, size, provider)
        return env, list(dict.fromkeys([describe_single_instance(error), *warnings]))


def describe_size_limit(env: BatchedEnv) -> list[str]:
    if not (isinstance(env, SimulatorPool) and env.size_limit_cause):
        return []
    advice = "set simulators.max_instances to the limit"
    return [f"only {env.size} of the instances started ({advice}): {env.size_limit_cause}"]


def describe_single_instance(cause: Exception) -> str:
    return f"using one instance of the environment in each process, because: {cause}"


def check_for_training(env: BatchedEnv, scenario: Scenario[Any]) -> list[str]:
    """Raise for a finding that would invalidate a run, and return warnings for uncertain ones."""
    if not isinstance(env, AdaptedEnv):
        return []
    if (loss := env.precision_loss) and loss.is_total:
        raise RingsparError(loss.message)
    warnings = [loss.message] if loss else []
    tracer, deadline = Tracer(env, _TRACE_STEPS, _TRACE_SECONDS), time.monotonic() + _OPTION_SECONDS
    try:
        conditions = _sample_conditions(scenario)
        with run_synchronously(env):
            warnings += tracer.find_ignored_options(scenario.config.env, conditions, deadline)
    except TraceFaultError as error:
        warnings.append(f"lost an episode: {error}")
    return warnings + list(env.collect_deviations().values())


def check_batch_contract(env: BatchedEnv, scenario: Scenario[Any]) -> None:
    """Play slot 0 while the others are idle, and raise at the first violation."""

    def require(is_met: object, rule: str) -> None:
        if not is_met:
            raise RingsparError(
                f"{scenario.config.scenario} breaks the BatchedEnv contract: {rule}"
            )

    if isinstance(env, AdaptedEnv):
        return
    if not env.other_sides:
        scenario.reject_league_settings()
    if sides := scenario.spec.sides:
        declared, actual = (
            [(side.spaces, side.agent_count) for side in group] for group in (sides, env.sides)
        )
        require(declared == actual, "its spaces and agent_count must equal those of get_spec")
    observations, masks = env.observations, env.action_masks
    runner, deadline = EpisodeRunner(env), time.monotonic() + _TRACE_SECONDS
    runner.enqueue_conditions(_sample_conditions(scenario)[:1])
    runner.start_episodes()
    limit, rng = env.max_episode_steps, np.random.default_rng(0)
    while not runner.is_done and time.monotonic() < deadline:
        require(runner.lengths[0] < limit, f"an episode must end by max_episode_steps ({limit})")
        step = runner.step(env.action_codec.sample_actions(rng, env.action_masks, bound=0))
        step = step.by_slot or step
        is_finite = np.isfinite(step.rewards).all() and np.isfinite(env.observations).all()
        require(is_finite, "rewards and observations must be finite")
        is_in_place = env.observations is observations and env.action_masks is masks
        require(is_in_place, "observations and action_masks must be overwritten in place")
        has_output = step.acted | step.ended | (step.rewards != 0)
        require(not has_output[1:].any(), "an idle slot must have no reward or flag")
    runner.take_episodes()  # validates the results
    env.cancel_episodes()


def _sample_conditions(scenario: Scenario[Any]) -> InitialConditions:
    space, seed = scenario.spec.initial_conditions, scenario.config.seed
    return space.sample(
        _CONDITION_COUNT, seed=seed, stream=SeedStream.HELD_OUT, first_index=_FIRST_INDEX
    )


def _check_instances(env: BatchedEnv, scenario: Scenario[Any]) -> list[str]:
    tracer = Tracer(env, _TRACE_STEPS, _TRACE_SECONDS, should_seed_globals=True)
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        fault = tracer.find_state_fault(_sample_conditions(scenario))
    except TraceFaultError as error:
        return [f"lost an episode: {error}"]
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
    if fault == SHARED_STATE:
        raise InstanceLimitError(fault)
    if fault == OBSERVATION_DRIFT:
        raise RingsparError(f"{scenario.config.scenario} cannot be used: {fault}")
    return []
