"""Environments that end their episodes, name their valid actions and give solutions."""

import pytest

from pawl.core.errors import InputError
from pawl.core.executors import CallFormat, Capabilities
from pawl.core.harness import Constraint, TurnLimits
from pawl.core.messages import Call, assistant
from pawl.core.tasks import Scenario
from pawl.rollout.demonstrations import play_replies, play_solution
from tests.rollout.acting import Player, World, agent, allows, last, outcomes, play, runner

UP, DOWN = "move\nway: up", "move\nway: down"
TOOLS = Constraint(kind="tools", allow_text=True, parallel_calls=True)


def move(way):
    return {"name": "move", "arguments": {"way": way}}


class Lift(Scenario):
    request = "Go to floor 2."

    def __init__(self, seed, difficulty):
        self.floor, self.tools = 0, [self.move, self.note, self.ring]

    def move(self, way: str) -> str:
        self.floor += 1 if way == "up" else -1
        return f"Floor {self.floor}."

    def note(self, text: str) -> str:
        return "Noted."

    def ring(self) -> str:
        return "Rang."

    def is_terminal(self):
        return self.floor == 2

    def valid_actions(self):
        return [*map(move, ["up", "down"] if self.floor else ["up"]), {"name": "note"}]

    def solution(self):
        return [move("up"), move("up")]

    def score(self, answer):
        return self.floor / 2


def run(replies, kind=Lift, **parts):
    world = World(kind)
    return play(replies, world.task(), world=world, **{"constraint": TOOLS} | parts)


def test_the_environment_ends_the_episode_and_no_later_call_is_run():
    played, asked = run([UP, f"{UP}\n\n{DOWN}"])
    assert (played.score, played.episode.ending, len(asked)) == (1, "done", 2)
    assert outcomes(played) == [("move", "ok"), ("move", "ok"), ("move", "refused")]


def test_the_constraint_allows_the_valid_actions_of_each_step_and_nothing_else():
    _, (first, second) = run([UP, UP])
    replies = [UP, DOWN, "move\nway: u", "note\ntext: anything", "ring", "Done.", f"{UP}\n\n{UP}"]
    assert [bool(allows(first, each)) for each in replies] == [1, 0, 0, 1, 0, 0, 0]
    assert [bool(allows(second, each)) for each in replies] == [1, 1, 0, 1, 0, 0, 0]
    assert first.messages == second.messages[:2]  # The cached prefix holds.


@pytest.mark.parametrize("syntax", ["json", "xml", "gemma"])
def test_valid_actions_are_spelled_as_training_spells_them(syntax):
    class Odd(Lift):
        def __init__(self, seed, difficulty):
            self.floor, self.tools = 0, [self.send, self.ring]

        def send(self, to: str, floor: int) -> str:
            return "Sent."

        def valid_actions(self):
            send = {"name": "send", "arguments": {"to": 'the "é" wing', "floor": 2}}
            return [send, {"name": "ring", "arguments": {}}]

    form = CallFormat("<call>", "|", "</call>", "</call><call>", syntax)
    parts = {"spelling": "native", "constraint": TOOLS, "limits": TurnLimits(steps=1)}
    made = agent(dialect=Capabilities(calls=form), **parts)
    played, [prompt] = run(["No."], Odd, made=made)

    def written(name, **arguments):
        answer = assistant(calls=(Call(name=name, arguments=arguments),))
        return made.write(answer, played.episode.tools, Odd.request)

    assert allows(prompt, written("send", to='the "é" wing', floor=2))
    assert allows(prompt, written("ring"))
    assert not allows(prompt, written("send", to='the "é" wing', floor=3))


def test_a_model_that_obeys_no_constraint_is_told_what_is_valid():
    played, asked = run([DOWN, "I give up.", UP, f"{DOWN}\n\n{DOWN}", UP, UP])
    assert last(asked[1]).endswith('Valid:\nmove({"way": "up"})\nnote')
    assert "First call a tool" in last(asked[2])
    assert [outcome for _, outcome in outcomes(played)][:4] == ["invalid", "ok", "ok", "invalid"]
    assert played.score == 1


def test_words_stay_valid_where_the_environment_does_not_end_the_episode():
    class Open(Lift):
        is_terminal = Scenario.is_terminal

    played, asked = run([UP, "Halfway."], Open)
    assert allows(asked[0], "Halfway.") and not allows(asked[0], DOWN)
    assert (played.score, played.episode.ending) == (0.5, "answered")


def test_members_that_a_scenario_had_before_keep_their_meaning():
    class Old(Scenario):
        request = "Finish."

        def __init__(self, seed, difficulty):
            self.done, self.is_terminal, self.valid_actions = False, True, ["finish"]
            self.tools = [self.finish]

        def finish(self) -> str:
            self.done = True
            return "ok"

        def score(self, answer):
            return self.done and answer == "Finished."

    assert run(["finish", "Finished."], Old)[0].score == 1


