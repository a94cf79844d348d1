"""Loads and saves a harness, in either of its two forms.

The portable form is one TOML file with every other file embedded, and the digest of its bytes names
the harness. `pawl export` writes it. The folder form is `hcp.toml` beside plain files, which people
edit and keep in git. `pawl import` reads either.

In the folder, the files of specialists after the first are under `specialists/NAME/`. Files are
UTF-8, or UTF-16 with a byte-order mark. JSON with a repeated key, `NaN` or an infinite number is
refused. When a release or a rollback rewrites the folder, your comments in `hcp.toml` move to its
end.
"""

import codecs
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pawl.atomic import write_atomic
from pawl.core.errors import InputError, StoreError
from pawl.core.harness import Harness
from pawl.core.record import Json
from pawl.core.toml import STRING_OR_COMMENT
from pawl.harness.hcp.files import INDEX, embed, normal_path, read_file
from pawl.harness.hcp.reader import LoadedHarness, read_harness
from pawl.harness.hcp.text import check_size, decode, levels, reporting_surrogates
from pawl.harness.hcp.toml import TomlDocument, write_toml
from pawl.harness.hcp.writer import HarnessLayout


def dump_hcp(harness: Harness) -> bytes:
    """Returns the portable form, with every file embedded."""
    with reporting_surrogates():
        layout = HarnessLayout(harness, editable=False)
        document = layout.document
        # Last, so that a reader meets the settings before the bulk.
        resources = document["resources"] = dict(document.pop("resources"))
        entries = resources.pop("embedded", []) + [embed(*file) for file in layout.files]
        if entries:
            resources["embedded"] = entries
        data = write_toml(document, {}).encode()
    check_size(len(data), "hcp.toml")
    return data


def load_hcp(data: bytes, *, file: str = "hcp.toml") -> Harness:
    """Reads the portable form. The disk is never read, so every file must be embedded."""
    return read_harness(TomlDocument(data, file), None).harness


_HEADING = "# The harness. Edit it and the files that it names, then run `pawl commit`.\n"
_COMMENTS = {
    "model.max_tokens": "the longest answer",
    "provider_options.temperature": "0 always takes the likeliest token",
    "pawl.tools.python": "each public function is a tool",
    "pawl.tools.safe": "may really be called in practice and at the gate",
    "pawl.router.caution": "the higher, the more turns fall to the default specialist",
    "pawl.specialists.allow": "of the tools that really run, those that it may use",
    "pawl.specialists.name": "the first specialist is the default, and uses the tables above",
    "pawl.specialists.template_input": "the placeholder for the user's message",
    "pawl.specialists.listing": "how tools are shown: schemas, signatures, names or none",
    "pawl.specialists.spelling": "how calls are written: native, json, lines or spans",
    "pawl.specialists.examples.shown": "how many of the nearest go into the prompt",
    "pawl.specialists.constraint.kind": "what the model may write: none, labels, json, tools, a2ui",
    "pawl.specialists.constraint.shortlist": "allow labels with this share of the top vote",
    "pawl.specialists.constraint.decline": "what it may say where no tool fits",
    "pawl.specialists.constraint.quoted": "arguments that must quote the user's words",
}


def read_hcp(path: Path) -> Harness:
    """Reads a harness from a file of either form, or from a folder."""
    return read_path(path).harness


def read_path(path: Path, *, confined: bool = False) -> LoadedHarness:
    """Reads as `read_hcp` does, and reports the secrets and files.

    If `confined`, no file outside the folder is read.
    """
    with suppress(OSError):
        path = path / INDEX if path.is_dir() else path
    return read_harness(TomlDocument(read_file(path), str(path)), path.parent, confined=confined)


def folder_contents(
    harness: Harness, folder: Path, comments: Sequence[str] = ()
) -> dict[Path, bytes]:
    """Returns the files that `write_folder` writes. `comments` go to the end of `hcp.toml`."""
    with reporting_surrogates():
        layout = HarnessLayout(harness, editable=True)
        contents = {folder / file.path: file.data() for _, file in layout.files}
        _keep_links(layout.document, contents, folder)
        # Last, so that it never names a file that is not there yet.
        own = "".join(f"{line}\n" for line in ("", *comments)) if comments else ""
        contents[folder / INDEX] = (
            _HEADING + write_toml(layout.document, _COMMENTS) + own
        ).encode()
    return contents


