import subprocess
import sys
import warnings
from contextlib import closing

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers.vector import DictInfoToList

from ringspar.envs.vector import VectorBatchedEnv
from ringspar.errors import RingsparError
from ringspar.game.gymnasium_env import VectorGame
from ringspar.game.spaces import AIRCRAFT_FEATURES, TEAM_FEATURES
from ringspar.scenarios.registry import make_env
from ringspar.scenarios.resolution import resolve_config
from tests.support.game import CRUISE, DIVE, RELEASE

SOLO = "ringspar/Solo-v0"
RELEASABLE_STATE = {"range": 80_000, "altitude": 2500, "heading": 0}
RANGE_COLUMN = (TEAM_FEATURES + AIRCRAFT_FEATURES).index("range")


@pytest.mark.parametrize("env_id", [SOLO, "ringspar/Pair-v0", "ringspar/Fleet-v0"])
@pytest.mark.parametrize("training", [False, True])
def test_passes_gymnasium_checker(env_id, training):
    with warnings.catch_warnings(action="error"):
        check_env(gymnasium.make(env_id, training=training).unwrapped)


@pytest.mark.parametrize(
    "program",
    [
        f"import ringspar, gymnasium; gymnasium.spec('{SOLO}')",
        f"import gymnasium, ringspar; gymnasium.spec('{SOLO}')",
        f"import gymnasium; gymnasium.make('ringspar:{SOLO}')",
        "import ringspar, sys; assert not {'gymnasium', 'numba', 'numpy'} & set(sys.modules)",
    ],
)
def test_import_registers_ids_lazily(program):
    subprocess.run([sys.executable, "-W", "error", "-c", program], check=True, timeout=120)


def test_final_info_has_outcome_and_metrics():
    env = gymnasium.make(SOLO)
    env.reset(seed=0, options=RELEASABLE_STATE)
    _, _, terminated, truncated, info = env.step(np.float32(RELEASE))
    while not terminated:
        assert not truncated and info == {}
        _, _, terminated, truncated, info = env.step(np.float32(DIVE))
    assert info["is_success"] is True and info["outcome"] == "success"
    assert 0.3 < info["exposure_ratio"] < 0.4 and info["drawn_fire"] == 0
    expected = {"exposure_ratio": info["exposure_ratio"], "drawn_fire": 0, "drawn_fire_share": 0}
    assert info["metrics"] == expected
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(np.float32(DIVE))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"height": 100}, "no parameter 'height'.*altitude"),
        ({"speed": 0}, "speed should be from 150 to 350"),
        ({"bearing": np.inf}, "bearing should be"),
        ({"range": np.nan}, "range should be"),
    ],
)
def test_invalid_reset_options_are_rejected(options, message):
    with pytest.raises(RingsparError, match=message):
        gymnasium.make(SOLO).reset(options=options)


def test_keywords_are_validated_game_settings():
    assert gymnasium.make("ringspar/Pair-v0", aircraft=3).action_space.shape == (15,)
    with pytest.raises(RingsparError, match="release_range"):
        gymnasium.make(SOLO, release_rnage=70_000)


def test_training_keyword_adds_training_regions():
    def get_fraction_beyond_detection(**keywords):
        observations, _ = gymnasium.make_vec(SOLO, 400, **keywords).reset(seed=0)
        return (observations[:, RANGE_COLUMN] > 1).mean()

    assert get_fraction_beyond_detection() == 1
    assert 0.2 < get_fraction_beyond_detection(training=True) < 0.6


def test_vector_env_is_native_and_seeded():
    envs = gymnasium.make_vec(SOLO, 3)
    first, repeated, other = (envs.reset(seed=seed)[0] for seed in (1, 1, 2))
    assert isinstance(envs, VectorGame) and first in envs.observation_space
    np.testing.assert_array_equal(first, repeated)
    assert len(np.unique(np.concatenate([first, other]), axis=0)) == 6


def test_vector_env_uses_next_step_autoreset():
    envs = gymnasium.make_vec(SOLO, 2)
    assert envs.metadata["autoreset_mode"] == AutoresetMode.NEXT_STEP
    envs.reset(seed=0, options=RELEASABLE_STATE)
    _, _, terminated, _, info = envs.step(np.float32([RELEASE, CRUISE]))
    while not terminated.any():
        last, _, terminated, _, info = envs.step(np.float32([DIVE, CRUISE]))
    assert terminated.tolist() == [True, False]
    assert info["is_success"].tolist() == info["_is_success"].tolist() == [True, False]

    observations, rewards, terminated, truncated, info = envs.step(np.float32([DIVE, CRUISE]))
    assert (
        last[0, RANGE_COLUMN] < 0
        and observations[0, RANGE_COLUMN] > 1
        and observations[1, RANGE_COLUMN] < 0
    )
    assert rewards[0] == 0 != rewards[1]
    assert not terminated.any() and not truncated.any() and info == {}


def test_vector_final_info_matches_single_env():
    single, vector = gymnasium.make(SOLO), DictInfoToList(gymnasium.make_vec(SOLO, 2))
    single.reset(seed=0, options=RELEASABLE_STATE)
    vector.reset(seed=[1, 0], options=RELEASABLE_STATE)
    action, expected = RELEASE, {}
    while not expected:
        expected = single.step(np.float32(action))[4]
        infos = vector.step(np.float32([CRUISE, action]))[4]
        action = DIVE
    assert infos == [{}, expected]


def test_vector_seed_list_matches_single_envs():
    vector = gymnasium.make_vec(SOLO, 3)
    observations, _ = vector.reset(seed=[5, 9, 5])
    expected = [gymnasium.make(SOLO).reset(seed=seed)[0] for seed in (5, 9, 5)]
    np.testing.assert_array_equal(observations, expected)


def test_vector_reset_mask_leaves_other_slots_unchanged():
    vector = gymnasium.make_vec(SOLO, 3)
    vector.reset(seed=0)
    before = vector.step(np.float32([CRUISE] * 3))[0]
    options = {"reset_mask": np.array([False, True, False]), "range": 80_000}
    after, _ = vector.reset(seed=[None, 7, None], options=options)
    np.testing.assert_array_equal(after[[0, 2]], before[[0, 2]])
    single, _ = gymnasium.make(SOLO).reset(seed=7, options={"range": 80_000})
    np.testing.assert_array_equal(after[1], single)


def test_vector_reset_mask_cancels_pending_autoreset():
    vector = gymnasium.make_vec(SOLO, 2)
    vector.reset(seed=0)
    terminated = np.zeros(2, np.bool_)
    while not terminated.any():
        terminated = vector.step(np.float32([DIVE] * 2))[2]
    slot = terminated.argmax()
    vector.reset(seed=[7, 7], options={"reset_mask": terminated})
    single = gymnasium.make(SOLO)
    single.reset(seed=7)
    observations = vector.step(np.float32([CRUISE] * 2))[0]
    np.testing.assert_array_equal(observations[slot], single.step(np.float32(CRUISE))[0])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"seed": [1]}, "2 entries"), ({"options": {"reset_mask": [1, 0]}}, "2 booleans")],
)
def test_vector_reset_rejects_wrong_shapes(arguments, message):
    with pytest.raises(RingsparError, match=message):
        gymnasium.make_vec(SOLO, 2).reset(**arguments)


def test_vector_env_is_accepted_as_native_vector_env():
    with closing(make_env(resolve_config(SOLO, {}), 2)) as env:
        assert isinstance(env, VectorBatchedEnv)
