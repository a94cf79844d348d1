"""Reads the harness of each side of a pull request, and describes how the two differ.

A harness may name files anywhere in the repository, and each side gets its own commit's.
"""

import difflib
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pawl.core.errors import InputError
from pawl.core.harness import App, Harness, Specialist
from pawl.core.prompts import prompt_texts
from pawl.core.toml import load_toml
from pawl.harness.diff import diff_harness
from pawl.harness.hcp.files import INDEX
from pawl.harness.hcp.storage import read_path
from pawl.harness.hcp.templates import with_template
from pawl.harness.hcp.text import levels
from pawl.pipeline.git import Revision
from pawl.project.apps import with_app
from pawl.project.config import HARNESS, Config
from pawl.project.templates import adopted_sides
from pawl.tasks.readers.files import read_text

_LONG_LINE = 120
_SENTENCE_END = re.compile(r"(?<=[.!?]) ")


def read_sides(root: Path, base: Revision, config: Config) -> tuple[Harness, Harness]:
    """Returns the base's harness and the working tree's."""
    folder = base.take(HARNESS)
    for level in levels(load_toml(read_text(folder / INDEX), folder / INDEX)):
        for name in level:
            if isinstance(name, str) and name.isprintable() and ".." in Path(name).parts:
                with suppress(InputError):  # It may be no path at all.
                    base.take(f"{HARNESS}/{name}")
    before, after = read_path(folder), read_path(root / HARNESS)
    base.require_versioned(before.on_disk, after.on_disk)
    if not before.harness.default.prompts:  # An application's own files are read as well.
        _refuse_edited_copy(base, before.harness, after.harness, after.on_disk)
    files = [*after.on_disk, root / HARNESS / INDEX]
    return adopted_sides(before.harness, after.harness, config, files)


def _refuse_edited_copy(base: Revision, before: Harness, after: Harness, read: list[Path]) -> None:
    """Refuses to pass over an edit of the file that a prompt was copied from, as `init` does."""
    ours = {part.name: prompt_texts(part) for part in after.specialists}
    kept = [part for part in before.specialists if prompt_texts(part) == ours.get(part.name)]
    size = sum(len(text.encode()) for part in kept for text in prompt_texts(part).values())
    named = {path.resolve() for path in read}
    # JSON's escapes and YAML's indents make a file longer than its messages.
    for file, text in base.edited_texts(6 * size + 1000):
        if file.resolve() not in named and any(_is_copy(part, text, file) for part in kept):
            raise InputError(
                f"this prompt was edited, but {HARNESS}/ holds a copy of it that was not",
                file=file,
                mend=f"In {HARNESS}/{INDEX}, name it in place of that copy: "
                f'"{base.path_from(HARNESS, file)}".',
            )


def _is_copy(specialist: Specialist, text: str, file: Path) -> bool:
    if not specialist.template:
        return bool(specialist.prompt) and text.strip() == specialist.prompt.strip()
    try:
        read = with_template(specialist, text, file.name).template
    except InputError:
        return False
    return [m.content.strip() for m in read] == [m.content.strip() for m in specialist.template]


def describe(before: Harness, after: Harness) -> list[str]:
    """Returns a unified diff of each prompt and source file, and a line for each other change."""
    old, new = _prompts(before), _prompts(after)
    lines = [
        line
        for name in old | new
        for line in _unified(name, _sentences(old.get(name, "")), _sentences(new.get(name, "")))
    ]
    old, new = _code(before), _code(after)
    for path in sorted(old | new):
        lines += _unified(path, old.get(path, "").splitlines(), new.get(path, "").splitlines())
    return lines + diff_harness(_without_texts(before), _without_texts(after))


def _prompts(harness: Harness) -> dict[str, str]:
    return {
        name if part is harness.default else f"{part.name}: {name}": text
        for part in harness.specialists
        for name, text in prompt_texts(part).items()
    }


def _code(harness: Harness) -> dict[str, str]:
    app = harness.equipment.app or App()
    return {file.path: file.content for file in app.source if file.path not in app.prompts.values()}


def _without_texts(harness: Harness) -> Harness:
    parts = (
        part.model_copy(
            update={"prompts": {}, "template": ()}
            if part.prompts or part.template
            else {"prompt": ""}
        )
        for part in harness.specialists
    )
    app = harness.equipment.app and harness.equipment.app.model_copy(update={"source": ()})
    return with_app(harness.model_copy(update={"specialists": tuple(parts)}), app)


def _sentences(text: str) -> list[str]:
    """Splits a text into lines, and a long line into sentences, so that a small edit shows."""
    lines = text.split("\n") if text else []
    parts = (_SENTENCE_END.split(line) if len(line) > _LONG_LINE else [line] for line in lines)
    return [sentence for part in parts for sentence in part]


def _unified(name: str, old: list[str], new: list[str]) -> Iterator[str]:
    for line in list(difflib.unified_diff(old, new, n=2, lineterm=""))[2:]:
        yield f"@@ {name} @@" if line.startswith("@@") else line
