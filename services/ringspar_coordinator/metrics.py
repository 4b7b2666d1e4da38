"""Reads the coordinator's state at each scrape, so that no series outlives its run or worker."""

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ringspar.config.league import OPPONENT_COUNT_METRIC
from ringspar.core.episodes import Score
from ringspar.league.table import LeagueTable
from ringspar.status import TOP_LEVEL_METRIC
from ringspar_coordinator.state.records import State
from ringspar_coordinator.state.run import Run
from ringspar_coordinator.state.scheduler import Scheduler
from ringspar_coordinator.storage.run_repository import RunRepository
from ringspar_coordinator.storage.store_writer import StoreWriter

# A name, labels, and a value that is None where the series does not apply.
type Sample = tuple[str, dict[str, str], float | None]

_HELP = {
    "success_rate": "Held-out success rate in the newest evaluation",
    "mean_return": "Mean held-out return in the newest evaluation",
    "metric": "A named metric in the newest evaluation",
    TOP_LEVEL_METRIC: f"Equals ringspar_metric for the name {TOP_LEVEL_METRIC}",
    "best_success_rate": "Success rate of the best snapshot",
    "best_mean_return": "Mean return of the best snapshot",
    "best_metric": "A named metric of the best snapshot",
    "replica_success_rate": "Held-out success rate in a replica's newest evaluation",
    "replica_mean_return": "Mean held-out return in a replica's newest evaluation",
    "replica_metric": "A named metric in a replica's newest evaluation",
    "target_success_rate": "The run's target success rate",
    "target_mean_return": "The run's target mean return",
    "target_metric": "The run's target for a named metric",
    f"target_{TOP_LEVEL_METRIC}": f"Equals ringspar_target_metric for the name {TOP_LEVEL_METRIC}",
    "converged": "1 once a snapshot has confirmed the target",
    "run_active": "1 while the run is being trained",
    "run_env_steps_total": "Environment steps over all workers, across resumes",
    "run_episodes_total": "Training episodes over all workers, across resumes",
    "run_updates": "The highest update counter of any replica",
    "ring_size": "Workers in the ring",
    "checkpoint_age_seconds": "Time since the newest checkpoint, or else since training started",
    "checkpoints_total": "Checkpoints stored",
    "epoch": "Version of the normalization state: observation scaling and value support",
    "curriculum_share": "Probability of sampling initial conditions from the region",
    "curriculum_win_rate": "Recent win rate of training episodes in the region",
    "league_rounds_total": "League rounds started",
    "league_opponents": "Opponents in the league's pool",
    OPPONENT_COUNT_METRIC: "Equals ringspar_league_opponents",
    "league_agents": "Past agents in the league's pool",
    "league_win_rate": "Win rate against the opponent in the newest round",
    "league_share": "Probability of sampling the opponent from the pool",
    "league_exploiters": "Trained exploiters in the league's pool",
    "league_kind_share": "Fraction of the training episodes against this kind of opponent",
    "league_rating": "The return that the player adds on the side, relative to the average member",
    "league_rating_low": "Lower bound of the rating's 95% interval",
    "league_rating_high": "Upper bound of the rating's 95% interval",
    "league_exploiter_gain": "What the side's newest exploiter gains over self-play",
    "league_random_return": "The newest snapshot's mean return against random play",
    "workers": "Live workers in the pool",
    "workers_lost_total": "Workers dropped after a heartbeat timeout",
    "runs": "Known runs",
    "store_up": "1 unless the last store operation failed",
    "store_errors_total": "Failed store operations",
}


class CoordinatorMetrics(Collector):
    def __init__(self, repository: RunRepository, writer: StoreWriter) -> None:
        self._repository, self._writer = repository, writer

    def collect(self) -> list[Metric]:
        with self._repository.state.lock() as scheduler:
            samples = list(self._collect_samples(scheduler))
        families: dict[str, CounterMetricFamily | GaugeMetricFamily] = {}
        for name, labels, value in samples:
            if value is None:
                continue
            if name not in families:
                family_type = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
                families[name] = family_type(f"ringspar_{name}", _HELP[name], labels=list(labels))
            families[name].add_metric(list(labels.values()), float(value))
        return list(families.values())

    def _collect_samples(self, scheduler: Scheduler) -> Iterator[Sample]:
        yield "workers", {}, scheduler.count_connected_workers()
        yield "workers_lost_total", {}, scheduler.pool.lost_count
        yield "store_up", {}, self._writer.is_store_up
        yield "store_errors_total", {}, self._writer.error_count
        run_counts = self._repository.count_runs_by_state()
        for state in State:
            yield "runs", {"state": state.value}, run_counts[state]
        for run in scheduler.recently_ended_runs:
            if run.record.state.has_ended:
                yield from _collect_run(scheduler, run)
        for attempt in scheduler.attempts.values():
            yield from _collect_run(scheduler, attempt.run)
            for process_id, snapshot in attempt.snapshots.items():
                worker_id = attempt.ring.members[process_id].worker.worker_id
                labels = {"run": attempt.record.run_id, "worker": worker_id}
                yield from _collect_score("replica_", labels, snapshot.score)


