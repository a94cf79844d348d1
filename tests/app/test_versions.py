"""An application's source, prompts and data are part of the pair."""

import py_compile
import sys
from pathlib import Path

import pytest

from pawl import Workspace
from pawl.core.errors import InputError
from pawl.export.app import write_app
from pawl.harness.hcp.storage import dump_hcp
from tests.app.conftest import KIND_OF
from tests.scripted import harness_of, sorting_rows


def test_an_edit_of_an_imported_module_is_a_candidate_and_live_runs_as_it_was(sorter, project):
    assert sorter.commit() == sorter.resolve("live") and not sorter.status().edited
    assert sorter.eval("data.csv", tasks=20).score == 1
    project(stage="def tidy(text):\n    return text[:2]\n")
    assert sorter.status().edited and "app file stage.py: changed" in sorter.diff()
    pair = sorter.commit()
    assert sorter.eval("data.csv", pair, tasks=20).score == 0
    Path("stage.py").unlink()
    assert sorter.ask("dog 9").message.content == "animal"
    assert sorter.gate(pair, anyway=True).verdict == "fail" and not sorter.verify()


def test_a_rollback_says_what_differs_and_rewrites_nothing(app, project, notes):
    project(stage="KINDS = {}")
    source = "from stage import KINDS\ndef answer(input): return KINDS.get(input.split()[0], '?')"
    made = app(source, list(sorting_rows(300)))
    project(stage=(fixed := f"KINDS = {KIND_OF}"))
    assert made.release(made.commit()).verdict == "pass"
    notes.text = ""
    made.rollback()
    assert Path("stage.py").read_text() == fixed
    assert "differ from the live pair's: stage.py." in notes.text
    assert made.ask("dog 1").message.content == "?"


def test_an_edit_of_the_code_keeps_a_prompt_that_was_changed_in_the_harness(sorter, project):
    Path("work/harness/prompts/sort.md").write_text("Sort it well.\n")
    sorter.commit()
    project(stage="tidy = str.lower", prompts__pick="Pick one.", prompts__new="New.")
    wanted = {"new": "New.", "pick": "Pick one.", "sort": "Sort it well."}
    assert harness_of(sorter, sorter.commit()).default.prompts == wanted
    assert harness_of(sorter, sorter.commit()).default.prompts == wanted
    assert sorter.diff(sorter.commit()) == []


def test_two_edits_of_one_prompt_are_refused(sorter, project):
    Path("work/harness/prompts/sort.md").write_text("Mine.\n")
    project(prompts__sort="Theirs.")
    with pytest.raises(InputError, match="'sort' was edited both"):
        sorter.commit()


READS = "def answer(input): return open('index/words').read()"


def test_a_named_data_file_is_kept_with_each_pair(app):
    Path("index").mkdir()
    Path("index/words").write_text("old")
    made = app(READS, app_files=["index"])
    Path("index/words").write_text("new")
    assert [made.ask("x", ref).message.content for ref in ("live", made.commit())] == ["old", "new"]
    assert not made.verify()


def test_an_edit_of_a_file_that_is_not_named_leaves_no_stale_score(app, notes):
    Path("index").mkdir()
    Path("index/words").write_text("nothing")
    made = app(READS)
    assert made.eval("data.csv").score == 0
    assert "reads index/words, which is no part of the pair" in notes.text
    made.close()
    Path("index/words").write_text("fruit")
    with Workspace("work") as again:
        assert again.eval("data.csv").score > 0.2


def test_code_that_opens_its_prompts_itself_reads_the_pairs(app, project):
    project(prompts__say="old")
    source = "SAY = open('prompts/say.txt').read()\ndef answer(input): return SAY"
    made = app(source, prompts="prompts")
    Path("work/harness/prompts/say.md").write_text("searched\n")
    assert made.ask("x", made.commit()).message.content == "searched"
    assert Path("prompts/say.txt").read_text() == "old"


def test_a_package_in_a_folder_on_the_path_is_stored_whole(app, project, monkeypatch, tmp_path):
    project(
        src__desk__main="from .words import A\nimport shared.b\nanswer = lambda: A + shared.b.B"
    )
    project(src__desk__words="A = 'a'", lib__shared__b="B = 'b'")
    Path("src/desk/__init__.py").touch()
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path / "lib")])
    made = app("", app="src/desk/main.py:answer")
    project(src__desk__words="A = 'x'", lib__shared__b="B = 'y'")
    assert [made.ask("x", ref).message.content for ref in ("live", made.commit())] == ["ab", "xy"]


