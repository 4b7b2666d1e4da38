"""The coordinator's state machine on a simulated clock, with workers that call it directly."""

import itertools

import numpy as np

from ringspar import __version__
from ringspar.core.episodes import NO_EPISODES, Episodes
from ringspar.league.match import MatchAssignment
from ringspar.scenarios.registry import load_scenario
from ringspar.scenarios.resolution import resolve_config
from ringspar_coordinator.state.records import RunRecord, Worker
from ringspar_coordinator.state.requests import Caller, Heartbeat, Results, Upload
from ringspar_coordinator.state.run import Run
from ringspar_coordinator.state.run_request import RunRequest
from ringspar_coordinator.state.scheduler import Scheduler
from ringspar_coordinator.storage.locked_state import LockedState

_serials = itertools.count(1)


def make_episodes(returns=None, *, success=np.nan, regions=0, endings=0, **metrics):
    """A batch of episodes. A scalar argument is broadcast to a column."""
    returns = np.zeros(np.shape(success)) if returns is None else np.asarray(returns, float)

    def make_column(values, dtype=float):
        return np.broadcast_to(values, returns.shape).astype(dtype)

    return Episodes(
        regions=make_column(regions, np.int64),
        returns=returns,
        lengths=make_column(10, np.int64),
        success=make_column(success),
        endings=make_column(endings, np.int64),
        metrics={name: make_column(values) for name, values in metrics.items()},
    )


def make_game_episodes(count, *, losses=0, exposure=0.5):
    return make_episodes(success=np.arange(count) >= losses, exposure_ratio=exposure)


def _play_zero_returns(shard):
    return make_episodes(np.zeros(shard.episode_count))


class SimulatedCluster:
    def __init__(self, sides=None):
        """`sides` replaces those of the ScenarioSpec that workers report."""
        self.now, self.sides = 1000.0, sides
        self._create_scheduler()

    def _create_scheduler(self):
        self.scheduler = Scheduler(lambda: self.now, lambda: f"attempt-{next(_serials)}")
        self.state = LockedState(self.scheduler)

    def create_run(self, run_id="run", scenario="Pendulum-v1", *, elapsed_seconds=0, **settings):
        config = resolve_config(scenario, settings)
        request = RunRequest(run_id, config, elapsed_seconds=elapsed_seconds)
        with self.state.lock() as scheduler:
            if record := scheduler.prepare_run(request):
                scheduler.enqueue_run(record)
        return self.get_record(run_id)

    def get_record(self, run_id="run"):
        return self.scheduler.sync_record(self.scheduler.runs[run_id])

    def stop_run(self, run_id="run"):
        with self.state.lock() as scheduler:
            scheduler.stop_run(scheduler.runs[run_id])

    def dump_records(self):
        return [self.get_record(run_id).model_dump_json() for run_id in self.scheduler.runs]

    def restart(self, documents=None):
        """Crash, and recover from `documents`: by default, the current records."""
        records = list(map(RunRecord.model_validate_json, documents or self.dump_records()))
        self._create_scheduler()
        self.scheduler.recover_runs(
            [Run(record) for record in records if not record.state.has_ended]
        )

    def advance_time(self, seconds, *live_workers):
        """Only `live_workers` send heartbeats meanwhile."""
        for _ in range(round(seconds * 10)):
            self.now += 0.1
            for worker in live_workers:
                worker.send_heartbeat()
            with self.state.lock() as scheduler:
                scheduler.tick()

    def add_workers(self, count, **options):
        return [SimulatedWorker(self, **options).join_attempt() for _ in range(count)]


