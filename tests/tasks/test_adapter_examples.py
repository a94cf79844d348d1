"""The adapters in examples/ for TRL's environment classes and for OpenEnv."""

import socket
import sys
import threading
from pathlib import Path

import pytest

from pawl.core.errors import OutageError
from pawl.core.messages import assistant
from pawl.rollout.episode import opened, score_of
from pawl.tasks.environments import TaskSampler, load_environment
from tests.rollout.acting import outcomes, play

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(autouse=True)
def own_path(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])


@pytest.mark.parametrize(("amount", "score"), [(3, 1), (4, 0)])
def test_a_trl_class_gives_the_prompt_the_tools_and_the_reward(amount, score):
    world = load_environment("trl_environment.py:Counting", EXAMPLES)
    task = world.listed_task(world.listed["practice"][2])
    judged, _ = play([f"add\namount: {amount}", "Done."], task, world=world)
    assert task.request.user_text() == "Raise the counter. Stop at 3."
    assert ([tool.name for tool in judged.episode.tools], judged.score) == (["add"], score)


@pytest.fixture
def stop_server(monkeypatch):
    """Runs a real OpenEnv server on loopback, and returns the function that stops it."""
    served = pytest.importorskip("openenv.core.env_server")
    import uvicorn

    class Guess(served.Action):
        number: int

    class Hint(served.Observation):
        hint: str

    class Guessing(served.Environment):
        SUPPORTS_CONCURRENT_SESSIONS = True

        def reset(self, seed=None, episode_id=None, **more):
            self.secret = seed % 3
            return Hint(hint="Guess.")

        def step(self, action, timeout_s=None, **more):
            if action.number < 0:
                raise ValueError("not below 0")
            is_right = action.number == self.secret
            return Hint(hint="Yes." if is_right else "No.", done=is_right, reward=0.25)

        @property
        def state(self):
            return served.State(episode_id=str(id(self)), secret=self.secret)

    app = served.create_fastapi_app(Guessing, Guess, Hint, max_concurrent_envs=8)
    server = uvicorn.Server(uvicorn.Config(app, log_level="critical"))
    listening = socket.create_server(("127.0.0.1", 0))
    monkeypatch.setenv("OPENENV_URL", f"http://127.0.0.1:{listening.getsockname()[1]}")
    (thread := threading.Thread(target=server.run, args=([listening],))).start()

    def stop():
        server.should_exit = True
        thread.join()

    yield stop
    stop()


@pytest.mark.slow
def test_an_openenv_server_is_played_and_its_loss_is_an_outage(stop_server):
    world = load_environment("openenv_environment.py:OpenEnv", EXAMPLES)
    task = world.task(5, 1)
    judged, _ = play([f"act\nnumber: {n}" for n in (-1, 0, 2)], task, world=world)
    assert task.request.user_text() == '{"hint": "Guess."}'
    assert [outcome for _, outcome in outcomes(judged)] == ["error", "ok", "ok"]
    assert (judged.episode.ending, judged.score) == ("done", 0.5)
    drawn = TaskSampler(world, 0).draw("practice", 3)
    assert sorted(each.instance.seed % 3 for each in drawn) == [0, 1, 2]
    with opened(lambda _: world, task) as scenario:
        stop_server()
        with pytest.raises(Exception, match=r"(?i)connect|1012"):
            scenario.call_tool("act", {"number": 2})
        with pytest.raises(OutageError):
            score_of(scenario, assistant())