def _collect_run(scheduler: Scheduler, run: Run) -> Iterator[Sample]:
    record, members = scheduler.sync_record(run), scheduler.list_connected_members(run)
    labels, index, target = {"run": record.run_id}, record.checkpoints, record.config.target
    if record.latest_score:
        yield from _collect_score("", labels, record.latest_score)
        yield TOP_LEVEL_METRIC, labels, record.latest_score.metrics.get(TOP_LEVEL_METRIC)
    if (best := index.best_evaluation) and not best.is_stale:
        yield from _collect_score("best_", labels, best.score)
    yield "target_success_rate", labels, target.success_rate
    yield "target_mean_return", labels, target.mean_return
    yield f"target_{TOP_LEVEL_METRIC}", labels, target.metric_thresholds.get(TOP_LEVEL_METRIC)
    for name, threshold in target.metric_thresholds.items():
        yield "target_metric", labels | {"name": name}, threshold
    yield "converged", labels, record.has_converged
    yield "run_active", labels, record.state in (State.RUNNING, State.FINISHING)
    yield "run_env_steps_total", labels, record.env_steps
    yield "run_episodes_total", labels, record.episodes
    yield "run_updates", labels, record.updates
    yield "ring_size", labels, sum(member.is_training for member in members)
    ages = (scheduler.clock() - entry.create_time for entry in index.entries)
    yield "checkpoint_age_seconds", labels, min(ages, default=record.train_seconds)
    yield "checkpoints_total", labels, index.count
    fitted = record.normalization
    yield "epoch", labels, fitted.number + record.normalization_version_offset if fitted else 0
    for region in record.curriculum:
        yield "curriculum_share", labels | {"region": region.name}, region.share
        yield "curriculum_win_rate", labels | {"region": region.name}, region.win_rate
    if record.league:
        yield from _collect_league(labels, record.league)


def _collect_league(labels: dict[str, str], table: LeagueTable) -> Iterator[Sample]:
    yield "league_rounds_total", labels, table.rounds
    yield "league_opponents", labels, len(table.opponents)
    yield OPPONENT_COUNT_METRIC, labels, len(table.opponents)
    yield "league_agents", labels, len(table.agents)
    probabilities = table.compute_sampling_probabilities()
    rows = zip(table.opponents, probabilities, table.win_rates(), strict=True)
    for opponent, probability, win_rate in rows:
        yield "league_share", labels | {"opponent": opponent.name}, probability
        yield "league_win_rate", labels | {"opponent": opponent.name}, win_rate
    yield "league_exploiters", labels, len(table.exploiters)
    for side, gain in table.get_exploiter_gains().items():
        yield "league_exploiter_gain", labels | {"side": side}, gain.mean
    for side, mean_return in table.get_returns_against_random().items():
        yield "league_random_return", labels | {"side": side}, mean_return
    members = {member.member_id: member for member in table.list_members()}
    shares = {"self_play": table.self_play_share, "parameters": table.random_parameters_share}
    shares |= dict.fromkeys(("snapshot", "exploiter", "fixed"), 0)
    for share in table.shares:
        shares[members[share.member_id].kind] += share.value
    for kind, value in shares.items():
        yield "league_kind_share", labels | {"kind": kind}, value
    # Ratings are in the order of the ids, so the newest of a kind replaces the older ones.
    players = {"snapshot": "agent", "exploiter": "exploiter"}
    ratings = {
        (rating.side, players.get(member.kind, member.name)): rating
        for rating in table.ratings
        if (member := members[rating.member_id]).kind != "parameters"
    }
    for (side, player), rating in ratings.items():
        for suffix, value in (("", rating.value), ("_low", rating.low), ("_high", rating.high)):
            yield f"league_rating{suffix}", labels | {"side": side, "player": player}, value


def _collect_score(prefix: str, labels: dict[str, str], score: Score) -> Iterator[Sample]:
    yield f"{prefix}success_rate", labels, score.success_rate
    yield f"{prefix}mean_return", labels, score.mean_return
    for name, value in score.metrics.items():
        yield f"{prefix}metric", labels | {"name": name}, value
