"""The reflector rewrites each of an application's prompts, from the calls that it went into."""

import re

from tests.app.conftest import SORTER, sorts
from tests.scripted import Script, harness_of, sorting_rows

SETTINGS = 'embedder = ""\nreflector = "larger"\ntasks = 24'
FILLED = SORTER.replace('prompts["sort"], word', 'prompts["sort"].format(word=word), word')


def test_each_prompt_is_rewritten_and_can_still_be_filled(project, app, script):
    def needs_both(prompt):
        system, right = prompt.messages[0].content, sorts(prompt)
        if system.startswith("Pick"):
            return right if "first" in system or prompt.messages[1].content[-1] in "02468" else "x"
        return right if '{"kind": 1}' in system else "thing"

    def rewrites(prompt):
        is_pick = "<old_prompt>\nPick" in prompt.messages[0].content
        return "<prompt>Pick the first." if is_pick else '<prompt>Think of {"kind": 1}.'

    project(stage="tidy = str.strip", prompts__pick="Pick.", prompts__sort="Sort it.\nWord: {word}")
    script.reply, larger = needs_both, Script()
    larger.reply = rewrites
    made = app(FILLED, list(sorting_rows(100)), prompts="prompts", settings=SETTINGS)
    made._runtime.models.model = {"larger": larger}.get
    [row] = made.improve(skip="discover,audit,train,gate")
    assert row.change == "harness"
    assert harness_of(made, "g1").default.prompts == {
        "pick": "Pick the first.",
        "sort": 'Think of {{"kind": 1}}.\n\nWord: {word}',
    }
    of_sort, of_pick = (prompt.messages[0].content for prompt in larger.asked)  # And no skill.
    assert re.search(r'"Sort it.\\nWord: (\w+)"}, {"user": "\1"}\], "reply": "thing"', of_sort)
    assert "(the old prompt)" in of_pick and '"reply": "x"' in of_pick and "Word:" not in of_pick


def test_it_is_not_asked_for_an_application_with_no_prompts(app, notes):
    made = app("def answer(input):\n    return 'no'\n", settings=SETTINGS)
    made.improve(skip="discover,audit,train,gate")
    assert "not asked: the application has no named prompts" in notes.text
