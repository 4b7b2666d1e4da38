"""Records replays from the report's initial conditions."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ringspar.core.arrays import Ints
from ringspar.envs.contract import EpisodeResults
from ringspar.evaluation.job import EvaluationJob
from ringspar.game.config import GameRunConfig
from ringspar.game.env import GameEnv
from ringspar.game.replays import Json, record_replays
from ringspar.game.report.episode import Episode
from ringspar.game.scenario import GameScenario
from ringspar.game.state import Outcome
from ringspar.policy.inference import Policy
from ringspar.scenarios.report_sections import ReportInput

type GameInput = ReportInput[GameRunConfig]

_AIRCRAFT_PER_FIGURE = 8
_REPLAYED_WINS = 3


class Rollouts(NamedTuple):
    outcomes: list[str]  # of every evaluated episode
    samples: list[Episode]  # the first wins, then the first loss of each kind
    stages: dict[str, list[Episode]]  # by title: each policy, on the same initial conditions


class _OutcomeEnv(GameEnv):
    def get_results(self, slots: Ints) -> EpisodeResults:
        outcomes = self.games["outcome"][slots].astype(np.float64)
        return super().get_results(slots)._replace(metrics={"outcome": outcomes})


@lru_cache(maxsize=1)
def record_rollouts(data: GameInput) -> Rollouts:
    scenario, conditions = GameScenario(data.config), data.initial_conditions
    # With the score's batch size, matrix products round alike and the episodes repeat exactly.
    env = _OutcomeEnv(data.config.game, min(len(conditions), scenario.max_batch_size))
    codes = EvaluationJob(data.policy, env, conditions).run().metrics["outcome"]
    outcomes = [Outcome(int(code)).name.lower() for code in codes]
    wins = [row for row, outcome in enumerate(outcomes) if outcome == "success"]
    losses = [outcomes.index(name) for name in dict.fromkeys(outcomes) if name != "success"]

    # Evenly spaced bearings keep the trajectories apart.
    bearings = conditions.parameters[:, scenario.spec.initial_conditions.names.index("bearing")]
    turns = (bearings - bearings[0]) / math.tau % 1
    count = max(_AIRCRAFT_PER_FIGURE // data.config.game.aircraft, 1)
    rows = [int(np.abs(turns - index / count).argmin()) for index in range(count)]
    policies = {f"After {key:,} updates": policy for key, policy in data.earlier_policies.items()}
    title = f"Result, {data.updates:,} updates" if data.updates else "Result"
    policies["Untrained" if data.is_untrained else title] = data.policy
    return Rollouts(
        outcomes,
        record_episodes(data, data.policy, wins[:_REPLAYED_WINS] + losses),
        {title: record_episodes(data, policy, rows) for title, policy in policies.items()},
    )


def record_episodes(data: GameInput, policy: Policy, rows: list[int]) -> list[Episode]:
    game, replays = data.config.game, list[Json]()
    record_replays(policy, game, data.initial_conditions[np.array(rows, np.int64)], replays.append)
    return [Episode(row + 1, replay, game) for row, replay in zip(rows, replays, strict=True)]
