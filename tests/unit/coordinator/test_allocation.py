from hypothesis import given, settings
from hypothesis import strategies as st

from ringspar_coordinator.state.allocation import Allocation, Demand


def list_worker_ids(count):
    return [f"w{index}" for index in range(count)]


def rebalance(allocation, demands, pool_size):
    """Return each run's worker count."""
    allocation.rebalance(demands, list_worker_ids(pool_size))
    return [allocation.count_workers(demand.run_id) for demand in demands]


def test_runs_without_a_count_share_evenly_and_keep_their_oldest_workers():
    allocation, demands = Allocation(), [Demand(name) for name in "abcdef"]
    assert rebalance(allocation, demands[:1], 5) == [5]
    assert rebalance(allocation, demands[:2], 5) == [3, 2]
    assert [allocation.get_run_id(key) for key in list_worker_ids(5)] == list("aaabb")
    assert rebalance(allocation, demands, 5) == [1, 1, 1, 1, 1, 0]
    assert rebalance(allocation, demands[4:], 5) == [3, 2]


def test_counts_are_served_in_order_and_equal_priorities_do_not_preempt():
    allocation, demands = Allocation(), [Demand(name, worker_count=2) for name in "abc"]
    assert rebalance(allocation, demands, 3) == [2, 1, 0]
    allocation.rebalance(demands, ["w2"])
    assert allocation.get_run_id("w2") == "b"
    assert rebalance(allocation, demands, 7) == [2, 2, 2]


def test_higher_priority_preempts_the_newest_run_first():
    allocation, demands = Allocation(), [Demand(name, worker_count=2) for name in "ab"]
    assert rebalance(allocation, demands, 4) == [2, 2]
    assert rebalance(allocation, [Demand("urgent", 1, 3), *demands], 4) == [3, 1, 0]
    assert rebalance(allocation, demands, 4) == [2, 2]


def test_gang_takes_all_workers_at_once_and_later_runs_cannot_starve_it():
    first, gang, later = Demand("a", 0, 2), Demand("g", 0, 3, is_gang=True), Demand("z", 0, 1)
    allocation = Allocation()
    assert rebalance(allocation, [first, gang, later], 4) == [2, 0, 0]
    assert rebalance(allocation, [gang, later], 4) == [3, 1]
    assert rebalance(allocation, [Demand("urgent", 9), gang, later], 4) == [1, 3, 0]


def test_gang_without_a_count_leaves_new_workers_to_a_higher_priority_only():
    allocation, gang = Allocation(), Demand("gang", is_gang=True)
    demands = [Demand("urgent", 1, 2), gang, Demand("later")]
    assert rebalance(allocation, [gang], 2) == [2]
    assert rebalance(allocation, demands, 3) == [1, 2, 0]
    assert rebalance(allocation, demands, 6) == [2, 4, 0]


def test_preempted_run_takes_the_worker_that_the_receiver_excludes():
    allocation, low = Allocation(), Demand("low", 0, 1)
    rebalance(allocation, [low], 2)
    assert rebalance(allocation, [Demand("high", 1, excluded_ids={"w1"}), low], 2) == [1, 1]
    assert allocation.get_run_id("w1") == "low"


DEMAND_FIELDS = st.tuples(
    st.integers(-1, 1),
    st.none() | st.integers(1, 5),
    st.booleans(),
    st.sets(st.sampled_from(list_worker_ids(8)), max_size=2),
)
EVENTS = st.lists(st.tuples(st.sets(st.integers(0, 4)), st.sets(st.integers(0, 7))), max_size=6)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.lists(DEMAND_FIELDS, min_size=5, max_size=5), EVENTS)
def test_invariants_hold_as_runs_and_workers_come_and_go(fields, events):
    allocation = Allocation()
    for run_indices, worker_indices in events:
        pool_ids = [f"w{index}" for index in sorted(worker_indices)]
        demands = {
            str(index): Demand(str(index), priority, count, is_gang, False, excluded & {*pool_ids})
            for index, (priority, count, is_gang, excluded) in enumerate(fields)
            if index in run_indices
        }
        before = {key: allocation.get_run_id(key) for key in pool_ids}
        allocation.rebalance(list(demands.values()), pool_ids)
        revision = allocation.revision
        allocation.rebalance(list(demands.values()), pool_ids)
        assert allocation.revision == revision
        for run_id, demand in demands.items():
            held_ids = {key for key in pool_ids if allocation.get_run_id(key) == run_id}
            assert len(held_ids) == allocation.count_workers(run_id) <= demand.max_count
            assert not held_ids & demand.excluded_ids
            if demand.is_gang:
                assert held_ids >= {key for key in pool_ids if before[key] == run_id}
        if not any(demand.is_gang for demand in demands.values()):
            for key in (key for key in pool_ids if allocation.get_run_id(key) is None):
                assert all(
                    key in demand.excluded_ids
                    or allocation.count_workers(run_id) == demand.max_count
                    for run_id, demand in demands.items()
                )
