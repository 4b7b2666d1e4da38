"""Sizes a league's rounds, so that they cost a fixed fraction of the training."""

from ringspar_coordinator.state.records import RunRecord

MAX_CELL_EPISODES = 2000
_MAX_ROUND_EPISODES = 20_000  # they are reported in one message
_COST_FRACTION = 0.1
_MAX_WORKER_COUNT = 4  # one worker plays a round, so it cannot match the work of a large ring


class RoundBudget:
    def __init__(self, record: RunRecord) -> None:
        self._record, self.initial_updates = record, record.updates
        self._last_seconds, self._last_episodes = record.train_seconds, record.episodes

    def take_cell_episodes(self, process_id: str, cell_count: int) -> int:
        """Spend the budget of the training since the last round; or return 0 if it is too small."""
        record, min_count = self._record, self._record.config.league.episodes
        assert record.attempt
        members = record.attempt.members
        if record.is_deterministic or not (seconds := members[process_id].episode_seconds):
            work = (record.episodes - self._last_episodes) / len(members)
        else:  # this also counts the time of the updates, which dominates in a cheap game
            worker_count = min(len(members), _MAX_WORKER_COUNT)
            work = (record.train_seconds - self._last_seconds) * worker_count / seconds
        count = min(_COST_FRACTION * work / cell_count, MAX_CELL_EPISODES)
        if count < min_count:
            return 0
        self._last_seconds, self._last_episodes = record.train_seconds, record.episodes
        return int(max(min(count, _MAX_ROUND_EPISODES / cell_count), min_count))
