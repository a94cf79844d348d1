import codecs
import tempfile
import tomllib
from datetime import UTC, date, datetime
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pawl.core.digests import digest_bytes
from pawl.core.errors import InputError, StoreError
from pawl.core.harness import Constraint, Example, Examples, Harness, Model, Sampling, Specialist
from pawl.core.messages import Call, Message, Tool, assistant
from pawl.harness.diff import diff_harness
from pawl.harness.hcp.folder import read_hcp, write_folder
from pawl.harness.hcp.portable import dump_hcp, load_hcp

AWKWARD = ["'''", '"""', "'", "\\", "\n", "\r\n", "\r", "\t", " ", "\0", "\x7f", "\x85", "\x1b"]
AWKWARD += ["\ufeff", "\u2028", "😀", "é", "a", "# ", "[pawl]", "\\ud800", "a.b", "=", "{"]
text = st.lists(st.sampled_from(AWKWARD), max_size=4).map("".join) | st.text(max_size=4)
numbers = st.integers(-(2**63), 2**63 - 1) | st.floats(allow_nan=False, allow_infinity=False)


def tables(leaves):
    def nest(inner):
        return st.lists(inner, max_size=3) | st.dictionaries(text, inner, max_size=3)

    return st.dictionaries(text, st.recursive(leaves, nest, max_leaves=5), max_size=3)


def some(items, **rules):
    return st.lists(items, max_size=3, **rules).map(tuple)


objects = tables(st.none() | st.booleans() | numbers | st.just(10**30) | text)
answers = st.builds(assistant, text) | st.builds(
    Message,
    role=st.sampled_from(["assistant", "user"]),
    content=text,
    calls=some(st.builds(Call, name=text, arguments=objects, id=text)),
)
specialists = st.builds(
    Specialist,
    name=st.sampled_from(["default", "a", "b-2", "v1.0"]),
    description=text,
    prompt=text,
    tools=some(st.builds(Tool, name=text, parameters=objects), unique_by=lambda t: t.name),
    listing=st.sampled_from(["schemas", "none"]),
    spelling=st.sampled_from(["native", "lines"]),
    examples=st.builds(
        Examples,
        pool=some(st.builds(Example, input=text, answer=answers)),
        shown=st.integers(0, 3),
        embedder=st.none() | st.builds(Model, **dict.fromkeys(Model.model_fields, text)),
    ),
    constraint=st.builds(
        Constraint,
        kind=st.sampled_from(["none", "labels", "json", "tools"]),
        labels=some(text),
        shortlist=st.floats(0, 1),
        json_schema=objects,
        quoted=some(text),
        allow_text=st.booleans(),
    ),
    sampling=st.builds(
        Sampling,
        temperature=st.floats(0, 2),
        top_p=st.floats(0.01, 1),
        max_tokens=st.integers(1, 9999),
    ),
)
moments = st.sampled_from([date(2026, 5, 20), datetime(2026, 5, 20, 1, 2, 3, 4, UTC)])
harnesses = st.builds(
    Harness,
    model=text,
    specialists=some(specialists, min_size=1, unique_by=lambda s: s.name),
    kept=tables(st.booleans() | numbers | text | moments),
)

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
PINNED = "99a2fc9edf43bb28574788ec6afceeddf5495d1dfb96674ce8639df80bf3fbaf"
BARE = HARNESS.with_specialist(Specialist(name="default", sampling=SPECIALIST.sampling))


def listing(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*"))


@settings(derandomize=True, max_examples=50, deadline=None, suppress_health_check=list(HealthCheck))
@given(harnesses)
def test_both_forms_give_back_the_harness_and_its_bytes(harness):
    data = dump_hcp(harness)
    with tempfile.TemporaryDirectory() as folder:
        write_folder(harness, Path(folder))
        from_folder = read_hcp(Path(folder) / "hcp.toml")
    for back in (load_hcp(data), from_folder):
        assert back == harness
        assert dump_hcp(back) == data
        assert diff_harness(harness, back) == []


def test_the_bytes_that_name_a_harness_never_drift():
    assert digest_bytes(dump_hcp(HARNESS)) == PINNED


def test_equal_numbers_have_one_spelling():
    sampling = SPECIALIST.sampling.model_copy(update={"temperature": -0.0, "top_p": 1})
    same = HARNESS.with_specialist(SPECIALIST.model_copy(update={"sampling": sampling}))
    assert dump_hcp(same) == dump_hcp(HARNESS)


def test_the_default_specialist_is_in_the_standard_tables():
    document = tomllib.loads(dump_hcp(HARNESS).decode())
    assert list(document) == ["version", "model", "provider_options", "tools", "pawl", "resources"]
    assert document["model"] == {"id": "org/base", "max_tokens": 32}
    assert document["provider_options"] == {"temperature": 0, "top_p": 1}
    assert document["tools"] == {"allow": ["find"]}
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
    assert read_hcp(tmp_path).default.tools == (Tool(name="a"), Tool(name="b"))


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