def test_an_export_has_the_prompts_and_an_import_of_other_code_waits_for_trust(sorter):
    harness = harness_of(sorter)
    write_app(harness, sorter._store.get, Path("out"))
    assert Path("out/prompts/sort.txt").read_text() == "Sort it."
    assert Path("out/app/stage.py").read_text() == "tidy = str.strip"
    Path("same.toml").write_bytes(dump_hcp(harness))
    assert sorter.import_hcp("same.toml") == sorter.resolve("live")
    Path("other.toml").write_bytes(dump_hcp(harness).replace(b"str.strip", b"str.upper"))
    pair, shown = sorter.import_hcp("other.toml"), []
    with pytest.raises(InputError, match="is not trusted"):
        sorter.ask("dog 1", pair)
    sorter.trust(pair, confirm=lambda lines: not shown.extend(lines))
    assert "  | tidy = str.upper" in shown and sorter.ask("dog 1", pair).message.content == "ANIMAL"


def test_erasing_a_phrase_reaches_the_stored_files(app):
    Path("index").mkdir()
    Path("index/words").write_text('{"note": "Call Marisol Quenby today"}')
    made = app(READS + "  # Marisol Quenby", app_files=["index"])
    made.ask("x")
    made.erase("Marisol Quenby")
    kept = (file.read_bytes() for file in Path("work").rglob("*") if file.is_file())
    assert not any(b"Quenby" in content for content in kept) and not made.verify()
    made.trust()
    assert "today" in made.ask("x").message.content


def test_a_part_that_only_the_server_would_run_is_refused(sorter):
    with Path("work/harness/hcp.toml").open("a") as file:
        file.write("[pawl.specialists.memory]\nenabled = true\n")
    with pytest.raises(InputError, match="cannot have memory"):
        sorter.commit()


def test_a_file_added_to_a_named_folder_is_no_part_of_an_older_pair(app):
    for name in ("docs/a.md", "docs/.hidden", "docs/empty/.keep"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch()
    source = "import os\ndef answer(input): return ' '.join(sorted(os.listdir('docs')))"
    made = app(source, app_files=["docs"])
    Path("docs/more").mkdir()
    for name in ("docs/b.md", "docs/more/c.md"):
        Path(name).touch()
    said = [made.ask("x", ref).message.content for ref in ("live", made.commit())]
    assert said == [".hidden a.md empty", ".hidden a.md b.md empty more"]


def test_a_stored_file_that_is_opened_by_its_full_path_must_be_the_pairs(app, tmp_path):
    (words := tmp_path / "words").write_text("old")
    made = app(f"def answer(input): return open({str(words)!r}).read()", app_files=["words"])
    assert made.ask("x").message.content == "old"
    words.write_text("newer")
    with pytest.raises(InputError, match="by its full path"):
        made.ask("x")
    assert made.ask("x", made.commit()).message.content == "newer"


def test_an_edit_of_a_module_that_ran_from_its_bytecode_leaves_no_stale_score(app, project):
    project(plugins__one="SAY = 'nothing'")
    py_compile.compile("plugins/one.py")
    source = """
        from importlib import import_module
        def answer(input): return import_module("plugins." + "one").SAY
    """
    with app(source) as made:
        assert made.eval("data.csv", tasks=12).score == 0
    project(plugins__one="SAY = 'fruit'")
    with Workspace("work") as again:
        assert again.eval("data.csv", tasks=12).score > 0


def test_pasting_the_pairs_prompt_is_no_edit_and_replacing_it_is_told(sorter, project, notes):
    Path("work/harness/prompts/sort.md").write_text("Searched.\n")
    pair = sorter.commit()
    project(prompts__sort=harness_of(sorter, pair).default.prompts["sort"])
    assert not sorter.status().edited and sorter.commit() == pair
    assert "takes the place" not in notes.text
    project(prompts__sort="Mine.")
    assert harness_of(sorter, sorter.commit()).default.prompts["sort"] == "Mine."
    assert "takes the place of the pair's prompt: sort." in notes.text


def test_an_export_beside_a_script_is_not_taken_for_its_source(app, tmp_path):
    (tmp_path / "run.sh").write_text("echo fruit")
    made = app("", app=None, app_command="sh run.sh")
    write_app(harness_of(made), made._store.get, Path("out"))
    Path("out/hcp.toml").touch()
    assert made.commit() == made.resolve("live")
