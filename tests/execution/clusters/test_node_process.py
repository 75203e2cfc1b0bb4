import os

import psutil
import pytest

from voxfactor.execution.clusters import LocalProfile
from voxfactor.execution.clusters.node_process import acquire_node, preload_node


def list_child_ids():
    return {child.pid for child in psutil.Process().children()}


def test_cluster_uses_the_preloaded_node(open_test_cluster, wait_for_result):
    previous_ids = list_child_ids()
    with preload_node():
        (node_id,) = list_child_ids() - previous_ids
        with open_test_cluster(LocalProfile(workers=1)) as cluster:
            assert wait_for_result(cluster, cluster.client.submit(os.getppid)) == node_id
    assert list_child_ids() <= previous_ids


def test_unused_node_is_stopped_on_an_error():
    previous_ids = list_child_ids()
    with pytest.raises(ZeroDivisionError), preload_node():
        assert list_child_ids() - previous_ids
        raise ZeroDivisionError
    assert list_child_ids() <= previous_ids


def test_preloaded_node_is_not_used_after_the_search_path_changes(tmp_path, monkeypatch):
    previous_ids = list_child_ids()
    with preload_node():
        (node_id,) = list_child_ids() - previous_ids
        monkeypatch.syspath_prepend(tmp_path)
        node = acquire_node()
        node.stop()
    assert node.process.pid != node_id
