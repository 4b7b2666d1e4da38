"""Plays one PettingZoo game with random actions, and checks it against PettingZoo's API."""

import time

import numpy as np
from gymnasium.spaces import Box

from ringspar.core.codec import FieldCodec
from ringspar.core.initial_conditions import InitialConditions
from ringspar.envs.contract import step_sides
from ringspar.envs.pettingzoo.batch import GameAgents, PettingZooBatchedEnv
from ringspar.envs.pettingzoo.drivers import WRONG_REWARD
from ringspar.envs.pettingzoo.factory import PettingZooFactory
from ringspar.envs.read_spaces import iterate_fields
from ringspar.envs.traces import sample_side_actions
from ringspar.scenarios.check.findings import MAX_SECONDS, MAX_STEPS, Findings


class GameChecker:
    def __init__(
        self, env: PettingZooBatchedEnv, factory: PettingZooFactory, findings: Findings
    ) -> None:
        """`env` has one slot."""
        self._env, self._factory, self._findings = env, factory, findings
        self._rng, self._deadline = np.random.default_rng(0), time.monotonic() + MAX_SECONDS
        self._step_count, self._step_seconds, self._has_early_end = 0, 0.0, False
        self._acting_sides: set[str] = set()
        self._game = env.list_drivers()[0].game
        self._boxes: dict[str, list[tuple[FieldCodec, Box]]] = {}  # by side

    def run(self, conditions: InitialConditions) -> bool:
        """Returns whether the game works well enough for further checks."""
        env, findings = self._env, self._findings
        findings.add("note", f"the game is {'turn-based' if env.is_turn_based else 'parallel'}")
        for side in env.groups:
            self._describe_side(side)
        for row in range(len(conditions)):
            if not self._run_episode(conditions[row : row + 1]):
                return False
            if self._step_count >= MAX_STEPS or time.monotonic() > self._deadline:
                break
        for kind, message in env.collect_deviations().items():
            findings.add("fault" if kind == WRONG_REWARD else "warning", message)
        for side in env.groups:
            self._check_side(side)
        self._describe_success()
        findings.add_timing(
            self._factory, self._step_seconds, self._step_count, has_early_end=self._has_early_end
        )
        return True

    def _run_episode(self, conditions: InitialConditions) -> bool:
        env, seed = self._env, conditions.seeds[0]
        env.reset(np.array([0]), conditions)
        context = f"in reset with seed {seed}"
        for step_number in range(1, env.max_episode_steps + 1):
            self._check_observations(context)
            # A third of the actions lie on a bound, as a trained policy's often do.
            actions = sample_side_actions(env, self._rng, bound=1.5)
            context, start_time = f"in step {step_number} with seed {seed}", time.perf_counter()
            step = step_sides(env, actions)
            self._step_seconds += time.perf_counter() - start_time
            self._step_count += 1
            for cause in step.faults.values():
                self._findings.add("fault", f"with seed {seed}, {cause}")
                return False
            if step.by_slot and step.by_slot.ended[0]:
                repeat_count = env.spaces.action_repeat
                self._has_early_end |= step_number * repeat_count < env.max_episode_steps
                for info in (agent.final_info for agent in env.states):
                    if info and info.get("metrics") is not None:
                        self._findings.check_metrics(info["metrics"])
                break
            if time.monotonic() > self._deadline:
                break
        return True

    def _check_observations(self, context: str) -> None:
        for side in self._env.groups:
            for row in side.needs_action.nonzero()[0].tolist():
                self._acting_sides.add(side.name)
                agent = side.states[row]
                for codec, space in self._boxes[side.name]:
                    values = codec.select_values(agent.raw_observation).ravel()
                    label = f"{agent.name}'s {codec.field.label}"
                    self._findings.check_bounds(context, label, values, space)

    def _describe_side(self, side: GameAgents) -> None:
        space = self._game.observation_space(side.states[0].name)
        self._boxes[side.name] = [
            (FieldCodec(field, 0), leaf)
            for field, leaf in iterate_fields(space)
            if isinstance(leaf, Box)
        ]
        names = ", ".join(str(agent.name) for agent in side.states)
        spaces, label = side.spaces, "the main side" if side is self._env else "the side"
        is_masked = spaces.mask_columns or spaces.has_separate_mask
        self._findings.add(
            "note",
            f"{label} {side.name} has the agents {names:.200};"
            f" the observation size is {spaces.observation_size}, and the action size is"
            f" {spaces.action_size}{', with a mask' if is_masked else ''}",
        )

    def _check_side(self, side: GameAgents) -> None:
        spaces, add_finding = side.spaces, self._findings.add
        if side.name not in self._acting_sides:
            add_finding("warning", f"side {side.name} never acted, so it would learn nothing")
        if not spaces.branch_sizes or spaces.mask_columns or spaces.has_separate_mask:
            return
        if any(agent.has_separate_mask for agent in side.states):
            effect = "so its policy will not require one, and ONNX will have no input for it"
            add_finding("warning", f"side {side.name} has no action mask at first, {effect}")
        elif any(hasattr(self._game, name) for name in ("action_mask", "action_masks")):
            advice = "put the mask in each agent's observation or info, as action_mask"
            add_finding("warning", f"the game's action mask attribute is not read: {advice}")

    def _describe_success(self) -> None:
        reader = self._env.outcome_reader
        if reader.has_success_flag:
            message = "success is the main side's info['is_success']"
        elif reader.is_zero_sum and reader.has_winner:
            message = "the returns sum to zero, so success is a win for the main side"
        else:
            message = "there is no success rate: to get one, set info['is_success']"
        self._findings.add("note", message)
