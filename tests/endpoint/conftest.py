import pytest

from pawl.engine.endpoint import pacing
from tests.servers import Server


@pytest.fixture
def serve(monkeypatch):
    monkeypatch.setattr(pacing, "FIRST_DELAY", 0.001)
    started = []

    def start(*answer):
        started.append(Server(*answer))
        return started[-1]

    yield start
    for server in started:
        server.close()
