"""The loop learns from solutions and from partial scores."""

import math
import shutil

import pytest

from pawl import Workspace
from pawl.cli.audit_text import _weights
from pawl.core.episodes import Step
from pawl.core.errors import InputError
from pawl.core.executors import episodes_in
from pawl.engine.files import locate
from pawl.improve.audit.environments import EnvironmentProbe
from pawl.improve.audit.reward_hacking import SuspectSuccess
from tests.executors.test_rebase import Newer
from tests.scripted import harness_of

pytestmark = pytest.mark.slow

SAFE = '''
from pawl import Scenario

CODE = "ba"

class Safe(Scenario):
    def __init__(self, seed, difficulty):
        self.seed, self.typed = seed, ""
        self.request, self.tools = f"Open safe {seed}.", [self.press]

    def press(self, key: str) -> str:
        """Presses a key."""
        self.typed += key
        return f"{len(self.typed)} typed."

    def is_terminal(self):
        return len(self.typed) == 2

    def solution(self):
        print("solution", self.seed)
        return [{"name": "press", "arguments": {"key": key}} for key in CODE]

    def score(self, answer):
        return sum(a == b for a, b in zip(self.typed, CODE)) / 2
'''


@pytest.fixture
def safe(script, empty_model, tmp_path, notes):
    def reply(prompt):
        """Presses `a`, and `b` where `a` is to be avoided. It is least sure of its first key."""
        if len(prompt.avoid) > 1:
            return Step(text="", finish="exhausted")
        key, is_first = "b" if prompt.avoid else "a", prompt.messages[-1].content.startswith("Open")
        text = f"press\nkey: {key}"
        if '{"name"' in prompt.messages[0].content:
            text = f'{{"name": "press", "arguments": {{"key": "{key}"}}}}'
        rival = 0 if prompt.avoid else 0.4 if is_first else 0.1
        chosen = {"token_ids": (ord(key),), "logprobs": (math.log(0.5),), "rivals": (rival,)}
        return Step(text=text, adapter=prompt.adapter, **chosen)

    opened = []

    def make(source=SAFE, settings="", **options):
        script.reply = reply
        (tmp_path / "safe.py").write_text(source)
        given = {"env": f"{tmp_path / 'safe.py'}:Safe", "draw": 40, "base": empty_model}
        opened.append(Workspace.init(tmp_path / "w", progress=notes, **given, **options))
        with (tmp_path / "w" / "pawl.toml").open("a") as config:
            config.write(f'embedder = ""\ntasks = 8\n{settings}\n')
        return opened[-1]

    yield make
    for workspace in opened:
        workspace.close()


def learnt(examples):
    return ["".join(examples[n].reply[-1] for n in steps) for steps in episodes_in(examples)]


def test_only_the_taught_solutions_are_read_and_they_are_learnt_whole(safe, script, capsys):
    workspace = safe(teach=9)
    workspace.improve()
    read = {line for line in capsys.readouterr().err.splitlines() if line.startswith("solution")}
    assert len(read) == 9 and all(int(line.split()[1]) % 4 == 0 for line in read)
    assert learnt(script.taught[0]) == ["ba"] * 9
    assert script.taught[0][0].prompt.messages[0].content == "Use your tools."
    limits = harness_of(workspace, "g0").default.limits
    assert (limits.steps, limits.repeats) == (50, 3)


def test_without_teach_no_solution_is_read_and_a_fork_finds_the_way(safe, script, capsys):
    safe().improve(skip="search")
    assert "solution " not in capsys.readouterr().err
    assert {e.reply.count('"b"') for e in script.taught[0][::2]} == {1}
    assert len(episodes_in(script.taught[0])) == 8


def test_an_edit_of_the_environment_changes_what_is_taught(safe, script, tmp_path):
    safe(teach=9).close()
    (tmp_path / "safe.py").write_text(SAFE.replace('"ba"', '"bb"'))
    with Workspace(tmp_path / "w") as workspace:
        workspace.improve()
    assert learnt(script.taught[0]) == ["bb"] * 9


