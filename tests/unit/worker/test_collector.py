"""Delays and turn order must not change the transitions that reach the replay buffer."""

import numpy as np
import pytest

from ringspar.config.model import AgentConfig
from ringspar.core.initial_conditions import SeedStream
from ringspar.core.spaces import Spaces
from ringspar.d4pg.hyperparameters import Hyperparameters
from ringspar.d4pg.replay import ReplayBuffer
from ringspar.d4pg.statistics import ReturnWindow
from ringspar.envs.contract import BatchedEnv, EpisodeResults, Step
from ringspar.errors import RingsparError
from ringspar.scenarios.registry import load_scenario
from ringspar.scenarios.resolution import resolve_config
from ringspar_worker.collector import Collector
from tests.support.agents import get_transitions

EPISODE_STEPS = 7


class DelayedEnv(BatchedEnv):
    """An agent observes its index, its step count and the sum of its actions.

    A slot responds after `delays[slot]` extra calls. With `takes_turns`, one agent of a slot acts
    in each call. Even slots terminate and odd ones are truncated.
    """

    def __init__(self, delays, *, agent_count=1, takes_turns=False, fault_step=None, branches=()):
        spaces = Spaces.create_flat(3, 1, branches)
        super().__init__(
            spaces, len(delays), max_episode_steps=EPISODE_STEPS, agent_count=agent_count
        )
        self._delays, self._takes_turns, self._fault_step = delays, takes_turns, fault_step
        self._states = np.zeros((self.size, agent_count, 3), np.float32)
        self._actions = np.zeros((self.size, agent_count), np.float32)
        self._needs_action = self.needs_action.reshape(self.size, agent_count)
        self._countdowns = {}  # by running slot

    def reset(self, slots, initial_conditions):
        for slot in slots:
            self._states[slot] = 0
            self._states[slot, :, 0] = slot * self.agent_count + np.arange(self.agent_count)
            self._begin_step(slot)

    def _get_active_agents(self, slot):
        step_counts = self._states[slot, :, 1]
        is_next = np.arange(self.agent_count) == step_counts.argmin()
        return is_next | (not self._takes_turns)

    def _begin_step(self, slot):
        self._countdowns[slot] = self._delays[slot]
        self._needs_action[slot] = self._get_active_agents(slot)
        self.observations.reshape(self._states.shape)[slot] = self._states[slot]

    def send(self, actions):
        self._actions[self._needs_action] = actions[self.needs_action, 0]
        self._needs_action[:] = False
        self.observations[:] = -99  # the collector must not read a busy agent's row

    def receive(self):
        acted, faults = np.zeros_like(self._needs_action), {}
        for slot in list(self._countdowns):
            self._countdowns[slot] -= 1
            if self._countdowns[slot] >= 0:
                continue
            if self._states[slot, 0, 1] == self._fault_step:
                self._fault_step, faults[slot] = None, "the simulator failed"
                del self._countdowns[slot]
                continue
            acted[slot] = mask = self._get_active_agents(slot)
            self._states[slot, mask, 1] += 1
            self._states[slot, mask, 2] += self._actions[slot, mask]
            self._begin_step(slot)
            if (self._states[slot, :, 1] == EPISODE_STEPS).all():
                del self._countdowns[slot]
        rewards = acted * self._states.sum(2)
        ended = acted & (self._states[:, :, 1] == EPISODE_STEPS)
        is_even = np.arange(self.size) % 2 == 0
        slot_ended = ended[:, -1]
        by_slot = Step(
            rewards.sum(1), slot_ended & is_even, slot_ended & ~is_even, acted.any(1), faults
        )
        fields = rewards, ended & is_even[:, None], ended & ~is_even[:, None], acted
        return Step(*(field.ravel() for field in fields), faults, by_slot)

    def get_results(self, slots):
        return EpisodeResults(np.full(len(slots), np.nan), {}, None)

    def cancel_episodes(self):
        self._countdowns.clear()


class MaskedDelayedEnv(DelayedEnv):
    """One of three choices is allowed, and none while an agent is busy or from `empty_step`."""

    def __init__(self, delays, empty_step=EPISODE_STEPS, **options):
        super().__init__(delays, branches=(3,), **options)
        self._empty_step = empty_step

    def _begin_step(self, slot):
        super()._begin_step(slot)
        steps = self._states[slot, :, 1:2]
        masks = self.action_masks.reshape(self.size, -1, 3)
        masks[slot] = (steps % 3 == np.arange(3)) & (steps < self._empty_step)

    def send(self, actions):
        is_allowed = self.action_codec.is_allowed(actions, self.action_masks)
        is_read = is_allowed.reshape(self.size, -1) | ~self._needs_action
        assert is_read[list(self._countdowns)].all()
        super().send(actions)
        self.action_masks[:] = False


