"""An attempt's training state: totals, curriculum, league, seed counters and normalization."""

from dataclasses import replace

import numpy as np

from ringspar.core.episodes import Episodes, drop_missing
from ringspar.core.initial_conditions import NO_REGION, SCORED_REGION, InitialConditions, SeedStream
from ringspar.core.limits import MAX_INITIAL_CONDITIONS_PER_CALL, MAX_WORKERS
from ringspar.core.metrics import is_success_derived
from ringspar.core.normalization import NormalizationState
from ringspar.league.score_opponents import describe_score_opponents
from ringspar.scenarios.spec import ScenarioSpec
from ringspar_coordinator.errors import ConflictError
from ringspar_coordinator.state import validation
from ringspar_coordinator.state.curriculum import Curriculum
from ringspar_coordinator.state.league import League
from ringspar_coordinator.state.league_pool import create_table
from ringspar_coordinator.state.normalization_fitter import NormalizationFitter
from ringspar_coordinator.state.records import AttemptRecord, ReportCursor, RunRecord
from ringspar_coordinator.state.requests import Results

NO_SUCCESS_WARNING = (
    "target.success_rate cannot be met yet: no episode has had is_success in its last info"
)
_VALUE_RANGE_WARNING = (
    "discounted returns lie far outside agent.value_range, so the critic cannot learn them:"
    " unset agent.value_range, or widen it"
)
_MAX_CURSORS = 2 * MAX_WORKERS
# A crash loses the indices and versions issued since the last write, so a recovery skips them.
_SKIPPED_INDICES, _SKIPPED_VERSIONS = 4 * MAX_INITIAL_CONDITIONS_PER_CALL, 100


class Progress:
    def __init__(self, record: RunRecord, attempt: AttemptRecord, *, is_recovered: bool) -> None:
        self._record, self._attempt = record, attempt
        self.league: League | None = None
        self._curriculum: Curriculum | None = None
        if attempt.spec:
            self.set_spec(attempt.spec)
        self._fitter = NormalizationFitter(record.config.agent)
        if record.normalization:
            self._fitter.load_state(record.normalization)
        counters = record.seed_counters
        max_count = max(counters.sample_counts.values(), default=0)
        counters.base += 2 * max_count + _SKIPPED_INDICES if is_recovered else max_count
        counters.sample_counts = {}
        if is_recovered:
            record.normalization_version_offset += _SKIPPED_VERSIONS

    @property
    def normalization(self) -> NormalizationState | None:
        state = self._fitter.state
        return state and replace(state, version=self.normalization_version)

    @property
    def normalization_version(self) -> int:
        """0 until a worker has reported statistics."""
        state = self._fitter.state
        return state.version + self._record.normalization_version_offset if state else 0

    def get_cursor(self, process_id: str) -> ReportCursor:
        return self._attempt.cursors.get(process_id, ReportCursor())

    def set_spec(self, spec: ScenarioSpec) -> None:
        record = self._record
        if record.league or len(spec.sides) > 1:
            table = record.league or create_table(record.config.league)
            self.league, record.league = League(table, record, spec), table
        record.scored_against = describe_score_opponents(record.config, spec)
        record.sides = [side.name for side in spec.sides] if len(spec.sides) > 1 else []
        self._attempt.spec = spec
        self.rebuild_curriculum()

    def rebuild_curriculum(self) -> None:
        """Call this when the target changes, since the curriculum derives wins from it."""
        if spec := self._attempt.spec:
            self._curriculum = Curriculum(spec.initial_conditions, self._record.config)
            self._curriculum.load_state(self._record.curriculum)

    def sample_initial_conditions(self, slot: int, count: int) -> InitialConditions:
        validation.check_range("count", count, 1, MAX_INITIAL_CONDITIONS_PER_CALL)
        curriculum, counters = self._get_curriculum(), self._record.seed_counters
        offset = counters.sample_counts.get(slot, 0)
        counters.sample_counts[slot] = offset + count
        batch = curriculum.space.sample(
            count,
            seed=self._record.config.seed,
            stream=SeedStream.TRAINING,
            slot=slot,
            first_index=counters.base + offset,
            region_probabilities=curriculum.compute_probabilities(),
        )
        return self.league.assign_opponents(batch) if self.league else batch

    def accept_episodes(self, episodes: Episodes) -> Episodes:
        """Validate them. Once any has reported success, one that does not is a failure."""
        validation.check_episodes(episodes, len(self._get_curriculum().space.regions))
        record = self._record
        if not record.defines_success and len(drop_missing(episodes.success)):
            record.defines_success = not is_success_derived(episodes.metrics)
            record.remove_warning(NO_SUCCESS_WARNING)
        return episodes.fill_missing_success() if record.defines_success else episodes

    def add_results(self, process_id: str, results: Results) -> int | None:
        """Return the number of new steps, or None if the report is a duplicate."""
        record, cursors, state = self._record, self._attempt.cursors, self._fitter.state
        regions = results.episodes.regions
        is_ignored = (regions == NO_REGION) & (self.league is not None)
        regions = np.where(is_ignored, SCORED_REGION, regions)
        episodes = self.accept_episodes(results.episodes._replace(regions=regions))
        if results.statistics:
            size = len(state.observation_mean if state else results.statistics.mean)
            validation.check_statistics(results.statistics, size)
        if results.sequence <= (cursor := self.get_cursor(process_id)).sequence:
            return None
        step_count = max(results.env_steps - cursor.env_steps, 0)
        cursors.pop(process_id, None)
        cursors[process_id] = ReportCursor(results.sequence, cursor.env_steps + step_count)
        if len(cursors) > _MAX_CURSORS:
            del cursors[next(iter(cursors))]
        record.env_steps += step_count
        record.episodes += episodes.size
        record.updates = max(record.updates, results.replica_updates)
        self._get_curriculum().record_episodes(episodes.select_rows(~is_ignored))
        if results.statistics:
            self._fitter.record_statistics(results.statistics)
            if self._fitter.is_value_range_too_narrow():
                record.add_warning(_VALUE_RANGE_WARNING)
        return step_count

    def sync_record(self) -> None:
        """Copy the state that is held in arrays to the run's record."""
        if self._curriculum:
            self._record.curriculum = self._curriculum.dump_state()
        self._record.normalization = self._fitter.dump_state()

    def _get_curriculum(self) -> Curriculum:
        if self._curriculum is None:
            raise ConflictError("no worker has reported scenario_spec for this attempt")
        return self._curriculum
