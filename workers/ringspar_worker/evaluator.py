"""Scores this replica's snapshots and runs the coordinator's shards, one step at a time."""

import math
import time
from collections.abc import Callable, Generator, Iterator

import numpy as np

from ringspar.core.episodes import NO_EPISODES, Episodes
from ringspar.core.initial_conditions import DEFAULT_OPPONENT, InitialConditions, SeedStream
from ringspar.envs.contract import BatchedEnv
from ringspar.evaluation.job import EvaluationJob
from ringspar.evaluation.shard import EvaluationShard
from ringspar.league.score_opponents import assign_score_opponents
from ringspar.scenarios.registry import load_scenario
from ringspar_worker.coordinator_client.client import (
    CoordinatorClient,
    SidePolicies,
    extract_policies,
    wait_for,
)
from ringspar_worker.episode_cost import EpisodeCost
from ringspar_worker.evaluation_schedule import EvaluationSchedule
from ringspar_worker.trainer import Trainer

_MIN_UPDATES_BETWEEN = 100
_MIN_EPISODES = 2  # for a standard error
_BURST_SECONDS = 1.0


class Evaluator:
    def __init__(
        self, env: BatchedEnv, trainer: Trainer, client: CoordinatorClient, burst_steps: int | None
    ) -> None:
        """`env` may be the one that `trainer` collects from.

        Held-out episodes run without a pause for at least _BURST_SECONDS or, if it is given, for
        `burst_steps`. The clock then counts steps, so that the schedule is repeatable.
        """
        self.step_count = 0
        self.episode_cost = EpisodeCost(env.step_cost)
        self._env, self._trainer, self._config, self._client = env, trainer, trainer.config, client
        self._spec = load_scenario(self._config).spec
        self._space = self._spec.initial_conditions
        self._burst_steps, self._start_time = burst_steps, time.monotonic()
        self._slot = trainer.slot
        self._schedule = EvaluationSchedule(self._config.evaluation.time_share, self._slot)
        self._task: Iterator[bool] | None = None
        self._is_running_held_out = self._are_shards_open = False
        self.is_blocking_collection = False  # while it needs the simulators or their cores
        self.awaited_env: BatchedEnv | None = None  # if the last call could not step for it
        self._snapshot_id = self._last_updates = 0
        # The policy that a run starts from is its first candidate.
        self._is_source_unscored = bool(trainer.inherited_updates) and not trainer.learner.updates
        self._policies: dict[int, SidePolicies] = {}  # by checkpoint id

    @property
    def is_due(self) -> bool:
        if self._is_source_unscored:
            return self._trainer.updates > 0 and not self._task
        if self._task or self._trainer.updates - self._last_updates < _MIN_UPDATES_BETWEEN:
            return False
        if not self._client.may_evaluate:
            return False
        if self._snapshot_id:
            return self._read_clock() >= self._schedule.next_time
        # The cost of an evaluation is not known yet, so the episode count approximates time.
        episode_count = self._config.evaluation.episodes
        return self._trainer.collector.episode_count >= 2 * self._schedule.phase * episode_count

    def start_evaluation(self) -> None:
        """Take a snapshot, and score it on held-out initial conditions."""
        self._last_updates, self._is_source_unscored = self._trainer.updates, False
        self._task = self._evaluate_snapshot()

    def request_shards(self) -> None:
        """Shards take priority over held-out episodes."""
        self._are_shards_open = True
        self.cancel_held_out()

    def cancel_held_out(self) -> None:
        if self._is_running_held_out:
            self._task = None
            self._is_running_held_out = self.is_blocking_collection = False

    def advance(self) -> bool:
        """Returns whether it stepped; otherwise it is idle, waiting, or yielding to training."""
        self.awaited_env = None
        if self._task is None and self._are_shards_open:
            self._task = self._run_shards()
        if self._task is not None and (has_stepped := next(self._task, None)) is not None:
            return has_stepped
        self._task = None
        return False

    def _read_clock(self) -> float:
        if self._burst_steps:
            return self._trainer.collector.step_count + self.step_count
        return time.monotonic() - self._start_time

    def _evaluate_snapshot(self) -> Iterator[bool]:
        config, trainer, snapshot = self._config, self._trainer, self._trainer.get_checkpoint()
        count, fraction = config.evaluation.episodes, config.evaluation.time_share
        # Each snapshot gets new initial conditions, since one hard set could keep all below target.
        first = self._snapshot_id * count
        self._snapshot_id += 1
        if trainer.replay_ratio.is_env_slow:  # in a larger ring, more workers evaluate
            count = min(max(2 * count // trainer.ring_size, _MIN_EPISODES), count)
        conditions = self._space.sample(
            count, seed=config.seed, stream=SeedStream.HELD_OUT, slot=self._slot, first_index=first
        )
        conditions = assign_score_opponents(conditions, first, config, self._spec)
        start, policies = self._read_clock(), extract_policies(snapshot)
        burst = max(self._burst_steps or _BURST_SECONDS, fraction * start)
        if self._env.is_asynchronous:  # training goes on meanwhile, so a pause only delays it
            burst = math.inf
        self._is_running_held_out = True
        episodes, cost = yield from self._run_job(
            policies, conditions, get_budget=lambda: burst + fraction * (self._read_clock() - start)
        )
        self._is_running_held_out = False
        # Training has already had its time for the cost beyond the burst.
        end_time = (
            min(start + cost, self._read_clock()) if math.isinf(burst) else self._read_clock()
        )
        self._schedule.record_evaluation(min(cost, burst), end_time, trainer.ring_size)
        report = self._client.report_evaluation(self._snapshot_id, snapshot.updates, episodes)
        if (yield from wait_for(report)):
            upload = self._client.put_checkpoint(snapshot, snapshot_id=self._snapshot_id)
            if checkpoint_id := (yield from wait_for(upload)):
                self._policies = {checkpoint_id: policies}
                yield from self._run_shards()  # of its confirmation, if that has begun

    def _run_shards(self) -> Iterator[bool]:
        finished_shard: EvaluationShard | None = None
        episodes = NO_EPISODES
        while True:
            self._are_shards_open = False
            shard = yield from wait_for(self._client.exchange_shard(finished_shard, episodes))
            if not shard:
                self._policies = {}
                return
            policies = self._policies.get(shard.checkpoint_id) or (
                yield from wait_for(self._client.get_policies(shard.checkpoint_id))
            )
            if not policies:
                return  # its lease will expire
            self._policies[shard.checkpoint_id] = policies
            conditions = shard.sample_initial_conditions(self._space, self._config.seed)
            first = shard.first_index + shard.offset
            conditions = assign_score_opponents(conditions, first, self._config, self._spec)
            episodes, cost = yield from self._run_job(policies, conditions, shard=shard)
            self._schedule.record_confirmation(cost)
            finished_shard = shard if episodes.size else None

    def _run_job(
        self,
        policies: SidePolicies,
        conditions: InitialConditions,
        *,
        get_budget: Callable[[], float] = lambda: math.inf,
        shard: EvaluationShard | None = None,
    ) -> Generator[bool, None, tuple[Episodes, float]]:
        """Returns the episodes, or none if `shard` became obsolete; and their cost on the clock."""
        collector = self._trainer.collector
        is_env_shared = self._env is collector.env
        if is_env_shared:  # a new job cancels the running episodes, even if it never steps
            collector.interrupt_episodes()
        opponents = {**collector.runner.opponents, DEFAULT_OPPONENT: policies.by_side}
        job = EvaluationJob(policies.main, self._env, conditions, opponents)
        start_time, start_clock = time.monotonic(), self._read_clock()
        step_cost, start_count = self._env.step_cost, collector.step_count
        # The run's end waits for a shard, so training pauses until half of its instances are idle.
        max_running_count = math.inf
        if shard and step_cost and step_cost.is_cpu_bound:
            max_running_count = step_cost.parallelism / 2
        cost = seconds = 0.0
        while not (job.is_done or (shard and self._client.is_obsolete(shard))):
            may_pause = not (is_env_shared and job.running_count)
            if may_pause and cost > get_budget():
                self.is_blocking_collection = False
                yield False
                continue
            self.is_blocking_collection = is_env_shared or job.running_count > max_running_count
            if is_env_shared:
                collector.interrupt_episodes()
            if not job.is_ready:
                self.awaited_env = self._env
                yield False
                continue
            step_clock, step_time = self._read_clock(), time.perf_counter()
            step = job.step()
            self.step_count += (count := int(np.count_nonzero((step.by_slot or step).acted)))
            collector.record_faults(step)
            cost += self._read_clock() - step_clock
            seconds += time.perf_counter() - step_time
            if step_cost and self._env.is_asynchronous:
                cost += count * min(step_cost.cpu_seconds, step_cost.interval_seconds)
                cost = self._read_clock() - start_clock if is_env_shared else cost
                seconds = time.monotonic() - start_time
            yield True
        self.is_blocking_collection = False
        if not job.is_done:
            return NO_EPISODES, cost
        episodes = job.run()
        step_count = max(int(episodes.lengths.sum()), 1)
        training_count = (collector.step_count - start_count) / collector.agent_count
        step_share = step_count / (step_count + training_count) if self._env.is_asynchronous else 1
        self.episode_cost.record_job(episodes.lengths, seconds, step_share)
        return episodes, cost
