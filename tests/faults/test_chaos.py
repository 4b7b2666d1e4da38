from tests.support.chaos import FAULT_KINDS, run_chaos


def test_run_reaches_target_despite_every_fault_kind(tmp_path):
    fault_counts, checkpoint_count = run_chaos(tmp_path, faults=len(FAULT_KINDS), seed=1)
    assert sorted(fault_counts.elements()) == sorted(FAULT_KINDS)
    assert checkpoint_count >= 3