def compute_actions(inputs, masks, _):
    choices = [masks.argmax(1)] if masks.size else []
    return np.float32(np.column_stack([np.cos(inputs.sum(1)), *choices]))


def collect(env, *, episode_count=None, restart_after=0, interrupt_at=None, history_length=0):
    """Return the sorted transitions and the range of returns."""
    hyperparameters = Hyperparameters(noise=(0, 0), restart_after=restart_after)
    config = AgentConfig(replay_size=1000, history_length=history_length)
    spec = config.build_network_spec(env.spaces)
    collector = Collector(env, {0: spec}, hyperparameters, np.random.default_rng(0))
    space = load_scenario(resolve_config("Pendulum-v1", {})).spec.initial_conditions
    collector.runner.enqueue_conditions(
        space.sample(episode_count or env.size, seed=0, stream=SeedStream.TRAINING)
    )
    agent_count = len(env.observations)
    replay = ReplayBuffer(spec, config, agent_count, n_step=3)
    window = ReturnWindow(agent_count, 0.5)
    while not collector.runner.is_done:
        steps = collector.step({0: compute_actions}, 0)[0]
        replay.add(steps, 0.5)
        window.add(steps)
        if collector.step_count == interrupt_at:
            collector.interrupt_episodes()
            interrupt_at = None
    return sorted(np.vstack(get_transitions(replay, 0.5)[:7]).T.tolist()), window.estimate_range()


def test_delayed_slots_store_the_same_transitions():
    transitions, return_range = collect(DelayedEnv([0, 0, 0, 0]))
    assert len(transitions) == 4 * EPISODE_STEPS
    assert collect(DelayedEnv([0, 1, 5, 20])) == (transitions, return_range)


@pytest.mark.parametrize("delays", [[0, 0], [3, 1]])
def test_agents_that_take_turns_store_the_same_transitions(delays):
    transitions, return_range = collect(DelayedEnv([0, 0], agent_count=2))
    assert len(transitions) == 4 * EPISODE_STEPS
    assert collect(DelayedEnv(delays, agent_count=2, takes_turns=True)) == (
        transitions,
        return_range,
    )


@pytest.mark.parametrize("takes_turns", [False, True])
def test_delays_and_turns_change_neither_histories_nor_masks(takes_turns):
    expected = collect(MaskedDelayedEnv([0, 0], agent_count=2), history_length=2)
    env = MaskedDelayedEnv([3, 1], agent_count=2, takes_turns=takes_turns)
    assert collect(env, history_length=2) == expected
    # The learner bootstraps from a truncated episode's last mask, which is empty here.
    assert all(any(transition[-3:]) for transition in expected[0])


def test_empty_mask_of_an_agent_that_must_act_is_an_error():
    with pytest.raises(RingsparError, match="allow at least one choice"):
        collect(MaskedDelayedEnv([1, 0], empty_step=3))


@pytest.mark.parametrize(("fault_step", "interrupt_at"), [(4, None), (None, 4)])
def test_fault_or_cancellation_drops_only_pending_transitions(fault_step, interrupt_at):
    complete, _ = collect(DelayedEnv([0]))
    env = DelayedEnv([2], fault_step=fault_step)
    transitions, _ = collect(env, episode_count=2, interrupt_at=interrupt_at)
    assert transitions == sorted(complete + complete[:2])


def test_early_truncation_leaves_no_transition_across_episodes():
    env = DelayedEnv([1, 2, 0], agent_count=2, takes_turns=True)
    transitions, _ = collect(env, episode_count=9, restart_after=9)
    assert len(transitions) < 9 * 2 * EPISODE_STEPS
    for _, step, _, _, _, discount, _, next_step, _ in transitions:
        assert not discount or (next_step > step and discount == 0.5 ** (next_step - step))


@pytest.mark.parametrize(("game", "is_simultaneous"), [("Goofspiel", True), ("KuhnPoker", False)])
def test_simultaneous_moves_are_detected(game, is_simultaneous):
    scenario = load_scenario(resolve_config(f"benchmarks.self_play.games:{game}", {}))
    env = scenario.make_env(4)
    specs = {i: AgentConfig().build_network_spec(side.spaces) for i, side in enumerate(env.sides)}
    collector = Collector(env, specs, Hyperparameters(), np.random.default_rng(0))
    conditions = scenario.spec.initial_conditions.sample(64, seed=0, stream=SeedStream.TRAINING)
    collector.runner.enqueue_conditions(conditions)
    for _ in range(20):
        collector.step({}, 0)
    assert collector.runner.ended_count and collector.has_simultaneous_moves == is_simultaneous
