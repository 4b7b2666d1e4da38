from unittest.mock import Mock

import pytest

from ringspar_worker.lockstep_loop import _GroupLoop
from tests.support.bench_trainer import BenchTrainer


@pytest.mark.parametrize("has_diverged", [False, True])
def test_diverged_replicas_are_reported_and_synchronized(has_diverged):
    loop = Mock(_trainer=BenchTrainer("Pendulum-v1").trainer, _rank=0)
    loop._group.all_gather = lambda *row: [row, (*row[:-1], row[-1] + has_diverged)]
    loop._group.broadcast.side_effect = lambda data: data
    _GroupLoop._synchronize_replicas(loop, force=False)
    assert loop._session.client.report_fault.called == loop._group.broadcast.called == has_diverged
