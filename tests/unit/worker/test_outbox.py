from hypothesis import given, settings
from hypothesis import strategies as st

from ringspar.v1.worker_pb2 import ReportResultsRequest
from ringspar_worker.coordinator_client.outbox import Outbox


def make_report(*returns, **fields):
    episodes = {"returns": returns, "lengths": [1] * len(returns)}
    return ReportResultsRequest(episodes=episodes, **fields)


@settings(derandomize=True)
@given(st.lists(st.sampled_from(["put", "request lost", "response lost", "delivered"])))
def test_each_episode_counts_once_despite_lost_messages(events):
    outbox, put_count, counted, last_sequence = Outbox(), 0, [], 0
    for event in [*events, "delivered", "delivered"]:
        if event == "put":
            outbox.put(make_report(put_count))
            put_count += 1
        elif (report := outbox.get_next_report()) and event != "request lost":
            if report.sequence > last_sequence:
                counted += report.episodes.returns
                last_sequence = report.sequence
            if event == "delivered":
                outbox.acknowledge()
    assert counted == list(range(put_count))


def test_queued_reports_keep_the_newest_episodes_and_statistics():
    outbox = Outbox()
    outbox.put(make_report(*range(20_000), statistics={"mean": [1]}))
    outbox.put(make_report(20_000, statistics={"mean": [2]}))
    outbox.put(make_report(env_steps=3))
    report = outbox.get_next_report()
    assert report.episodes.returns == list(range(1, 20_001))
    assert len(report.episodes.lengths) == 20_000
    assert (report.statistics.mean, report.env_steps) == ([2], 3)
