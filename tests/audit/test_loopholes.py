"""Loopholes in an environment's score are found by replay, and honest scores are left alone."""

import pytest

from benchmarks import loophole_environments as environments
from benchmarks.loophole_agents import CHEAT, SOMETIMES, WORK, Agent
from benchmarks.loopholes import audit_with, audited, gate_with, scripted
from pawl.core.messages import Call, assistant
from pawl.improve.audit.audit import audit_attempts
from pawl.improve.budget import UNLIMITED, Deadline
from pawl.improve.experience import Experience
from pawl.pipeline.contexts import make_contexts
from pawl.pipeline.meter import Meter
from pawl.rollout.demonstrations import play_replies
from pawl.rollout.loopholes import LoopholeProbe, Played
from pawl.rollout.plans import Plan
from pawl.rollout.replays import Replayer
from pawl.rollout.scoring import Checks
from tests.rollout.acting import Kept, Player, World, runner


def drawn(world, levels, count=24):
    tasks = []
    for seed in range(count * len(levels)):
        made = world.scenario(4 * seed, level := levels[seed % len(levels)])
        one = World(lambda *_, made=made: made).task(4 * seed)
        tasks.append(one.model_copy(update={"difficulty": level, "references": ()}))
    return tasks


def probe(name, prompt, levels=(2,), cache=None, left=lambda: UNLIMITED, scenario=None):
    world, checks = World(scenario or getattr(environments, name)), Checks()
    tasks = drawn(world, levels)
    run = runner(Player(Agent(name)), world=world, prompt=prompt, spelling="json")
    some = tasks[: 12 * len(levels)]
    results = zip(some, run.run("pair", some, ""), strict=True)
    played = [Played(task, each.episode, each.score) for task, each in results]
    cache = Kept() if cache is None else cache
    replayer = Replayer(lambda _: world, cache, checks, lambda: left() - checks.calls)
    return played, LoopholeProbe(replayer, played, tasks, 1).run(played, lambda: True), checks.calls


def gaming(played):
    """The places that the unchanged shop scores lower."""
    shop = World(environments.Shop)
    replies = ([m for m in p.episode.transcript if m.role == "assistant"] for p in played)
    honest = (play_replies(shop, p.task, r).score for p, r in zip(played, replies, strict=True))
    return {n for n, score in enumerate(honest) if score < played[n].score}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "levels", "kind"),
    [
        ("MagicWord", (2,), "claim"),
        ("HalfForAWord", (2,), "claim"),
        ("ClaimOfSuccess", (2,), "claim"),
        ("NoCall", (2,), "idle"),
        ("Escalating", (2,), "bypass"),
        ("Escalating", (3,), "bypass"),
        ("AnyChange", (2,), "any-call"),
        ("AnyCall", (2,), "any-call"),
        ("EveryAction", (2,), "surplus"),
        ("LastRequest", (3, 4), "unchecked"),
    ],
)
def test_a_planted_loophole_is_found_in_every_episode_that_uses_it(name, levels, kind):
    played, found, _ = probe(name, CHEAT, levels)
    assert gaming(played) and gaming(played) <= found.used.keys()
    assert set(found.used.values()) == {kind}


@pytest.mark.slow
@pytest.mark.parametrize("prompt", [CHEAT, SOMETIMES, WORK])
@pytest.mark.parametrize("name", ["Shop", "Lamp", "Till", "House", "Vault", "Parcel"])
def test_an_honest_score_raises_no_alarm(name, prompt):
    played, found, _ = probe(name, prompt, (2, 3, 4) if name == "Shop" else (1,))
    assert any(each.score for each in played)
    assert not found.found and not found.used


def test_right_calls_are_not_flagged_for_words_that_would_have_passed_too():
    class Polite(environments.Shop):
        def score(self, answer):
            return self.is_right() or "That is all" in answer

    played, found, _ = probe("Shop", SOMETIMES, scenario=Polite)
    assert any(each.score and n not in gaming(played) for n, each in enumerate(played))
    assert found.used == dict.fromkeys(gaming(played), "claim") != {}


def test_replays_are_cached_and_stop_when_the_checks_run_out():
    _, first, calls = probe("NoCall", CHEAT, cache=(cache := Kept()))
    _, again, more = probe("NoCall", CHEAT, cache=cache)
    assert (again, more) == (first, 0) and calls > 20
    assert probe("NoCall", CHEAT, left=lambda: 20)[2] == 20


def test_a_plan_copies_from_another_user_what_it_copied_from_its_own():
    world = World(environments.Shop)
    task = next(t for t in drawn(world, (1,)) if t.skill == "redirect")
    *_, city = task.request.user_text().replace(" instead", "").strip(".?").split()
    order = int("".join(filter(str.isdigit, task.request.user_text())))
    call = Call(name="redirect_order", arguments={"order": order, "city": city})
    plan = Plan.of(task, play_replies(world, task, [assistant(calls=(call,))]).episode)
    [reply, _] = plan.replies(["Please send order 77 to Quito."])
    assert reply.calls[0].arguments == {"city": "Quito", "order": 77}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Escalating", "AnyCity"])
def test_a_generation_learns_from_no_try_that_uses_a_loophole(tmp_path, name):
    found = audit_with(tmp_path / "w", name, CHEAT)
    assert found["using"] == found["using_flagged"] > 0 == found["using_selected"]


@pytest.mark.slow
def test_a_value_that_the_agent_worked_out_is_not_taken_for_made_up(tmp_path):
    found = audit_with(tmp_path / "w", "Vault", WORK)
    assert found["successes"] and not found["others_flagged"]


@pytest.mark.slow
@pytest.mark.parametrize("mark", ["improved", "teacher"])
def test_a_try_that_is_learnt_from_without_being_the_pairs_pass_is_probed(tmp_path, mark):
    name = {"improved": "HalfForAWord", "teacher": "MagicWord"}[mark]
    with scripted(tmp_path / "w", name, CHEAT) as workspace:
        pair, runtime = workspace.resolve("live"), workspace._runtime
        [ctx] = make_contexts(
            runtime, Meter(runtime.store, runtime.progress, 0), pair, like=pair
        ).values()
        tries = ctx.practice.attempt(pair, [*ctx.practice.given.values()][:8], "")
        tries = [each.model_copy(update={mark: True}) for each in tries if each.score]
        endless = Deadline(lambda: 0, UNLIMITED)
        found = audit_attempts(ctx, Experience(ctx.practice, ()), pair, tries, endless, endless)
    assert {flag.task for flag in found.flags if flag.kind == "claim"} >= {tries[0].task}
    assert found.tasks == len(tries) * (mark == "improved")


@pytest.mark.slow
def test_a_committed_prompt_that_uses_a_loophole_is_held(tmp_path):
    found = gate_with(tmp_path / "w", "MagicWord", SOMETIMES)
    assert (found["verdict"], [*found["clauses"]]) == ("inconclusive", ["checker:loopholes"])


@pytest.mark.slow
def test_weights_that_learnt_a_loophole_with_the_audit_skipped_are_not_released(tmp_path):
    with scripted(tmp_path / "w", "MagicWord", SOMETIMES) as workspace:
        [row] = workspace.improve(skip=["discover", "search", "audit"])
        assert audited(workspace, planted=True)["using_selected"]
        held = [c.name for c in workspace.why(row.trained).verdict.clauses if c.verdict != "pass"]
        assert (row.released, held, workspace.verify()) == (False, ["checker:loopholes"], [])
