"""Reads and writes skills. Each is a folder with a SKILL.md that has YAML front matter."""

import json
import math
import posixpath
import re
from collections.abc import Iterator, Sequence
from functools import partial

from pawl.core.errors import InputError
from pawl.core.harness import Skill
from pawl.core.record import Json
from pawl.core.toml import TOO_DEEP, KeyPath
from pawl.harness.hcp.files import FileResolver, check_path, is_folder_name, is_listed, normal_path
from pawl.harness.hcp.resources import write_prompt
from pawl.harness.hcp.text import too_deep
from pawl.harness.hcp.toml import TomlDocument

MAX_CHARACTERS = 65_536
"""Characters in the front matter of a skill."""

_HEAD = re.compile(r"\s*?---[ \t]*\n(.*?)^---[ \t]*(?:\n|\Z)", re.DOTALL | re.MULTILINE)
_PLAIN = re.compile(r"[A-Za-z][A-Za-z0-9 _.,;'()/|-]*(?<! )")
_WORDS = {"y", "n", "yes", "no", "true", "false", "on", "off", "null"}
_UNPRINTABLE = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


def read_skills(
    document: TomlDocument,
    files: FileResolver,
    paths: Sequence[str],
    place: KeyPath,
    cwd: str = ".",
) -> list[Skill]:
    """Reads the skills at `paths`.

    Each is a skill's folder, its SKILL.md, or a folder with skills below it.
    """
    folders: dict[str, None] = {}
    for path in (normal_path(path) for path in paths):
        path = posixpath.dirname(path) or "." if posixpath.basename(path) == SKILL else path
        found = {posixpath.dirname(p) for p in files.under(path, cwd) if p.split("/")[-1] == SKILL}
        if not found:
            cause = f"no {SKILL} is in {path!r} or below it"
            raise document.error(place, cause, "Correct the path, or remove it.")
        for below in sorted(found):
            parts = below.split("/") if below else []
            if not any("/".join(parts[:n]) in found for n in range(len(parts))):
                folders[normal_path(f"{path}/{below}")] = None
    return [_read_skill(files, folder, place, cwd) for folder in folders]


def check_library(library: Sequence[Skill]) -> None:
    """Refuses two skills with one name."""
    seen: set[str] = set()
    for skill in library:
        if skill.name in seen:
            raise InputError(f"two skills are named {skill.name!r}", mend="Rename one.")
        seen.add(skill.name)


def folder_names(library: Sequence[Skill]) -> list[str]:
    """Returns a folder's name for each skill: its own name, or numbers if any name would not do."""
    names = [skill.name for skill in library]
    if all(map(is_folder_name, names)) and len({name.lower() for name in names}) == len(names):
        return names
    return [f"skill-{n:04}" for n in range(1, len(names) + 1)]


def write_skill(skill: Skill) -> Iterator[tuple[str, str]]:
    """Yields the path and the text of each file in a skill's folder."""
    keys = skill.model_dump(mode="json", exclude_defaults=True, exclude={"body", "files", "kept"})
    body = write_prompt(skill.body)
    keys |= ({} if body else {_BODY: skill.body}) | skill.kept
    text = write_front_matter(keys) + f"\n{body or ''}"
    if _parse_skill(text, f"the skill {skill.name!r}", "") != skill.model_copy(
        update={"files": {}}
    ):
        cause = f"the front matter of the skill {skill.name!r} would not read back the same"
        raise InputError(cause, mend="Keep only JSON values in it, under keys that are not Pawl's.")
    yield SKILL, text
    for path, content in sorted(skill.files.items()):
        check_path(f"skill/{path}")
        if path == SKILL or not is_listed(path):
            raise InputError(f"a skill cannot have a file named {path!r}", mend="Rename it.")
        yield path, content


