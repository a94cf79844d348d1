"""Reads an application from the user's folder: its code, its prompts and its named data files."""

import os
import shlex
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from pawl.core.errors import InputError
from pawl.core.harness import App, File
from pawl.core.imports import files_along
from pawl.harness.hcp.files import INDEX, read_file
from pawl.tasks.readers.files import read_text
from pawl.tasks.user_code import imported_by, is_library

MAX_FILES = 10_000
"""Files that are stored as part of an application."""
_LARGEST_SOURCE = 2**20
# Where a script's imports are not followed, the files of its language below it are its source.
_LANGUAGES = [
    {".js", ".mjs", ".cjs", ".ts", ".mts", ".cts", ".jsx", ".tsx"},
    *({ending} for ending in (".rb", ".php", ".go", ".java", ".kt", ".sh", ".pl", ".lua", ".R")),
]
_NOT_SOURCE = {"node_modules", "vendor", "__pycache__", "site-packages"}


def read_app(
    folder: Path,
    function: str,
    command: str,
    prompts: str,
    files: Sequence[str],
    put: Callable[[bytes], str],
    homes: Sequence[Path] = (),
) -> App:
    """Reads the application as it is now. Paths are from `folder`. `put` keeps a data file.

    Its modules are looked for in `homes` before any that are installed.
    """
    if function:
        code = _with_imports([folder / split_function(function)[0]], [folder, *homes])
    else:
        code = _of_command(split_command(command), folder, homes)
    named = {name: _from(folder, file) for name, file in _prompt_files(folder, prompts).items()}
    data = {_from(folder, file) for path in files for file in _files_in(folder / path)}
    if len(code) + len(data) > MAX_FILES:
        mend = "Keep the application in a folder of its own, or pack its data into fewer files."
        raise InputError(f"an application may have {MAX_FILES:,} files", file=folder, mend=mend)
    source = {path: File(path=path, content=read_text(folder / path)) for path in named.values()}
    for file in code:
        stored = File.of(path := _from(folder, file), read_file(file))
        if file.suffix == ".py" or (
            stored.encoding == "utf-8" and len(stored.content) <= _LARGEST_SOURCE
        ):
            source[path] = stored
        else:
            data.add(path)
    return App(
        function=function,
        command=command,
        source=tuple(source[path] for path in sorted(source)),
        data={path: put(read_file(folder / path)) for path in sorted(data - source.keys())},
        prompts=named,
        folders=tuple(sorted({_from(folder, folder / p) for p in files if (folder / p).is_dir()})),
    )


def brought_prompts(app: App) -> dict[str, str]:
    """Returns the prompts as the user's own files had them."""
    texts = {file.path: file.content for file in app.source}
    return {name: texts[path] for name, path in app.prompts.items()}


def split_function(spec: str) -> tuple[str, str]:
    """Splits `FILE.py:NAME`."""
    file, _, name = spec.rpartition(":")
    if not file.endswith(".py") or not name.isidentifier():
        raise InputError(f"{spec!r} names no function", mend="Write it as FILE.py:NAME.")
    return file, name


def split_command(command: str) -> list[str]:
    """Splits a command into words as a shell would. No shell runs it."""
    try:
        if words := shlex.split(command):
            return words
    except ValueError as error:
        raise InputError(f"the command cannot be read: {error}", mend="Close its quotes.") from None
    raise InputError("the command is empty", mend='Give one, as in "node app.js".')


def module_of(file: Path) -> tuple[Path, str]:
    """Returns the folder that a file's package is imported from, and its dotted name."""
    folder, parts = file.parent, [file.stem]
    while (folder / "__init__.py").is_file():
        folder, parts = folder.parent, [folder.name, *parts]
    return folder, ".".join(parts)


def _with_imports(scripts: Sequence[Path], homes: Sequence[Path]) -> list[Path]:
    """Lists Python files with their packages, and the user's modules that they import."""
    modules = [module_of(script) for script in scripts]
    packages = (file for top, name in modules for file in files_along(top, name, Path.is_file))
    sources = {file: read_file(file) for file in (*scripts, *packages)}
    folders = [*(script.parent for script in scripts), *(top for top, _ in modules), *homes]
    return list(imported_by(sources, folders).sources)


def _of_command(words: Sequence[str], folder: Path, homes: Sequence[Path]) -> list[Path]:
    """Lists the user's files that a command names, with the code that goes with them."""
    named = [folder / word for word in words if os.path.isfile(folder / word)]  # noqa: PTH113
    for before, word in pairwise(words):
        if before == "-m":
            named += files_along(folder, f"{word}.__main__", Path.is_file)
    # An interpreter is no part of it, even one in a virtual environment of the project's.
    named = [file for file in named if _is_own(file, folder)]
    scripts = [file for file in named if file.suffix == ".py"]
    found = [*named, *_with_imports(scripts, [folder, *homes])]
    for script in named:
        endings = next((each for each in _LANGUAGES if script.suffix in each), None)
        if endings:
            found += (file for file in _files_in(script.parent) if file.suffix in endings)
    return list(dict.fromkeys(found))


def _is_own(file: Path, folder: Path) -> bool:
    is_installed = is_library(file) or (file.parent.parent / "pyvenv.cfg").exists()
    is_program = os.access(file, os.X_OK) and not file.suffix
    return not is_installed and (file.resolve().is_relative_to(folder) or not is_program)


def _prompt_files(folder: Path, prompts: str) -> dict[str, Path]:
    found: dict[str, Path] = {}
    if not prompts:
        return found
    place = folder / prompts
    listed = sorted(place.iterdir()) if place.is_dir() else ()
    for file in (each for each in listed if each.is_file() and not _is_left_over(each.name)):
        if other := found.get(file.stem):
            cause = f"{other.name} and {file.name} would both be the prompt {file.stem!r}"
            raise InputError(cause, file=place, mend="Rename or move one.")
        found[file.stem] = file
    if not found:
        mend = "Name a folder that has a text file for each prompt."
        raise InputError("there are no prompts here", file=place, mend=mend)
    return found


def _is_left_over(name: str) -> bool:
    """Tells whether a file is hidden, or is an editor's or a file manager's own."""
    return name.startswith(".") or name.endswith("~") or name in ("Thumbs.db", "desktop.ini")


def is_stored_with_its_folder(path: Path) -> bool:
    """Tells whether a pair that stores a folder whole would store this file, or one under it."""
    if path.is_dir():
        return not (path.is_symlink() or _is_passed_over(path)) and any(_files_in(path))
    return not _is_left_over(path.name)


def _is_passed_over(folder: Path) -> bool:
    """Tells whether a folder holds libraries, a workspace or an export."""
    is_pawls = any((folder / name).is_file() for name in (INDEX, "pawl.toml"))
    return is_pawls or folder.name in _NOT_SOURCE or _is_left_over(folder.name)


def _files_in(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    for folder, inner, names in os.walk(path):
        inner[:] = [name for name in inner if not _is_passed_over(Path(folder, name))]
        yield from (Path(folder, name) for name in names if not _is_left_over(name))


def _from(folder: Path, file: Path) -> str:
    return Path(os.path.relpath(file, folder)).as_posix()
