"""Menus, corrections, keys and layout, in real Chromium."""

# ruff: noqa: F811  (fixtures of other modules)

import pytest
from playwright.sync_api import expect

from pawl.project.sets import load_set
from tests.console.browsing import crawl, serious, words
from tests.console.test_browser import click
from tests.console.workspaces import attempted, caller, templated  # noqa: F401
from tests.serving.stage import make_live, pair_with

# What reaches past the window, or is hidden by a box that scrolls or clips sideways.
CUT_OFF = """() => [...document.querySelectorAll("html, body *")]
  .filter((each) => each.checkVisibility())
  .filter((each) => !each.closest(".unseen, .skip, .examples, svg"))
  .filter((each) => each.scrollWidth > each.clientWidth + 1 && each.clientWidth)
  .filter((each) => each.matches("html") || getComputedStyle(each).overflowX !== "visible")
  .map((each) => `${each.tagName}.${each.className} ${each.firstElementChild?.className}`)"""


def test_a_search_stays_inside_a_kind_of_failure(caller, ui, page):
    page.goto(str(attempted(caller, ui).base_url))
    click(page, "link", "Calls play_music")
    count = 5
    expect(page.locator(".episodes tbody tr")).to_have_count(count)
    page.get_by_label("Text").fill(" something  do ")
    click(page, "button", "Filter")
    page.wait_for_url("**/*text=*")
    expect(page.locator(".episodes tbody tr")).to_have_count(count)
    expect(page.get_by_label("Outcome")).to_contain_text(f"failed ({count})")
    click(page, "link", "Any failure")
    expect(page.locator(".episodes")).to_contain_text("calls add_to_playlist")
    expect(page.get_by_label("Text")).to_have_value("something  do")


def test_the_roll_back_button_follows_its_menu(parity, ui, page):
    for prompt in ("One.", "Two."):
        make_live(parity, pair_with(parity, prompt=prompt))
    page.goto(f"{ui(parity).base_url}/rollback")
    page.locator("main select").select_option(label="g0")
    click(page, "button", "Roll back to")
    expect(page.get_by_role("status")).to_contain_text("Rolled back")
    assert parity.resolve("live") == parity.resolve("g0")


def test_a_correction_shows_the_original_and_is_undone(parity, ui, page):
    task = next(t for t in load_set(parity._store, "dev") if t.references[0].content == "even")
    page.goto(f"{ui(parity).base_url}/tasks/dev/{task.id}")
    page.get_by_text("Correct the reference").click()
    page.get_by_label("The right answer").fill("odd")
    click(page, "button", "Make this")
    expect(page.locator(".original .said")).to_have_text("even")
    assert serious(page) == []
    click(page, "button", "Undo the correction")
    expect(page.get_by_role("status")).to_contain_text("undone")
    expect(page.locator(".original")).to_have_count(0)
    assert task in load_set(parity._store, "dev")


def test_a_browser_whose_key_is_not_an_administrator_s_is_asked_again(parity, ui):
    client, secret = ui(parity), parity.add_key("web", rights=["serve"])
    for key, said in ((secret, "web lacks the right"), ("old", "revoked"), ("", "No key")):
        reply = client.get("/", auth=("", key), headers={"Accept": "text/html,*/*"})
        assert (reply.status_code, reply.headers["www-authenticate"][:5]) == (401, "Basic")
        assert said in words(reply) and reply.headers["content-type"].startswith("text/html")
    assert client.get("/", auth=("", secret)).status_code == 403


def test_a_revoked_key_is_not_taken_for_a_server_that_is_down(parity, ui, page):
    secret = parity.add_key("ada", rights=["admin"])
    page.set_extra_http_headers({"Authorization": f"Bearer {secret}"})
    page.goto(str(ui(parity).base_url), wait_until="networkidle")
    parity.revoke_key("ada")
    expect(page.locator("#lost")).to_contain_text("revoked")
    page.close()
    assert page.faults and all("401" in fault for fault in page.faults)
    page.faults.clear()


def test_a_long_value_opens_in_place(templated, ui, page):
    page.goto(f"{attempted(templated, ui).base_url}/episodes")
    page.locator(".episodes a").first.click()
    end = page.get_by_text("The last ferry leaves at midnight.")
    expect(end).to_be_hidden()
    page.get_by_text("characters").click()
    expect(end).to_be_visible()


@pytest.mark.parametrize("width", [1280, 390])
def test_nothing_is_cut_off(caller, script, ui, page, width):
    caller.improve(skip="discover,search")
    client = ui(caller)
    page.set_viewport_size({"width": width, "height": 800})
    paths = {path.split("?")[0][:11]: path for path in crawl(client) if ".csv" not in path}
    cut = {}
    for path in paths.values():
        page.goto(f"{client.base_url}{path}")
        cut[path] = page.evaluate(CUT_OFF)
    assert len(cut) > 6 and {path: found for path, found in cut.items() if found} == {}
