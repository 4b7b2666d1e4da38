"""Plays a game in an engine with random actions, and reports how training will treat it."""

import time
from contextlib import closing

import numpy as np

from ringspar.core.episodes import Ending, Episodes, drop_missing
from ringspar.core.initial_conditions import SeedStream
from ringspar.envs.episode_runner import EpisodeRunner
from ringspar.envs.godot.batch import GodotBatchedEnv
from ringspar.envs.traces import sample_side_actions
from ringspar.scenarios.check.findings import MAX_EPISODES, MAX_SECONDS, MAX_STEPS, Findings
from ringspar.scenarios.godot_scenario import GodotScenario

_SLOW_STEP_SECONDS = 0.1  # the plugin's default step takes 0.13 s in real time


def check_engine(scenario: GodotScenario, findings: Findings) -> None:
    with closing(scenario.make_env(1)) as env:
        assert isinstance(env, GodotBatchedEnv)
        _describe_sides(env, findings)
        runner, rng = (
            EpisodeRunner(env, dict.fromkeys(range(len(env.sides)))),
            np.random.default_rng(0),
        )
        space, seed = scenario.spec.initial_conditions, scenario.config.seed
        count = max(MAX_EPISODES, env.size)
        runner.enqueue_conditions(space.sample(count, seed=seed, stream=SeedStream.TRAINING))
        step_count, seconds, has_done, has_reward = 0, 0.0, False, False
        while not runner.is_done and step_count < MAX_STEPS and seconds < MAX_SECONDS:
            runner.start_episodes()
            start_time = time.perf_counter()
            step = runner.step(*sample_side_actions(env, rng, bound=1.5))
            for cause in step.faults.values():
                findings.add("fault", f"after {step_count:,} steps, {cause}")
                return
            if any(side.acted.any() for side in (step, *step.other_sides)):
                step_count, seconds = step_count + 1, seconds + time.perf_counter() - start_time
            has_done |= bool(step.terminated.any())
            has_reward |= bool(step.rewards.any())
        _describe_episodes(runner.take_episodes(), findings)
    if not has_done and not scenario.config.env.max_episode_steps:
        problem = f"no agent was done in {step_count:,} steps"
        advice = "set done when the game restarts an agent, or set env.max_episode_steps"
        findings.add(
            "warning", f"{problem}, so an episode may last {env.max_episode_steps:,}: {advice}"
        )
    if not has_reward:
        findings.add("warning", f"random actions got no reward in {step_count:,} steps")
    message = f"a step takes {1e3 * seconds / step_count:.3f} ms, the mean of {step_count:,}"
    if seconds > _SLOW_STEP_SECONDS * step_count:
        findings.add("warning", f"{message}: if the game runs in real time, raise its speed_up")
    else:
        findings.add("note", message)


def _describe_sides(env: GodotBatchedEnv, findings: Findings) -> None:
    for name, agents, spaces in env.game.sides:
        findings.add(
            "note",
            f"the policy {name} has {len(agents)} of {env.game.agent_count} agents; the observation"
            f" size is {spaces.observation_size}, and the action size is {spaces.action_size}",
        )
    if env.other_sides:
        message = f"an episode lasts until every agent has been done; the main side is {env.name}"
    else:
        message = "each agent has its own episodes"
    findings.add("note", message)


def _describe_episodes(episodes: Episodes, findings: Findings) -> None:
    if count := np.count_nonzero(episodes.endings == Ending.COMPLETE):
        findings.add("note", f"an episode takes {episodes.lengths.mean():,.1f} steps, of {count}")
    for name in episodes.metrics:
        findings.add("note", f"episodes report the metric {name!r}")
    if not len(drop_missing(episodes.success)):
        findings.add(
            "note", "no episode reported success: to get a rate, return is_success from get_info"
        )
