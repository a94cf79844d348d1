"""What each release stored opens whole, and can be worked on. `make.py` describes a specimen."""

import json
import tarfile
from contextlib import closing
from importlib.metadata import version

import pytest

from pawl import Workspace
from pawl.cli.verdict_text import as_text
from pawl.report.episode_index import EpisodeFilter
from pawl.report.model_card import model_card
from pawl.report.report import write_report
from pawl.report.views import Views
from tests.formats import make, own_code, reading, stand_ins
from tests.serving.stage import Stage

SPECIMENS = sorted(make.SPECIMENS.iterdir())


@pytest.fixture(params=SPECIMENS, ids=lambda file: file.name)
def root(request, tmp_path, monkeypatch, run_on):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    stand_ins.script_the_engine(run_on)
    return tmp_path


def test_this_release_has_a_specimen():
    assert make.SPECIMENS / f"{version('pawl-loop')}.tar.xz" in SPECIMENS


def held_to(found, expected):
    """`found` without the keys that a later release has added."""
    if isinstance(found, dict) and isinstance(expected, dict):
        return {key: held_to(found[key], expected[key]) for key in found.keys() & expected.keys()}
    if isinstance(found, list) and isinstance(expected, list) and len(found) == len(expected):
        return [held_to(*pair) for pair in zip(found, expected, strict=True)]
    return found


def test_it_reads_as_its_own_release_read_it(root):
    expected = json.loads((root / "expected.json").read_text())
    assert held_to(reading.read(root), expected) == expected


@pytest.mark.slow
def test_its_history_and_episodes_can_be_shown(root):
    runs = episodes = 0
    for folder in (each.parent for each in root.glob("*/.pawl")):
        with closing(Views(folder)) as views:
            assert len(views.sealed_reads()) == views.sealed_status().gate_runs
            views.index.refresh(None)
            runs += views.sealed_status().gate_runs
            episodes += len(list(views.index.every(EpisodeFilter())))
        assert write_report(folder, root / "report.html", examples=True)
    assert runs and episodes


@pytest.mark.parametrize("root", SPECIMENS[:1], ids=lambda file: file.name, indirect=True)
def test_a_judges_wins_that_were_stored_as_scores_are_shown_as_wins(root):
    with Workspace(root / "desk") as desk:
        [verdict] = (shown := desk.show("live")).verdicts
        card = model_card(desk._store, desk._pairs, shown.pair)
    for text in ("\n".join(as_text(verdict)), card):
        assert "Won 48, tied 0 and lost 0 of 48 tasks" in text
        assert "100.0% against 0.0%" not in text


@pytest.mark.slow
def test_its_interrupted_run_resumes_and_its_ledgers_verify(root):
    with Workspace(root / "shop") as shop, Workspace(root / "desk") as desk:
        assert shop.status().interrupted
        [generation] = shop.improve()
        assert generation.generation == 3
        assert not shop.status().interrupted
        assert not shop.verify()
        assert not desk.verify()


@pytest.mark.slow
@pytest.mark.parametrize("root", SPECIMENS[1:], ids=lambda file: file.name, indirect=True)
def test_its_environment_and_its_application_still_run(root, run_on):
    stand_ins.script_the_engine(run_on).reply = own_code.reply
    with Workspace(root / "till") as till, Workspace(root / "agent") as agent:
        assert till.eval(tasks=4).score == 1
        assert agent.ask("Where is order 7?").message.content == "ORDER 7 IS ON ITS WAY"
        assert not till.verify() + agent.verify()


def test_its_keys_still_open_the_server_and_a_revoked_one_does_not(root):
    keys = json.loads((root / "given.json").read_text())
    with closing(Stage(root / "shop")) as stage:
        codes = {name: stage.chat("show fees", key).status_code for name, key in keys.items()}
    assert codes == {"app": 200, "u1": 200, "old": 401}


def test_what_it_handed_out_can_be_taken_in(root):
    with Workspace(root / "shop") as shop:
        imported = shop.import_hcp(root / "export" / "hcp.toml")
        assert shop.diff("g1", imported) == shop.diff("g1", "g1")
        assert shop.pull("weather", root / "registry")
