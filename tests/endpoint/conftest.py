from types import SimpleNamespace

import pytest

from pawl import Workspace
from pawl.backends import transport
from pawl.backends.endpoint.client import EndpointClient
from pawl.backends.endpoint.executor import EndpointExecutor
from pawl.backends.endpoint.spending import Spending
from pawl.backends.settings import EndpointSettings
from tests import scripted
from tests.endpoint.providers import KEY


@pytest.fixture
def mock(monkeypatch):
    """Starts the mock of a provider, whose key is in PROVIDER_KEY."""
    monkeypatch.setattr(transport, "FIRST_DELAY", 0.001)
    monkeypatch.setenv("PROVIDER_KEY", KEY)
    started = []

    def start(provider, *model):
        started.append(provider(*model))
        return started[-1]

    yield start
    for server in started:
        server.close()


@pytest.fixture
def executor(tmp_path, notes):
    def make(server, **chosen):
        settings = EndpointSettings(url=server.url, **getattr(server, "settings", {}) | chosen)
        client = EndpointClient("one", settings, Spending(tmp_path, "one"))
        known = SimpleNamespace(answers_as=lambda reported: True, is_measured=True)
        return EndpointExecutor(client, "served", known, notes)

    return make


@pytest.fixture
def on(tmp_path, notes):
    """Makes a workspace of `scripted.sorting_rows` whose `g0` runs on a server."""
    opened = []

    def make(server, *, rows=150, name="work", settings="", **options):
        data = scripted.write_csv(tmp_path / "data.csv", scripted.sorting_rows(rows))
        options |= {"endpoint": server.url, "model": "m", "progress": notes}
        opened.append(Workspace.init(tmp_path / name, data, **options))
        with (tmp_path / name / "pawl.toml").open("a") as config:
            config.write(settings + "\n")
        return opened[-1]

    yield make
    for workspace in opened:
        workspace.close()
