"""The console on a workspace whose pair is the user's own application."""

import re

import pytest

from tests.app.conftest import SORTER, app, project, sorter  # noqa: F401

pytestmark = pytest.mark.slow


def test_the_playground_does_not_pass_the_bare_model_off_as_the_application(sorter, ui):  # noqa: F811
    client = ui(sorter)
    asked = {"pair": "live", "messages": [{"role": "user", "content": "apple 7"}]}
    reply = client.post("/playground/turn", json=asked)
    assert reply.status_code == 400 and "only if you ask" in reply.text


def test_an_episode_shows_what_the_application_sent(app, project, ui):  # noqa: F811
    project(stage="tidy = int", prompts__pick="Pick a word.", prompts__sort="Sort it.")
    made = app(SORTER, prompts="prompts")
    made.improve(skip=["search", "audit", "train", "gate"])
    (client := ui(made)).views.index.refresh(None)
    page = client.get(re.findall(r'href="(/episodes/\d+/\w+)', client.get("/episodes").text)[0])
    assert "Pick a word." in page.text and "The application crashed." in page.text
    assert all(client.get(path).status_code == 200 for path in ("/", "/pairs", "/verdicts"))