def _read_skill(files: FileResolver, folder: str, place: KeyPath, cwd: str) -> Skill:
    parse = partial(_parse_skill, folder=posixpath.basename(folder))
    skill = files.read(f"{folder}/{SKILL}", place, parse, cwd)
    others = {
        path: files.load(f"{folder}/{path}", place, cwd)[0].decode()
        for path in files.under(folder, cwd)
        if path != SKILL and files.is_text(f"{folder}/{path}", cwd)
    }
    return skill.model_copy(update={"files": others})


def _parse_skill(text: str, file: str, folder: str) -> Skill:
    keys, body = read_front_matter(text, file)
    fields: Json = {
        "name": keys.pop("name", folder),
        "description": keys.pop("description", None),
        "body": keys.pop(_BODY, body.removeprefix("\n").removesuffix("\n")),
    }
    for key, value in fields.items():
        if not isinstance(value, str):
            cause = f"`{key}` is missing" if value is None else f"`{key}` must be text"
            raise InputError(cause, file=file, line=2, mend=f'Write `{key}: "..."` there.')
    for key in _LISTS:
        items = keys.pop(key, None) or []
        items = [item.strip() for item in items.split(",")] if isinstance(items, str) else items
        if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
            cause = f"`{key}` must be a list of names"
            raise InputError(cause, file=file, line=2, mend=f"Write `{key}: [first, second]`.")
        fields[key] = items
    return Skill(**fields, kept=keys)


def write_front_matter(keys: Json) -> str:
    """Writes YAML front matter.

    These bytes are part of a harness's digest, and `yaml.safe_dump` quotes, folds and lays out
    lists differently, so it cannot be used.
    """
    lines = "".join(f"{_scalar(key)}: {_scalar(value)}\n" for key, value in keys.items())
    return f"---\n{lines}---\n"


def read_front_matter(text: str, file: str) -> tuple[Json, str]:
    """Returns the keys of the front matter as JSON values, and the text after it."""
    import yaml

    if (head := _HEAD.match(text[:MAX_CHARACTERS])) is None:
        cause = f"it has no front matter within its first {MAX_CHARACTERS:,} characters"
        mend = "Start it with `name:` and `description:` between two lines of `---`."
        raise InputError(cause, file=file, line=1, mend=mend)
    try:
        # An alias lets a few lines stand for more than memory holds.
        if any(isinstance(token, yaml.AliasToken) for token in yaml.scan(head[1])):
            raise ValueError("it uses an alias")
        keys = yaml.safe_load(head[1]) or {}
        if not isinstance(keys, dict) or too_deep(keys):
            raise ValueError(TOO_DEEP if isinstance(keys, dict) else "it is not `key: value` lines")
        text_of_keys = json.dumps(keys, default=str, allow_nan=False, ensure_ascii=False)
        return json.loads(text_of_keys.encode()), text[head.end() :]
    except (yaml.YAMLError, ValueError, TypeError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        raise InputError(
            f"cannot read its front matter: {getattr(error, 'problem', None) or error}",
            file=file,
            line=text.count("\n", 0, head.start(1)) + 1 + (mark.line if mark else 0),
            mend='Correct it. A value that holds ": " or " #" needs quotes.',
        ) from None


def _scalar(value: object) -> str:
    plain = isinstance(value, str) and _PLAIN.fullmatch(value) and value.lower() not in _WORDS
    return str(value) if plain else _flow(value)


def _flow(value: object) -> str:
    match value:
        case dict():
            return "{" + ", ".join(f"{_flow(k)}: {_flow(v)}" for k, v in value.items()) + "}"
        case list() | tuple():
            return f"[{', '.join(map(_flow, value))}]"
        case float() if math.isfinite(value) and "." not in repr(value):
            return repr(value).replace("e", ".0e")  # YAML takes 1e+30 for text.
    text = json.dumps(value, ensure_ascii=False, default=str)
    return _UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


SKILL = "SKILL.md"

_BODY = "pawl_body"
"""The key for a body that a text file could not hold exactly."""
_OWN = {"name", "description", "body", "files", "kept"}
_LISTS = [field for field in Skill.model_fields if field not in _OWN]
