from contextlib import ExitStack, closing

import pytest

from tests.faults.watching import wait_for_spread
from tests.faults.wire import Wire
from tests.support.node import Node


@pytest.fixture
def wire(database_url):
    with Wire(database_url) as relay:
        yield relay


@pytest.fixture
def start_nodes(start_node):
    """`start_nodes(2)`: owners that start side by side, returned once they share the shards evenly."""

    def start(count, **options):
        nodes = [start_node(wait=False, **options) for _ in range(count)]
        wait_for_spread(nodes[0].wait_ready(), [node.wait_ready() for node in nodes])
        return nodes

    return start


@pytest.fixture(scope="module")
def trio(postgres, template_url, tmp_path_factory):
    """Three nodes for the tests that leave them running. The API of the first."""
    url = postgres.create_database(template_url)
    with ExitStack() as stack:
        nodes = [stack.enter_context(closing(Node(tmp_path_factory.mktemp("trio"), url))) for _ in range(3)]
        for node in nodes:
            node.start(wait=False)
        wait_for_spread(nodes[0].wait_ready(), [node.wait_ready() for node in nodes])
        yield nodes[0]
