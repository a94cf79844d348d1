"""Writes a pair's stored application into a folder, so that it runs as it did when it was stored.

Around the stored files, the copy links to whatever else the user's folders hold now. So code that
opens `.env`, `node_modules` or `../data` finds it.
"""

import filecmp
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from pawl.app.source import is_stored_with_its_folder
from pawl.core.errors import InputError
from pawl.core.harness import App
from pawl.tasks.user_code import normalised


class Checkout:
    """One pair's copy of its application."""

    def __init__(
        self,
        app: App,
        prompts: Mapping[str, str],
        blobs: Callable[[str], bytes],
        own_folder: Path,
        root: Path,
    ) -> None:
        """`own_folder` is where the user keeps the application. `root` is new, for the copy."""
        own = {
            path: normalised(own_folder / path)
            for path in (*(f.path for f in app.source), *app.data)
        }
        self.stored = set(own.values())
        """The user's files whose place is taken by stored ones."""
        self.root = root
        whole = [normalised(own_folder / path) for path in app.folders]
        self._top = Path(os.path.commonpath([p.parent for p in (own_folder, *whole, *self.stored)]))
        self.folder = self.copy_of(own_folder)
        self.folder.mkdir(parents=True)
        for path, content in contents_of(app, prompts, blobs):
            (copy := self.copy_of(own[path])).parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(content)
            copy.chmod(0o700)  # It may be the command's program.
        for each in whole:
            self.copy_of(each).mkdir(parents=True, exist_ok=True)
        for folder in [Path(each) for each, _, _ in os.walk(root)]:
            is_whole = any(map(self.original_of(folder).is_relative_to, whole))
            with suppress(OSError):  # The user may have removed or closed it.
                for file in self.original_of(folder).iterdir():
                    is_there = file.name == "__pycache__" or (folder / file.name).exists()
                    if not (is_there or (is_whole and is_stored_with_its_folder(file))):
                        (folder / file.name).symlink_to(file)

    def check_original(self, file: Path) -> None:
        """Raises `InputError` if the application has opened this in place of its stored copy."""
        with suppress(OSError):
            if not filecmp.cmp(file, self.copy_of(file), shallow=False):
                raise InputError(
                    "the application opens this by its full path, and the pair has another version",
                    file=file,
                    mend="Have it find the file from `__file__` or the current folder, and run "
                    "`pawl init` again. Or put the pair's version back.",
                )

    def copy_of(self, file: Path) -> Path:
        return self.root / file.relative_to(self._top)

    def original_of(self, file: Path) -> Path:
        return self._top / file.relative_to(self.root) if file.is_relative_to(self.root) else file


def contents_of(
    app: App, prompts: Mapping[str, str], blobs: Callable[[str], bytes]
) -> Iterator[tuple[str, bytes]]:
    """Yields each file's path and bytes. A prompt's has the pair's text, for code that opens it."""
    texts = {path: prompts[name] for name, path in app.prompts.items() if name in prompts}
    for file in app.source:
        yield file.path, texts[file.path].encode() if file.path in texts else file.data()
    yield from ((path, blobs(name)) for path, name in app.data.items())
