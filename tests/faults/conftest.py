import pytest

from tests.support.local_cluster import LocalCluster


@pytest.fixture
def cluster(tmp_path):
    with LocalCluster(tmp_path) as cluster:
        yield cluster