def _keep_links(document: Json, contents: dict[Path, bytes], folder: Path) -> None:
    """Goes on naming a file outside the folder, in place of a copy, while it has the same text."""
    links = {_plain(read_file(path)): path for path in linked_files(folder)}
    for table in (item for level in levels(document) for item in level if isinstance(item, dict)):
        for key, name in table.items():
            data = contents.get(folder / name) if isinstance(name, str) else None
            if (
                key.endswith("path")
                and data is not None
                and (link := links.pop(_plain(data), None))
            ):
                del contents[folder / name]
                table[key] = Path(os.path.relpath(link, folder)).as_posix()


def _plain(data: bytes) -> bytes:
    return data.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n").removesuffix(b"\n")


def linked_files(folder: Path) -> list[Path]:
    """Returns the files outside the folder that `hcp.toml` names. Pawl never writes to them."""
    return [path for path in named_files(folder) if os.path.relpath(path, folder).startswith("..")]


def write_folder(
    harness: Harness, folder: Path, named: list[Path] | None = None, comments: Sequence[str] = ()
) -> None:
    """Writes the folder form.

    It removes only files that the previous `hcp.toml` named, and none outside `folder`.

    `named` lists those files, for a write that was interrupted and is done again.
    """
    contents = folder_contents(harness, folder, comments)
    named = named_files(folder) if named is None else named
    try:
        _replace(contents)
        # What Pawl keeps without running, such as `prompts.paths`, may name the same files.
        kept = (item for level in levels(harness.kept) for item in level)
        spared = [
            *contents,
            *(folder / normal_path(item) for item in kept if isinstance(item, str)),
        ]
        for path in named:
            _remove(path, folder, spared)
    except OSError as error:
        mend = "Free some space or make the folder writable, and run the same command again."
        cause = f"cannot write the harness: {error.strerror}"
        raise StoreError(cause, file=folder, mend=mend) from error


def own_comments(folder: Path) -> list[str]:
    """Returns the comments that a person has written in `hcp.toml`."""
    try:
        text = decode(read_file(folder / INDEX), INDEX)
    except InputError:
        return []
    ours = {_HEADING.strip(), *(f"# {comment}" for comment in _COMMENTS.values())}
    found = (token.strip() for token in STRING_OR_COMMENT.findall(text))
    return [token for token in found if token.startswith("#") and token not in ours]


def named_files(folder: Path) -> list[Path]:
    """Returns the files that `hcp.toml` names, or none if it cannot be read."""
    try:
        return read_path(folder / INDEX).on_disk
    except InputError:
        return []


def _replace(contents: dict[Path, bytes]) -> None:
    """Writes the files whose content differs, and leaves the others untouched."""
    changed = {path: data for path, data in contents.items() if not _holds(path, data)}
    for path in changed:
        path.parent.mkdir(parents=True, exist_ok=True)
    write_atomic(changed, sole_writer=True)


def _holds(path: Path, data: bytes) -> bool:
    return path.is_file() and path.stat().st_size == len(data) and path.read_bytes() == data


def _remove(path: Path, folder: Path, spared: list[Path]) -> None:
    """Deletes a file inside `folder` unless it is spared, and then any folders left empty."""
    if not _same(path, path) or not path.is_file() or any(_same(path, p) for p in spared):
        return
    top, parent = folder.resolve(), path.parent.resolve()
    if parent.is_relative_to(top):
        path.unlink()
        while parent != top and not any(parent.iterdir()):
            parent.rmdir()
            parent = parent.parent


def _same(path: Path, other: Path) -> bool:
    """Returns whether two paths are one file. On some systems, names that differ in case are."""
    try:
        return path.samefile(other)
    except (OSError, ValueError):
        return False