class SimulatedWorker:
    def __init__(
        self, cluster, name=None, *, has_rendezvous=False, source_digest="", version=__version__
    ):
        serial = next(_serials)
        self.cluster = cluster
        self.identity = Worker(
            f"p{serial}", name or f"w{serial}", serial, "", "host:1", "key", version
        )
        self.source_digest, self.episode_seconds = source_digest, 0
        self.attempt_id, self.slot = "", None
        self.updates = 1
        self.sequence = self.env_steps = self.snapshot_id = 0
        self.rendezvous_address = f"host:{serial}" if has_rendezvous else ""

    @property
    def caller(self):
        return Caller(self.identity.process_id, self.attempt_id, self.source_digest)

    def join(self, crash_cause=""):
        with self.cluster.state.lock() as scheduler:
            return scheduler.add_worker(self.identity, self.caller, self.slot, crash_cause)

    def join_attempt(self, **heartbeat_options):
        self.attempt_id = ""
        assignment = self.join()
        self.attempt_id, self.slot = assignment.attempt_id, assignment.slot
        self.sequence = self.env_steps = 0
        self.send_heartbeat(**heartbeat_options)
        return self

    def leave(self):
        with self.cluster.state.lock() as scheduler:
            scheduler.remove_worker(self.identity.process_id)

    def send_heartbeat(self, results=None, *, broken_generation=0, with_spec=True):
        with self.cluster.state.lock() as scheduler:
            attempts = scheduler.attempts.values()
            attempt = next((a for a in attempts if a.attempt_id == self.attempt_id), None)
            should_send_spec = with_spec and attempt and not attempt.stored.spec
            spec = load_scenario(attempt.record.config).spec if should_send_spec else None
            if spec and self.cluster.sides:
                spec = spec.model_copy(update={"sides": self.cluster.sides})
            heartbeat = Heartbeat(
                self.caller, self.updates, 0, self.rendezvous_address, broken_generation, spec=spec
            )
            return scheduler.record_heartbeat(heartbeat, results)

    def report_results(self, steps=0, **fields):
        self.sequence += 1
        self.env_steps += steps
        fields.setdefault("episode_seconds", self.episode_seconds)
        return self.send_heartbeat(Results(self.sequence, self.env_steps, self.updates, **fields))

    def fetch_initial_conditions(self, count):
        with self.cluster.state.lock() as scheduler:
            attempt, member = scheduler.get_membership(self.caller)
            return attempt.progress.sample_initial_conditions(member.slot, count)

    def report_evaluation(self, held_out):
        """Report a new snapshot's held-out episodes, and return whether to upload it."""
        self.snapshot_id += 1
        evaluation = self.snapshot_id, self.updates, held_out
        with self.cluster.state.lock() as scheduler:
            attempt, member = scheduler.get_membership(self.caller)
            return attempt.record_evaluation(member, *evaluation, self.cluster.now)

    def exchange_shard(self, shard=None, results=NO_EPISODES):
        with self.cluster.state.lock() as scheduler:
            attempt, member = scheduler.get_membership(self.caller)
            return attempt.exchange_shard(member, shard, results, self.cluster.now)

    def play_shards(self, play):
        """Complete every open shard with the episodes of `play(shard)`, and return the shards."""
        shards, shard = [], self.exchange_shard()
        while shard:
            shards.append(shard)
            shard = self.exchange_shard(shard, play(shard))
        return shards

    def finish_attempt(self, play=_play_zero_returns, digest="digest"):
        """Upload the last checkpoint, play shards and report the digest. Return the shards."""
        if request_id := self.send_heartbeat().checkpoint_request:
            self.put_checkpoint(request_id=request_id)
        shards = self.play_shards(play)
        self.report_results(final_digest=digest)
        return shards

    def report_fault(self, message):
        with self.cluster.state.lock() as scheduler:
            scheduler.record_fault(self.caller, message, is_fatal=True)

    def play_league(self, completed=None, results=NO_EPISODES):
        completed = completed or MatchAssignment()
        with self.cluster.state.lock() as scheduler:
            return scheduler.advance_league(self.caller, self.updates, completed, results)

    def put_checkpoint(self, *, request_id=0, league_round=0, sha256=None):
        """Store the live replica if `request_id` is given, and otherwise the newest snapshot."""
        sha256 = sha256 or f"file-{next(_serials)}"
        snapshot_id = 0 if request_id else self.snapshot_id
        upload = Upload(self.caller, 1, sha256, snapshot_id, request_id, league_round)
        with self.cluster.state.lock() as scheduler:
            attempt, _ = scheduler.get_membership(self.caller)
            checkpoint_id = attempt.record.checkpoints.allocate_id(sha256)
            return attempt.record_checkpoint(checkpoint_id, upload, self.updates, self.cluster.now)

    def put_exploiter(self, round_number):
        upload = Upload(self.caller, 1, f"file-{next(_serials)}", exploiter_round=round_number)
        with self.cluster.state.lock() as scheduler:
            attempt, _ = scheduler.get_membership(self.caller)
            policy_id = attempt.record.checkpoints.allocate_id(upload.sha256)
            return attempt.record_exploiter(policy_id, upload, self.cluster.now)
