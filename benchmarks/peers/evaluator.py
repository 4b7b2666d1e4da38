"""Evaluates a peer's actor during training, and confirms the target with the coordinator's test."""

import multiprocessing
import os
import struct
import time
from collections.abc import Callable
from contextlib import closing, suppress
from multiprocessing.connection import Connection
from typing import Protocol

import safetensors.numpy

from benchmarks.peers.actor import Actor
from ringspar.config.model import Config
from ringspar.core.episodes import NO_EPISODES, Episodes, compute_score, concatenate_episodes
from ringspar.core.initial_conditions import SeedStream
from ringspar.evaluation.job import EvaluationJob
from ringspar.scenarios.env_provider import EnvProvider
from ringspar.scenarios.registry import load_scenario, make_env
from ringspar_coordinator.state import sequential_test
from ringspar_coordinator.state.sequential_test import Outcome
from ringspar_worker.episode_cost import EpisodeCost
from ringspar_worker.evaluation_schedule import EvaluationSchedule

_REQUEST_HEADER = struct.Struct("2q")  # the episode count and the seed stream
_METRIC_PREFIX = "metrics."

ActorExporter = Callable[[], Actor]


class Evaluator:
    """Never repeats an initial condition, nor uses one of another slot's."""

    def __init__(self, config: Config, slot: int = 0, pool_size: int = 0) -> None:
        """With a `pool_size`, episodes run as in a worker: in subprocesses, if they are slow."""
        self._config = config
        self._slot = slot
        if pool_size:
            with closing(EnvProvider(load_scenario(config))) as provider:
                self._env = provider.make_env(pool_size)
        else:
            self._env = make_env(config, config.evaluation.episodes)
        self._spec = load_scenario(config).spec
        self._test = sequential_test.SequentialTest()
        self._cost = EpisodeCost(self._env.step_cost)
        self._offsets = dict.fromkeys(SeedStream, 0)

    def evaluate_held_out(self, actor: Actor) -> Episodes:
        return self.run_episodes(actor, self._config.evaluation.episodes, SeedStream.HELD_OUT)

    def confirm_target(
        self, actor: Actor, held_out: Episodes, process: EvaluatorProcess | None = None
    ) -> bool:
        """`process`, if given, runs half of the confirmation episodes."""
        target, definitions = self._config.target, self._spec.metrics
        self._test.record_ranges(held_out)
        self._cost.record_job(held_out.lengths, seconds=0)  # only the lengths matter here
        if not sequential_test.meets_target(
            target, compute_score(held_out, definitions), definitions
        ):
            return False
        episodes, outcome = NO_EPISODES, Outcome.UNDECIDED
        while outcome == Outcome.UNDECIDED:
            count = sequential_test.compute_batch_size(target, episodes.size, definitions)
            if not episodes.size:  # as the coordinator does
                parallel_count = self._cost.parallel_episodes * (2 if process else 1)
                count = max(count, min(parallel_count, sequential_test.MAX_FIRST_BATCH_SIZE))
            if process:
                process.submit_job(actor, count // 2, SeedStream.CONFIRMATION)
                count -= count // 2
            local = self.run_episodes(actor, count, SeedStream.CONFIRMATION)
            remote = process.receive_episodes() if process else NO_EPISODES
            episodes = concatenate_episodes([episodes, local, remote])
            outcome = self._test.decide_outcome(target, episodes, definitions)
        return outcome == Outcome.PASSED

    def run_episodes(self, actor: Actor, count: int, stream: SeedStream) -> Episodes:
        offset = self._offsets[stream]
        self._offsets[stream] += count
        conditions = self._spec.initial_conditions.sample(
            count, seed=self._config.seed, stream=stream, slot=self._slot, first_index=offset
        )
        return EvaluationJob(actor, self._env, conditions).run()


class EvaluatorProcess:
    """An Evaluator in a child process."""

    def __init__(self, config: Config, niceness: int, pool_size: int = 0) -> None:
        self._pipe, child_pipe = multiprocessing.Pipe()
        arguments = child_pipe, self._pipe, config, niceness, pool_size
        multiprocessing.get_context("fork").Process(target=_serve_jobs, args=arguments).start()
        child_pipe.close()

    @property
    def has_result(self) -> bool:
        return self._pipe.poll()

    def submit_job(self, actor: Actor, count: int, stream: SeedStream) -> None:
        self._pipe.send_bytes(_REQUEST_HEADER.pack(count, stream) + actor.to_bytes())

    def receive_episodes(self) -> Episodes:
        return decode_episodes(self._pipe.recv_bytes())


def encode_episodes(episodes: Episodes) -> bytes:
    columns = episodes._asdict()
    metrics = {_METRIC_PREFIX + name: column for name, column in columns.pop("metrics").items()}
    return safetensors.numpy.save(columns | metrics)


def decode_episodes(data: bytes) -> Episodes:
    columns = safetensors.numpy.load(data)
    keys = [key for key in columns if key.startswith(_METRIC_PREFIX)]
    metrics = {key.removeprefix(_METRIC_PREFIX): columns.pop(key) for key in keys}
    return Episodes(**columns, metrics=metrics)


def _serve_jobs(
    pipe: Connection, parent_pipe: Connection, config: Config, niceness: int, pool_size: int
) -> None:
    parent_pipe.close()  # so that this process ends with its parent
    os.nice(niceness)
    evaluator = Evaluator(config, slot=1, pool_size=pool_size)
    with suppress(EOFError, ConnectionError):
        while request := pipe.recv_bytes():
            count, stream = _REQUEST_HEADER.unpack_from(request)
            actor = Actor.from_bytes(request[_REQUEST_HEADER.size :])
            episodes = evaluator.run_episodes(actor, count, SeedStream(stream))
            pipe.send_bytes(encode_episodes(episodes))


class StoppingRule(Protocol):
    def poll_result(self, export_actor: ActorExporter) -> Actor | None:
        """Called between updates. Returns an actor once one has confirmed the target."""


class InlineStoppingRule:
    """Pauses training to evaluate, on a worker's schedule."""

    def __init__(
        self,
        config: Config,
        slot: int,
        clock: Callable[[], float] = time.monotonic,
        pool_size: int = 0,
    ) -> None:
        self._evaluator = Evaluator(config, slot, pool_size)
        self._schedule = EvaluationSchedule(config.evaluation.time_share, slot=0)
        start_time = clock()
        self._clock = lambda: clock() - start_time

    def poll_result(self, export_actor: ActorExporter) -> Actor | None:
        start_time = self._clock()
        if start_time < self._schedule.next_time:
            return None
        actor = export_actor()
        held_out = self._evaluator.evaluate_held_out(actor)
        end_time = self._clock()
        if self._evaluator.confirm_target(actor, held_out):
            return actor
        self._schedule.record_evaluation(end_time - start_time, end_time)
        self._schedule.record_confirmation(self._clock() - end_time)
        return None


class ParallelStoppingRule:
    """The second core evaluates snapshots continuously. Both cores run a confirmation."""

    def __init__(self, config: Config, niceness: int = 0, pool_size: int = 0) -> None:
        self._process = EvaluatorProcess(config, niceness, pool_size)
        self._evaluator = Evaluator(config, pool_size=pool_size)
        self._episode_count = config.evaluation.episodes
        self._pending_actor: Actor | None = None
        self._schedule = EvaluationSchedule(config.evaluation.time_share, slot=0)

    def poll_result(self, export_actor: ActorExporter) -> Actor | None:
        now = time.monotonic()
        if self._pending_actor and self._process.has_result and now >= self._schedule.next_time:
            actor, self._pending_actor = self._pending_actor, None
            if self._evaluator.confirm_target(
                actor, self._process.receive_episodes(), self._process
            ):
                return actor
            self._schedule.next_time = now
            self._schedule.record_confirmation(time.monotonic() - now)
        if not self._pending_actor:
            self._pending_actor = export_actor()
            self._process.submit_job(self._pending_actor, self._episode_count, SeedStream.HELD_OUT)
        return None
