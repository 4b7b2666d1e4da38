"""The part of an evaluation that one worker runs."""

from dataclasses import dataclass

from ringspar.core.initial_conditions import InitialConditions, InitialConditionSpace, SeedStream


@dataclass(frozen=True)
class EvaluationShard:
    """See the message of the same name in worker.proto."""

    evaluation_id: int
    checkpoint_id: int
    stream: int
    first_index: int
    batch_size: int
    offset: int
    episode_count: int

    def sample_initial_conditions(
        self, space: InitialConditionSpace, seed: int
    ) -> InitialConditions:
        """A slice of the whole batch, so that the episodes do not depend on the sharding."""
        stream, first = SeedStream(self.stream), self.first_index
        batch = space.sample(self.batch_size, seed=seed, stream=stream, first_index=first)
        return batch[self.offset : self.offset + self.episode_count]
