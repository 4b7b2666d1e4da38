"""Constructs and checks the environments that a worker trains and evaluates on."""

import math
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from ringspar.envs.allow import is_script_reference
from ringspar.envs.contract import BatchedEnv
from ringspar.envs.scripted import load_script
from ringspar.errors import RingsparError
from ringspar.scenarios.base import Scenario, hash_files
from ringspar.scenarios.env_provider import EnvProvider
from ringspar.scenarios.preflight import (
    check_for_training,
    describe_single_instance,
    describe_size_limit,
    make_checked_env,
)
from ringspar.scenarios.sides import describe_sides
from ringspar.scenarios.spec import ScenarioSpec
from ringspar_worker.user_code import ScopedEnv, UserCodeScope


class Environments(NamedTuple):
    training: BatchedEnv
    evaluation: BatchedEnv  # the same object where the number of instances is limited
    spec: ScenarioSpec
    source_digest: str
    warnings: list[str]
    open_env: Callable[[int], BatchedEnv]  # another of at most this size, or else `training`


def open_environments(
    scenario: Scenario[Any], cleanup: ExitStack, **provider_options: Any
) -> Environments:
    """`provider_options` are the keyword arguments of EnvProvider."""
    config, scope = scenario.config, UserCodeScope()

    def register_env(env: BatchedEnv, stack: ExitStack) -> BatchedEnv:
        scoped = ScopedEnv(env, scope)
        stack.callback(scoped.close)
        return scoped

    scenario.before_construction()
    provider = scope.run(EnvProvider, scenario, **provider_options)
    cleanup.callback(provider.close)
    training_cleanup = cleanup.enter_context(ExitStack())
    env_count = scope.run(lambda: provider.env_count)
    env, warnings = scope.run(make_checked_env, scenario, env_count, provider)
    training = evaluation = register_env(env, training_cleanup)
    scripts = list(filter(is_script_reference, config.league.opponents))
    for reference in scripts:
        scenario.before_construction()
        scope.run(load_script, reference, config.env)
    source_digest = _add_scripts(provider.compute_source_digest(), scripts)
    warnings += scope.run(check_for_training, env, scenario)
    # In a pool, more episodes take no longer, so an evaluation may use as many as training does.
    size = max_size = provider.max_batch_size
    if not env.is_asynchronous:
        size = min(config.evaluation.episodes, size)
    limit = config.simulators.max_instances
    if env.size >= env_count and max_size > 1 and env_count + size <= (limit or math.inf):
        try:
            other = scope.run(provider.make_env, size)
            if size_warnings := describe_size_limit(other):
                scope.run(other.close)
                warnings += size_warnings
            else:
                evaluation = register_env(other, cleanup)
        except RingsparError as error:
            if provider.uses_subprocesses:
                warnings.append(f"evaluating on the training instances, because: {error}")
            else:
                training_cleanup.close()
                warnings.append(describe_single_instance(error))
                size = env_count if provider.isolate_instances(env_count) else 1
                env, _ = scope.run(make_checked_env, scenario, size, provider)
                training = evaluation = register_env(env, cleanup)

    def open_env(size: int) -> BatchedEnv:
        return open_cached_env(min(size, max_size))

    @cache
    def open_cached_env(size: int) -> BatchedEnv:
        if evaluation is not training and not limit:
            with suppress(RingsparError):  # the simulator may limit its instances
                return register_env(scope.run(provider.make_env, size), cleanup)
        return training

    spec = _complete_spec(scenario.spec, env)
    return Environments(training, evaluation, spec, source_digest, warnings, open_env)


def _add_scripts(source_digest: str, references: list[str]) -> str:
    """Extend the digest with the modules of the scripted opponents, which are already imported."""
    names = (reference.partition(":")[0] for reference in references)
    files = {name: getattr(sys.modules[name], "__file__", None) for name in names}
    paths = {f"{source_digest}/{name}": Path(file) for name, file in files.items() if file}
    return hash_files(paths) if paths else source_digest


def _complete_spec(spec: ScenarioSpec, env: BatchedEnv) -> ScenarioSpec:
    sides = describe_sides(env)
    if len(sides) == len(spec.sides) == 1:  # an environment with one side need not name it
        sides = (sides[0].model_copy(update={"name": spec.sides[0].name}),)
    if spec.sides not in ((), sides):
        raise RingsparError("the spaces or agent_count of make_env differ from those of get_spec")
    built_in_sides = tuple(side.name for side in env.other_sides if side.is_built_in is not None)
    return spec.model_copy(update={"sides": sides, "built_in_sides": built_in_sides})
