import functools
import os
from contextlib import ExitStack
from pathlib import Path

import pytest

from pawl import Workspace
from pawl.store.store import Store
from pawl.testing import override
from tests import scripted
from tests.servers import Server

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
# Tiny models gain nothing from threads, and lose much on a busy machine.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# No test downloads it unasked, not even in a process of its own.
os.environ["PAWL_ENTAILMENT_MODEL"] = ""


# What these fixtures start takes seconds: torch, Ray, a browser or a server.
SLOW_FIXTURES = {"tiny_model", "cluster", "ui", "serve"}


def pytest_collection_modifyitems(items):
    for item in items:
        used = set(item.fixturenames)
        # Without a script, `start` makes a workspace on a tiny real model.
        if used & SLOW_FIXTURES or ("start" in used and "script" not in used):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def own_state(tmp_path_factory, monkeypatch):
    """What a test trusts, the person who runs the tests does not."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.getbasetemp() / "state"))


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.fixture(scope="session")
def tiny_model(models):
    from tests import tiny  # Late: it imports torch, which scripted tests do without.

    return functools.partial(tiny.model_folder, models)


@pytest.fixture(scope="session")
def empty_model(models):
    """A base for a scripted executor, which never loads it."""
    (folder := models / "empty").mkdir()
    (folder / "config.json").write_text("{}")
    (folder / "model.safetensors").touch()
    return folder


@pytest.fixture
def run_on():
    """Calls `pawl.testing.override`, which then holds until the test ends."""
    with ExitStack() as stack:
        yield lambda *given, **options: stack.enter_context(override(*given, **options))


@pytest.fixture
def script(run_on):
    """Every workspace in the test runs on this in place of the engine."""
    run_on(made := scripted.Script(), made.trainer)
    return made


@pytest.fixture
def serve(monkeypatch):
    """Starts a chat-completions server on loopback. Its failures are retried with no wait."""
    monkeypatch.setattr("pawl.backends.transport.FIRST_DELAY", 0.001)
    started = []

    def start(*answer):
        started.append(Server(*answer))
        return started[-1]

    yield start
    for server in started:
        server.close()


@pytest.fixture
def notes():
    return scripted.Notes()


@pytest.fixture
def start(request, tmp_path, notes):
    """Makes a workspace from rows of text and label, or from a file. It downloads nothing."""
    opened = []

    def make(rows, *, name="work", settings='embedder = ""', **options):
        data = rows if isinstance(rows, Path) else scripted.write_csv(tmp_path / "data.csv", rows)
        if "base" not in options and "script" in request.fixturenames:
            options["base"] = request.getfixturevalue("empty_model")
        elif "base" not in options:
            options["base"] = request.getfixturevalue("tiny_model")()
        opened.append(Workspace.init(tmp_path / name, data, progress=notes, **options))
        with (tmp_path / name / "pawl.toml").open("a") as config:
            config.write(settings + "\n")
        return opened[-1]

    yield make
    for workspace in opened:
        workspace.close()


@pytest.fixture
def store(tmp_path):
    made = Store.create(tmp_path / ".pawl")
    yield made
    made.close()
