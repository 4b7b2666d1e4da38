"""Runs an environment as training would, and reports its faults."""

import time
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ringspar.config.model import Config
from ringspar.core.initial_conditions import DEFAULT_OPPONENT, InitialConditions, SeedStream
from ringspar.envs.allow import is_script_reference
from ringspar.envs.contract import BatchedEnv
from ringspar.envs.episode_runner import EpisodeRunner
from ringspar.envs.faults import ENV_EXCEPTIONS, InstanceLimitError, describe_error
from ringspar.envs.gymnasium_base import AdaptedEnv
from ringspar.envs.gymnasium_factory import GymnasiumFactory
from ringspar.envs.scripted import load_script
from ringspar.envs.traces import SHARED_STATE, Tracer
from ringspar.envs.vector import VectorBatchedEnv
from ringspar.scenarios.base import Scenario
from ringspar.scenarios.check.contract import ContractChecker
from ringspar.scenarios.check.engine import check_engine
from ringspar.scenarios.check.findings import MAX_EPISODES, MAX_SECONDS, Finding, Findings, Level
from ringspar.scenarios.env_provider import EnvProvider
from ringspar.scenarios.godot_scenario import GodotScenario
from ringspar.scenarios.gymnasium_scenario import GymnasiumScenario
from ringspar.scenarios.preflight import (
    check_batch_contract,
    describe_single_instance,
    describe_size_limit,
)
from ringspar.scenarios.registry import load_scenario

if TYPE_CHECKING:
    from ringspar.envs.pettingzoo.factory import PettingZooFactory

_TRACE_STEPS, _TRACE_SECONDS = 1000, 1.0
_CONDITION_COUNT = 4  # tried before concluding that a seed or an option has no effect


def check_scenario(config: Config) -> list[Finding]:
    findings = Findings()
    try:
        _run_checks(config, findings)
    except ENV_EXCEPTIONS as error:
        findings.add("fault", describe_error(error))
    return list(findings.values())


def _run_checks(config: Config, findings: Findings) -> None:
    scenario = load_scenario(config)
    if isinstance(scenario, GodotScenario):
        check_engine(scenario, findings)
        return
    with closing(EnvProvider(scenario)) as provider:
        if isinstance(scenario, GymnasiumScenario):
            if provider.uses_subprocesses:
                is_usable = _check_api_in_subprocess(provider, findings)
            else:
                is_usable = check_api(scenario, findings)
            if not is_usable:
                return
        _check_batch(provider, findings)


def check_api(scenario: GymnasiumScenario, findings: Findings) -> bool:
    """Check one instance's own results. Returns whether it works well enough for a batch."""
    if not isinstance(factory := scenario.factory, GymnasiumFactory):
        return _check_game(scenario, factory, findings)
    with closing(ContractChecker(factory, findings)) as checker:
        return checker.run(scenario.spec.initial_conditions, scenario.config.seed)


def _check_api_in_subprocess(provider: EnvProvider, findings: Findings) -> bool:
    response = provider.call_in_subprocess("check_api", extra_seconds=MAX_SECONDS)
    for key, (level, message) in response["findings"].items():
        findings.add(level, message, key=key)
    return bool(response["is_usable"])


def _open_batch(provider: EnvProvider, findings: Findings, size: int) -> BatchedEnv:
    try:
        env = provider.make_env(size)
    except InstanceLimitError as error:
        findings.add("warning", describe_single_instance(error))
        env = provider.make_env(size if provider.isolate_instances(size) else 1)
    env.is_asynchronous = False
    return env


