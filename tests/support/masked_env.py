"""An environment with a nested action, which gives its mask in any supported way."""

from functools import partial

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from gymnasium.vector import AutoresetMode

from tests.support.toy_envs import make_vector_env

EPISODE_STEPS = 12
OFFSETS = np.array([0, 4, 6])  # of `move` and the two `buttons` in a flat mask
CHOICE_COUNT = 9
FORMATS = {
    "flat": lambda mask: mask,
    "list": lambda mask: mask.astype(bool).tolist(),
    "tuple": lambda mask: tuple(np.split(mask, OFFSETS[1:])),
    "dict": lambda mask: {"buttons": (mask[4:6], mask[6:]), "move": mask[:4]},
}
DEFECTS = {
    "empty": lambda mask: mask * (np.arange(CHOICE_COUNT) < OFFSETS[-1]),
    "values": lambda mask: (mask - 1.0) * 1e9,
    "short": lambda mask: mask[:-1],
}


def get_masked_id(name="Masked"):
    return f"tests.support.masked_env:{name}-v0"


class Masked(gymnasium.Env):
    """Even seeds terminate, and odd ones are truncated. The last mask allows nothing.

    `source` is observation, info, method, attribute or none. Masks begin at `first_step`, and have
    `defect` in the third step. A masked action raises, and is appended to `violations`.
    """

    # The keys are not sorted, and a flat mask follows their order.
    action_space = Dict(
        move=Discrete(4, start=-1), aim=Box(-2, 2, (1,)), buttons=MultiDiscrete([2, 3])
    )
    violations = []  # noqa: RUF012

    def __init__(self, source="info", mask_format="flat", first_step=0, defect=None, bonus=0):
        self.source, self.mask_format, self.bonus = source, mask_format, bonus
        self.first_step, self.defect = first_step, defect
        fields = {"position": Box(-1, 1, (2,))}
        if source == "observation":
            nested = Dict(move=MultiBinary(4), buttons=MultiBinary(5))
            fields["action_mask"] = nested if mask_format == "dict" else MultiBinary(CHOICE_COUNT)
        self.observation_space = Dict(fields)
        if source == "method":
            self.action_masks = self.format_mask

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count, self.is_terminating = 0, (seed or 0) % 2 == 0
        return self.observe_state()

    def step(self, action):
        assert self.action_space.contains(action), action
        indices = np.append(action["move"] + 1, action["buttons"])
        if not self.mask[OFFSETS + indices].all():
            Masked.violations.append(action)
            raise ValueError(f"{action} is masked")
        self.step_count += 1
        # An integer that identifies the action, so that returns can be compared exactly.
        reward = int(indices @ [12, 6, 2] + (action["aim"][0] > 0)) * self.step_count + self.bonus
        observation, info = self.observe_state()
        has_ended = self.step_count == EPISODE_STEPS
        flags = has_ended and self.is_terminating, has_ended and not self.is_terminating
        return observation, float(reward), *flags, info

    def observe_state(self):
        rng = self.np_random
        self.mask = (rng.random(CHOICE_COUNT) < 0.7).astype(np.int8)
        self.mask[OFFSETS + rng.integers([4, 2, 3])] = 1
        if self.step_count < self.first_step or self.source == "none":
            self.mask[:] = 1
        self.mask *= self.step_count < EPISODE_STEPS
        observation, mask = {"position": rng.uniform(-1, 1, 2).astype("f")}, self.format_mask()
        if self.source == "attribute":
            self.action_masks = mask
        if self.source == "observation":
            if self.mask_format == "dict":
                mask["buttons"] = np.concatenate(mask["buttons"])
            observation["action_mask"] = mask
        is_in_info = self.source == "info" and mask is not None
        return observation, {"action_mask": mask} if is_in_info else {}

    def format_mask(self):
        if self.step_count < self.first_step:
            return None
        is_defective = self.defect and self.step_count == 3
        mask = DEFECTS[self.defect](self.mask) if is_defective else self.mask.copy()
        return FORMATS[self.mask_format](mask)


class MaskWrapper(gymnasium.Wrapper):
    """Like sb3-contrib's ActionMasker."""

    def action_masks(self):
        return self.unwrapped.format_mask()


gymnasium.register("Masked-v0", Masked, max_episode_steps=100)
gymnasium.register(
    "MaskedByWrapper-v0", lambda: MaskWrapper(Masked("wrapper")), max_episode_steps=100
)
for _mode in (AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP):
    _vector = partial(make_vector_env, Masked, mode=_mode)
    gymnasium.register(f"Masked{_mode.value}-v0", Masked, vector_entry_point=_vector)
    gymnasium.register(f"MaskedVectorOnly{_mode.value}-v0", vector_entry_point=_vector)
