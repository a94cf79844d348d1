"""`GymScenario`, on a real `gymnasium.Env`."""

import sys

import pytest

from pawl.core.errors import InputError
from pawl.tasks.environments import TaskSampler, load_environment
from tests.rollout.acting import allows, outcomes, play

pytest.importorskip("gymnasium")
CORRIDOR = """\
import gymnasium
from gymnasium.spaces import Discrete, Text
from pawl import GymScenario

class Corridor(gymnasium.Env):
    observation_space, action_space = Text(20), Text(10)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = options["left"] if options else int(self.np_random.integers(1, 6))
        return "dark", {"valid_actions": {"wait", "walk"}}

    def step(self, action):
        self.left -= action == "walk"
        reward = 4 if not self.left else -1
        return "dark", reward, not self.left, False, {"admissible_commands": ["walk", "rest"]}

    def close(self):
        print("closed")

class Walk(GymScenario):
    instructions, reward_range = "Find the door.", (-4, 4)

    def make(self, seed, difficulty):
        return gymnasium.wrappers.TimeLimit(Corridor(), 4)
"""
LISTED = '    tasks = [{"left": 2}]\n'
WALK, REST, WAIT = (f"act\naction: {action}" for action in ("walk", "rest", "wait"))


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])

    def made(source):
        (tmp_path / "env.py").write_text(source)
        return load_environment("env.py:Walk", tmp_path)

    return made


def played(world, replies):
    return play(replies, world.listed_task(world.listed["practice"][0]), world=world)


@pytest.mark.parametrize(
    ("replies", "score"),
    [([WALK, WALK], 7 / 8), ([WAIT, WALK, WALK], 6 / 8), ([WAIT, REST, REST, WALK], 0)],
)
def test_rewards_are_summed_until_it_is_terminated_or_truncated(load, replies, score, capsys):
    judged, prompts = played(load(CORRIDOR + LISTED), replies)
    assert (judged.score, judged.episode.ending, len(prompts)) == (score, "done", len(replies))
    assert prompts[0].messages[-1].content.startswith("Find the door.\n\ndark")
    assert capsys.readouterr().err == "closed\n" * 3  # Two builds make the task.


def test_only_the_actions_of_the_latest_info_are_valid(load):
    judged, prompts = played(load(CORRIDOR + LISTED), [WALK, WAIT, WALK])
    assert [outcome for _, outcome in outcomes(judged)] == ["ok", "invalid", "ok"]
    assert [allows(prompts[0], each) for each in (WAIT, REST, "I give up.")] == [True, False, False]
    assert [allows(prompts[1], each) for each in (WAIT, REST)] == [False, True]


def test_with_no_list_in_info_any_action_is_valid(load):
    source = CORRIDOR.replace("valid_actions", "a").replace("admissible_commands", "b")
    judged, _ = played(load(source + LISTED), ["act\naction: sing", WALK, WALK])
    assert judged.score == 6 / 8


def test_the_seed_reaches_reset_and_hidden_state_tells_tasks_apart(load):
    world = load(CORRIDOR)
    tasks = TaskSampler(world, 0).draw("practice", 20)
    assert sorted(world.open(task).env.unwrapped.left for task in tasks) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("Text(10)", "Discrete(2)", r"actions Discrete\(2\), which are not texts"),
        ('return "dark", {', "return 3, {", "observation 3, not a text"),
        ('{"wait", "walk"}', '[["wait"]]', r"lists the actions \[\['wait'\]\]"),
        ("not self.left, False,", "not self.left,", r"from step, not \(observation, reward, term"),
        ("reward = 4 if not self.left else -1", "reward = None", "gave the reward None"),
        ("return Corridor()", "return Corridor", "is a class"),
        ("return Corridor()", "Corridor()", "is None"),
        ("def make", "def build", "has no make"),
        ("(-4, 4)", "(0, 1)", r"(?s)add up to 3, not 0 to 1.*reward_range"),
    ],
)
def test_a_faulty_environment_is_an_error_and_no_score(load, old, new, cause):
    source = CORRIDOR.replace("gymnasium.wrappers.TimeLimit(Corridor(), 4)", "Corridor()")
    with pytest.raises(InputError, match=cause) as raised:
        played(load(source.replace(old, new) + LISTED), [WALK, WALK])
    assert raised.value.file.endswith("env.py")
