import uuid

import pytest

from tests.http.running import Server


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Shared, so each test uses orders of its own and lifts its halts."""
    made = Server(tmp_path_factory.mktemp("server"))
    made.support, made.reader = made.token("support"), made.token("reader", "--tool", "get_*")
    with made.serving():
        yield made


@pytest.fixture
def agent(server):
    with server.client(server.support) as client:
        yield client


@pytest.fixture
def order():
    return uuid.uuid4().hex[:8]