@pytest.mark.parametrize(("settings", "steps"), [("", 8), ("pass_mark = 1", 0)])
def test_a_partial_gain_is_learnt_up_to_the_step_that_made_it(safe, script, settings, steps):
    safe(SAFE.replace('"ba"', '"bz"'), settings + "\ntries = 2").improve(skip="search")
    examples = script.taught[0] if script.taught else []
    assert len(examples) == steps
    assert all('"b"' in e.reply and not e.follows for e in examples)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [("def solution", "def other", "has no solution"), ("in CODE]", 'in "zz"]', "scores 0 for")],
)
def test_teach_refuses_a_solution_that_is_missing_or_wrong(safe, tmp_path, old, new, cause):
    with pytest.raises(InputError, match=cause):
        safe(SAFE.replace(old, new), teach=3)
    assert not (tmp_path / "w").exists()


def test_a_generation_runs_the_file_once_and_speaks_of_what_it_has(safe, notes, capfd):
    workspace = safe(SAFE + 'print("loading the safe")', teach=9)
    capfd.readouterr()
    workspace.improve(skip="search")
    assert capfd.readouterr().err.count("loading the safe") == 1
    assert "train on 9 demonstrations" in notes.text and "have difficulty" not in notes.text


def test_a_score_that_raises_is_named_once_with_its_line(safe, notes):
    source = SAFE.replace("/ 2", "/ 2 if self.seed % 8 else int(answer)")
    safe(source).improve(skip="search,gate")
    [warning] = [line for line in notes.text.splitlines() if "a try got no score" in line]
    assert "ValueError" in warning and f"(safe.py, line {source.count(chr(10))})" in warning


def test_teach_says_when_no_solution_would_pass(safe, notes):
    safe(SAFE.replace("in CODE]", 'in "bz"]'), teach=3)
    assert "The best of them scores 50.0%, and only 100% counts as a pass" in notes.text


def test_teach_says_when_scenarios_share_their_state(safe):
    shared = SAFE.replace('self.seed, self.typed = seed, ""', "self.seed = seed")
    shared = shared.replace("(Scenario):", "(Scenario):\n    typed = []")
    with pytest.raises(InputError, match="keeps state from one episode to the next"):
        safe(
            shared.replace("return sum(", "return 0 if self.typed[2:] else sum(").replace(
                "def is_terminal", "def other"
            ),
            teach=3,
        )


def test_solutions_that_an_edit_has_made_wrong_are_left_out_aloud(safe, script, notes, tmp_path):
    safe(teach=9).close()
    assert "`pawl tasks add --draw N`" in notes.text and "--sealed" not in notes.text
    (tmp_path / "safe.py").write_text(SAFE.replace("in CODE]", 'in "zz"]'))
    with Workspace(tmp_path / "w", progress=notes) as workspace:
        workspace.improve(skip="search,gate")
    assert "9 of the taught solutions no longer score" in notes.text
    assert "z" not in learnt(script.taught[0])[0]


@pytest.mark.parametrize(("code", "teach"), [("ba", 9), ("bz", 0)])
def test_a_rebase_trains_on_demonstrations_and_partial_gains(
    safe, script, empty_model, tmp_path, run_on, code, teach
):
    workspace = safe(SAFE.replace('"ba"', f'"{code}"'), "tries = 2", teach=teach)
    untrained = script.reply

    def reply(prompt):
        is_first = prompt.messages[-1].content.startswith("Open")
        step = untrained(prompt)
        text = step.text.replace('"a"', '"b"').replace("key: a", "key: b")
        return step.model_copy(update={"text": text}) if prompt.adapter and is_first else step

    script.reply = reply
    assert workspace.improve(skip="search")[0].released
    told = "\n".join(_weights(workspace.why().weights[0]))
    assert ("9 labelled examples" if teach else "8 rollouts that beat a first try") in told
    shutil.copytree(empty_model, folder := tmp_path / "newer")
    (folder / "config.json").write_text('{"newer": true}')
    newer = Newer()
    newer.reply = reply
    run_on(newer, newer.trainer, base=locate(str(folder)).digest)
    workspace.rebase(folder)
    assert sorted(e.reply for e in newer.taught[0]) == sorted(e.reply for e in script.taught[0])


def test_a_flag_on_a_partial_gain_is_exported_with_it(safe, script, monkeypatch):
    def suspects(probe, learnt):
        return [SuspectSuccess(task, attempt, "claim", "why") for task, attempt in learnt]

    monkeypatch.setattr(EnvironmentProbe, "suspects", suspects)
    workspace = safe(SAFE.replace('"ba"', '"bz"'), "tries = 2")
    workspace.improve(skip="search,gate")
    flags = [each["flag"] for each in workspace.episodes() if each["score"]]
    assert flags == [{"kind": "claim", "reason": "why"}] * 8 and not script.taught
