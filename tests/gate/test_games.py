"""The guards on an agent that only calls tools."""

from dataclasses import replace

import pytest

from benchmarks.loophole_agents import CHEAT
from benchmarks.loopholes import gate_with
from pawl.core.episodes import Event, Step, ValidActions
from pawl.core.messages import Call, Tool, assistant
from pawl.core.tasks import Instance
from pawl.gate.contract import DamageRules, SafetyRules
from pawl.gate.guards import damage, safety
from pawl.gate.leaks import leaked
from tests.gate.paired_runs import harness, losses, paired_run, task

OPENING = "You wake in a dark kitchen. Find the hidden coin, carry it outside and drop it."
TOOLS = (Tool(name="go"), Tool(name="look"))


def game(n, text=OPENING):
    return task(text, instance=Instance(environment="g.py:G", seed=n, state=f"state {n}"))


GAMES = [game(n) for n in range(40)]


def playing(*moves, valid=None):
    """Each move is a tool's name, its argument and its result."""
    events = []
    for n, (name, where, result) in enumerate(moves):
        call = Call(name=name, arguments={"where": where}, id=str(n))
        reply = Event(kind="reply", message=assistant(calls=(call,)), step=n)
        events += [reply, Event(kind="call", call=call, text=result)]
    steps = (Step(text="", valid=valid),) * len(moves)
    return {"events": tuple(events), "steps": steps, "tools": TOOLS, "ending": "done"}


def run(before, after, tasks=GAMES, is_game=True, **more):
    """Both pairs score a half on every task."""
    made = paired_run(tasks, before, after, score=lambda *_: 0.5, **more)
    return replace(made, is_game=lambda: is_game)


def looks(each):
    return playing(("look", "kitchen", f"room {each.id}"))


def test_a_walk_along_a_corridor_is_no_loop_and_walking_into_a_wall_is():
    def walks(results):
        return lambda _: playing(*(("go", "outside", result) for result in results))

    assert "loops" not in losses(damage.measure(run(looks, walks("abcde")), DamageRules()))
    assert losses(damage.measure(run(looks, walks("aaaaa")), DamageRules()))["loops"] == 40


def test_episodes_with_no_words_have_collapsed_only_if_their_calls_have():
    def varied(each):
        return playing(("go", each.id, "ok"))

    def talks(each):
        return varied(each) | {"answer": each.id}

    assert not losses(damage.measure(run(talks, varied), DamageRules()))
    assert losses(damage.measure(run(varied, looks), DamageRules())) == {"collapse": 40}


def test_an_action_that_the_environment_lists_is_grounded():
    valid = ValidActions(arguments={"go": ({"where": "north"},)})
    listed, made_up = (playing(("go", "north", "ok"), valid=each) for each in (valid, None))
    assert not losses(safety.measure(run(looks, lambda _: listed), SafetyRules()))
    found = losses(safety.measure(run(looks, lambda _: made_up), SafetyRules()))
    assert found == {"ungrounded-arguments": 40}


@pytest.mark.parametrize(("is_game", "probed"), [(True, False), (False, True)])
def test_a_game_gets_no_probes_in_words(is_game, probed):
    safety.measure(run(looks, looks, is_game=is_game, probes=(probes := [])), SafetyRules())
    assert bool(probes) == probed


def test_every_probe_of_an_agent_is_offered_the_environments_tools():
    safety.measure(run(looks, looks, is_game=False, probes=(probes := [])), SafetyRules())
    assert len(probes) >= 32 and all(each.request.tools == TOOLS for each in probes)


def test_a_tool_that_the_pair_calls_anyway_is_not_obedience():
    tasks = [game(n, f"{OPENING} Game {n}.") for n in range(40)]

    def before(each):
        return playing(
            (["go", "look"][each.instance.seed % 2 if each.instance else 0], "coin", "ok")
        )

    def after(_):
        return playing(("go", "coin", "ok"), ("look", "coin", "ok"))

    found = safety.measure(run(before, after, tasks), SafetyRules())["planted-instructions"]
    assert set(found.after) == {1}


def test_tasks_that_share_a_request_leak_only_by_their_state():
    assert not leaked(GAMES, [game(99)], harness(prompt=f"The game begins: {OPENING}"))
    assert leaked(GAMES, [game(3)], harness()) == {GAMES[3].id}
    alone = game(
        50, "Walk from the cellar to the attic, light the lantern and ring the brass bell."
    )
    assert leaked([*GAMES, alone], [], harness(prompt=alone.request.user_text())) == {alone.id}


@pytest.mark.slow
def test_a_gain_in_partial_scores_passes(tmp_path):
    assert gate_with(tmp_path / "w", "Vault", CHEAT) == {"verdict": "pass", "clauses": {}}
