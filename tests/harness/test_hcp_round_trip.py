import codecs
import tempfile
import tomllib
from pathlib import Path

import pytest
from hypothesis import given, settings

from pawl.core.digests import digest_bytes
from pawl.core.errors import InputError, StoreError
from pawl.core.harness import Constraint, Example, Examples, Harness, Sampling, Specialist
from pawl.core.messages import Call, Tool, assistant
from pawl.harness.diff import diff_harness
from pawl.harness.hcp.storage import dump_hcp, load_hcp, read_hcp, write_folder
from pawl.harness.scope import changed_parts, wider_rights
from tests.harness.any_harness import QUICKLY, harnesses

SPECIALIST = Specialist(
    name="default",
    prompt="Be brief.\nBe kind, café.",
    tools=(Tool(name="find", parameters={"z": None, "a": [1, 1.0]}),),
    examples=Examples(
        pool=(
            Example(input="it's", answer=assistant("yes")),
            Example(input="go", answer=assistant(calls=(Call(name="find", arguments={"z": 1}),))),
        ),
        shown=1,
    ),
    constraint=Constraint(kind="labels", labels=("yes", "007"), json_schema={"type": "object"}),
    sampling=Sampling(temperature=0, top_p=1, max_tokens=32),
)
HARNESS = Harness(model="org/base", specialists=(SPECIALIST,))
PINNED = "36ebd6cbe52da63ffca3d85b3ee89164c982b1749dc9560da41fedcf591d55a2"
BARE = HARNESS.with_specialist(Specialist(name="default", sampling=SPECIALIST.sampling))


def listing(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*"))


@settings(QUICKLY, max_examples=60)
@given(harnesses())
@pytest.mark.slow
def test_both_forms_give_back_the_harness_and_its_bytes(harness):
    data = dump_hcp(harness)
    with tempfile.TemporaryDirectory() as folder:
        write_folder(harness, Path(folder))
        from_folder = read_hcp(Path(folder) / "hcp.toml")
    for back in (load_hcp(data), from_folder):
        assert back == harness
        assert dump_hcp(back) == data
        assert diff_harness(harness, back) == wider_rights(harness, back) == []
        assert changed_parts(harness, back) == set()


def test_the_bytes_that_name_a_harness_never_drift():
    assert digest_bytes(dump_hcp(HARNESS)) == PINNED


def test_equal_numbers_have_one_spelling():
    sampling = SPECIALIST.sampling.model_copy(update={"temperature": -0.0, "top_p": 1})
    same = HARNESS.with_specialist(SPECIALIST.model_copy(update={"sampling": sampling}))
    assert dump_hcp(same) == dump_hcp(HARNESS)


def test_the_default_specialist_is_in_the_standard_tables():
    document = tomllib.loads(dump_hcp(HARNESS).decode())
    assert list(document) == ["version", "model", "provider_options", "pawl", "resources"]
    assert document["model"] == {"id": "org/base", "max_tokens": 32}
    assert document["provider_options"] == {"temperature": 0, "top_p": 1}
    prompt = document["resources"]["embedded"][0]
    assert prompt["path"] == document["resources"]["system_prompt_path"]
    assert prompt["content"] == SPECIALIST.prompt + "\n"


@pytest.mark.parametrize(
    "save",
    [
        lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.removesuffix("\n").encode(),
    ],
)
def test_files_read_the_same_however_an_editor_saves_them(tmp_path, save):
    write_folder(HARNESS, tmp_path)
    (tmp_path / "portable.toml").write_bytes(dump_hcp(HARNESS))
    for path in tmp_path.iterdir():
        path.write_bytes(save(path.read_bytes().decode()))
    assert read_hcp(tmp_path) == read_hcp(tmp_path / "portable.toml") == HARNESS


def test_a_tool_pasted_into_the_file_is_allowed_at_once(tmp_path):
    write_folder(HARNESS, tmp_path)
    pasted = '{"type": "function", "function": {"name": "b", "strict": true, "description": null}}'
    (tmp_path / "tools.json").write_text(f'[{{"name": "a"}}, {pasted}]')
    assert read_hcp(tmp_path).default.tools == (Tool(name="a"), Tool(name="b", strict=True))
    write_folder(harness := read_hcp(tmp_path), tmp_path)
    assert read_hcp(tmp_path) == harness


def test_only_files_that_were_named_and_lie_inside_are_removed(tmp_path):
    folder = tmp_path / "harness"
    other = SPECIALIST.model_copy(update={"name": "other"})
    write_folder(HARNESS.model_copy(update={"specialists": (SPECIALIST, other)}), folder)
    (folder / "notes.md").write_text("mine")
    (tmp_path / "shared.txt").write_text("a label")
    index = folder / "hcp.toml"
    index.write_text(index.read_text().replace('"labels.txt"', '"../shared.txt"'))
    assert read_hcp(index).default.constraint.labels == ("a label",)
    write_folder(BARE, folder)
    assert listing(folder) == ["hcp.toml", "labels.txt", "notes.md", "prompt.md"]
    assert (tmp_path / "shared.txt").exists()
    assert read_hcp(index) == BARE


def test_an_index_that_cannot_be_parsed_removes_nothing(tmp_path):
    write_folder(HARNESS, tmp_path)
    before = listing(tmp_path)
    (tmp_path / "hcp.toml").write_text("<<<<<<< HEAD")
    write_folder(BARE, tmp_path)
    assert (listing(tmp_path), read_hcp(tmp_path)) == (before, BARE)


def test_a_failed_write_changes_no_file(tmp_path):
    write_folder(BARE, tmp_path)
    (tmp_path / "specialists").write_text("in the way")
    both = (SPECIALIST, SPECIALIST.model_copy(update={"name": "other"}))
    with pytest.raises(StoreError, match="same command"):
        write_folder(HARNESS.model_copy(update={"specialists": both}), tmp_path)
    assert listing(tmp_path) == ["hcp.toml", "prompt.md", "specialists"]
    assert read_hcp(tmp_path) == BARE


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        *(({"name": name}, "cannot name") for name in ("", "..", "a/b", "a\\b", "a.", "NUL", "-x")),
        ({"name": "DEFAULT"}, "two specialists"),
        ({"prompt": "\ud800"}, "half of a character"),
        ({"tools": (Tool(name="t"), Tool(name="t"))}, "two tools"),
        ({"tools": (Tool(name="t", parameters={"x": float("nan")}),)}, "cannot be written"),
    ],
)
def test_what_could_not_be_read_back_is_not_written(tmp_path, change, cause):
    second = SPECIALIST.model_copy(update={"name": "other"} | change)
    harness = HARNESS.model_copy(update={"specialists": (SPECIALIST, second)})
    with pytest.raises(InputError, match=cause):
        dump_hcp(harness)
    with pytest.raises(InputError, match=cause):
        write_folder(harness, tmp_path)
    assert listing(tmp_path) == []
