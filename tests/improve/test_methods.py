"""GRPO, distilling and self-checks, through the workspace."""

import itertools
import json
import random
from types import SimpleNamespace

import pytest

from pawl.cli.main import main
from pawl.core.errors import InputError
from pawl.core.harness import Sampling, Specialist
from pawl.core.messages import Call, Request, Tool, assistant, user
from pawl.core.tasks import Task
from pawl.improve.journal import journals, rounds
from pawl.improve.methods import distil
from pawl.improve.methods.passing import RejectionSampling
from pawl.improve.records import Selected
from pawl.improve.settings import METHODS
from pawl.project.sets import load_set
from tests.scripted import amend, harness_of, parity_rows

ONLY_TRAINING = "discover,search"
UNGATED = "discover,search,audit,gate"
LONG = "Say whether it is even or odd. " + "Look at the last digit, and take care. " * 20


def parity(prompt):
    return ["even", "odd"][int(prompt.messages[-1].content) % 2]


def other(label):
    return {"even": "odd", "odd": "even"}[label]


def add_unchecked(workspace, tmp_path, count=60):
    file = tmp_path / "inputs.txt"
    file.write_text("".join(f"{n}\n" for n in range(7000, 7000 + count)))
    assert workspace.add_tasks(file, unchecked=True)["practice"] == count


def learnt(script):
    """The lessons of the last training that came from unchecked tasks."""
    lessons = script.taught[-1] if script.taught else []
    return [n for n in lessons if n.prompt.messages[-1].content.startswith("7")]


def test_grpo_alone_teaches_a_tiny_model_and_a_resumed_run_repeats_no_round(
    start, notes, monkeypatch
):
    settings = 'embedder = ""\nmethod = "grpo"\ntasks = 104\ntries = 4\nlearning_rate = 0.003'
    kinds = [("dog dog", "animal"), ("red red", "colour")]
    rows = [(f"{n} {kinds[n % 2][0]}", kinds[n % 2][1]) for n in range(1000, 1160)]
    workspace = start(rows, teach=6, settings=settings)

    def interrupt(doing, *_):
        if doing == "GRPO, round 3":
            raise KeyboardInterrupt

    monkeypatch.setattr(notes, "update", interrupt)
    with pytest.raises(KeyboardInterrupt):
        workspace.improve(skip=ONLY_TRAINING)
    seen = set()
    monkeypatch.setattr(notes, "update", lambda doing, *_: seen.add(doing))
    [row] = workspace.improve()

    assert "GRPO, round 3" in seen and "GRPO, round 2" not in seen
    assert row.released
    done = list(rounds(journals(workspace._store)[0]))
    assert sum(each.tasks for each in done) == 104
    for before, after in itertools.pairwise(done):
        assert {attempt.episode.pair for attempt in after.attempts} == {before.pair}


class FirstTen(RejectionSampling):
    def select(self):
        return Selected(trajectories=super().select().trajectories[:10])


def test_a_method_is_added_by_one_class_and_one_line_of_the_table(start, script, monkeypatch):
    monkeypatch.setitem(METHODS, "first-ten", f"{__name__}:FirstTen")
    script.answers = dict(rows := parity_rows(200))
    workspace = start(rows, settings='embedder = ""\nmethod = "first-ten"')
    [row] = workspace.improve(skip=ONLY_TRAINING)
    assert row.released and [len(examples) for examples in script.taught] == [10]
    assert [weights.method for weights in workspace.why().weights] == ["first-ten"]


def test_an_unknown_method_is_refused_with_the_known_ones(start, script):
    workspace = start(parity_rows(60), settings='method = "ppo"')
    with pytest.raises(InputError, match="one of 'passing', 'grpo', 'distil'"):
        workspace.improve()


@pytest.mark.slow
def test_grpo_says_when_every_group_scores_alike(start, script, notes):
    script.reply = lambda prompt: "even"
    workspace = start(parity_rows(300), settings='embedder = ""\nmethod = "grpo"')
    workspace.improve(skip=ONLY_TRAINING)
    assert "GRPO had no signal" in notes.text
    assert not script.taught


@pytest.fixture
def long_harness(start, script, tmp_path):
    """The long prompt gives right answers, but for numbers that end in 0. So do weights."""

    def reply(prompt):
        if prompt.adapter:
            return parity(prompt) if script.learns else "even"
        knows = (
            prompt.messages[0].content == LONG.strip() and prompt.messages[-1].content[-1] != "0"
        )
        return parity(prompt) if knows else "odd"

    script.reply = reply
    (tmp_path / "prompt.txt").write_text(LONG)
    settings = 'embedder = ""\nmethod = "distil"'
    workspace = start(parity_rows(600), prompt=tmp_path / "prompt.txt", teach=2, settings=settings)
    amend(workspace, "# cheaper_by = 0.3", "cheaper_by = 0.5\nno_worse_than = 0.08\n#")
    return workspace


@pytest.mark.slow
def test_a_distilled_pair_is_released_for_being_cheaper_and_no_worse(
    long_harness, script, tmp_path
):
    add_unchecked(long_harness, tmp_path)
    [row] = long_harness.improve(skip=ONLY_TRAINING)

    assert row.released
    assert harness_of(long_harness).default.prompt == "Say whether it is even or odd."
    lessons = script.taught[0]
    assert {n.prompt.messages[0].content for n in lessons} == {"Say whether it is even or odd."}
    assert len(learnt(script)) == 60
    checked = [n for n in lessons if n not in learnt(script)]
    assert len(checked) > 200 and all(n.reply == parity(n.prompt) for n in checked)