def _check_batch(provider: EnvProvider, findings: Findings) -> None:
    scenario, config = provider.scenario, provider.scenario.config
    factory = scenario.factory if isinstance(scenario, GymnasiumScenario) else None
    is_nondeterministic = isinstance(factory, GymnasiumFactory) and factory.spec.nondeterministic
    size = min(2, config.simulators.max_instances or 2)
    with closing(_open_batch(provider, findings, size)) as env:
        for warning in describe_size_limit(env):
            findings.add("warning", warning)
        if provider.uses_subprocesses:
            findings.add("note", "training runs the instances in subprocesses")
        if isinstance(factory, GymnasiumFactory | None):  # a game's check describes each side
            message = "the observation size is {}, and the action size is {}"
            findings.add(
                "note", message.format(env.spaces.observation_size, env.spaces.action_size)
            )
        if not config.agent.history_length:
            advice = "set agent.history_length to the number of steps that the policy must remember"
            findings.add("note", f"if the observation omits a velocity or an earlier cue, {advice}")
        if isinstance(env, AdaptedEnv) and env.precision_loss:
            findings.add("fault", env.precision_loss.message)
        if isinstance(env, VectorBatchedEnv):
            findings.add("note", "training uses the native vector environment")
        check_batch_contract(env, scenario)
        space = scenario.spec.initial_conditions
        conditions = space.sample(_CONDITION_COUNT, seed=config.seed, stream=SeedStream.TRAINING)
        level: Level = "warning" if is_nondeterministic else "fault"
        _check_determinism(env, config, conditions, findings, level)
        _check_scripts(env, config, conditions)


def _check_game(scenario: Scenario[Any], factory: PettingZooFactory, findings: Findings) -> bool:
    from ringspar.envs.pettingzoo.batch import PettingZooBatchedEnv
    from ringspar.scenarios.check.game import GameChecker

    space, seed = scenario.spec.initial_conditions, scenario.config.seed
    conditions = space.sample(MAX_EPISODES, seed=seed, stream=SeedStream.TRAINING)
    with closing(scenario.make_env(1)) as env:
        assert isinstance(env, PettingZooBatchedEnv)
        return GameChecker(env, factory, findings).run(conditions)


def _check_scripts(env: BatchedEnv, config: Config, conditions: InitialConditions) -> None:
    """Play each scripted opponent against random actions. A faulty one raises."""
    for reference in filter(is_script_reference, config.league.opponents):
        script, rng = load_script(reference, config.env), np.random.default_rng(0)
        opponent = {side.name: script for side in env.other_sides}
        runner = EpisodeRunner(env, opponents={DEFAULT_OPPONENT: opponent})
        runner.enqueue_conditions(replace(conditions, matchups=None))
        deadline = time.monotonic() + _TRACE_SECONDS
        while not runner.is_done and time.monotonic() < deadline:
            runner.start_episodes()
            runner.step(env.action_codec.sample_actions(rng, env.action_masks))


def _check_determinism(
    env: BatchedEnv, config: Config, conditions: InitialConditions, findings: Findings, level: Level
) -> None:
    """`level` is that of the finding that the same seed gives different episodes."""
    tracer, first = Tracer(env, _TRACE_STEPS, _TRACE_SECONDS), conditions[:1]
    if fault := tracer._replace(should_seed_globals=True).find_state_fault(conditions):
        can_isolate = fault == SHARED_STATE and isinstance(env, AdaptedEnv) and not env.step_cost
        advice = "; if that is intended, set simulators.execution to subprocess"
        findings.add("fault", fault + advice * can_isolate)
        return
    trace = tracer.record_trace(first)
    if not trace.matches(tracer.record_trace(first)):
        hint = "call super().reset(seed=seed), use self.np_random, and restore all state in reset"
        if isinstance(env, AdaptedEnv) and env.outcome_reader:
            hint = "in reset, create the game's random generator from seed, and restore all state"
        findings.add(level, f"the same seed and actions give different episodes: {hint}")
        return  # every comparison below would find a difference
    if not trace.matches(tracer.record_trace(conditions[: min(env.size, 2)])):
        hint = "use self.np_random"
        findings.add("fault", f"instances share state in a global random generator: {hint}")
    if isinstance(env, AdaptedEnv) and not env.outcome_reader:
        reseeded = (replace(first, seeds=seed[None]) for seed in conditions.seeds[1:])
        if all(map(trace.matches, map(tracer.record_trace, reseeded))):
            findings.add("warning", "the seed makes no difference to an episode")
    if isinstance(env, AdaptedEnv):
        for message in tracer.find_ignored_options(config.env, conditions):
            findings.add("fault", message)
