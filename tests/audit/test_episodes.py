"""An episode of many steps fails for a reason of the harness's, or of the model's."""

import pytest

from pawl import Scenario
from pawl.core.episodes import Step
from pawl.core.harness import ContextPolicy, Runbook, State, TurnLimits
from pawl.core.messages import Call, assistant
from pawl.improve.audit.audit import AblationResults, FailedTask, clusters
from pawl.improve.audit.episodes import departure, episode_symptom
from pawl.improve.records import Attempt
from pawl.rollout.demonstrations import play_replies
from tests.rollout.acting import World, agent, play


class Door(Scenario):
    def __init__(self, seed, difficulty):
        self.request, self.log = "Open door 7.", []
        self.tools = [self.look, self.unlock, self.push]

    def look(self) -> str:
        """Looks."""
        return "A door. " * 40

    def unlock(self, door: int) -> str:
        """Unlocks."""
        self.log.append(door)
        return "Unlocked."

    def push(self) -> str:
        """Pushes."""
        self.log.append("push")
        return "Pushed."

    def score(self, answer):
        return self.log == [7, "push"]


WORLD = World(Door)
TASK = WORLD.task()
UNLOCK = "unlock\ndoor: 7"
CALLS = [("look", {}), ("unlock", {"door": 7}), ("push", {})]
RIGHT = [assistant(calls=(Call(name=name, arguments=given),)) for name, given in CALLS]
PASSING = play_replies(WORLD, TASK, RIGHT).episode
NO_PUSH = Runbook(states=(State(name="start", tools=("look", "unlock"), speaks=True),))
NO_WAY = Runbook(states=(*NO_PUSH.states, State(name="open", tools=("push",))))


def failing(replies, passing=(PASSING,), needed=(), **parts):
    judged, _ = play(replies, TASK, world=WORLD, **parts)
    assert judged.score == 0
    left = departure(judged.episode, passing)
    found = episode_symptom(judged.episode, left, set(needed), agent(**parts).specialist)
    return judged.episode, left, found


@pytest.mark.parametrize(
    ("replies", "parts", "cause", "what"),
    [
        (["Sorry."], {}, "model", "answers in words before any call"),
        (["look", "push", "Done."], {}, "model", "calls push where a passing episode calls unlock"),
        (["look", "unlock\ndoor: 8", "push", "Done."], {}, "model", "another unlock.door"),
        (
            ["look", UNLOCK, "Done."],
            {},
            "model",
            "stops calling where a passing episode calls push",
        ),
        (["look", "unlock\ndoor: red", "Done."], {}, "model", "an invalid call of unlock"),
        (["look"] * 3, {"limits": TurnLimits(repeats=3)}, "model", "loops on look"),
        (["look"], {"limits": TurnLimits(repeats=1)}, "harness", "repeats a call as often"),
        (["look", UNLOCK], {"limits": TurnLimits(steps=2)}, "harness", "fewer steps than"),
        (["push", "look", UNLOCK, "push"], {"limits": TurnLimits(steps=4)}, "model", "calls push"),
        (["look", "Done."], {"allow": ("look", "unlock")}, "harness", "push, which the harness"),
        (["look", "Done."], {"runbook": NO_PUSH}, "harness", "no state of the runbook offers"),
        (["look", UNLOCK, "push", "Done."], {"runbook": NO_WAY}, "harness", "does not offer push"),
    ],
)
def test_what_the_episode_shows(replies, parts, cause, what):
    *_, found = failing(replies, **parts)
    assert (found.cause, found.presumed) == (cause, False) and what in found.what


@pytest.mark.parametrize(
    ("replies", "options", "what"),
    [
        (["look", UNLOCK], {"limits": TurnLimits(steps=2), "passing": ()}, "runs out of steps"),
        (["look", Step(text="I will now", finish="length")], {}, "cut off"),
        (["look", UNLOCK, "Done."], {"runbook": NO_WAY}, "does not offer push"),
        (["Done."], {"allow": ("look",), "passing": (), "needed": ["push"]}, "withholds"),
        (
            ["look", UNLOCK, "look", "Done."],
            {"context": ContextPolicy(tokens=60, keep=1)},
            "compacted",
        ),
    ],
)
def test_a_cause_that_no_experiment_tested_is_only_presumed(replies, options, what):
    episode, _, found = failing(replies, **options)
    failure = FailedTask(
        TASK, Attempt(episode=episode, score=0), episode.answer, None, found, False
    )
    [untested] = clusters([failure], AblationResults(), ())
    assert (untested.cause, untested.evidence) == ("harness", {"presumed": 1})
    assert what in untested.what
    [mended] = clusters([failure], AblationResults(fixed={TASK.id: "with more"}), ())
    assert (mended.cause, mended.evidence) == ("harness", {"passed with more": 1})
    [unmended] = clusters([failure], AblationResults(cramped={TASK.id}), ())
    assert (unmended.cause, unmended.evidence) == ("model", {"failed with more room too": 1})


def test_the_step_at_which_it_left_the_passing_episode_that_it_followed_longest():
    other = play_replies(WORLD, TASK, RIGHT[1:]).episode
    episode, left, _ = failing(["look", UNLOCK, "look", "Done."], passing=(other, PASSING))
    assert [each.content for each in left.shown(episode)] == ["at step 3: look({})", "push({})"]
