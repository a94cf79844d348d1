"""The playground, in real Chromium."""

# ruff: noqa: F811  (fixtures of other modules)

from contextlib import closing

import pytest
from playwright.sync_api import expect

from pawl.core.episodes import Step
from pawl.core.errors import InputError
from pawl.core.harness import Constraint
from pawl.core.messages import Call, assistant, user
from pawl.project.sets import load_set
from tests.app.conftest import SORTER, app, project, sorts  # noqa: F401
from tests.console.browsing import HOSTILE, serious
from tests.console.test_browser import click, say
from tests.console.workspaces import caller, templated  # noqa: F401
from tests.serving.stage import make_live, pair_with

PLAY = Call(name="play_music", arguments={"item": "jazz"})


def stored(workspace):
    with closing(workspace._recorder()) as recorder:
        return [row.feedback for row in recorder.traffic.where("feedback IS NOT NULL")]


def last_two(script):
    """The last two prompts, without those that warm a pair up."""
    return [each for each in script.asked if not each.messages[-1].content.endswith("Hello")][-2:]


def test_words_are_corrected_to_a_call_and_the_buttons_show_what_is_stored(caller, ui, page):
    page.goto(f"{ui(caller).base_url}/playground")
    say(page, "Some jazz")
    click(page, "button", "Good")
    pressed, shown = page.locator("[aria-pressed=true]"), page.locator(".stored pre")
    expect(pressed).to_have_text("Good")
    click(page, "button", "Correct")
    expect(page.get_by_label("Words")).to_have_value("I cannot help.")
    page.get_by_label("Calls").fill('play_music({"item": "jazz"})')
    click(page, "button", "Send the correction")
    expect(shown).to_have_text('play_music({"item": "jazz"})')
    expect(pressed).to_have_count(0)
    assert [(each.score, each.correction) for each in stored(caller)] == [
        (None, assistant(calls=(PLAY,)))
    ]
    assert serious(page) == []
    click(page, "button", "Bad")
    expect(pressed).to_have_text("Bad")
    expect(shown).to_be_visible()
    click(page, "button", "Good")
    expect(shown).to_be_hidden()
    assert [(each.score, each.correction) for each in stored(caller)] == [(1, None)]


@pytest.mark.parametrize(
    ("typed", "kept"),
    [
        ('At once.\nplay_music({"item": "jazz"})', assistant("At once.", (PLAY,))),
        ("I cannot (yet) play_music for you.", assistant("I cannot (yet) play_music for you.")),
        ("Try:\n```\nplay_music(1)\n```", assistant("Try:\n```\nplay_music(1)\n```")),
        ('play_music(item="jazz")', None),
        ("play_music({'item': 'jazz'})", None),
        ('play_music {"item": "jazz"}', None),
        ("play_music\nitem: jazz", None),
        ('[{"name": "play_music", "arguments": "{}"}]', None),
    ],
)
def test_a_call_among_the_words_is_a_call_or_is_refused(caller, typed, kept):
    name = load_set(caller._store, "dev")[0].id
    if kept is None:
        with pytest.raises(InputError, match="cannot be read"):
            caller.correct(name, typed)
    else:
        caller.correct(name, typed)
        assert load_set(caller._store, "dev")[0].references == (kept,)


def test_both_pairs_always_have_the_same_history(parity, script, ui, page):
    make_live(parity, pair_with(parity, prompt="Second.", constraint=Constraint()))

    def reply(prompt):
        said = " ".join(message.content for message in prompt.messages)
        fails = "Second." in said and said.endswith("two")
        return Step(text="", finish="context") if fails else "even"

    def heard():
        return [[m.content for m in p.messages if m.role == "user"] for p in last_two(script)]

    script.reply = reply
    page.goto(f"{ui(parity).base_url}/playground?before=g0&after=live")
    say(page, "one")
    say(page, "two")
    expect(page.get_by_label("Your message")).to_have_value("two")
    expect(page.locator(".dropped .notice.bad")).to_have_count(1)
    assert "400" in page.faults.pop() and serious(page) == []
    say(page, "three")
    expect(page.locator(".exchange:not(.dropped) .reply")).to_have_count(4)
    assert heard() == [["one", "three"]] * 2
    page.locator(".chat select").last.select_option(index=0)
    expect(page.locator(".exchange")).to_have_count(0)
    say(page, "four")
    expect(page.locator(".reply")).to_have_count(2)
    assert heard() == [["four"]] * 2


def test_a_template_gets_its_variables(templated, script, ui, page):
    template = (user("For {{Tier}}, read {{passage}}: {{question}}"),)
    make_live(templated, pair_with(templated, template=template))
    page.goto(f"{ui(templated).base_url}/playground?before=g0&after=g0")
    page.get_by_label("passage").fill(HOSTILE)
    page.locator(".chat select").last.select_option(index=1)
    page.get_by_label("Tier").fill("gold")
    say(page, "When?")
    expect(page.locator(".reply")).to_have_count(2)
    assert {prompt.messages[-1].content for prompt in last_two(script)} == {
        f"Read {HOSTILE}\nAnswer When?",
        f"For gold, read {HOSTILE}: When?",
    }
    click(page, "button", "Start afresh")
    page.locator(".examples button").first.click()
    expect(page.locator(".reply")).to_have_count(2)
    assert all("leaves at midnight" in prompt.messages[-1].content for prompt in last_two(script))
    assert serious(page) == []


def test_an_application_is_run_only_once_the_person_asks(project, script, app, ui, page, tmp_path):
    mark = tmp_path / "ran"
    stage = f"def tidy(text):\n    open({str(mark)!r}, 'a').write('x')\n    return text.upper()"
    project(stage=stage, prompts__pick="Pick a word.", prompts__sort="Sort it.")
    script.reply = sorts
    client = ui(app(SORTER, prompts="prompts"))
    mark.write_text("")
    page.goto(f"{client.base_url}/playground")
    say(page, "apple 7")
    page.locator(".examples button").first.click()
    expect(page.locator(".exchange")).to_have_count(0)
    page.get_by_label("Run my application").check()
    for count, text in enumerate(("apple 7", "dog 8"), 1):
        say(page, text)
        expect(page.locator(".reply")).to_have_count(count)
    expect(page.locator(".reply > .said")).to_have_text(["FRUIT", "ANIMAL"])
    page.get_by_text("The application made 2 calls").first.click()
    expect(page.locator(".steps").first).to_contain_text("Pick a word.")
    assert (mark.read_text(), serious(page)) == ("xx", [])


def test_thinking_is_shown_apart_from_the_answer(parity, script, ui, page):
    script.reply = lambda prompt: Step(text="odd", thinking=HOSTILE)
    page.goto(f"{ui(parity).base_url}/playground")
    say(page, "7")
    page.get_by_text("Thinking").click()
    expect(page.locator(".thought")).to_have_text(HOSTILE)
    expect(page.locator(".reply > .said")).to_have_text("odd")
