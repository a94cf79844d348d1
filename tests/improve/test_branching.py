"""Where a retry forks, and which steps earn credit."""

import itertools
import math
import random

import pytest

from pawl.core.episodes import Episode, Event, Step
from pawl.core.executors import Prompt, TrainingExample
from pawl.core.harness import Sampling
from pawl.core.messages import Call, assistant, user
from pawl.improve.branching import best_of, can_fork, credited_steps, next_fork
from pawl.improve.methods.advantages import DISCOUNT, GroupSample, step_advantages, with_advantages
from pawl.improve.records import Attempt


def step(text, chance, rival):
    return Step(text=text, token_ids=(ord(text),), logprobs=(math.log(chance),), rivals=(rival,))


def attempt(steps, score=0.0, ending="done"):
    names = {"pair": "p", "task": "t", "executor": "e", "specialist": "s"}
    episode = Episode(**names, seed=0, steps=tuple(steps), answer=assistant(), ending=ending)
    return Attempt(episode=episode, score=score)


def texts(fork):
    return ["".join(each.text for each in episode.steps) for episode in fork]


A, B, C = step("a", 0.9, 0.1), step("b", 0.6, 0.3), step("c", 0.8, 0.2)


def test_a_retry_forks_where_the_model_was_least_sure_and_then_elsewhere():
    first = attempt([A, B, C])
    assert texts(next_fork([first])) == ["ab"]
    second = attempt([A, step("x", 0.3, 0.01)])
    assert texts(next_fork([first, second])) == ["abc"]  # 0.9 * 0.6 * 0.2 is over 0.1.


def test_a_gain_is_built_on_and_the_steps_before_it_are_kept():
    sure = step("y", 0.99, 0.01)
    tries = [attempt([A, B, C]), attempt([A, step("x", 0.3, 0.001), sure], 0.5)]
    assert credited_steps(tries[1], tries) == 2 and credited_steps(tries[0], tries) == 0
    assert texts(next_fork(tries)) == ["axy"]


def looping(steps, results):
    """A try that was stopped, whose calls gave these results."""
    events = []
    for place, result in enumerate(results):
        call = Call(name="look", arguments={})
        events += [Event(kind="reply", message=assistant(calls=(call,)), step=place)]
        events += [Event(kind="call", call=call, text=result)]
    made = attempt(steps, ending="looped")
    return made.model_copy(update={"episode": made.episode.model_copy(update={"events": events})})


def test_a_try_that_went_in_a_circle_is_forked_inside_its_first_one():
    unsure = step("u", 0.5, 0.45)
    first = looping([unsure, A, C, unsure, unsure], ["hall", "cellar", "hall", "cellar", "hall"])
    assert texts(next_fork([first])) == ["uac"]
    further = looping([unsure, A, step("x", 0.2, 0), A, C, A], [*"hcdefe"])
    assert texts(next_fork([first, further])) == ["uaxac"]


def test_last_words_are_reworded_only_where_nothing_else_is_in_doubt():
    def reporting(action):
        made = looping([action, step("w", 0.6, 0.3)], ["paid"])
        ended = {"ending": "answered", "answer": assistant("Done.")}
        return made.model_copy(update={"episode": made.episode.model_copy(update=ended)})

    assert texts(next_fork([reporting(step("a", 0.95, 0.05))])) == ["a"]
    assert texts(next_fork([reporting(step("a", 0.999, 0.001))])) == ["aw"]


def test_to_stall_is_no_gain_over_a_wrong_move_but_is_over_stalling_sooner():
    wrong, stalled, idle = attempt([A]), attempt([B], 0.5, "looped"), attempt([C], 0, "looped")
    assert best_of([wrong, stalled]) is wrong
    assert best_of([idle, stalled]) is stalled


def test_a_server_gives_nothing_to_fork_by():
    assert can_fork([attempt([A, Step(text="", finish="exhausted")])])
    assert not can_fork([attempt([Step(text="a")])])


@pytest.mark.parametrize("seed", range(20))
def test_the_search_writes_every_episode_once_and_then_stops(seed):
    chance, tries, taken = random.Random(seed), [], {}
    prefixes = ["".join(each) for n in range(3) for each in itertools.product("ab", repeat=n)]
    odds = {prefix: chance.uniform(0.5, 0.99) for prefix in prefixes}
    fork = None
    while fork is None or (fork := next_fork(tries)):
        steps = list(fork[0].steps[:-1]) if fork else []
        while len(steps) < 3:
            prefix = "".join(each.text for each in steps)
            again, taken[prefix] = prefix in taken, True
            steps.append(
                step("b", 1 - odds[prefix], 0)
                if again
                else step("a", odds[prefix], 1 - odds[prefix])
            )
        tries.append(attempt(steps, chance.choice([0, 0.3, 0.6]) if seed % 2 else 0))
        fork = []
        assert len(tries) <= 8
    found = texts(each.episode for each in tries)
    assert len(set(found)) == len(found)
    assert seed % 2 or len(found) == 8


def sample(reward, *seen):
    prompts = (Prompt((user(text),), Sampling()) for text in seen)
    return GroupSample(reward, [TrainingExample(prompt, "a", A) for prompt in prompts])


def test_steps_from_one_state_are_compared_whichever_try_and_time_they_are_from():
    direct, detour = sample(1, "hall", "door"), sample(1, "hall", "cellar", "hall", "door")
    lost = sample(0, "hall", "attic")
    from_hall = [DISCOUNT, DISCOUNT**3, DISCOUNT, 0]
    best, longer, _, none = (value - sum(from_hall) / 4 for value in from_hall)
    found = step_advantages([direct, detour, lost])
    assert found == [pytest.approx(x) for x in ([best, 0], [longer, 0, best, 0], [none, 0])]
    examples = with_advantages([direct, detour, lost])
    assert [e.follows for e in examples] == [False, True, False, True, True, True, False, True]
    assert examples[0].advantage - examples[1].advantage == pytest.approx(best)
