"""In real Chromium."""

import json
from importlib.resources import files

import pytest
from playwright.sync_api import expect

from pawl.core.harness import Constraint
from pawl.genui.surfaces import CATALOG
from pawl.report.report import write_report
from tests.console.browsing import HOSTILE, serious
from tests.serving.stage import make_live, pair_with

draws = pytest.mark.skipif(
    not (files("pawl.console") / "static" / "a2ui.js").is_file(),
    reason="this install was built without A2UI's renderer",
)


def click(page, role, name):
    page.get_by_role(role, name=name).first.click()
    page.wait_for_load_state()


def test_from_the_curve_to_a_broken_task_then_approve_and_roll_back(waiting, ui, page):
    client, g0, g1 = ui(waiting), waiting.resolve("g0"), waiting.resolve("g1")
    page.goto(str(client.base_url))
    assert serious(page) == []
    page.locator(".curve").get_by_role("link", name="g1").click()
    expect(page.locator("h1")).to_contain_text("g1 has earned a release")
    assert serious(page) == []
    verdict = page.url
    click(page, "link", "broken")
    expect(page.locator(".sides .wrong").first).to_contain_text("odd")
    assert serious(page) == []
    page.locator(".asked a").first.click()
    expect(page.locator(".card .badge")).to_have_text(["Right", "Wrong"])
    page.get_by_text("Correct the reference").click()
    assert serious(page) == []

    page.goto(verdict)
    click(page, "link", "Approve")
    expect(page.locator("h1")).to_have_text("Release g1 in place of g0?")
    assert (serious(page), waiting.resolve("live")) == ([], g0)
    click(page, "button", "Approve and release")
    expect(page.get_by_role("status")).to_contain_text("released")
    assert waiting.resolve("live") == g1

    click(page, "link", "Roll back")
    expect(page.locator("h1")).to_have_text("Roll back from g1 to g0?")
    assert (serious(page), waiting.resolve("live")) == ([], g1)
    page.get_by_role("button", name="Roll back to g0").press("Enter")
    expect(page.locator(".lineage li").first).to_contain_text("Rolled back from g1 to g0")
    expect(page.get_by_role("link", name="Approve")).to_have_count(0)
    assert (waiting.resolve("live"), waiting.verify()) == (g0, [])


def test_an_episode_is_filtered_and_corrected_in_place(waiting, ui, page, tmp_path):
    client = ui(waiting)
    page.goto(f"{client.base_url}/episodes")
    page.get_by_label("Outcome").select_option("failed")
    click(page, "button", "Filter")
    expect(page.locator(".episodes .badge.passed")).to_have_count(0)
    assert serious(page) == []
    page.locator(".episodes a").first.click()
    page.get_by_text("Correct or accept this answer").click()
    form = page.locator(".foot form")
    form.get_by_label("The right answer").fill("evn")
    form.get_by_role("button", name="Make this").click()
    expect(form.get_by_role("alert")).to_contain_text("Did you mean 'even'?")
    assert "400" in page.faults.pop()  # Chromium reports every refusal.
    assert serious(page) == []
    form.get_by_label("The right answer").fill("even")
    form.get_by_role("button", name="Accept it as well").click()
    expect(page.get_by_text("Corrected by a person")).to_be_visible()
    write_report(waiting.path, tmp_path / "report.html")
    others = [f"{client.base_url}/{path}" for path in ("sealed", "sealed/open", "verdicts", "none")]
    for address in (*others, (tmp_path / "report.html").as_uri()):
        page.goto(address)
        assert serious(page) == []
    assert "404" in page.faults.pop()


def test_a_running_generation_is_followed_without_a_reload(parity, script, ui, page):
    page.goto(str(ui(parity).base_url))
    expect(page.get_by_text("No generation has run yet")).to_be_visible()
    assert serious(page) == []
    train = script.train

    def watched(*arguments, **options):
        expect(page.locator("[aria-current=step]")).to_have_text("Train")
        assert serious(page) == []
        return train(*arguments, **options)

    script.train = watched
    parity.improve()
    expect(page.locator(".curve .point.released")).to_have_count(2)
    expect(page.get_by_text("is running")).to_have_count(0)
    assert script.taught


