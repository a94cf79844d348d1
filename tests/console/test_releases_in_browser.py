"""Rolling back, restoring and printing, in real Chromium."""

from playwright.sync_api import expect

from tests.console.lifecycle import Learner, generation, report_of, rows, seal_harder


def test_back_over_two_releases_forward_again_and_into_print(start, script, ui, page, monkeypatch):
    monkeypatch.setenv("PAWL_USER", "Ada")
    Learner(script)
    generation(workspace := start(rows()))
    seal_harder(workspace)
    generation(workspace)
    client, [gain] = ui(workspace), workspace.status().gains
    page.goto(str(client.base_url))
    expect(page.locator(".tiles")).to_contain_text(f"{100 * gain.gain:+.1f} points")
    expect(page.get_by_text("g1 is no longer live")).to_be_visible()

    page.goto(f"{client.base_url}/rollback?to=g0")
    page.get_by_role("button", name="Roll back to g0").click()
    expect(page.locator(".lineage li").first).to_contain_text("Rolled back from g2 to g0 by Ada")
    for name in ("g1", "g2"):
        expect(page.locator(f"tr#{name}")).to_contain_text("Rolled back")
    expect(page.get_by_text("waits for a person")).to_have_count(0)

    page.locator("tr#g2").get_by_role("link", name="Pass").click()
    expect(page.locator("h1")).to_contain_text("g2 was rolled back")
    page.get_by_role("link", name="Restore").click()
    page.get_by_role("button", name="Restore g2").click()
    expect(page.locator("tr#g2")).to_contain_text("Live")
    assert workspace.resolve("live") == workspace.resolve("g2")

    report_of(workspace)
    page.goto((workspace.path.parent / "report.html").as_uri())
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 718, "height": 1000})  # A4, less its margins.
    cut = "boxes => boxes.filter(box => box.scrollWidth > box.clientWidth).length"
    assert page.locator(".scroll").evaluate_all(cut) == 0
    proofs = page.get_by_role("heading", name="What it had to prove", include_hidden=True)
    assert [each.is_visible() for each in proofs.all()] == [True, True]
