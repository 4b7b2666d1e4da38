"""Converts between protobuf messages and the library's own types."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from google.protobuf import any_pb2

from ringspar.core.episodes import NO_EPISODES, Episodes, Score
from ringspar.core.initial_conditions import InitialConditions
from ringspar.core.normalization import NormalizationState, NormalizationStatistics
from ringspar.evaluation.shard import EvaluationShard
from ringspar.rpc.fields import copy_fields
from ringspar.status import ScoreStatus
from ringspar.v1 import run_pb2, worker_pb2

_EPISODE_COLUMNS = Episodes._fields[:-1]
_NORMALIZATION_ARRAYS = "observation_mean", "observation_scale"
_STATISTICS_ARRAYS = "mean", "variance", "low", "high"


def encode_initial_conditions(
    batch: InitialConditions,
) -> worker_pb2.AssignInitialConditionsResponse:
    message = worker_pb2.AssignInitialConditionsResponse(**_read_lists(batch, ("seeds", "regions")))
    if batch.matchups is not None:
        message.matchups[:] = batch.matchups.ravel().tolist()
    # Packed doubles have the encoding of a bytes field, and Any has one with the same field number.
    # This avoids a Python float per value, of which a large ring needs millions a second.
    packed = any_pb2.Any(value=batch.parameters.astype("<f8").tobytes())
    message.MergeFromString(packed.SerializeToString())
    return message


def decode_initial_conditions(
    message: worker_pb2.AssignInitialConditionsResponse,
) -> InitialConditions:
    seeds = np.array(message.seeds, dtype=np.int64)
    parameters = np.array(message.parameters).reshape(len(seeds), -1)
    matchups = np.array(message.matchups, np.int64).reshape(-1, 2) if message.matchups else None
    return InitialConditions(seeds, parameters, np.array(message.regions, np.int64), matchups)


def encode_episodes(episodes: Episodes) -> worker_pb2.Episodes:
    message = worker_pb2.Episodes(**_read_lists(episodes, _EPISODE_COLUMNS))
    for name, column in episodes.metrics.items():
        message.metrics[name].values[:] = column.tolist()
    return message


def decode_episodes(message: worker_pb2.Episodes) -> Episodes:
    columns = (
        np.array(getattr(message, name), getattr(NO_EPISODES, name).dtype)
        for name in _EPISODE_COLUMNS
    )
    metrics = {name: np.array(column.values) for name, column in sorted(message.metrics.items())}
    return Episodes._make((*columns, metrics))


def encode_score(score: Score) -> run_pb2.Score:
    return run_pb2.Score(**vars(ScoreStatus(**score._asdict())))


def encode_shard(shard: EvaluationShard | None) -> worker_pb2.EvaluationShard | None:
    return copy_fields(worker_pb2.EvaluationShard, shard) if shard else None


def decode_shard(message: worker_pb2.EvaluationShard) -> EvaluationShard | None:
    return copy_fields(EvaluationShard, message) if message.episode_count else None


def encode_normalization(state: NormalizationState) -> worker_pb2.NormalizationState:
    lists = _read_lists(state, _NORMALIZATION_ARRAYS)
    return copy_fields(worker_pb2.NormalizationState, state, **lists)


def decode_normalization(message: worker_pb2.NormalizationState) -> NormalizationState:
    arrays = {name: np.array(getattr(message, name), np.float32) for name in _NORMALIZATION_ARRAYS}
    return copy_fields(NormalizationState, message, **arrays)


def encode_statistics(statistics: NormalizationStatistics) -> worker_pb2.Statistics:
    lists = _read_lists(statistics, _STATISTICS_ARRAYS)
    return copy_fields(worker_pb2.Statistics, statistics, **lists)


def decode_statistics(message: worker_pb2.Statistics) -> NormalizationStatistics:
    arrays = {name: np.array(getattr(message, name)) for name in _STATISTICS_ARRAYS}
    return copy_fields(NormalizationStatistics, message, **arrays)


def _read_lists(source: object, array_names: Iterable[str]) -> dict[str, Any]:
    return {name: getattr(source, name).tolist() for name in array_names}
