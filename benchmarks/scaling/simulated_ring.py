"""A ring of real trainers and exchanges in one process, which update in round-robin order."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from ringspar.config.model import Config
from ringspar.core.initial_conditions import SeedStream
from ringspar.envs.contract import StepCost
from ringspar.exchange.ring import RingExchange
from ringspar.policy.checkpoint import Checkpoint
from ringspar.scenarios.registry import load_scenario, make_env
from ringspar_coordinator.state.curriculum import Curriculum
from ringspar_coordinator.state.normalization_fitter import NormalizationFitter
from ringspar_worker.trainer import Trainer
from ringspar_worker.transition_forwarder import TransitionForwarder

_REPORT_EVERY = 100  # updates
_WAIT_SECONDS, _UPDATES_PER_WAIT, _WAITS_PER_REPORT = 0.05, 32, 4


@dataclass
class _InMemoryTransport:
    """Like RingSockets, it keeps only the newest message."""

    inbox: deque[bytes]
    outbox: deque[bytes]
    has_downstream: bool

    def send(self, data: bytes) -> bool:
        self.outbox.append(data)
        return True

    def receive(self) -> memoryview | None:
        return memoryview(self.inbox.pop()) if self.inbox else None


class SimulatedRing:
    step_cost: StepCost | None = None  # if set, trainers treat their environments as pools

    def __init__(self, config: Config, size: int) -> None:
        self.config, self.space = config, load_scenario(config).spec.initial_conditions
        self._curriculum, self._fitter = (
            Curriculum(self.space, config),
            NormalizationFitter(config.agent),
        )
        self._sampled_counts = [0] * size
        self.rounds = 0
        self.trainers: list[Trainer] = []
        self.exchanges: list[RingExchange] = []
        queues: list[deque[bytes]] = [deque(maxlen=1) for _ in range(size)]
        for slot in range(size):
            env, agent = make_env(config, load_scenario(config).env_count), config.agent
            checkpoint = Checkpoint.create_untrained(
                agent.build_network_spec(env.spaces), config.seed
            )
            if self.step_cost:
                env.is_asynchronous, env.step_cost = True, self.step_cost
            trainer = Trainer(env, checkpoint, config, slot)
            trainer.set_ring_size(size)
            # Messages go to the preceding trainer, so each is one update old.
            transport = _InMemoryTransport(queues[slot], queues[slot - 1], has_downstream=size > 1)
            self.trainers.append(trainer)
            self.exchanges.append(
                RingExchange(trainer.learner, config.ring, transport, "simulated")
            )

    def run_round(self) -> None:
        if self.rounds % _REPORT_EVERY == 0:
            self._report_results()
        self.rounds += 1
        for slot, (trainer, exchange) in enumerate(zip(self.trainers, self.exchanges, strict=True)):
            exchange.receive_message()
            while trainer.replay_ratio.should_collect:
                self._collect(slot)
            trainer.update(exchange.mix_gradients)
            exchange.send_if_due()

    def compute_drift(self, hops: int) -> float:
        """The mean distance between replicas that far apart, as a fraction of the weights' norm."""
        weights = np.stack([trainer.learner.weights.numpy() for trainer in self.trainers])
        distances = np.linalg.norm(weights - np.roll(weights, hops, axis=0), axis=1)
        return float(distances.mean() / np.linalg.norm(weights[0]))

    def _collect(self, slot: int) -> None:
        trainer = self.trainers[slot]
        runner = trainer.collector.runner
        if runner.queued_count < runner.env.size:
            count, first = 2 * runner.env.size, self._sampled_counts[slot]
            self._sampled_counts[slot] += count
            stream = {"seed": self.config.seed, "slot": slot, "first_index": first}
            shares = self._curriculum.compute_probabilities()
            runner.enqueue_conditions(
                self.space.sample(
                    count, stream=SeedStream.TRAINING, region_probabilities=shares, **stream
                )
            )
        trainer.collect()

    def _report_results(self) -> None:
        for slot, trainer in enumerate(self.trainers):
            while not trainer.is_warm:
                self._collect(slot)
        self._fit_normalization()

    def _fit_normalization(self) -> None:
        for trainer in self.trainers:
            self._curriculum.record_episodes(trainer.collector.runner.take_episodes())
            if statistics := trainer.take_statistics():
                self._fitter.record_statistics(statistics)
        normalization = self._fitter.state
        for trainer in self.trainers:
            if normalization and normalization.version != trainer.learner.normalization.version:
                trainer.learner.set_normalization(normalization)


class WaitingRing(SimulatedRing):
    """Each round is one wait of every simulator, during which the trainers update."""

    step_cost = StepCost(_WAIT_SECONDS, 0, 2, is_cpu_bound=False)

    def __init__(self, config: Config, size: int) -> None:
        super().__init__(config, size)
        self._forwarders = list(
            map(TransitionForwarder, self.trainers, self.exchanges, strict=True)
        )

    def run_round(self) -> None:
        self.rounds += 1
        for slot, trainer in enumerate(self.trainers):
            if not trainer.is_warm or (trainer.is_ready and trainer.replay_ratio.should_collect):
                self._collect(slot)
        if self.rounds % _WAITS_PER_REPORT == 0:
            self._fit_normalization()
        for index in range(_UPDATES_PER_WAIT):
            now = _WAIT_SECONDS * (self.rounds + index / _UPDATES_PER_WAIT)
            members = zip(self.trainers, self.exchanges, self._forwarders, strict=True)
            for trainer, exchange, forwarder in members:
                exchange.receive_message()
                forwarder.exchange_transitions(now)
                if trainer.is_ready and trainer.replay_ratio.should_update:
                    trainer.update(exchange.mix_gradients)
                    exchange.send_if_due()