def test_a_student_that_is_worse_is_not_released(long_harness, script):
    script.learns = False
    [row] = long_harness.improve(skip=ONLY_TRAINING)
    assert script.taught and not row.released


@pytest.mark.parametrize(("calls", "listing"), [(8, "none"), (7, "signatures")])
def test_tools_go_unlisted_only_where_each_was_called_often_enough(calls, listing):
    tools = tuple(Tool(name=name, parameters={}) for name in "ab")
    long = Specialist(name="s", prompt="x" * 81, tools=tools, sampling=Sampling())
    request = Request(messages=(user("?"),))
    answers = [assistant(calls=(Call(name=name, arguments={}),)) for name in "a" * 20 + "b" * calls]
    practice = SimpleNamespace(taught=[Task(request=request, references=(a,)) for a in answers])
    short = distil.shorter(long, SimpleNamespace(practice=practice, solutions=dict))
    assert (short.listing, short.prompt, short.tools) == (listing, "Answer.", tools)


def test_unchecked_inputs_never_repeat_a_held_out_task(start, script, notes, tmp_path):
    workspace = start([(f"Please look at number {n}", kind) for n, kind in parity_rows(100)])
    held = [load_set(workspace._store, name)[0].request.user_text() for name in ("dev", "sealed")]
    file = tmp_path / "inputs.txt"
    file.write_text("\n".join([held[0], held[1].upper() + "!", "Something else", "Something else"]))
    assert workspace.add_tasks(file, unchecked=True) == {"practice": 1, "dev": 0, "sealed": 0}
    assert workspace.add_tasks(file, unchecked=True)["practice"] == 0
    with pytest.raises(InputError, match="unchecked"):
        workspace.add_tasks(file, unchecked=True, source="file")


def guessing(prompt):
    """Right on seven tries in ten, and never unsure of itself."""
    if "Is the answer right?" in prompt.messages[-1].content:
        return "Yes"
    right = random.Random(prompt.seed).random() < 0.7 or prompt.adapter
    return parity(prompt) if right else other(parity(prompt))


@pytest.fixture
def guesser(start, script, tmp_path):
    script.reply = guessing
    workspace = start(parity_rows(400), teach=2, settings='embedder = ""\ntasks = 100')
    add_unchecked(workspace, tmp_path)
    return workspace


def trust(workspace, *signals):
    amend(workspace, '# default = ["majority"]', f"default = {json.dumps(signals)}")


def test_a_trusted_signal_with_a_gap_rewards_training(guesser, script, notes):
    trust(guesser, "verdict", "majority")
    guesser.improve(skip=UNGATED)
    assert "Using majority as a reward" in notes.text and "Declined verdict" in notes.text
    lessons = learnt(script)
    assert len(lessons) > 30
    assert sum(n.reply == parity(n.prompt) for n in lessons) > 0.8 * len(lessons)


@pytest.mark.slow
def test_where_references_are_numbers_a_majority_is_of_final_results(start, script):
    def worked(prompt):
        if not prompt.messages[-1].content.isdigit():
            return "No"
        chance, number = random.Random(prompt.seed), int(prompt.messages[-1].content)
        slip = chance.randrange(1, 99) * (chance.random() < 0.4)
        return f"After {chance.randrange(10**6)} steps I get {2 * number + slip}."

    script.reply = worked
    workspace = start([(str(n), str(2 * n)) for n in range(1000, 1400)], checker="number")
    majority, *_ = workspace.gap()
    assert majority.accepted_accuracy > 0.95 and majority.is_proven


def test_the_loop_declines_a_signal_whose_gap_is_not_above_zero(guesser, script, notes):
    trust(guesser, "verdict")
    guesser.improve(skip=UNGATED)
    assert "Declined verdict as a reward" in notes.text
    assert script.taught and not learnt(script)


def test_a_signal_that_the_contract_does_not_trust_is_not_used(guesser, script, notes):
    guesser.improve(skip=UNGATED)
    assert "the contract trusts no self-check" in notes.text
    assert script.taught and not learnt(script)


@pytest.mark.slow
def test_trust_is_measured_again_for_each_generation(guesser, script, notes):
    trust(guesser, "majority")
    guesser.improve(2, skip=UNGATED)
    assert notes.text.index("Using majority") < notes.text.index("Declined majority")


def test_gap_reports_each_signal(guesser, script):
    trust(guesser, "majority", "verdict")
    majority, verdict, confidence = guesser.gap()
    assert majority.trusted and majority.accuracy == pytest.approx(0.7, abs=0.08)
    assert (verdict.allowed, verdict.trusted, verdict.gap) == (True, False, 0)
    assert (confidence.allowed, confidence.accepted) == (False, 0)
    asked = len(script.asked)
    assert guesser.gap() == [majority, verdict, confidence] and len(script.asked) == asked
    with pytest.raises(InputError, match="tries"):
        guesser.gap(tries=1)


def test_the_command_says_what_would_help_and_how_to_allow_it(guesser, capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["-C", str(guesser.path), "gap"])
    shown = capsys.readouterr().out
    assert "helps, but is not allowed" in shown and "[signals]" in shown


def test_a_verdict_that_knows_has_a_gap(guesser, script):
    def knowing(prompt):
        text = prompt.messages[-1].content
        if "Is the answer right?" not in text:
            return guessing(prompt)
        number = int(text.split("user: ")[1].split()[0])
        return "**Yes**." if f"assistant: {['even', 'odd'][number % 2]}" in text else "No, not yes"

    script.reply = knowing
    verdict = guesser.gap()[1]
    assert (verdict.accepted_accuracy, verdict.is_proven, verdict.trusted) == (1, True, False)