def say(page, text):
    page.get_by_label("Your message").fill(text)
    page.keyboard.press("Enter")


def test_without_the_renderer_a_form_is_shown_as_json(parity, script, ui, page, monkeypatch):
    monkeypatch.setattr("pawl.console.playground.RENDERER", "absent.js")
    make_live(parity, pair_with(parity, constraint=Constraint(kind="a2ui")))
    script.reply = lambda prompt: "title Sign in\nfield email\nbutton Go"
    page.goto(f"{ui(parity).base_url}/playground?before=g0&after=live")
    say(page, "A form to sign in")
    expect(page.locator(".reply .notice")).to_contain_text("without A2UI's renderer")
    expect(page.locator(".reply details pre")).to_be_visible()


@draws
def test_a_click_on_a_generated_form_is_the_next_turn(parity, script, ui, page):
    make_live(parity, pair_with(parity, constraint=Constraint(kind="a2ui")))
    script.reply = lambda prompt: (
        "title Thanks"
        if "Clicked" in prompt.messages[-1].content
        else "title Sign in\nfield email\nbutton Go"
    )
    page.goto(f"{ui(parity).base_url}/playground?before=g0&after=live")
    say(page, "A form to sign in")
    plain, drawn = page.locator(".chat").all()
    drawn.locator("a2ui-surface").get_by_label("email").fill("someone@example.org")
    assert serious(page) == []
    drawn.get_by_role("button", name="Go", exact=True).click()
    expect(drawn.locator("a2ui-surface").nth(1)).to_contain_text("Thanks")
    assert "email: someone@example.org" in script.asked[-1].messages[-1].content
    expect(plain.locator(".reply")).to_have_count(1)
    expect(drawn.locator(".by").first).to_contain_text("default")
    drawn.get_by_role("button", name="Good").first.click()
    expect(drawn.get_by_role("status").first).to_have_text("Recorded")
    plain.get_by_role("button", name="Correct").first.click()
    plain.get_by_label("The right answer").fill("odd")
    plain.get_by_role("button", name="Send the correction").first.click()
    expect(plain.get_by_role("status")).to_have_text("Recorded")
    assert (parity.traffic().liked, parity.traffic().corrected) == (1, 1)


@draws
def test_markup_in_a_reply_or_a_component_stays_text(parity, script, ui, page):
    make_live(parity, pair_with(parity, constraint=Constraint()))
    components = [
        {"id": "root", "component": "Column", "children": ["a", "b", "c", "d"]},
        {"id": "a", "component": "Text", "text": HOSTILE, "weight": 1},
        {"id": "b", "component": "Text", "text": HOSTILE, "variant": "h2"},
        {"id": "c", "component": "TextField", "label": HOSTILE},
        {"id": "d", "component": "Image", "url": "http://127.0.0.1:9/seen.png"},
    ]
    surface = [
        {"version": "v0.9", "createSurface": {"surfaceId": "s", "catalogId": CATALOG}},
        {"version": "v0.9", "updateComponents": {"surfaceId": "s", "components": components}},
    ]
    script.reply = lambda p: json.dumps(surface) if p.messages[-1].content == "Draw" else HOSTILE
    page.goto(f"{ui(parity).base_url}/playground?before=live&after=live")
    chat = page.locator(".chat").first
    say(page, HOSTILE)
    expect(chat.locator(".said")).to_have_text([HOSTILE, HOSTILE])
    for count in (1, 2):  # The second time, the surface's id is taken.
        say(page, "Draw")
        expect(chat.locator("a2ui-surface")).to_have_count(count)
        expect(chat.locator("a2ui-surface").last.get_by_text(HOSTILE)).to_have_count(3)
    expect(chat.locator("a2ui-surface").last).to_contain_text(
        "[Image: http://127.0.0.1:9/seen.png]"
    )
    expect(page.locator("main img, main script")).to_have_count(0)
