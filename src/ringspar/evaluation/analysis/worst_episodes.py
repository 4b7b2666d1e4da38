"""Selects the worst episodes, and replays each alone as its command will."""

import math
from typing import NamedTuple

from ringspar.core.episodes import Ending, Episodes
from ringspar.core.initial_conditions import Value
from ringspar.evaluation.analysis.sampling import play_conditions
from ringspar.evaluation.scoring import Evaluator

LISTED_COUNT = 5
_MAX_REPLAYS = 200
_RETURN_TOLERANCE = 1e-4  # relative; a smaller batch rounds differently


class Rank(NamedTuple):
    """Worse episodes sort first."""

    is_finished: bool  # False if it faulted
    is_success: bool
    episode_return: float


class WorstEpisode(NamedTuple):
    seed: int  # of `ringspar evaluate --episodes 1`
    rank: Rank
    length: int
    initial_conditions: dict[str, Value]
    is_replayed: bool  # otherwise its results are those in a batch


class WorstEpisodes(NamedTuple):
    episodes: list[WorstEpisode]
    is_repeatable: bool  # False if a second replay differed from the first


def replay_worst_episodes(
    evaluator: Evaluator, seeds: range, episodes: Episodes, deadline: float
) -> WorstEpisodes:
    """`episodes` were played in a batch, one for each seed. `evaluator` has one instance.

    A batch shares one generator, so an episode with sampled actions differs when it is alone.
    Replays therefore continue, from the worst episode up, until enough of them are as bad.
    """
    space = evaluator.scenario.spec.initial_conditions

    def describe_episode(
        seed: int, results: Episodes, row: int, *, is_replayed: bool
    ) -> WorstEpisode:
        values = space.decode_row(next(evaluator.sample_batches(1, seed)).parameters[0])
        length = int(results.lengths[row])
        return WorstEpisode(seed, _get_rank(results, row), length, values, is_replayed)

    def replay_episode(seed: int) -> WorstEpisode | None:
        conditions = next(evaluator.sample_batches(1, seed))
        result = play_conditions(evaluator.create_job, conditions, deadline)
        return describe_episode(seed, result, 0, is_replayed=True) if result.size else None

    rows = sorted(range(episodes.size), key=lambda row: _get_rank(episodes, row))
    threshold = _get_rank(episodes, rows[:LISTED_COUNT][-1])
    replays = list[WorstEpisode]()
    for row in rows[:_MAX_REPLAYS]:
        if not (replay := replay_episode(seeds[row])):
            break
        replays.append(replay)
        bad_count = sum(
            item.rank < threshold or _is_close(item.rank, threshold) for item in replays
        )
        if bad_count == LISTED_COUNT:
            break
    unplayed = [
        describe_episode(seeds[row], episodes, row, is_replayed=False)
        for row in rows[len(replays) : LISTED_COUNT]
    ]
    listed = sorted(replays + unplayed, key=lambda episode: episode.rank)[:LISTED_COUNT]
    repeat = replay_episode(replays[0].seed) if replays else None
    return WorstEpisodes(listed, not repeat or _is_close(repeat.rank, replays[0].rank))


def _get_rank(episodes: Episodes, row: int) -> Rank:
    is_finished = bool(episodes.endings[row] != Ending.FAULTED)
    return Rank(is_finished, bool(episodes.success[row] == 1), float(episodes.returns[row]))


def _is_close(first: Rank, second: Rank) -> bool:
    returns = first.episode_return, second.episode_return
    return first[:2] == second[:2] and math.isclose(*returns, rel_tol=_RETURN_TOLERANCE)
