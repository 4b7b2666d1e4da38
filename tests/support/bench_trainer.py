"""A trainer with the coordinator's normalization fitter and initial conditions, in one process."""

from ringspar.core.episodes import compute_score
from ringspar.core.initial_conditions import SeedStream
from ringspar.d4pg.weight_transfer import transfer_checkpoint
from ringspar.evaluation.job import EvaluationJob
from ringspar.scenarios.registry import load_scenario, make_env
from ringspar.scenarios.resolution import resolve_config
from ringspar.scenarios.sides import create_untrained_checkpoint, describe_sides
from ringspar_coordinator.state.normalization_fitter import NormalizationFitter
from ringspar_worker.trainer import Trainer


class BenchTrainer:
    def __init__(self, scenario, *, kwargs=None, device="cpu", source=None, **agent):
        agent = {"warmup_steps": 400, "steps_per_update": 4} | agent
        self.config = config = resolve_config(
            scenario, {"device": device, "agent": agent, "env": {"kwargs": kwargs or {}}}
        )
        env = make_env(config, load_scenario(config).env_count)
        checkpoint = create_untrained_checkpoint(config, describe_sides(env))
        if source:
            checkpoint, _ = transfer_checkpoint(source, checkpoint)
        self.trainer = Trainer(env, checkpoint, config, slot=0)
        self._space = load_scenario(config).spec.initial_conditions
        self._fitter = NormalizationFitter(config.agent)
        self.trainer.collector.runner.enqueue_conditions(
            self._space.sample(10**5, seed=0, stream=SeedStream.TRAINING)
        )

    def train(self, updates):
        trainer, fitter = self.trainer, self._fitter
        for _ in range(updates):
            while not trainer.is_ready or trainer.replay_ratio.should_collect:
                trainer.collect()
                if statistics := trainer.take_statistics():
                    fitter.record_statistics(statistics)
                    if fitter.state.version != trainer.learner.normalization.version:
                        trainer.learner.set_normalization(fitter.state)
            trainer.update()

    def compute_mean_return(self, episodes=16):
        conditions = self._space.sample(episodes, seed=0, stream=SeedStream.EVALUATION)
        policy = self.trainer.learner.get_checkpoint().policy()
        return compute_score(
            EvaluationJob(policy, make_env(self.config, episodes), conditions).run()
        ).mean_return