def test_a_loop_is_stopped_and_a_game_keeps_what_was_won():
    played, asked = run([UP, DOWN] * 9, limits=TurnLimits(repeats=3))
    assert (played.episode.ending, played.score, len(asked)) == ("looped", 0.5, 5)
    played, asked = run([UP, DOWN] * 9, limits=TurnLimits(steps=9))
    assert (played.episode.ending, played.score, len(asked)) == ("steps", 0.5, 9)


def test_a_retry_is_stopped_at_its_first_circle():
    world, player = World(Lift), Player([UP, DOWN] * 9)
    made = runner(player, world=world, limits=TurnLimits(repeats=3))
    [first] = made.run("pair", [world.task()], "")
    fork = first.episode.model_copy(update={"steps": first.episode.steps[:2]})
    [again] = made.run("pair", [world.task()], "", avoid=[[fork]])
    assert [(len(e.episode.steps), e.episode.ending) for e in (first, again)] == [
        (5, "looped"),
        (3, "looped"),
    ]


def test_neither_a_fault_nor_a_new_result_is_a_loop():
    class Flaky(Lift):
        faults = {"move": 3}

    played, _ = run([UP] * 5, Flaky, limits=TurnLimits(repeats=2))
    assert (played.episode.ending, played.score) == ("done", 1)


def test_a_solution_is_learnt_under_the_prompts_that_the_agent_meets():
    class Flaky(Lift):
        faults = {"move": 1}

    world, made = World(Flaky), agent(constraint=TOOLS)
    shown = play_solution(world, task := world.task())
    examples = made.training_examples_from(task.request, shown.episode)
    _, asked = run([UP] * 3, Flaky)
    assert shown.score == 1
    assert [(e.prompt.messages, e.reply) for e in examples] == [(p.messages, UP) for p in asked]
    assert [e.follows for e in examples] == [False, True, True]


def test_a_solution_can_talk_and_otherwise_ends_with_a_word():
    class Asking(Lift):
        is_terminal, valid_actions = Scenario.is_terminal, Scenario.valid_actions

        def reply(self, answer):
            return "Two." if "?" in answer else None

        def solution(self):
            return ["Which floor?", move("up"), move("up")]

    world = World(Asking)
    said = [m.text() for m in play_solution(world, world.task()).episode.transcript]
    assert (said[:2], said[-2:]) == (["Which floor?", "Two."], ["Floor 2.", "Done."])


def test_fixed_replies_are_held_to_the_valid_actions_too():
    world, down = World(Lift), assistant(calls=(Call(**move("down")),))
    played = play_replies(world, world.task(), [down])
    assert (outcomes(played), played.score) == ([("move", "invalid")], 0)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("up", "not a list"),
        ([7], "not a call"),
        ([{"name": "fly"}], "no tool"),
        ([{"name": "move", "arguments": [1]}], "no JSON object"),
        ([{"name": "move", "arguments": {"speed": 1}}], "a wrong call of move"),
    ],
)
def test_a_wrong_solution_is_named_with_its_line(given, cause):
    class Wrong(Lift):
        def solution(self):
            return given

    with pytest.raises(InputError, match=cause) as caught:
        play_solution(world := World(Wrong), world.task())
    assert caught.value.line == Wrong.solution.__code__.co_firstlineno


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ([move("down"), move("up"), move("up")], "down.*not valid at that step"),
        (["Going up.", move("up")], "after the words 'Going up.'"),
        (["up", "up"], "after the words 'up'"),
    ],
)
def test_a_solution_whose_calls_are_not_made_is_refused_though_it_scores(given, cause):
    class Lenient(Lift):
        reward_range = (-1, 1)

        def solution(self):
            return given

        def score(self, answer):
            return 0

    with pytest.raises(InputError, match=cause):
        play_solution(world := World(Lenient), world.task())


@pytest.mark.parametrize("said", ["Right.", None])
def test_words_that_end_the_game_are_the_last_words_that_are_scored(said):
    class Guess(Scenario):
        request, over = "Guess my number.", False

        def reply(self, answer):
            self.over = answer == "7"
            return said if self.over else "Higher."

        def is_terminal(self):
            return self.over

        def solution(self):
            return ["5", "7"]

        def score(self, answer):
            return answer == "7"

    world = World(Guess)
    for played in (run(["5", "7"], Guess)[0], play_solution(world, world.task())):
        assert (played.score, played.episode.ending) == (1, "answered")
        assert [m.content for m in played.episode.transcript] == ["5", "Higher.", "7"]
