"""Runs the league's rounds with a frozen snapshot, one step at a time."""

from collections.abc import Callable, Generator, Iterator

from ringspar.core.episodes import NO_EPISODES, Episodes
from ringspar.core.initial_conditions import DEFAULT_OPPONENT, SeedStream
from ringspar.core.metrics import get_return_metric
from ringspar.envs.contract import BatchedEnv
from ringspar.evaluation.job import EvaluationJob
from ringspar.league.match import Match, MatchAssignment
from ringspar.policy.checkpoint import Checkpoint
from ringspar.scenarios.registry import load_scenario
from ringspar_worker.coordinator_client.client import CoordinatorClient, wait_for
from ringspar_worker.exploiter import train_exploiter
from ringspar_worker.opponent_pool import OpponentPool
from ringspar_worker.trainer import Trainer


class MatchRunner:
    """Whether a round is requested depends on updates alone, so allreduce stays repeatable."""

    def __init__(
        self,
        trainer: Trainer,
        pool: OpponentPool,
        client: CoordinatorClient,
        open_env: Callable[[int], BatchedEnv],
    ) -> None:
        """`open_env` takes a maximum size. It may return the one that `trainer` collects from."""
        self._trainer, self._config, self._client = trainer, trainer.config, client
        self._pool, self._open_env, settings = pool, open_env, trainer.config.league
        self._scenario = load_scenario(self._config)
        self._has_rounds = settings.has_rounds(
            sum(len(side.indices) for side in trainer.sides),
            has_search=settings.enabled and bool(self._scenario.spec.opponents),
        )
        self._period = trainer.learner.updates // settings.every_updates
        self._round: Iterator[bool] = iter(())
        self.is_using_training_env = False  # and no other task may step it

    def advance(self) -> bool:
        """Returns whether it stepped; otherwise it is idle, or waiting for the coordinator."""
        if not self._has_rounds:
            return False
        if (has_stepped := next(self._round, None)) is not None:
            return has_stepped
        period = self._trainer.learner.updates // self._config.league.every_updates
        if period <= self._period:
            return False
        self._period, self._round = period, self._run_round()
        return self.advance()

    def _run_round(self) -> Iterator[bool]:
        client, snapshot = self._client, self._trainer.get_checkpoint()
        assignment = yield from wait_for(
            client.play_league(snapshot.updates, MatchAssignment(), NO_EPISODES)
        )
        while assignment and assignment.has_work:  # a call that failed ends the round
            episodes = NO_EPISODES
            if assignment.match:
                yield from self._pool.load_members(assignment.members)
                if any(m.member_id not in self._pool.opponents for m in assignment.members):
                    return
                episodes = yield from self._play_match(snapshot, assignment.match)
            else:
                yield from self._add_exploiter(snapshot, assignment)
            assignment = yield from wait_for(
                client.play_league(snapshot.updates, assignment, episodes)
            )
        if assignment and assignment.should_store:
            client.put_checkpoint(snapshot, league_round=assignment.round)

    def _add_exploiter(self, snapshot: Checkpoint, assignment: MatchAssignment) -> Iterator[bool]:
        policy = yield from train_exploiter(
            self._trainer,
            snapshot,
            assignment.exploiter_side,
            assignment.exploiter_updates,
            self._acquire_env(self._trainer.collector.env.size),
            self._scenario.spec.initial_conditions,
        )
        self.is_using_training_env = False
        yield from wait_for(self._client.put_checkpoint(policy, exploiter_round=assignment.round))

    def _play_match(self, snapshot: Checkpoint, match: Match) -> Generator[bool, None, Episodes]:
        scenario, settings = self._scenario, self._config.league
        conditions = match.sample_initial_conditions(
            scenario.spec.initial_conditions, seed=self._config.seed, stream=SeedStream.TRAINING
        )
        # One size for every match, so that the environment is constructed once.
        cell_count = max(settings.candidates, 2 * (settings.max_opponents + 2))
        env = self._acquire_env(cell_count * settings.episodes)
        opponents = {**self._pool.opponents, DEFAULT_OPPONENT: snapshot.get_policies()}
        job = EvaluationJob(snapshot.policy(), env, conditions, opponents)
        while not job.is_done:
            job.step()
            yield True
        self.is_using_training_env = False
        episodes, names = job.run(), [get_return_metric(side.name) for side in env.other_sides]
        return episodes._replace(metrics={name: episodes.get_metric(name) for name in names})

    def _acquire_env(self, size: int) -> BatchedEnv:
        env, collector = self._open_env(size), self._trainer.collector
        self.is_using_training_env = env is collector.env
        if self.is_using_training_env:
            collector.interrupt_episodes()
        return env
